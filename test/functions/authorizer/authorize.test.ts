import { expect, test } from '@jest/globals';
import { authorize } from '../../../functions/authorizer/authorize.ts';

const API = 'arn:aws:execute-api:us-east-1:123456789012:abc123';
const present = (authorizationToken, token = 's3cret') =>
  authorize({ authorizationToken, methodArn: `${API}/api/POST/v1/models/half:predict` }, token);

test.each(['Bearer s3cret', 'bearer  s3cret '])('%p is allowed every route of the stage', (header) => {
  expect(present(header).policyDocument.Statement).toEqual([
    { Effect: 'Allow', Action: 'execute-api:Invoke', Resource: `${API}/api/*` },
  ]);
});

test.each(['', 's3cret', 'Bearer', 'Bearer s3cre', 'Bearer s3crets', 'Bearer S3CRET', 'Basic s3cret'])(
  '%p gets the error that API Gateway turns into 401',
  (header) => {
    expect(() => present(header)).toThrow(/^Unauthorized$/);
  },
);

test('an empty secret lets nobody in', () => {
  expect(() => present('Bearer ', '')).toThrow('Unauthorized');
});
