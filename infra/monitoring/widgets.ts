import { Duration } from 'aws-cdk-lib';
import type { RestApi } from 'aws-cdk-lib/aws-apigateway';
import {
  GraphWidget,
  type IMetric,
  type IWidget,
  MathExpression,
  TextWidget,
} from 'aws-cdk-lib/aws-cloudwatch';
import type { WorkerMetric } from '../../contracts/fleet/metrics.ts';
import { type DeploymentMetrics, type MetricName, MINUTE } from './metrics.ts';

/** The dashboard's graphs, row by row. */
export function graphRows(
  metrics: DeploymentMetrics,
  api: RestApi,
  hourlyPrice: number | undefined,
): IWidget[][] {
  const total = (name: MetricName, statistic: string, label: string): IMetric =>
    metrics.metric(name, statistic, { label });
  const percentiles = (name: WorkerMetric): IMetric[] => ['p50', 'p99'].map((p) => metrics.each(name, p, p));
  return [
    [heading('Models')],
    [
      graph('Requests a minute', [metrics.each('Requests', 'Sum')]),
      graph('Errors a minute', [
        metrics.each('ClientErrors', 'Sum', '4xx'),
        metrics.each('ServerErrors', 'Sum', '5xx'),
      ]),
      graph('Rows in a batch', [metrics.each('BatchSize', 'Average')]),
    ],
    [
      graph('Time to answer (ms)', percentiles('Latency')),
      graph('Time in the queue (ms)', percentiles('QueueLatency')),
      graph('Time in the model (ms)', percentiles('ComputeLatency')),
    ],
    [heading('Fleet')],
    [
      graph('Size', [
        total('Instances', 'Maximum', 'instances'),
        total('Workers', 'Maximum', 'ready workers'),
        total('MissingInstances', 'Maximum', 'not supplied by EC2'),
      ]),
      graph(
        'GPU',
        [total('GpuUtilization', 'Average', 'in use (%)')],
        [total('GpuMemoryUsed', 'Maximum', 'memory (bytes)')],
      ),
      graph(
        'Cold starts',
        [total('ColdStartTime', 'SampleCount', 'starts')],
        [total('ColdStartTime', 'Maximum', 'seconds')],
      ),
    ],
    [
      graph('API', [
        api.metricCount({ period: MINUTE, statistic: 'SampleCount', label: 'requests' }),
        api.metricClientError({ period: MINUTE, label: '4xx' }),
        api.metricServerError({ period: MINUTE, label: '5xx' }),
        total('RequestsTurnedAway', 'Sum', 'turned away'),
        total('RequestsQueued', 'Sum', 'queued'),
      ]),
      graph('Model loads', [
        total('ModelLoadFailures', 'Sum', 'failed'),
        total('ModelsBehind', 'Maximum', 'models behind'),
        total('Rollbacks', 'Sum', 'rollbacks'),
      ]),
      costGraph(metrics, hourlyPrice),
    ],
    [heading('Queues and batch jobs')],
    [
      graph('Backlog', [
        total('RequestBacklog', 'Maximum', 'requests'),
        total('BatchBacklog', 'Maximum', 'files and shards'),
      ]),
      graph('Records a minute', [
        total('BatchRecords', 'Sum', 'scored'),
        total('BatchRecordErrors', 'Sum', 'failed'),
      ]),
      graph('Jobs ended', [
        total('JobsSucceeded', 'Sum', 'succeeded'),
        total('JobsFailed', 'Sum', 'failed'),
        total('DeadLetters', 'Sum', 'dead letters'),
      ]),
    ],
    [heading('Canary and shadow versions')],
    [
      graph('Calls and errors', [
        metrics.each('VersionRequests', 'Sum', 'calls'),
        metrics.each('VersionErrors', 'Sum', 'errors'),
      ]),
      graph('Time to answer (ms)', percentiles('VersionLatency')),
      graph('Agreement with the stable version (%)', [metrics.each('VersionAgreement', 'Average')]),
    ],
  ];
}

/** The scaler reports once a minute, so an hour's sum of `Instances` is in instance-minutes. */
function costGraph(metrics: DeploymentMetrics, hourlyPrice: number | undefined): IWidget {
  const period = Duration.hours(1);
  const perThousand = new MathExpression({
    expression: `1000 * minutes${hourlyPrice === undefined ? '' : ` / 60 * ${hourlyPrice}`} / predictions`,
    usingMetrics: {
      minutes: metrics.metric('Instances', 'Sum', { period }),
      predictions: metrics.metric('Predictions', 'Sum', { period }),
    },
    label:
      hourlyPrice === undefined
        ? 'instance-minutes (set workerHourlyPrice for USD)'
        : `USD, at ${hourlyPrice} an hour`,
    period,
  });
  return graph('Estimated cost of 1,000 predictions', [perThousand]);
}

function heading(text: string): IWidget {
  return new TextWidget({ markdown: `## ${text}`, width: 24, height: 1 });
}

function graph(title: string, left: IMetric[], right: IMetric[] = []): IWidget {
  const axis = { min: 0, showUnits: false };
  return new GraphWidget({ title, left, right, width: 8, leftYAxis: axis, rightYAxis: axis });
}
