import { readFileSync } from 'node:fs';
import { Stack } from 'aws-cdk-lib';
import type { RestApi } from 'aws-cdk-lib/aws-apigateway';
import {
  Alarm,
  AlarmStatusWidget,
  Dashboard,
  TextWidget,
  TreatMissingData,
} from 'aws-cdk-lib/aws-cloudwatch';
import { SnsAction } from 'aws-cdk-lib/aws-cloudwatch-actions';
import { Construct } from 'constructs';
import { HOURLY_PRICES } from '../../contracts/aws/instance-types.ts';
import { packagePath } from '../../contracts/installation.ts';
import type { Settings } from '../settings.ts';
import { alarmDefinitions, type Watched } from './alarms.ts';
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
