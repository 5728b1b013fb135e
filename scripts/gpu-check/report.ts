import { appendFileSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { printable } from '../../cli/terminal/output.ts';
import { progress } from '../bench/report.ts';

export interface Row {
  /** The check's number. The doctor's is 0. */
  readonly check: number;
  readonly subject: string;
  /** `info` is a figure with no limit. */
  readonly result: 'passed' | 'failed' | 'skipped' | 'info';
  readonly figure: string;
  readonly limit: string;
}

/** The table has the start of a long error, and the JSON all of it. */
const FIGURE_LENGTH = 300;

/** The rows so far. The files are kept up to date, so that a run that is killed still leaves them. */
export class Report {
  /** The one that rows now belong to. */
  check = 0;
  private readonly rows: Row[] = [];
  private readonly folder: string | undefined;

  constructor(folder: string | undefined) {
    this.folder = folder;
    if (folder === undefined) return;
    mkdirSync(folder, { recursive: true });
    writeFileSync(join(folder, 'server.log'), '');
  }

  get passed(): boolean {
    return this.rows.every(({ result }) => result !== 'failed');
  }

  add(subject: string, outcome: Pick<Row, 'result' | 'figure' | 'limit'>): void {
    const { check, rows, folder } = this;
    rows.push({ check, subject, ...outcome });
    const line = `[${Math.round(process.uptime())} s] ${outcome.result}: ${check}. ${subject}`;
    progress(line);
    this.log(line);
    if (folder === undefined) return;
    writeFileSync(join(folder, 'table.md'), this.table());
    writeFileSync(join(folder, 'results.json'), `${JSON.stringify({ rows }, undefined, 2)}\n`);
  }

  log(line: string): void {
    if (this.folder !== undefined) appendFileSync(join(this.folder, 'server.log'), `${line}\n`);
  }

  /** In Markdown, with a last line of counts. */
  table(): string {
    const cell = (text: string): string =>
      printable(text.replace(/\s+/g, ' ').slice(0, FIGURE_LENGTH)).replaceAll('|', '\\|');
    const lines = [
      ['Check', 'Result', 'Figure', 'Limit'],
      ['---', '---', '---', '---'],
      ...this.rows.map(({ check, subject, result, figure, limit }) => [
        `${check}. ${subject}`,
        result === 'failed' ? '**failed**' : result,
        figure,
        limit,
      ]),
    ].map((cells) => `| ${cells.map(cell).join(' | ')} |`);
    const counts = ['passed', 'failed', 'skipped'].map(
      (kind) => `${this.rows.filter(({ result }) => result === kind).length} ${kind}`,
    );
    return `${lines.join('\n')}\n\n${counts.join(', ')}\n`;
  }
}
