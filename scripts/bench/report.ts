export type Cell = string | number;

/** A ratio, and the bound that it should keep. */
export type Target = readonly [what: string, ratio: number, bound: 'at least' | 'at most', limit: number];

export function printTable(
  title: string,
  header: readonly string[],
  rows: readonly (readonly Cell[])[],
): void {
  const line = (cells: readonly Cell[]): string => `| ${cells.map(format).join(' | ')} |`;
  console.log(
    [`\n### ${title}\n`, line(header), line(header.map(() => '---')), ...rows.map(line)].join('\n'),
  );
}

/** A target that is missed makes the exit status 1. */
export function printTargets(title: string, targets: readonly Target[]): void {
  const rows = targets.map(([what, ratio, bound, limit]) => {
    const met = bound === 'at least' ? ratio >= limit : ratio <= limit;
    if (!met) process.exitCode = 1;
    return [what, ratio.toFixed(2), `${bound} ${limit}`, met ? 'met' : '**missed**'];
  });
  printTable(title, ['Ratio', 'Measured', 'Target', ''], rows);
}

export function progress(text: string): void {
  process.stderr.write(`${text}\n`);
}

export function median(values: readonly number[]): number {
  return values.toSorted((a, b) => a - b)[values.length >> 1] ?? Number.NaN;
}

function format(cell: Cell): string {
  if (typeof cell === 'string') return cell;
  return cell.toLocaleString(
    'en',
    cell < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 },
  );
}
