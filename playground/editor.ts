/** What every way of filling in a call has in common. */
import type { SignatureDocs } from '../contracts/openapi/model-docs.ts';

/** What an editor holds now. */
export interface Draft {
  /** JSON, an image or a sound. Absent until there is something to send. */
  readonly body?: string | File;
  readonly contentType: string;
  /** What follows the call's path, with its question mark. */
  readonly query?: string;
  /** The address of the file that is sent. */
  readonly fileUrl?: string;
  /** For each instance, the text that its prediction is about. */
  readonly texts?: readonly string[];
}

export interface Editor {
  readonly element: HTMLElement;
  /** What goes beside the Run button. */
  readonly tools?: HTMLElement;
  draft(): Draft;
  /** Says better than the server's `refusal` what is wrong with a draft, if it can. */
  explain?(draft: Draft, refusal: string): string | undefined;
}

export interface EditorContext {
  readonly signature: SignatureDocs;
  readonly isDefault: boolean;
  readonly changed: () => void;
  readonly run: () => void;
}

export function jsonDraft(body: string): Draft {
  return { body, contentType: 'application/json' };
}

export function instancesDraft(
  { signature, isDefault }: EditorContext,
  instances: readonly unknown[],
): Draft {
  return jsonDraft(JSON.stringify({ signature_name: isDefault ? undefined : signature.name, instances }));
}
