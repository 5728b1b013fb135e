import { availableParallelism } from 'node:os';
import { kindOf, messageOf, quote, TensorlaneError } from '../../../contracts/errors.ts';
import { packagePath } from '../../../contracts/installation.ts';
import { LIMITS } from '../../../contracts/limits.ts';
import type { TensorModel } from '../../backends/backend.ts';
import { HOST_LIMITS, HostPool } from '../../backends/host/host-pool.ts';
import type { HostProgram } from '../../backends/host/host-process.ts';
import type { ModelSource } from '../../backends/host/protocol.ts';
import type { Logger } from '../../platform/log.ts';
import { tokenizersAddonPath } from '../../platform/runtimes/tokenizers.ts';
import type { Signature } from '../../tensor/signature.ts';
import type { StringTensor, Tensor } from '../../tensor/tensor.ts';
import { misfit, type Vocabulary } from './step.ts';
import { type Encoding, FATES, type Fate, PLACE_SIZE, type Truncation, WORTHWHILE_BYTES } from './tokens.ts';

/** One request to the host holds about this much text, which bounds its memory and the wait of those behind it. */
const REQUEST_BYTES = 2 ** 17;
const ENCODE: Signature = { name: 'encode', inputs: [], outputs: [] };
const DECODE: Signature = { ...ENCODE, name: 'decode' };

/** A process costs more memory than most tokenizers do, so all of them share one. */
const hosts = new HostPool('the tokenizers library', { ...HOST_LIMITS, processes: 1 });

/** What the host loads. `format` is that of the model that the tokenizer serves, and `path` is only for messages. */
export interface TokenizerSource extends ModelSource {
  /** A `tokenizer.json` that neither truncates nor pads. */
  readonly json: string;
  readonly truncation: Truncation;
  /** Whether encodings have their `places`. */
  readonly withPlaces?: boolean;
}

/** One UTF-8 text, or the two of a pair. */
export type TextRow = readonly Uint8Array[];

export interface Tokenizer {
  encode(rows: readonly TextRow[]): Promise<Encoding[]>;
  decode: Vocabulary['decode'];
  close(): Promise<void>;
}

/** Some rows of one call, on their way to the host. */
interface Part {
  readonly rows: readonly TextRow[];
  readonly bytes: number;
  resolve(encodings: Encoding[]): void;
  reject(error: unknown): void;
}

export async function tokenizerHost(): Promise<HostProgram> {
  return {
    script: packagePath('dist/tokenizer-host.js'),
    args: [await tokenizersAddonPath()],
    // The collector cannot see the library's memory, which is freed only as often as this fills.
    flags: ['--max-semi-space-size=1'],
    env: {
      RUST_BACKTRACE: '0',
      // The library's own threads cost more to wake than a few sentences do, so the host spreads large requests itself.
      TOKENIZERS_PARALLELISM: 'false',
      UV_THREADPOOL_SIZE: String(availableParallelism()),
    },
  };
}

