/** How a transcript is worded in each format. `sdks.test.ts` has a real model. */
import { expect, test } from '@jest/globals';
import { formFields, transcribe } from '../../../../gpu-worker/protocols/openai/transcriptions.ts';
import { readReply } from '../../../../gpu-worker/transport/http/exchange.ts';

const CHUNKS = {
  segment: [
    { text: ' Hi <b>\n\n& bye', timestamp: [0, 1.5] },
    { text: ' a --> b', timestamp: [59.9996, 3723.004] },
  ],
  word: [{ text: ' Hi', timestamp: [0.2, 0.4] }],
};

/** Sends a form with a file and these fields. Gives the answer's text, and the inputs of each run of the model. */
async function send(...fields) {
  const form = new FormData();
  form.set('file', new Blob(['sound']));
  for (const field of fields) form.append(...field.split('='));
  const signature = {
    name: 'serving_default',
    inputs: [{ name: 'audio', dtype: 'string' }],
    outputs: [{ name: 'transcript', dtype: 'string' }],
    gives: ['transcript'],
  };
  const servable = {
    model: { kind: 'tensor' },
    config: {},
    signatures: new Map([[signature.name, signature]]),
  };
  const runs = [];
  async function infer({ inputs }) {
    const run = Object.fromEntries(
      [...inputs].map(([name, { data }]) => [name, String(Buffer.from(data[0]))]),
    );
    runs.push(run);
    const transcript = { text: ' Hi there', duration: 2.5, language: 'en', chunks: CHUNKS[run.timestamps] };
    return new Map([['transcript', { data: [Buffer.from(JSON.stringify(transcript))] }]]);
  }
  return { text: String(await readReply(await transcribe({ servable, infer }, formFields(form)))), runs };
}

test.each([
  ['response_format=json', '{"text":"Hi there","usage":{"type":"duration","seconds":3}}'],
  ['response_format=text', 'Hi there\n'],
  [
    'response_format=srt',
    '1\n00:00:00,000 --> 00:00:01,500\nHi <b> & bye\n\n2\n00:01:00,000 --> 01:02:03,004\na -> b\n\n',
  ],
  [
    'response_format=vtt',
    'WEBVTT\n\n00:00:00.000 --> 00:00:01.500\nHi &lt;b> &amp; bye\n\n00:01:00.000 --> 01:02:03.004\na -> b\n\n',
  ],
  [
    'stream=true',
    'data: {"type":"transcript.text.delta","delta":"Hi there"}\n\n' +
      'data: {"type":"transcript.text.done","text":"Hi there"}\n\ndata: [DONE]\n\n',
  ],
])('%s is written in its format', async (field, text) => {
  expect((await send(field)).text).toBe(text);
});

test('the language and the prompt reach the model, and only the times that are asked for are given', async () => {
  const fields = [
    'response_format=verbose_json',
    'timestamp_granularities[]=word',
    'language=en',
    'prompt=Names',
  ];
  const { text, runs } = await send(...fields, 'temperature=0.0');
  expect(runs).toEqual([{ audio: 'sound', language: 'en', prompt: 'Names', timestamps: 'word' }]);
  expect(JSON.parse(text)).toEqual({
    task: 'transcribe',
    language: 'en',
    duration: 2.5,
    text: 'Hi there',
    words: [{ word: 'Hi', start: 0.2, end: 0.4 }],
    usage: { type: 'duration', seconds: 3 },
  });
});

test.each([
  [['temperature=0.5'], 'temperature'],
  [['response_format=diarized_json'], 'response_format'],
  [['timestamp_granularities[]=word'], 'timestamp_granularities'],
  [['include[]=logprobs'], 'include'],
  [['stream=true', 'response_format=srt'], 'stream'],
  [['file=speech.wav'], 'file'],
])('%j is refused', async (fields, param) => {
  await expect(send(...fields)).rejects.toMatchObject({ kind: 'invalid', param });
});
