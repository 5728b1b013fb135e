import { formatDuration, printable } from './output.ts';

/** A progress bar on stderr. Where that is no terminal, it prints a plain line now and then. */
export interface ProgressBar {
  /** `note` follows the bar until the next update. With a `total` of 0, only the note shows. */
  update(done: number, total: number, note?: string): void;
  /** Clears the bar. */
  finish(): void;
}

export interface ProgressOutput {
  readonly isTTY?: boolean;
  readonly columns?: number;
  write(text: string): unknown;
}

const BAR_WIDTH = 24;
const CLEAR_LINE = '\r\x1b[K';

export function startProgress(
  label: string,
  output: ProgressOutput = process.stderr,
  now: () => number = Date.now,
): ProgressBar {
  const intervalMs = output.isTTY ? 100 : 10_000;
  let first: { readonly done: number; readonly at: number } | undefined;
  let last = { at: Number.NEGATIVE_INFINITY, note: '' };

  return {
    update(done: number, total: number, note = ''): void {
      const at = now();
      if (total > 0 && (first === undefined || done < first.done)) first = { done, at };
      const newPhase = total === 0 && note !== last.note;
      if (at - last.at < intervalMs && !newPhase) return;
      last = { at, note };

      const fields = [label];
      if (first !== undefined && total > 0) {
        const fraction = Math.min(done / total, 1);
        if (output.isTTY) fields.push('█'.repeat(Math.round(fraction * BAR_WIDTH)).padEnd(BAR_WIDTH, '░'));
        fields.push(`${Math.floor(fraction * 100)}%`);
        if (done > first.done && done < total) {
          const msLeft = ((at - first.at) / (done - first.done)) * (total - done);
          fields.push(`${formatDuration(msLeft)} left`);
        }
      }
      const line = printable([...fields, note].join('  ').trimEnd());
      // A line that wraps cannot be redrawn.
      output.write(output.isTTY ? CLEAR_LINE + line.slice(0, (output.columns || 80) - 1) : `${line}\n`);
    },

    finish(): void {
      if (output.isTTY) output.write(CLEAR_LINE);
    },
  };
}
