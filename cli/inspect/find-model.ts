import { existsSync } from 'node:fs';
import { requireSuccess } from '../../client/connection.ts';
import { messageOf, quote, TensorlaneError } from '../../contracts/errors.ts';
import { docsPath, type ModelDocs } from '../../contracts/openapi/model-docs.ts';
import { shellWord } from '../../contracts/openapi/snippets.ts';
import { createLogger } from '../../gpu-worker/platform/log.ts';
import { describeModel } from '../../gpu-worker/protocols/docs/describe-model.ts';
import { openModel } from '../../gpu-worker/repository/open-model.ts';
import { type DeploymentOptions, findDeployment } from '../deployment.ts';
import type { Place } from './report.ts';

/** Where both `tensorlane serve` and `tensorlane proxy` listen. */
const LOCAL_URL = 'http://localhost:8501';

export interface FoundModel {
  readonly model: ModelDocs;
  readonly place: Place;
}

/** Loads the model at a path or an S3 URL. A bare name that is no path is asked of the deployment. */
export async function findModel(text: string, options: DeploymentOptions): Promise<FoundModel> {
  if (options.url || options.stack) return askDeployment(text, options);
  if (/[/.]/.test(text) || existsSync(text)) return load(text);
  return askDeployment(text, options).catch((cause) => {
    throw new TensorlaneError(
      'not-found',
      `${quote(text)} is no file or folder here, so it was taken for a served model. ${messageOf(cause)}\n` +
        `To ask "tensorlane serve", add: --url ${LOCAL_URL}`,
      { cause },
    );
  });
}

async function load(location: string): Promise<FoundModel> {
  const servable = await openModel(location, { log: createLogger({ format: 'text', level: 'warn' }) });
  const model = await describeModel(servable).finally(servable.close);
  const words = shellWord(location);
  return { model, place: { words, baseUrl: LOCAL_URL, note: `Serve it with: tensorlane serve ${words}` } };
}

async function askDeployment(name: string, options: DeploymentOptions): Promise<FoundModel> {
  const deployment = await findDeployment(options);
  const model: ModelDocs = await (await requireSuccess(await deployment.fetch(docsPath(name)))).json();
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
