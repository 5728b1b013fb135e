import { REQUEST_ID_HEADER } from '../contracts/http/headers.ts';

/** The server's refusal, in its own words. */
export class RequestError extends Error {
  override readonly name = 'RequestError';
  /** The HTTP status. */
  readonly status: number;
  /** Finds the request in `tensorlane logs`. */
  readonly requestId?: string;

  constructor(message: string, status: number, requestId?: string) {
    super(message);
    this.status = status;
    this.requestId = requestId;
  }
}

/** Returns a successful response, and throws a `RequestError` for any other. */
export async function requireSuccess(response: Response): Promise<Response> {
  if (response.ok) return response;
  const { status, headers } = response;
  const message = explanation(await response.text()) || `The server answered ${status}.`;
  throw new RequestError(message, status, headers.get(REQUEST_ID_HEADER) ?? undefined);
}

/** Tensorlane writes `error` and at times a `hint`, API Gateway `message` or `Message`, and S3 XML. */
function explanation(body: string): string {
  try {
    const { error, message, Message, hint } = JSON.parse(body);
    const text = String(error ?? message ?? Message ?? body.slice(0, 500));
    return typeof hint === 'string' ? `${text} (${hint})` : text;
  } catch {
    return /<Message>([^<]*)/.exec(body)?.[1] ?? body.slice(0, 500);
  }
}
