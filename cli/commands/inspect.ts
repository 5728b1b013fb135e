import { existsSync } from 'node:fs';
import { type Command, Option } from 'commander';
import { invalid, messageOf, quote, quoteAll, TensorlaneError } from '../../contracts/errors.ts';
import { docsPath, type ModelDocs, type SignatureDocs } from '../../contracts/openapi/model-docs.ts';
import { shellWord } from '../../contracts/openapi/snippets.ts';
import { importModelLoader } from '../../gpu-worker/index.ts';
import { type DeploymentOptions, deploymentOptions, findDeployment } from '../deployment.ts';
import { type HubOptions, hubFlags, hubOptions, MODEL_HELP, refuseHubOptions } from '../flags/hub.ts';
import { localModel } from '../hub/model-argument.ts';
import { type Place, reportOf } from '../inspect/report.ts';
import { typesOf } from '../inspect/types.ts';

const { describeModel, loadFromLocation } = await importModelLoader();

interface Options extends DeploymentOptions, HubOptions {
  readonly json?: boolean;
  readonly types?: boolean;
  readonly request?: boolean;
  readonly signature?: string;
}

export function define(command: Command): void {
  deploymentOptions(command)
    .description("Show a model's signatures, each with a request that the model has answered.")
    .argument('<model>', `${MODEL_HELP}, or the name of a model that is being served`)
    .option('--signature <name>', 'show only this signature')
    .addOption(new Option('--json', 'print all of it as JSON').conflicts(['types', 'request']))
    .addOption(new Option('--types', 'print TypeScript types for the client').conflicts('request'))
    .option('--request', 'print only the body of a valid request')
    .action(inspect);
  hubOptions(command);
}

async function inspect(text: string, options: Options): Promise<void> {
  const { model, place } = await findDescription(text, options);
  const signatures =
    options.signature === undefined ? model.signatures : [signatureOf(model, options.signature)];
  process.stdout.write(`${render({ ...model, signatures }, place, options)}\n`);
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
  throw invalid(`${quote(model)} has no ${problem}. Give --signature one of ${names}.`);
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

/** Where both `tensorlane serve` and `tensorlane proxy` listen. */
const LOCAL_URL = 'http://localhost:8501';

interface Described {
  readonly model: ModelDocs;
  readonly place: Place;
}

/** Loads the model at a path or a URL. A bare name that is no path is asked of the deployment. */
async function findDescription(text: string, options: Options): Promise<Described> {
  const isNamed = options.url || options.stack;
  if (!isNamed && (text.includes('/') || existsSync(text))) return load(text, options);
  refuseHubOptions(options);
  if (isNamed) return askDeployment(text, options);
  return askDeployment(text, options).catch((cause) => {
    const problem = `${quote(text)} is no file or folder here, so it was taken for a served model.`;
    const remedy = `To ask "tensorlane serve", add: --url ${LOCAL_URL}`;
    throw new TensorlaneError('not-found', `${problem} ${messageOf(cause)}\n${remedy}`, { cause });
  });
}

async function load(location: string, options: HubOptions): Promise<Described> {
  const servable = await loadFromLocation(await localModel(location, options));
  const model = await describeModel(servable).finally(() => servable.close());
  const words = [location, ...hubFlags(options)].map(shellWord).join(' ');
  return { model, place: { words, baseUrl: LOCAL_URL, note: `Serve it with: tensorlane serve ${words}` } };
}

async function askDeployment(name: string, options: DeploymentOptions): Promise<Described> {
  const deployment = await findDeployment(options);
  const model = await deployment.fetchJson<ModelDocs>(docsPath(name));
  const flags = (['stack', 'url', 'region'] as const)
    .map((flag) => (options[flag] ? ` --${flag} ${shellWord(options[flag])}` : ''))
    .join('');
  const { token, credentials } = deployment.connection;
  const access =
    token || credentials
      ? { baseUrl: LOCAL_URL, note: `These calls get their credentials from: tensorlane proxy${flags}` }
      : { baseUrl: deployment.url, note: `Try it in a browser: ${deployment.url}/docs` };
  return { model, place: { words: shellWord(name) + flags, ...access } };
}
