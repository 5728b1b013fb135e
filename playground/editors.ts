import { formatBytes } from '../contracts/errors.ts';
import { type SignatureDocs, takesRawBody } from '../contracts/openapi/model-docs.ts';
import { blank, fill, h } from './dom.ts';
import { type Expected, findJsonError, type JsonError } from './json-errors.ts';
import { formatJson } from './json-text.ts';

/** What an editor holds now. */
export interface Draft {
  /** JSON or an image. Absent until there is something to send. */
  readonly body?: string | File;
  readonly contentType: string;
  /** What follows the call's path, with its question mark. */
  readonly query?: string;
  /** The address of the image that is sent. */
  readonly imageUrl?: string;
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

/** The ways to fill in a call to this signature, the handiest first. */
export function editorsFor(context: EditorContext): Map<string, Editor> {
  const { signature, isDefault } = context;
  const editors = new Map<string, Editor>();
  const allStrings = signature.inputs.every(({ dtype }) => dtype === 'string');
  if (signature.takes === 'image' && takesRawBody(signature)) editors.set('Image', imageEditor(context));
  if (signature.takes === 'text' && allStrings) editors.set('Text', textEditor(context));
  const example = signature.example?.body ?? String(instancesDraft(context, []).body);
  const named = signature.takes === 'json' ? [] : [...signature.inputs, ...(signature.features ?? [])];
  const inputNames = named.map(({ name }) => name);
  const expected = { inputNames, signatureName: signature.name, isDefault };
  editors.set('JSON', jsonEditor(example, expected, context.changed));
  // Code that takes any JSON gets a raw body as bytes.
  return signature.takes === 'json' ? editors.set('Image', imageEditor(context)) : editors;
}

function instancesDraft({ signature, isDefault }: EditorContext, instances: unknown[]): Draft {
  return jsonDraft(JSON.stringify({ signature_name: isDefault ? undefined : signature.name, instances }));
}

function textEditor(context: EditorContext): Editor {
  const { inputs, gives } = context.signature;
  const compares = inputs.length === 1 && gives?.join() === 'embedding';
  const [question, answer] = ['How long does delivery take?', 'Most orders arrive within three days.'];
  const unrelated = ['You can return shoes for free.', 'The oven should be very hot.'];
  const starts = compares ? [[question, answer, ...unrelated].join('\n')] : [question, answer];
  const areas = inputs.map(({ name }, at) =>
    h('textarea', { value: starts[at] ?? '', ariaLabel: name, oninput: context.changed }),
  );

  function draft(): Draft {
    const values = areas.map(({ value }) => value);
    if (inputs.length > 1)
      return instancesDraft(context, [Object.fromEntries(inputs.map(({ name }, at) => [name, values[at]]))]);
    const lines = values.flatMap((value) => value.split('\n')).filter((line) => line.trim() !== '');
    const texts = compares && lines.length > 0 ? lines : values;
    return { ...instancesDraft(context, texts), texts };
  }
  const hint = compares && h('p', 'hint', 'One text a line. Each is compared with the first.');
  return { element: h('div', 'editor', areas, hint), draft };
}

function imageEditor(context: EditorContext): Editor {
  const { isDefault, signature } = context;
  const query = isDefault ? '' : `?${new URLSearchParams({ signature_name: signature.name })}`;
  let draft: Draft = { contentType: 'image/jpeg', query };
  const invitation = blank('image', 'Drop an image here', 'or paste one, or click to choose a file');
  const preview = h('div', 'preview', invitation);
  const chooser = h('input', { type: 'file', accept: 'image/*', ariaLabel: 'Image' });
  chooser.onchange = (): void => take(chooser.files);
  const zone = h('label', 'editor dropzone', chooser, preview);

  function take(files: FileList | null | undefined): void {
    const file = files?.[0];
    if (file === undefined) return;
    // The server goes by the bytes, so any image type will do for a file that names none.
    const contentType = file.type.startsWith('image/') ? file.type : 'image/jpeg';
    const imageUrl = URL.createObjectURL(file);
    if (draft.imageUrl !== undefined) URL.revokeObjectURL(draft.imageUrl);
    draft = { body: file, contentType, query, imageUrl };
    chooser.value = '';

    const caption = h('span', 'hint', h('bdi', '', file.name), ` · ${formatBytes(file.size)}`);
    const image = h('img', { src: imageUrl, alt: '', onerror: () => image.remove() });
    image.onload = (): void => {
      caption.append(` · ${image.naturalWidth} × ${image.naturalHeight}`);
      image.classList.toggle('tiny', image.naturalWidth < 100);
    };
    fill(preview, image, caption);
    context.changed();
    context.run();
  }

  // An image that is dropped beside the zone would otherwise replace the page.
  for (const type of ['dragover', 'dragleave', 'drop'] as const) {
    document.addEventListener(type, (event) => {
      if (!zone.isConnected) return;
      event.preventDefault();
      zone.classList.toggle('over', type === 'dragover');
      if (type === 'drop') take(event.dataTransfer?.files);
    });
  }
  document.addEventListener('paste', (event) => zone.isConnected && take(event.clipboardData?.files));
  return { element: zone, draft: () => draft };
}

/** Longer text is checked only once the server has refused it, and not at every key. */
const MAX_CHECKED_CHARACTERS = 100_000;

function jsonDraft(body: string): Draft {
  return { body, contentType: 'application/json' };
}

/** A request body as text, starting from `example`. The line of its first error is marked. */
function jsonEditor(example: string, expected: Expected, changed: () => void): Editor {
  const laidOut = formatJson(example);
  const area = h('textarea', { className: 'mono', ariaLabel: 'Request body', spellcheck: false });
  area.value = laidOut;
  // A textarea cannot style a part of its text, so an unseen copy lies behind it and carries the mark.
  const backdrop = h('div', { className: 'mono backdrop', ariaHidden: 'true' });
  const message = h('p', { className: 'mistake', role: 'status' });
  const reset = h('button', { hidden: true, onclick: restore }, 'Reset');
  area.onscroll = (): void => backdrop.scrollTo(0, area.scrollTop);
  area.oninput = edited;

  function edited(): void {
    mark(area.value.length > MAX_CHECKED_CHARACTERS ? undefined : findJsonError(area.value, expected));
    reset.hidden = area.value === laidOut;
    changed();
  }

  function restore(): void {
    area.value = laidOut;
    area.focus();
    edited();
  }

  function mark(error: JsonError | undefined): void {
    area.ariaInvalid = String(error !== undefined);
    if (error === undefined) {
      fill(backdrop);
      fill(message);
      return;
    }
    const { start, end } = error;
    const before = area.value.slice(0, start);
    const lineStart = before.lastIndexOf('\n') + 1;
    const lineEnd = `${area.value}\n`.indexOf('\n', end);
    const piece = (from: number, to?: number): string => area.value.slice(from, to);
    const line = h('mark', '', piece(lineStart, start), h('u', '', piece(start, end)), piece(end, lineEnd));
    fill(backdrop, piece(0, lineStart), line, `${piece(lineEnd + 1)}\n`).scrollTo(0, area.scrollTop);
    const goThere = (): void => {
      area.setSelectionRange(start, end);
      area.focus();
      area.scrollTo(0, line.offsetTop - area.clientHeight / 2);
    };
    const place = h('button', { className: 'link', onclick: goThere }, lineOf(area.value, error));
    fill(message, place, `: ${error.message}`);
  }

  function explain({ body }: Draft, refusal: string): string | undefined {
    const error = findJsonError(String(body), expected);
    if (error === undefined) return undefined;
    if (body === area.value) mark(error);
    const found = `${lineOf(String(body), error)}: ${error.message}`;
    // The server places a syntax error by its byte offset, which is no help here.
    return error.kind === 'syntax' ? found : `${found}\n\n${refusal}`;
  }

  return {
    element: h('div', 'editor', h('div', 'marked', backdrop, area), message),
    tools: reset,
    // While it is untouched, the code shows it without the line breaks.
    draft: () => jsonDraft(area.value === laidOut ? example : area.value),
    explain,
  };
}

function lineOf(text: string, { start }: JsonError): string {
  return `Line ${text.slice(0, start).split('\n').length}`;
}
