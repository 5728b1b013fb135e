/**
 * Large outputs are lent to their callers. Left to the collector, each would stay until a full collection, and set one
 * off. Repaying is optional: what nobody repays, the collector still frees.
 */
import type { NamedTensors } from './tensor.ts';

interface Loan {
  readonly memory: ArrayBuffer;
  readonly free: (() => void) | undefined;
  holders: number;
}

/** Empties a buffer, so that a stray view of it cannot read freed memory. Node 20 lacks it, and repays nothing early. */
const { transfer } = ArrayBuffer.prototype as { transfer?: (this: ArrayBuffer, length: 0) => ArrayBuffer };
export const FREES_EARLY: boolean = transfer !== undefined;
const loans = new WeakMap<ArrayBufferLike, Loan>();
const forgotten = new FinalizationRegistry<() => void>((free) => free());

/** Makes a loan of memory that holds one run's output and nothing else. `free` is for memory that is a runtime's. */
export function lend(memory: ArrayBuffer, free?: () => void): void {
  const loan: Loan = { memory, free, holders: 1 };
  if (FREES_EARLY) loans.set(memory, loan);
  if (free !== undefined) forgotten.register(memory, free, loan);
}

/** Says that so many callers each get a part of these outputs. */
export function shareLoans(outputs: NamedTensors, callers: number): void {
  for (const loan of loansIn(outputs)) loan.holders += callers - 1;
}

/** Leaves these to the collector, whoever repays them. It is for one who goes on using what it hands on. */
export function keepLoans(outputs: NamedTensors): void {
  for (const loan of loansIn(outputs)) loan.holders = Number.POSITIVE_INFINITY;
}

/** What the caller of `infer` calls when neither it nor a socket will read its outputs again, if any are lent. */
export function repaymentOf(outputs: NamedTensors): (() => void) | undefined {
  const owed = loansIn(outputs);
  if (owed.length === 0) return undefined;
  return () => {
    for (const loan of owed.splice(0)) {
      if (--loan.holders > 0) continue;
      forgotten.unregister(loan);
      transfer?.call(loan.memory, 0);
      loan.free?.();
    }
  };
}

function loansIn(outputs: NamedTensors): Loan[] {
  const found: Loan[] = [];
  for (const { dtype, data } of outputs.values()) {
    const loan = dtype === 'string' ? undefined : loans.get(data.buffer);
    if (loan !== undefined && !found.includes(loan)) found.push(loan);
  }
  return found;
}
