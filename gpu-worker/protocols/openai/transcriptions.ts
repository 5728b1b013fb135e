/** `/v1/audio/transcriptions`, whose body is a form. */
import * as z from 'zod';
import { quote } from '../../../contracts/errors.ts';
import { OpenAiRefusal } from '../../../contracts/http/openai.ts';
import type { Transcription } from '../../../contracts/http/openai-bodies.ts';
import type { StringTensor } from '../../tensor/tensor.ts';
import { type Binding, bindingOf } from './abilities.ts';
import { type Answer, type Caller, jsonAnswer, streamedAnswer } from './answer.ts';
import { type Fields, MODEL_FIELD, readFields, unsupported } from './fields.ts';

const NO_SPEAKERS = 'This server does not tell speakers apart.';

/** Every value of a form is text, or a file. */
const TRANSCRIPTION = z.strictObject({
  ...MODEL_FIELD,
  file: z.instanceof(Blob, { error: 'It must be a file, in a body of the type multipart/form-data' }),
  language: z.string().optional(),
  prompt: z.string().optional(),
  response_format: z.enum(['json', 'text', 'verbose_json', 'srt', 'vtt']).default('json'),
  timestamp_granularities: z
    .preprocess((names) => [names].flat(), z.array(z.enum(['segment', 'word'])))
    .optional(),
  stream: z.stringbool().default(false),

  chunking_strategy: unsupported('Long recordings are cut as the model needs.', (way) => way === 'auto'),
  include: unsupported('Log-probabilities are not computed.'),
  keywords: unsupported('Write them in "prompt".'),
  known_speaker_names: unsupported(NO_SPEAKERS),
  known_speaker_references: unsupported(NO_SPEAKERS),
  languages: unsupported('Give one "language", or none.'),
  temperature: unsupported('Speech is decoded without sampling, as at 0.', (value) => Number(value) === 0),
});

type Granularity = 'segment' | 'word';

/** What a model of speech gives. Times are in seconds. */
interface Transcript {
  readonly text: string;
  readonly duration?: number;
  readonly language?: string;
  readonly chunks?: readonly { readonly text: string; readonly timestamp: readonly [number, number] }[];
}

/** A form as fields. SDKs send a list as `name[]`, once for each value. */
export function formFields(form: FormData): Fields {
  return Object.fromEntries(
    Array.from(new Set(form.keys()), (name) => {
      const values = form.getAll(name);
      return [name.replace(/\[\]$/, ''), values.length === 1 ? values[0] : values];
    }),
  );
}

export async function transcribe(caller: Caller, given: Fields): Promise<Answer> {
  const fields = readFields(TRANSCRIPTION, given);
  const { response_format: format, timestamp_granularities: granularities, stream } = fields;
  const refuse = (param: string, formats: string): OpenAiRefusal =>
    new OpenAiRefusal('invalid_value', param, `${quote(param)} needs a "response_format" of ${formats}.`);
  if (granularities && format !== 'verbose_json') throw refuse('timestamp_granularities', '"verbose_json"');
  if (stream && format !== 'json' && format !== 'text') throw refuse('stream', '"json" or "text"');

  const listen = await listener(caller, fields);
  if (format === 'verbose_json') return jsonAnswer(await verbose(listen, granularities ?? ['segment']));
  if (format === 'srt' || format === 'vtt') return subtitles(await listen('segment'), format);

  const transcript = await listen();
  const text = transcript.text.trim();
  // The model gives its text whole, so a stream has one piece.
  if (stream) {
    return streamedAnswer([
      { type: 'transcript.text.delta', delta: text },
      { type: 'transcript.text.done', text },
    ]);
  }
  return format === 'text' ? plainAnswer(`${text}\n`) : jsonAnswer({ text, usage: usageOf(transcript) });
}

type Listen = (timestamps?: Granularity) => Promise<Transcript>;

/** Gives a function that runs the model on the request's file. Only its first call counts as a request. */
async function listener(
  caller: Caller,
  { file, language, prompt }: z.infer<typeof TRANSCRIPTION>,
): Promise<Listen> {
  const { signature, inputs: names, output } = bindingOf(caller.servable, 'transcriptions') as Binding;
  const oneRow = (bytes: Uint8Array): StringTensor => ({ dtype: 'string', shape: [1], data: [bytes] });
  const audio = oneRow(new Uint8Array(await file.arrayBuffer()));
  let calls = 0;
  return async (timestamps) => {
    const inputs = new Map(names.map((name) => [name, audio]));
    for (const [name, value] of Object.entries({ language, prompt, timestamps }))
      if (value) inputs.set(name, oneRow(Buffer.from(value)));
    const answer = await caller.infer({ signature, inputs, outputs: [output], uncounted: calls++ > 0 });
    return JSON.parse(new TextDecoder().decode((answer.get(output) as StringTensor).data[0]));
  };
}

/** A run of the model times either segments or words, so both take two. */
async function verbose(listen: Listen, granularities: readonly Granularity[]): Promise<Transcription> {
  const [bySegment, byWord] = await Promise.all(
    (['segment', 'word'] as const).map((each) => (granularities.includes(each) ? listen(each) : undefined)),
  );
  const transcript = (bySegment ?? byWord) as Transcript;
  const { text, language, duration } = transcript;
  const segments = bySegment?.chunks?.map(({ text, timestamp: [start, end] }, id) => ({
    id,
    start,
    end,
    text,
  }));
  const words = byWord?.chunks?.map(({ text, timestamp: [start, end] }) => ({
    word: text.trim(),
    start,
    end,
  }));
  const answer = { task: 'transcribe', language, duration, text: text.trim(), segments, words };
  return Object.assign(answer, { usage: usageOf(transcript) });
}

function usageOf({ duration }: Transcript): object | undefined {
  return duration === undefined ? undefined : { type: 'duration', seconds: Math.ceil(duration) };
}

function subtitles({ chunks = [] }: Transcript, format: 'srt' | 'vtt'): Answer {
  const clock = (seconds: number): string => {
    const time = new Date(Math.round(seconds * 1000)).toISOString().slice('1970-01-01T'.length, -1);
    return format === 'srt' ? time.replace('.', ',') : time;
  };
  const cues = chunks.map(({ text, timestamp: [start, end] }, index) => {
    // A blank line would end the cue, and an arrow would begin another.
    const line = text.trim().replace(/\s+/g, ' ').replace(/-+>/g, '->');
    const times = `${clock(start)} --> ${clock(end)}`;
    if (format === 'srt') return `${index + 1}\n${times}\n${line}\n\n`;
    return `${times}\n${line.replaceAll('&', '&amp;').replaceAll('<', '&lt;')}\n\n`;
  });
  return plainAnswer((format === 'vtt' ? 'WEBVTT\n\n' : '') + cues.join(''));
}

function plainAnswer(text: string): Answer {
  return { contentType: 'text/plain; charset=utf-8', body: [Buffer.from(text)] };
}
