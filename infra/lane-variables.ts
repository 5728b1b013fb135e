/** Which of `workerEnvironment` the CPU lane gets. ECS takes variables that Lambda does not. */
import type { TensorlaneProps } from './props.ts';

/** A Lambda function's variables may total 4 KB. The rest is for the names of the stack and the bucket. */
export const MAX_LANE_VARIABLE_BYTES = 3500;

/** Lambda sets these itself. */
const RESERVED =
  /^(AWS_(LAMBDA_\w+|(DEFAULT_)?REGION|EXECUTION_ENV|ACCESS_KEY(_ID)?|SECRET_ACCESS_KEY|SESSION_TOKEN)|LAMBDA_(TASK_ROOT|RUNTIME_DIR))$/;
const ALLOWED_NAME = /^[a-z]\w+$/i;
/** It is meant for the fleet, since the lane has no GPU. */
const FOR_GPUS = 'TENSORLANE_REQUIRE_GPU';

export interface LaneVariables {
  readonly passed: Readonly<Record<string, string>>;
  /** The names that Lambda would refuse. */
  readonly refused: readonly string[];
  /** Whether Lambda has room for `passed`, beside the list of the deployment's models. */
  readonly fits: boolean;
}

export function laneVariables(
  props: Pick<TensorlaneProps, 'workerEnvironment' | 'modelRepository' | 'models'>,
): LaneVariables {
  const { workerEnvironment = {}, modelRepository, models } = props;
  const refused = Object.keys(workerEnvironment).filter(
    (name) => RESERVED.test(name) || !ALLOWED_NAME.test(name),
  );
  const passed = Object.fromEntries(
    Object.entries(workerEnvironment).filter(([name]) => name !== FOR_GPUS && !refused.includes(name)),
  );
  // The list is JSON inside a variable, and Lambda measures the variables as JSON too.
  const bytes = Buffer.byteLength(JSON.stringify([passed, JSON.stringify([modelRepository, models])]));
  return { passed, refused, fits: bytes <= MAX_LANE_VARIABLE_BYTES };
}
