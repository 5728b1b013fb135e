import { AwsError } from '../aws-error.ts';

const MAX_LINE_BYTES = 4096;

/**
 * Takes the data out of the framing in which SDKs stream uploads: `SIZE[;signature] CRLF DATA CRLF`, repeated,
 * then a size of 0 and any trailing headers.
 */
export async function* decodeAwsChunked(source: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  let line = '';
  let dataLeft = 0;
  let ended = false;
  for await (let chunk of source) {
    while (chunk.length > 0 && !ended) {
      if (dataLeft > 0) {
        const data = chunk.subarray(0, dataLeft);
        dataLeft -= data.length;
        chunk = chunk.subarray(data.length);
        yield data;
        continue;
      }
      const newline = chunk.indexOf(0x0a);
      const taken = newline < 0 ? chunk.length : newline + 1;
      line += chunk.toString('latin1', 0, taken);
      chunk = chunk.subarray(taken);
      if (line.length > MAX_LINE_BYTES) throw malformed();
      if (newline < 0) continue;
      if (line !== '\r\n') {
        const size = /^([0-9a-f]{1,12})(;.*)?\r\n$/i.exec(line)?.[1];
        if (size === undefined) throw malformed();
        dataLeft = Number.parseInt(size, 16);
        ended = dataLeft === 0;
      }
      line = '';
    }
  }
  if (!ended) throw malformed();
}

function malformed(): AwsError {
  return new AwsError(400, 'IncompleteBody', 'The aws-chunked body is malformed or cut short.');
}
