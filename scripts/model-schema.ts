/** Writes `model.schema.json` from the definition of `model.yaml`. Run it after a change to any setting. */
import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { packagePath } from '../contracts/installation.ts';
import { modelYamlJsonSchema } from '../gpu-worker/config/model-yaml.ts';

const file = packagePath('model.schema.json');
writeFileSync(file, JSON.stringify(modelYamlJsonSchema(), undefined, 2));
execFileSync(packagePath('node_modules/.bin/biome'), ['format', '--write', file], { cwd: packagePath() });
