import { readFileSync } from 'node:fs';
import { Duration, Stack } from 'aws-cdk-lib';
import type { RestApi } from 'aws-cdk-lib/aws-apigateway';
import {
  Alarm,
  AlarmStatusWidget,
  ComparisonOperator,
  type CreateAlarmOptions,
  Dashboard,
  type IMetric,
  MathExpression,
  TextWidget,
  TreatMissingData,
} from 'aws-cdk-lib/aws-cloudwatch';
import { SnsAction } from 'aws-cdk-lib/aws-cloudwatch-actions';
import type { IFunction } from 'aws-cdk-lib/aws-lambda';
import type { IQueue } from 'aws-cdk-lib/aws-sqs';
import { Construct } from 'constructs';
import { HOURLY_PRICES } from '../../contracts/aws/instance-types.ts';
import { packagePath } from '../../contracts/installation.ts';
import type { Settings } from '../settings.ts';
import { type DeploymentMetrics, MINUTE } from './metrics.ts';
import { graphRows } from './widgets.ts';

/** The alarms and the dashboard. The dashboard ends in the runbook, so the alarms' links need no other site. */
export class Monitoring extends Construct {
  readonly dashboard: Dashboard;
  readonly dashboardUrl: string;

  constructor(scope: Construct, id: string, watched: Watched, api: RestApi, settings: Settings) {
    super(scope, id);
    const { stackName, region } = Stack.of(this);
    // Dashboards of all regions share one set of names.
    const dashboardName = `${stackName}-${region}`;
    this.dashboardUrl = `https://console.aws.amazon.com/cloudwatch/home?region=${region}#dashboards/dashboard/${dashboardName}`;

    const alarms = Object.entries(alarmDefinitions(watched)).map(([name, { meaning, ...options }]) => {
      const alarm = new Alarm(this, name, {
        alarmName: `${stackName}-${name}`,
        alarmDescription: `${meaning} See "${name}" in the [runbook](${this.dashboardUrl}), at the end of the dashboard.`,
        threshold: 1,
        evaluationPeriods: 1,
        treatMissingData: TreatMissingData.NOT_BREACHING,
        ...options,
      });
      if (settings.alarmTopic) {
        alarm.addAlarmAction(new SnsAction(settings.alarmTopic));
        alarm.addOkAction(new SnsAction(settings.alarmTopic));
      }
      return alarm;
    });

    const hourlyPrice = settings.workerHourlyPrice ?? HOURLY_PRICES[settings.instanceTypes[0] ?? ''];
    this.dashboard = new Dashboard(this, 'Dashboard', {
      dashboardName,
      widgets: [
        [new AlarmStatusWidget({ title: 'Alarms', alarms, width: 24, height: 3 })],
        ...graphRows(watched.metrics, api, hourlyPrice),
        [
          new TextWidget({
            markdown: readFileSync(packagePath('docs/runbook.md'), 'utf8'),
            width: 24,
            height: 30,
          }),
        ],
      ],
    });
  }
}

export interface Watched {
  readonly metrics: DeploymentMetrics;
  readonly gateway: IFunction;
  readonly scaler: IFunction;
  readonly requestQueue: IQueue;
}

/** An alarm fires when the metric is at or above the threshold for all of its periods, unless it says otherwise. */
interface AlarmDefinition extends Partial<CreateAlarmOptions> {
  readonly metric: IMetric;
  readonly meaning: string;
}

/** Each key is also a heading in `docs/runbook.md`. */
function alarmDefinitions({
  metrics,
  gateway,
  scaler,
  requestQueue,
}: Watched): Record<string, AlarmDefinition> {
  const options = { period: Duration.minutes(5) };
  const math = (expression: string, usingMetrics: Record<string, IMetric>): IMetric =>
    new MathExpression({ expression, usingMetrics, ...options });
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
      comparisonOperator: ComparisonOperator.LESS_THAN_THRESHOLD,
      treatMissingData: TreatMissingData.BREACHING,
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
