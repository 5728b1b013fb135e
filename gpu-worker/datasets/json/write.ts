import { isUtf8 } from 'node:buffer';
import { JsonWriter, writePrediction } from '../../tensor/json/writer.ts';
import { asBuffer } from '../byte-source.ts';
import { isIdColumn } from '../columns.ts';
import { type Carried, type InputRecord, type Prediction, RawJson, type ResultWriter } from '../records.ts';

/** Writes results, or errors. Every line starts with its record's number, where `renumber` looks for it. */
export class JsonLinesWriter implements ResultWriter {
  private readonly writer: JsonWriter;
  private readonly fileMember: string;

  constructor({ strictJson, file }: { readonly strictJson?: boolean; readonly file?: string } = {}) {
    this.writer = new JsonWriter({ strictJson });
    this.fileMember = file === undefined ? '' : `,"file":${JSON.stringify(file)}`;
  }

  get length(): number {
    return this.writer.length;
  }

  add(number: number, { carried }: InputRecord, { outputs, row }: Prediction): void {
    const members = carried?.length ? carriedMembers(carried) : '';
    this.writer.raw(`{"record":${number}${this.fileMember}${members},"prediction":`);
    writePrediction(this.writer, outputs, row);
    this.writer.raw('}\n');
  }

  addFailure(number: number, { line, carried, failure }: InputRecord): void {
    const place = `{"record":${number}${line === undefined ? '' : `,"line":${line}`}${this.fileMember}`;
    const fault = JSON.stringify({ column: failure?.column, error: failure?.message }).slice(1);
    this.writer.raw(`${place}${carriedMembers(carried ?? [])},${fault}\n`);
  }

  take(): Uint8Array[] {
    return this.writer.take();
  }
}

export function carriedMembers(carried: Carried): string {
  const id = carried.find(([name]) => isIdColumn(name));
  const others = carried.filter((member) => member !== id);
  return (id ? `,"id":${toJson(id[1])}` : '') + (others.length > 0 ? `,"extra":${toObject(others)}` : '');
}

function toObject(members: Carried): string {
  return `{${members.map(([name, value]) => `${JSON.stringify(name)}:${toJson(value)}`).join(',')}}`;
}

function toJson(value: unknown): string {
  if (value instanceof RawJson) return value.text;
  if (typeof value === 'bigint') return String(value);
  if (value instanceof Uint8Array) {
    const bytes = asBuffer(value);
    return JSON.stringify(isUtf8(bytes) ? bytes.toString() : { b64: bytes.toString('base64') });
  }
  if (Array.isArray(value)) return `[${value.map(toJson).join(',')}]`;
  if (typeof value === 'object' && value !== null && !(value instanceof Date))
    return toObject(Object.entries(value));
  return JSON.stringify(value ?? null);
}
