/** What `dev` and `proxy` share: the flags of a local HTTP port, and the signal that closes it. */
import { type Command, InvalidArgumentError } from 'commander';
import { LOOPBACK } from '../local/listen.ts';
import { port } from './shared.ts';

export interface ServerOptions {
  readonly host: string;
  readonly port: number;
  readonly corsOrigin?: readonly string[];
}

/** The flags of a command that opens a local HTTP port. */
export function serverOptions(command: Command, defaultPort: number): Command {
  return command
    .option('--port <port>', 'the port to listen on; 0 picks a free one', port, defaultPort)
    .option(
      '--host <address>',
      'the address to listen on; anyone who can reach it may call the API',
      LOOPBACK,
    )
    .option('--cors-origin <origin>', 'let pages from this origin call the API; may be repeated', addOrigin);
}

/** Fires at the first signal to stop. A second Ctrl-C ends the process at once. */
export function stopSignal(): AbortSignal {
  const stopper = new AbortController();
  for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.once(name, () => stopper.abort());
  return stopper.signal;
}

function addOrigin(text: string, origins: readonly string[] = []): string[] {
  const origin = text.replace(/\/$/, '');
  if (!/^(\*|https?:\/\/[^/]+)$/.test(origin)) {
    throw new InvalidArgumentError('An origin is a scheme, host and port, such as http://localhost:5173.');
  }
  return [...origins, origin];
}
