export type { ScheduledMinimum, Weekday } from '../contracts/scaling.ts';
export type { AuthMode } from '../contracts/stack-outputs.ts';
export type { ExtraRuntime, TensorlaneProps } from './props.ts';
export { Tensorlane } from './tensorlane.ts';
