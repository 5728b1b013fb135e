export type { AuthMode } from '../contracts/aws/stack-outputs.ts';
export type { ScheduledMinimum, Weekday } from '../contracts/fleet/schedule.ts';
export type { ExtraRuntime, TensorlaneProps } from './props.ts';
export { Tensorlane } from './tensorlane.ts';
