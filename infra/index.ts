export type { ScheduledMinimum, Weekday } from '../contracts/schedule.ts';
export type { AuthMode } from '../contracts/stack-outputs.ts';
export type { ExtraRuntime, TensorlaneProps } from './props.ts';
export { Tensorlane } from './tensorlane.ts';
