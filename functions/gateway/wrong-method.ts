import { quote } from '../../contracts/errors.ts';
import { type GatewayReply, type GatewayRequest, jsonReply } from './route.ts';

/** A 405, unless the request's method is one of those allowed. */
export function wrongMethod(
  { method, path }: GatewayRequest,
  ...allowed: string[]
): GatewayReply | undefined {
  if (allowed.includes(method)) return undefined;
  const error = `${quote(path)} takes ${allowed.join(' or ')}, not ${method}.`;
  return jsonReply({ error }, 405, { allow: allowed.join(', ') });
}
