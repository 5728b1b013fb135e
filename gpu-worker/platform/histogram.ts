import type { MetricValueWithName } from 'prom-client';
import type { Recorder } from './metrics.ts';

interface Series {
  readonly labels: Readonly<Record<string, string>>;
  /** For each bound, then for the rest. */
  readonly counts: Float64Array;
  sum: number;
}

/** A histogram for prom-client's registry. Its own checks the labels at each value, at a twentieth of a small request. */
export class QuickHistogram {
  readonly name: string;
  private readonly help: string;
  private readonly bounds: readonly number[];
  private readonly all: Series[] = [];

  constructor(name: string, help: string, bounds: readonly number[]) {
    this.name = name;
    this.help = help;
    this.bounds = bounds;
  }

  /** Call it once for each set of labels. Values are multiplied by `scale`. */
  series(labels: Series['labels'], scale: number): Recorder {
    const { bounds } = this;
    const series: Series = { labels, counts: new Float64Array(bounds.length + 1), sum: 0 };
    this.all.push(series);
    return (given) => {
      const value = given * scale;
      let bucket = 0;
      while (bucket < bounds.length && value > (bounds[bucket] as number)) bucket++;
      (series.counts[bucket] as number)++;
      series.sum += value;
    };
  }

  /** What the registry asks for. */
  get(): object {
    const { name, help, bounds } = this;
    const values: MetricValueWithName<string>[] = [];
    for (const { labels, counts, sum } of this.all) {
      let count = 0;
      for (const [bucket, le] of [...bounds, '+Inf'].entries()) {
        count += counts[bucket] as number;
        values.push({ metricName: `${name}_bucket`, labels: { le, ...labels }, value: count });
      }
      values.push({ metricName: `${name}_sum`, labels, value: sum });
      values.push({ metricName: `${name}_count`, labels, value: count });
    }
    return { name, help, type: 'histogram', values };
  }
}
