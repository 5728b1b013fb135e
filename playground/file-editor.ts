/** The editor for a model that takes an image or a sound. A file is dropped, pasted or chosen, and a sound may be recorded. */
import { formatBytes, messageOf } from '../contracts/errors.ts';
import { blank, type Child, fill, h, notice } from './dom.ts';
import type { Draft, Editor, EditorContext } from './editor.ts';

interface Medium {
  readonly label: string;
  readonly invitation: string;
  /** For a file that names no type of this medium. The server goes by the bytes, so any will do. */
  readonly contentType: string;
  readonly accept: string;
  preview(url: string, caption: HTMLElement): Child;
}

const MEDIA: Readonly<Record<'image' | 'audio', Medium>> = {
  image: {
    label: 'Image',
    invitation: 'Drop an image here',
    contentType: 'image/jpeg',
    accept: 'image/*',
    preview(src, caption) {
      const image = h('img', { src, alt: '', onerror: () => image.remove() });
      image.onload = (): void => {
        caption.append(` · ${image.naturalWidth} × ${image.naturalHeight}`);
        image.classList.toggle('tiny', image.naturalWidth < 100);
      };
      return image;
    },
  },
  audio: {
    label: 'Audio',
    invitation: 'Drop a recording here',
    contentType: 'audio/wav',
    accept: 'audio/*,video/*',
    preview(src) {
      const player = h('audio', { src, controls: true, onerror: () => player.remove() });
      return player;
    },
  },
};

export function fileEditor(kind: keyof typeof MEDIA, context: EditorContext): Editor {
  const { isDefault, signature } = context;
  const medium = MEDIA[kind];
  const query = isDefault ? '' : `?${new URLSearchParams({ signature_name: signature.name })}`;
  let draft: Draft = { contentType: medium.contentType, query };
  const preview = h(
    'div',
    'preview',
    blank(kind, medium.invitation, 'or paste one, or click to choose a file'),
  );
  const chooser = h('input', { type: 'file', accept: medium.accept, ariaLabel: medium.label });
  chooser.onchange = (): void => take(chooser.files?.[0]);
  const zone = h('label', 'editor dropzone', chooser, preview);

  function take(file: File | undefined): void {
    if (file === undefined) return;
    const contentType = file.type.startsWith(`${kind}/`) ? file.type : medium.contentType;
    const fileUrl = URL.createObjectURL(file);
    if (draft.fileUrl !== undefined) URL.revokeObjectURL(draft.fileUrl);
    draft = { body: file, contentType, query, fileUrl };
    chooser.value = '';

    const caption = h('span', 'hint', h('bdi', '', file.name), ` · ${formatBytes(file.size)}`);
    fill(preview, medium.preview(fileUrl, caption), caption);
    context.changed();
    context.run();
  }

  // A file that is dropped beside the zone would otherwise replace the page.
  for (const type of ['dragover', 'dragleave', 'drop'] as const) {
    document.addEventListener(type, (event) => {
      if (!zone.isConnected) return;
      event.preventDefault();
      zone.classList.toggle('over', type === 'dragover');
      if (type === 'drop') take(event.dataTransfer?.files[0]);
    });
  }
  document.addEventListener('paste', (event) => zone.isConnected && take(event.clipboardData?.files[0]));
  // A page that is not on HTTPS or localhost has no microphone.
  const records = kind === 'audio' && navigator.mediaDevices !== undefined;
  const tools = records ? recordButton(take, (problem) => fill(preview, notice(problem))) : undefined;
  return { element: zone, tools, draft: () => draft };
}

const MAX_RECORDING_MS = 10 * 60_000;

/** Records from one press to the next. */
function recordButton(recorded: (file: File) => void, failed: (problem: string) => void): HTMLElement {
  const button = h(
    'button',
    { type: 'button', onclick: () => (recorder ? recorder.stop() : start()) },
    'Record',
  );
  let recorder: MediaRecorder | undefined;

  async function start(): Promise<void> {
    button.disabled = true;
    const microphone = await navigator.mediaDevices
      .getUserMedia({ audio: true })
      .catch((error) => failed(`The microphone cannot be used: ${messageOf(error)}`));
    button.disabled = false;
    if (!microphone) return;
    const parts: Blob[] = [];
    const started = performance.now();
    const running = new MediaRecorder(microphone);
    running.ondataavailable = ({ data }): void => {
      parts.push(data);
      // The microphone must not stay open once its button is out of sight.
      if (!button.isConnected || performance.now() - started > MAX_RECORDING_MS) running.stop();
    };
    running.onstop = (): void => {
      for (const track of microphone.getTracks()) track.stop();
      show(undefined);
      const [type = '', extension = 'webm'] = /^audio\/(\w+)/.exec(parts[0]?.type ?? '') ?? [];
      if (button.isConnected) recorded(new File(parts, `recording.${extension}`, { type }));
    };
    running.start(500);
    show(running);
  }

  function show(now: MediaRecorder | undefined): void {
    recorder = now;
    button.textContent = now ? 'Stop recording' : 'Record';
    button.classList.toggle('recording', now !== undefined);
  }
  return button;
}
