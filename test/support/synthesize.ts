import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { packagePath } from '../../contracts/installation.ts';
import { scratchFolder } from './tensorlane.ts';

/** Runs the built CDK app, as `cdk synth` does. */
export async function synthesize(context, env = {}) {
  const folder = scratchFolder();
  await promisify(execFile)(process.execPath, [packagePath('dist/cdk-app.js')], {
    env: {
      ...process.env,
      CDK_OUTDIR: folder,
      CDK_CONTEXT_JSON: JSON.stringify(context),
      CDK_VALIDATION: 'false',
      ...env,
    },
  });
  const read = (name) => JSON.parse(readFileSync(join(folder, name), 'utf8'));
  return {
    folder,
    read,
    template: read('Tensorlane.template.json'),
    /** The staged files behind a function's `Code`. */
    codeOf: ({ S3Key }) => join(folder, `asset.${S3Key.replace('.zip', '')}`),
  };
}
