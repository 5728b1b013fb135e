// Plays Lambda for one bundle: node lambda-runtime.mjs FILE EXPORT. Each POST is an event.
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';

const STREAMS = Symbol('streams');

globalThis.awslambda = {
  streamifyResponse: (handler) => Object.assign(handler, { [STREAMS]: true }),
  HttpResponseStream: {
    // As on Lambda, the prelude and its eight zeros go out with the first write, and never without one.
    from(stream, prelude) {
      const { write } = stream;
      stream.write = (...args) => {
        stream.write = write;
        stream.write(`${JSON.stringify(prelude)}${'\0'.repeat(8)}`);
        return stream.write(...args);
      };
      return stream;
    },
  },
};

const [file, name] = process.argv.slice(2);
const handler = (await import(file))[name];

const server = createServer(async (request, response) => {
  const event = await json(request);
  const context = { getRemainingTimeInMillis: () => 60_000 };
  try {
    if (handler[STREAMS]) await handler(event, response, context);
    else response.end(JSON.stringify((await handler(event, context)) ?? null));
  } catch (error) {
    if (response.headersSent) response.destroy();
    else response.writeHead(500).end(error.message);
  }
});
server.keepAliveTimeout = 0;
server.listen(0, '127.0.0.1', () => console.log(`INIT_START http://127.0.0.1:${server.address().port}`));
