import { type SignatureDocs, takesRawBody } from '../contracts/openapi/model-docs.ts';
import { blank, fill, formatBytes, h } from './dom.ts';
import { jsonDraft, jsonEditor } from './json-editor.ts';

/** What an editor holds now. */
export interface Draft {
  /** JSON or a picture. Absent until there is something to send. */
  readonly body?: string | File;
  readonly contentType: string;
  /** What follows the call's path, with its question mark. */
  readonly query?: string;
  /** The address of the picture that is sent. */
  readonly picture?: string;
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
  const inputNames = [...signature.inputs, ...(signature.features ?? [])].map(({ name }) => name);
  return editors.set(
    'JSON',
    jsonEditor(example, { inputNames, signatureName: signature.name, isDefault }, context.changed),
  );
}

function instancesDraft({ signature, isDefault }: EditorContext, instances: unknown[]): Draft {
  return jsonDraft(JSON.stringify({ signature_name: isDefault ? undefined : signature.name, instances }));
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
  const query = context.isDefault
    ? ''
    : `?${new URLSearchParams({ signature_name: context.signature.name })}`;
  let draft: Draft = { contentType: 'image/jpeg', query };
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

  function take(files: FileList | null | undefined): void {
    const file = files?.[0];
    if (file === undefined) return;
    // The server goes by the bytes, so any image type will do for a file that names none.
    const contentType = file.type.startsWith('image/') ? file.type : 'image/jpeg';
    const picture = URL.createObjectURL(file);
    if (draft.picture !== undefined) URL.revokeObjectURL(draft.picture);
    draft = { body: file, contentType, query, picture };
    chooser.value = '';

    const caption = h('span', 'hint', h('bdi', '', file.name), ` · ${formatBytes(file.size)}`);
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
  for (const type of ['dragover', 'dragleave', 'drop'] as const) {
    const onDrag = (event: DragEvent): void => {
      if (!zone.isConnected) return;
      event.preventDefault();
      zone.classList.toggle('over', type === 'dragover');
      if (type === 'drop') take(event.dataTransfer?.files);
    };
    document.addEventListener(type, onDrag);
  }
  document.addEventListener('paste', (event) => zone.isConnected && take(event.clipboardData?.files));
  return { element: zone, draft: () => draft };
}
