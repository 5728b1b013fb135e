/** `models.config`, which the reload call also carries. */
import { invalid, messageOf, quote } from '../../../contracts/errors.ts';
import type { VersionPolicy } from '../../config/model-config.ts';
import { parseTextFormat } from '../../config/text-format/parse.ts';
import type { Logger } from '../../platform/log.ts';
import type { Service } from '../../platform/service.ts';
import type { NamedModel } from '../../repository/discovery.ts';
import type { Repository } from '../../repository/repository.ts';
import { readText } from '../../repository/stores/open-store.ts';
import { servingType } from '../../tensor/proto/serving.ts';

interface PolicyMessage {
  readonly latest?: { readonly num_versions?: number } | null;
  readonly all?: object | null;
  readonly specific?: { readonly versions?: readonly number[] } | null;
}

interface ModelMessage {
  readonly name?: string;
  readonly base_path?: string;
  readonly logging_config?: object | null;
  readonly model_version_policy?: PolicyMessage | null;
  readonly version_labels?: Readonly<Record<string, number>>;
}

export interface ModelServerConfig {
  readonly model_config_list?: { readonly config?: readonly ModelMessage[] } | null;
}

/** `source` names the file or field, for messages. */
export function toNamedModels(
  { model_config_list: list }: ModelServerConfig,
  source: string,
  log: Logger,
): NamedModel[] {
  if (!list)
    throw invalid(
      `${source} has no model_config_list. Write model_config_list { config { name: ... base_path: ... } }.`,
    );
  return (list.config ?? []).map((model, index) => {
    const { name, base_path: location, model_version_policy: policy, version_labels: labels = {} } = model;
    if (!name || !location)
      throw invalid(`${source}: config ${index + 1} has no ${name ? 'base_path' : 'name'}. Each needs both.`);
    if (model.logging_config)
      log.warn(`${source}: logging_config of ${quote(name)} is not honoured. Requests are not recorded.`);
    const versions = policy ? toPolicy(policy) : undefined;
    return {
      name,
      location,
      overrides: {
        ...(versions && { versions }),
        ...(Object.keys(labels).length > 0 && { labels: { ...labels } }),
      },
    };
  });
}

export async function readModelConfigFile(location: string, log: Logger): Promise<NamedModel[]> {
  return parse(await readText(location), location, log);
}

/** Applies the file whenever it changes. One that cannot be read leaves the models as they are. */
export function watchModelConfigFile(
  location: string,
  pollSeconds: number,
  repository: Repository,
  log: Logger,
): Service {
  let applied: string | undefined;
  let reported: string | undefined;
  const look = async (): Promise<void> => {
    try {
      const text = await readText(location);
      if (text !== applied) await repository.replaceModels(parse(text, location, log));
      applied = text;
      reported = undefined;
    } catch (error) {
      if (messageOf(error) !== reported)
        log.error(`${location} was not applied in full: ${messageOf(error)}`);
      reported = messageOf(error);
    }
    timer?.refresh();
  };
  let timer: NodeJS.Timeout | undefined = setTimeout(look, pollSeconds * 1000);
  return {
    stop: async () => {
      clearTimeout(timer);
      timer = undefined;
    },
  };
}

function parse(text: string, location: string, log: Logger): NamedModel[] {
  return toNamedModels(parseTextFormat(servingType('ModelServerConfig'), text, location), location, log);
}

function toPolicy({ latest, all, specific }: PolicyMessage): VersionPolicy | undefined {
  if (specific) return { kind: 'specific', versions: specific.versions ?? [] };
  if (all) return { kind: 'all' };
  return latest ? { kind: 'latest', count: latest.num_versions || 1 } : undefined;
}
