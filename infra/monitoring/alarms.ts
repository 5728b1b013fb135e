import { Duration } from 'aws-cdk-lib';
import * as cloudwatch from 'aws-cdk-lib/aws-cloudwatch';
import type { IFunction } from 'aws-cdk-lib/aws-lambda';
import type { IQueue } from 'aws-cdk-lib/aws-sqs';
import { type DeploymentMetrics, MINUTE } from './metrics.ts';

export interface Watched {
  readonly metrics: DeploymentMetrics;
  readonly gateway: IFunction;
  readonly scaler: IFunction;
  readonly requestQueue: IQueue;
}

/** It fires when the metric is at or above the threshold for all of its periods, unless it says otherwise. */
export interface AlarmDefinition extends Partial<cloudwatch.CreateAlarmOptions> {
  readonly metric: cloudwatch.IMetric;
  readonly meaning: string;
}

/** Each key is also a heading in `docs/runbook.md`. */
export function alarmDefinitions({
  metrics,
  gateway,
  scaler,
  requestQueue,
}: Watched): Record<string, AlarmDefinition> {
  const options = { period: Duration.minutes(5) };
  const math = (expression: string, usingMetrics: Record<string, cloudwatch.IMetric>): cloudwatch.IMetric =>
    new cloudwatch.MathExpression({ expression, usingMetrics, ...options });
  return {
    UnhealthyInstance: {
      meaning: 'An instance had no healthy worker, and was ended.',
      metric: metrics.metric('UnhealthyInstances', 'Sum', options),
    },
    NoCapacity: {
      meaning: 'EC2 has not supplied an instance for five minutes.',
      metric: metrics.metric('MissingInstances', 'Minimum'),
      evaluationPeriods: 5,
    },
    DeployOverdue: {
      meaning: 'An hour after a deploy, an older task or instance is still running.',
      metric: metrics.metric('DeployOverdue', 'Maximum', options),
    },
    ScalerDown: {
      meaning: 'The scaler has not finished a run for 15 minutes, so the fleet neither wakes nor sleeps.',
      metric: math('runs - errors', { runs: scaler.metricInvocations(), errors: scaler.metricErrors() }),
      comparisonOperator: cloudwatch.ComparisonOperator.LESS_THAN_THRESHOLD,
      treatMissingData: cloudwatch.TreatMissingData.BREACHING,
      evaluationPeriods: 3,
    },
    ServerErrors: {
      meaning: 'Workers are failing or shedding at least 5% of requests.',
      metric: math('100 * errors / requests', {
        errors: metrics.metric('ServerErrors', 'Sum', options),
        requests: metrics.metric('Requests', 'Sum', options),
      }),
      threshold: 5,
      evaluationPeriods: 2,
    },
    GatewayFailing: {
      meaning: 'The gateway function is crashing, timing out or being throttled.',
      metric: math('errors + throttles', {
        errors: gateway.metricErrors(),
        throttles: gateway.metricThrottles(),
      }),
      evaluationPeriods: 2,
    },
    RequestsWaiting: {
      meaning: 'A queued request has waited for 20 minutes.',
      metric: requestQueue.metricApproximateAgeOfOldestMessage({ period: MINUTE }),
      threshold: Duration.minutes(20).toSeconds(),
    },
    ModelsBehind: {
      meaning: 'For ten minutes a model has not been on the version that it should be.',
      metric: metrics.metric('ModelsBehind', 'Maximum'),
      evaluationPeriods: 10,
    },
    CanaryRolledBack: {
      meaning: 'A canary version failed too often, and was rolled back.',
      metric: metrics.metric('Rollbacks', 'Sum', options),
    },
    DeadLetters: {
      meaning: 'A queued request or a batch job was given up after several tries.',
      metric: metrics.metric('DeadLetters', 'Sum', options),
    },
  };
}
