/** The CPU lane's entry point, which Lambda starts as a custom runtime. */
import { nextInvocation } from './runtime-api.ts';
import { LaneSupervisor } from './supervisor.ts';

const address = process.env.AWS_LAMBDA_RUNTIME_API;
if (!address) {
  throw new Error(
    'AWS_LAMBDA_RUNTIME_API is not set. To run the CPU lane here, use "tensorlane dev --asleep".',
  );
}

const supervisor = new LaneSupervisor();
for (;;) await supervisor.serve(await nextInvocation(address));
