/** Usage: bare-sender.ts PORT BYTES. Answers every request with so many bytes, and does nothing else. */
import { createServer } from 'node:http';

const [port, bytes] = process.argv.slice(2).map(Number);
const answer = Buffer.alloc(bytes as number, 1);

createServer((request, response) => request.resume().on('end', () => response.end(answer))).listen(
  port,
  '127.0.0.1',
);
