import { type SignatureDocs, takesRawBody } from '../../../../contracts/model-docs.ts';
import type { ShownCall } from '../snippets.ts';
import type { Outgoing } from './api.ts';
import { blank, fill, h } from './dom.ts';
import { formatJson } from './json-text.ts';

/** What an editor holds now. */
export interface Draft {
  /** Absent until there is something to send. */
  readonly outgoing?: Outgoing;
  readonly shown: ShownCall['body'];
  /** The address of the picture that is sent. */
  readonly picture?: string;
  readonly texts?: readonly string[];
}

export interface Editor {
  readonly element: HTMLElement;
  draft(): Draft;
}

export interface EditorContext {
  readonly signature: SignatureDocs;
  readonly isDefault: boolean;
  /** Ends when the signature is no longer shown. */
  readonly signal: AbortSignal;
  readonly changed: () => void;
  readonly run: () => void;
}

/** The ways to fill in a call to this signature, the handiest first. */
export function editorsFor(context: EditorContext): Map<string, Editor> {
  const { signature } = context;
  const editors = new Map<string, Editor>();
  const allStrings = signature.inputs.every(({ dtype }) => dtype === 'string');
  if (signature.takes === 'image' && takesRawBody(signature)) editors.set('Image', imageEditor(context));
  if (signature.takes === 'text' && allStrings) editors.set('Text', textEditor(context));
  return editors.set('JSON', jsonEditor(context));
}

function jsonDraft(json: string): Draft {
  return { outgoing: { body: json, contentType: 'application/json' }, shown: { json } };
}

function instancesDraft({ signature, isDefault }: EditorContext, instances: unknown[]): Draft {
  return jsonDraft(JSON.stringify({ signature_name: isDefault ? undefined : signature.name, instances }));
}

function jsonEditor(context: EditorContext): Editor {
  const body = context.signature.example?.body ?? (instancesDraft(context, []).outgoing?.body as string);
  const value = formatJson(body);
  const area = h('textarea', {
    className: 'mono',
    value,
    ariaLabel: 'Request body',
    spellcheck: false,
    oninput: context.changed,
  });
  // While it is untouched, the code shows it without the line breaks.
  return {
    element: h('div', 'editor', area),
    draft: () => jsonDraft(area.value === value ? body : area.value),
  };
}

function textEditor(context: EditorContext): Editor {
  const { inputs, gives } = context.signature;
  const compares = inputs.length === 1 && gives?.join() === 'embedding';
  const starts = compares
    ? [
        'How long does delivery take?\nMost orders arrive within three days.\nYou can return shoes for free.\nThe oven should be very hot.',
      ]
    : ['How long does delivery take?', 'Most orders arrive within three days.'];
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
  let draft: Draft = { shown: { file: 'photo.jpg', contentType: 'image/jpeg' } };
  const preview = h(
    'div',
    'preview',
    blank('image', 'Drop a picture here', 'or paste one, or click to choose a file'),
  );
  const chooser = h('input', {
    type: 'file',
    accept: 'image/*',
    ariaLabel: 'Picture',
    onchange: () => take(chooser.files),
  });
  const zone = h('label', 'editor dropzone', chooser, preview);

  async function take(files: FileList | null | undefined): Promise<void> {
    const file = files?.[0];
    if (file === undefined) return;
    // The server goes by the bytes, so any image type will do for a file that names none.
    const contentType = file.type.startsWith('image/') ? file.type : 'image/jpeg';
    const call = context.isDefault
      ? { outgoing: { body: file, contentType }, shown: { file: file.name, contentType } }
      : instancesDraft(context, [{ b64: await base64Of(file) }]);
    const picture = URL.createObjectURL(file);
    context.signal.addEventListener('abort', () => URL.revokeObjectURL(picture));
    draft = { ...call, picture };
    chooser.value = '';

    const caption = h('span', 'hint', file.name);
    const image = h('img', { src: picture, alt: '', onerror: () => image.remove() });
    image.onload = (): void => {
      caption.append(` · ${image.naturalWidth} × ${image.naturalHeight}`);
      image.classList.toggle('tiny', image.naturalWidth < 100);
    };
    fill(preview, image, caption);
    context.changed();
    context.run();
  }

  // A picture that is dropped beside the zone would otherwise replace the page.
  const listen = { signal: context.signal };
  for (const type of ['dragover', 'dragleave', 'drop'] as const) {
    const onDrag = (event: DragEvent): void => {
      if (!zone.isConnected) return;
      event.preventDefault();
      zone.classList.toggle('over', type === 'dragover');
      if (type === 'drop') take(event.dataTransfer?.files);
    };
    document.addEventListener(type, onDrag, listen);
  }
  document.addEventListener('paste', (event) => zone.isConnected && take(event.clipboardData?.files), listen);
  return { element: zone, draft: () => draft };
}

async function base64Of(file: Blob): Promise<string> {
  return btoa(
    Array.from(new Uint8Array(await file.arrayBuffer()), (byte) => String.fromCharCode(byte)).join(''),
  );
}
