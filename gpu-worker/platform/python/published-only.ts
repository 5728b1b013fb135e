/** The CPU lane has neither the time nor the disk to resolve or build an environment, and takes only what `push` published. */
import { TensorlaneError } from '../../../contracts/errors.ts';

export function isPublishedOnly(): boolean {
  return Boolean(process.env.TENSORLANE_PUBLISHED_ENVIRONMENTS_ONLY);
}

export class UnpublishedEnvironment extends TensorlaneError {
  constructor() {
    super(
      'precondition',
      'It needs a Python environment that is not in the bucket. "tensorlane push" publishes one, from x86-64 Linux.',
    );
  }
}
