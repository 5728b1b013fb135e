import { type Command, Option } from 'commander';
import { quote, quoteAll, TensorlaneError } from '../../contracts/errors.ts';
import { type ModelDocs, modelPath, type SignatureDocs } from '../../contracts/model-docs.ts';
import { openModel } from '../../gpu-worker/models/open-model.ts';
import { describeModel } from '../../gpu-worker/protocols/docs/describe-model.ts';
import { shellWord } from '../../gpu-worker/protocols/docs/snippets.ts';
import { createLogger } from '../../gpu-worker/telemetry/log.ts';
import { reportOf } from '../inspect/report.ts';
import { typesOf } from '../inspect/types.ts';

interface Options {
  readonly json?: boolean;
  readonly types?: boolean;
  readonly request?: boolean;
  readonly signature?: string;
}

export function define(command: Command): void {
  command
    .description("Show a model's signatures, each with a request that the model has just answered.")
    .argument('<model>', 'a folder, a file or an s3:// URL')
    .option('--signature <name>', 'show only this signature')
    .addOption(new Option('--json', 'print all of it as JSON').conflicts(['types', 'request']))
    .addOption(new Option('--types', 'print TypeScript types for the client').conflicts('request'))
    .option('--request', 'print only the body of a valid request')
    .action(inspect);
}

async function inspect(location: string, options: Options): Promise<void> {
  const servable = await openModel(location, { log: createLogger({ format: 'text', level: 'warn' }) });
  const whole = await describeModel(servable).finally(servable.close);
  const model =
    options.signature === undefined
      ? whole
      : { ...whole, signatures: [signatureOf(whole, options.signature)] };
  process.stdout.write(`${render(model, location, options)}\n`);
}

function render(model: ModelDocs, location: string, options: Options): string {
  if (options.types) return typesOf(model);
  if (options.request) return requestOf(model, options.signature);
  if (options.json) return asJson(model);
  return reportOf(model, {
    word: shellWord(location),
    url: `http://localhost:8501${modelPath(model.name)}:predict`,
  });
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
