import { decodeSegment } from '../../contracts/http/target.ts';

export interface ModelPath {
  readonly protocol: 'v1' | 'v2';
  readonly name: string;
  readonly version?: number;
  readonly label?: string;
  /** What follows the model and its version, such as `:predict`, `/metadata` or nothing. */
  readonly action: string;
  /** Whether the route runs the model, rather than describes it. */
  readonly infers: boolean;
}

/** The only model routes that reach a worker, which keeps callers from those that load or reconfigure. */
const PATTERNS = {
  v1: /^\/v1\/models\/(?<name>[^/:?#]+?)(?:\/versions\/(?<version>\d+)|\/labels\/(?<label>[^/:?#]+?))?(?<action>(?::|%3A)(?:predict|classify|regress)|\/metadata|)$/i,
  v2: /^\/v2\/models\/(?<name>[^/?#]+)(?:\/versions\/(?:(?<version>\d+)|(?<label>[^/?#]+)))?(?<action>\/(?:infer|generate|generate_stream|ready|config|stats)|)$/,
} as const;

export function parseModelPath(path: string): ModelPath | undefined {
  const protocol = path.startsWith('/v2/') ? 'v2' : 'v1';
  const { name, version, label, action: written = '' } = PATTERNS[protocol].exec(path)?.groups ?? {};
  if (name === undefined) return undefined;
  // Some clients percent-encode the colon.
  const action = decodeSegment(written).toLowerCase();
  return {
    protocol,
    name: decodeSegment(name),
    version: version === undefined ? undefined : Number(version),
    label: label === undefined ? undefined : decodeSegment(label),
    action,
    infers: action.startsWith(':') || ['/infer', '/generate', '/generate_stream'].includes(action),
  };
}
