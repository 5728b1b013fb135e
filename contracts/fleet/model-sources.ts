/** Models that a deployment serves from outside its own `models/` prefix. */
export interface ModelSources {
  /** `s3://` URLs of whole repositories. Of two models with one name, the earlier source wins. */
  readonly repositories: readonly string[];
  /** Each name's `s3://` URL: a folder of versions, or the model itself. */
  readonly models: Readonly<Record<string, string>>;
}

const VARIABLE = 'TENSORLANE_MODEL_SOURCES';

export function modelSourcesEnvironment(sources: ModelSources): Record<string, string> {
  const none = sources.repositories.length === 0 && Object.keys(sources.models).length === 0;
  return none ? {} : { [VARIABLE]: JSON.stringify(sources) };
}

export function readModelSources(env: Readonly<Record<string, string | undefined>>): ModelSources {
  const text = env[VARIABLE] || '{}';
  try {
    const { repositories = [], models = {} }: Partial<ModelSources> = JSON.parse(text);
    if (Array.isArray(repositories) && [...repositories, ...Object.values(models)].every(isText)) {
      return { repositories, models };
    }
  } catch {
    // Reported below, with the form that is wanted.
  }
  throw new Error(
    `${VARIABLE} is ${text}, but must be JSON such as ` +
      '{"repositories":["s3://bucket/models"],"models":{"name":"s3://bucket/export"}}.',
  );
}

function isText(value: unknown): boolean {
  return typeof value === 'string';
}