/** Loads a Hugging Face tokenizer in its makers' library, in a process of its own. */
export async function openTokenizer(source: TokenizerSource, log: Logger): Promise<Tokenizer> {
  const hosted = await hosts.load(await tokenizerHost(), source, { log }).catch((cause: unknown) => {
    if (kindOf(cause) !== 'internal') throw cause;
    const problem = `is not a tokenizer that can be read (${messageOf(cause).replace(/\s+/g, ' ')})`;
    throw misfit(`text.tokenizer: ${quote(source.path)} ${problem}.`, { cause });
  });
  const waiting: Part[] = [];
  let inFlight = 0;
  let isScheduled = false;

  function schedule(): void {
    if (!isScheduled) setImmediate(sendWaiting);
    isScheduled = true;
  }

  /**
   * A request to the host costs several times what a sentence does. So the parts that the event loop reads in one turn
   * go together, and so do those that come while the host is busy, unless they are enough to be worth a second request.
   */
  function sendWaiting(): void {
    isScheduled = false;
    while (inFlight < hosted.concurrency && waiting.length > 0) {
      const count = countThatFit(waiting.length, (at) => (waiting[at] as Part).bytes);
      const bytes = waiting.slice(0, count).reduce((sum, part) => sum + part.bytes, 0);
      if (inFlight > 0 && bytes < WORTHWHILE_BYTES) return;
      inFlight++;
      void send(waiting.splice(0, count)).then(() => {
        inFlight--;
        schedule();
      });
    }
  }

  async function send(parts: readonly Part[]): Promise<void> {
    try {
      const rows = parts.flatMap((part) => part.rows);
      const encodings = await encodeIn(hosted, rows);
      for (const part of parts) part.resolve(encodings.splice(0, part.rows.length));
    } catch (error) {
      // One caller's text must not fail another's.
      if (parts.length > 1) for (const part of parts) await send([part]);
      else parts[0]?.reject(error);
    }
  }

  async function encode(rows: readonly TextRow[]): Promise<Encoding[]> {
    if (waiting.length >= LIMITS.queuedCalls) {
      const message = `${waiting.length} calls are waiting for the tokenizer. Try again shortly.`;
      throw new TensorlaneError('busy', message);
    }
    const encodings: Encoding[] = [];
    while (encodings.length < rows.length) {
      const from = encodings.length;
      const count = countThatFit(rows.length - from, (at) => bytesIn(rows[from + at] as TextRow));
      const some = rows.slice(from, from + count);
      const answer = new Promise<Encoding[]>((resolve, reject) => {
        waiting.push({ rows: some, bytes: bytesIn(some.flat()), resolve, reject });
      });
      schedule();
      encodings.push(...(await answer));
    }
    return encodings;
  }

  return { encode, decode: (lists) => decodeIn(hosted, lists), close: () => hosted.close() };
}

/** How many of the next `items` fit in one request. The first always does. */
function countThatFit(items: number, bytesAt: (at: number) => number): number {
  let count = 0;
  for (let bytes = 0; count < items && bytes < REQUEST_BYTES; count++) bytes += bytesAt(count);
  return count;
}

/** An empty text counts too, so that a request has a bounded number of them. */
function bytesIn(texts: readonly Uint8Array[]): number {
  return texts.reduce((sum, { length }) => sum + length + 16, 0);
}

async function encodeIn(hosted: TensorModel, rows: readonly TextRow[]): Promise<Encoding[]> {
  const data = rows.flat();
  const inputs = new Map<string, Tensor>([
    ['texts', { dtype: 'string', shape: [data.length], data }],
    ['counts', integers(rows.map(({ length }) => length))],
  ]);
  const outputs = await hosted.run(ENCODE, inputs, []);
  const output = (name: string): Int32Array => outputs.get(name)?.data as Int32Array;
  const [ids, types, fates] = [output('ids'), output('types'), output('fates')];
  const allPlaces = outputs.get('places')?.data as Int32Array | undefined;
  let end = 0;
  return Array.from(output('lengths'), (length, row) => {
    const start = end;
    end += length;
    const fate = FATES[fates[row] as number] as Fate;
    const places = allPlaces?.subarray(start * PLACE_SIZE, end * PLACE_SIZE);
    return { ids: ids.subarray(start, end), types: types.subarray(start, end), fate, places };
  });
}

async function decodeIn(hosted: TensorModel, lists: readonly (readonly number[])[]): Promise<string[]> {
  const inputs = new Map([
    ['ids', integers(lists.flat())],
    ['counts', integers(lists.map(({ length }) => length))],
  ]);
  const { data } = (await hosted.run(DECODE, inputs, [])).get('texts') as StringTensor;
  return data.map((bytes) => Buffer.from(bytes).toString());
}

function integers(values: readonly number[]): Tensor {
  return { dtype: 'int32', shape: [values.length], data: Int32Array.from(values) };
}
