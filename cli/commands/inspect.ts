import { type Command, Option } from 'commander';
import { quote, quoteAll, TensorlaneError } from '../../contracts/errors.ts';
import type { ModelDocs, SignatureDocs } from '../../contracts/openapi/model-docs.ts';
import { type DeploymentOptions, deploymentOptions } from '../deployment.ts';
import { findModel } from '../inspect/find-model.ts';
import { type Place, reportOf } from '../inspect/report.ts';
import { typesOf } from '../inspect/types.ts';

interface Options extends DeploymentOptions {
  readonly json?: boolean;
  readonly types?: boolean;
  readonly request?: boolean;
  readonly signature?: string;
}

export function define(command: Command): void {
  deploymentOptions(command)
    .description("Show a model's signatures, each with a request that the model has answered.")
    .argument('<model>', 'a folder, a file, an s3:// URL, or the name of a model that is being served')
    .option('--signature <name>', 'show only this signature')
    .addOption(new Option('--json', 'print all of it as JSON').conflicts(['types', 'request']))
    .addOption(new Option('--types', 'print TypeScript types for the client').conflicts('request'))
    .option('--request', 'print only the body of a valid request')
    .action(inspect);
}

async function inspect(text: string, options: Options): Promise<void> {
  const { model: whole, place } = await findModel(text, options);
  const model =
    options.signature === undefined
      ? whole
      : { ...whole, signatures: [signatureOf(whole, options.signature)] };
  process.stdout.write(`${render(model, place, options)}\n`);
}

function render(model: ModelDocs, place: Place, options: Options): string {
  if (options.types) return typesOf(model);
  if (options.request) return requestOf(model, options.signature);
  if (options.json) return asJson(model);
  return reportOf(model, place);
}

function signatureOf({ name: model, signatures }: ModelDocs, wanted: string | undefined): SignatureDocs {
  const found = signatures.find(({ name }) => name === wanted);
  if (found) return found;
  const problem = wanted === undefined ? 'default signature' : `signature ${quote(wanted)}`;
  const names = quoteAll(signatures.map(({ name }) => name));
  throw new TensorlaneError(
    'invalid',
    `${quote(model)} has no ${problem}. Give --signature one of ${names}.`,
  );
}

function requestOf(model: ModelDocs, wanted = model.defaultSignature): string {
  const { name, example, problem } = signatureOf(model, wanted);
  if (example) return example.body;
  throw new TensorlaneError('unsupported', `Signature ${quote(name)} has no example. ${problem}`);
}

/** `request` is the first signature's example as a value, for `jq .request`. */
function asJson(model: ModelDocs): string {
  const described = JSON.stringify(model, undefined, 2).slice(0, -2);
  return `${described},\n  "request": ${model.signatures[0]?.example?.body ?? null}\n}`;
}
