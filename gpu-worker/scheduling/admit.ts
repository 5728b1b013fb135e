import type { Servable } from './servable.ts';

/** Decodes a live request, unless the model has no room for it. A refusal of either kind counts against the model. */
export function admit<Request>(servable: Servable, decode: () => Request): Request {
  try {
    servable.checkRoom();
    return decode();
  } catch (error) {
    servable.countRefusal(error);
    throw error;
  }
}
