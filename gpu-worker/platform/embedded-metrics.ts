import {
  embeddedMetricLine,
  type MetricDefinition,
  type MetricValues,
  WORKER_METRICS,
  type WorkerMetric,
} from '../../contracts/fleet/metrics.ts';
import type { MetricLabels, Metrics, Recorder } from './metrics.ts';

const VALUES_PER_LINE = 100;
/** A distribution keeps an even sample of this many values between flushes: enough for a p99, and cheap to log. */
const SAMPLE_SIZE = 1000;

/** Alarms cannot sum over models, so these are also emitted for the whole deployment. */
const ALSO_IN_TOTAL: readonly WorkerMetric[] = ['Requests', 'ServerErrors', 'Predictions'];

interface Series {
  readonly metric: WorkerMetric;
  readonly values: number[];
  seen: number;
}

interface Group {
  readonly dimensions: Readonly<Record<string, string>>;
  readonly dimensionSets: readonly (readonly string[])[];
  readonly series: Series[];
}

/** Collects metrics for CloudWatch, which reads them out of the log. */
export class EmbeddedMetrics implements Metrics {
  private readonly groups = new Map<string, Group>();

  constructor(private readonly deployment: string) {}

  series(metric: WorkerMetric, labels: MetricLabels = {}): Recorder {
    const { type }: MetricDefinition = WORKER_METRICS[metric];
    const group = this.groupOf(metric, labels);
    const series: Series = group.series.find((each) => each.metric === metric) ?? {
      metric,
      values: [],
      seen: 0,
    };
    if (!group.series.includes(series)) group.series.push(series);
    const { values } = series;
    return (value) => {
      series.seen++;
      if (type === 'counter') values[0] = (values[0] ?? 0) + value;
      else if (type === 'gauge') values[0] = value;
      else if (values.length < SAMPLE_SIZE) values.push(value);
      else if (Math.random() * series.seen < SAMPLE_SIZE)
        values[Math.floor(Math.random() * SAMPLE_SIZE)] = value;
    };
  }

  /** The log lines for what was recorded since the last flush. A gauge is repeated until it is set again. */
  flush(): string[] {
    const lines: string[] = [];
    for (const { dimensions, dimensionSets, series } of this.groups.values()) {
      for (let start = 0; series.some(({ values }) => values.length > start); start += VALUES_PER_LINE) {
        const metrics = series.flatMap(({ metric, values }): MetricValues[] => {
          const value = values
            .slice(start, start + VALUES_PER_LINE)
            .map((each) => Math.round(each * 1000) / 1000);
          return value.length === 0 ? [] : [{ name: metric, unit: WORKER_METRICS[metric].unit, value }];
        });
        lines.push(embeddedMetricLine(metrics, dimensions, dimensionSets));
      }
      for (const each of series) {
        each.seen = 0;
        if (WORKER_METRICS[each.metric].type !== 'gauge') each.values.length = 0;
      }
    }
    return lines;
  }

  private groupOf(metric: WorkerMetric, { model = '', version }: MetricLabels): Group {
    const { scope }: MetricDefinition = WORKER_METRICS[metric];
    const dimensions = {
      Deployment: this.deployment,
      ...(scope !== 'deployment' && { Model: model }),
      ...(scope === 'version' && { Version: String(version) }),
    };
    const dimensionSets = [
      Object.keys(dimensions),
      ...(ALSO_IN_TOTAL.includes(metric) ? [['Deployment']] : []),
    ];
    const key = JSON.stringify([dimensions, dimensionSets]);
    const group = this.groups.get(key) ?? { dimensions, dimensionSets, series: [] };
    this.groups.set(key, group);
    return group;
  }
}
