import type { Servable } from './servable.ts';

/** Decodes a live request, unless the model has no room for it. A refusal of either kind counts against the model. */
export function admit<Request>(servable: Servable, decode: () => Request): Request {
  function refuse(error: unknown): never {
    servable.countRefusal(error);
    throw error;
  }

  try {
    servable.checkRoom();
    const request = decode();
    return request instanceof Promise ? (request.catch(refuse) as Request) : request;
  } catch (error) {
    return refuse(error);
  }
}
