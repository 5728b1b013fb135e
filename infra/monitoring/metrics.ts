import { Duration } from 'aws-cdk-lib';
import { MathExpression, Metric, type MetricOptions } from 'aws-cdk-lib/aws-cloudwatch';
import {
  type DEAD_LETTER_METRICS,
  type GatewayMetric,
  METRIC_NAMESPACE,
  type ScalerMetric,
  WORKER_METRICS,
  type WorkerMetric,
} from '../../contracts/fleet/metrics.ts';

export type MetricName = WorkerMetric | ScalerMetric | GatewayMetric | keyof typeof DEAD_LETTER_METRICS;

export const MINUTE = Duration.minutes(1);

/** One deployment's own metrics in CloudWatch. */
export class DeploymentMetrics {
  private readonly deployment: string;

  constructor(deployment: string) {
    this.deployment = deployment;
  }

  /** For the whole deployment, unless `model` is given. */
  metric(metricName: MetricName, statistic: string, options: MetricOptions = {}, model?: string): Metric {
    const dimensionsMap = { Deployment: this.deployment, ...(model === undefined ? {} : { Model: model }) };
    const namespace = METRIC_NAMESPACE;
    return new Metric({ namespace, metricName, dimensionsMap, statistic, period: MINUTE, ...options });
  }

  /** A line for each model or version that has reported, so that a new one appears with no deploy. */
  each(name: WorkerMetric, statistic: string, suffix = ''): MathExpression {
    const dimensions = WORKER_METRICS[name].scope === 'version' ? ['Model', 'Version'] : ['Model'];
    const schema = [METRIC_NAMESPACE, 'Deployment', ...dimensions].join(',');
    return new MathExpression({
      expression: `SEARCH('{${schema}} Deployment="${this.deployment}" MetricName="${name}"', '${statistic}', 60)`,
      label: [...dimensions.map((dimension) => `\${PROP('Dim.${dimension}')}`), suffix].join(' ').trim(),
      period: MINUTE,
    });
  }
}
