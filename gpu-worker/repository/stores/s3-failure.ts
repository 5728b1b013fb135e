import { awsStatusOf } from '../../../contracts/aws/bucket.ts';
import { messageOf, quote, TensorlaneError } from '../../../contracts/errors.ts';

export type S3Action = 's3:ListBucket' | 's3:GetObject' | 's3:PutObject' | 's3:DeleteObject';

/** Says which bucket, which action and why. Kind `unavailable` means that waiting may be all it takes. */
export function s3Failure(error: unknown, action: S3Action, bucket: string, key: string): TensorlaneError {
  if (error instanceof TensorlaneError) return error;
  const { name, code } = error as NodeJS.ErrnoException;
  const status = awsStatusOf(error);
  const failed = `${action} on ${quote(key, 200)} in bucket ${quote(bucket)} failed`;
  const cause = `${code ?? name}: ${messageOf(error)}`.replace(/[.: ]+$/, '');
  const options = { cause: error };
  if (name === 'NoSuchBucket') {
    return new TensorlaneError('not-found', `${failed}: there is no such bucket. Check its name.`, options);
  }
  if (name === 'CredentialsProviderError') {
    const remedy = 'Attach a role, or set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.';
    return new TensorlaneError('forbidden', `${failed}: no AWS credentials were found. ${remedy}`, options);
  }
  if (status === 403) {
    const remedy =
      name === 'AccessDenied' ? `Allow ${action} there for the role in use.` : 'Check the AWS credentials.';
    return new TensorlaneError('forbidden', `${failed} (${cause}). ${remedy}`, options);
  }
  if (status === 412 || status === 404) {
    return new TensorlaneError('unavailable', `${failed}: it changed after it was listed.`, options);
  }
  return new TensorlaneError(
    'unavailable',
    `${failed} (${status ? `HTTP ${status}, ` : ''}${cause}).`,
    options,
  );
}
