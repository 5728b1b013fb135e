import { startServer } from './processes.ts';
import { scratchFolder } from './tensorlane.ts';

const EC2_VERSION = '2016-11-15';

/** The query protocol's form of a value. EC2 has its own name for the entries of a list. */
function xml(value, entry = 'member') {
  if (Array.isArray(value)) return value.map((each) => `<${entry}>${xml(each, entry)}</${entry}>`).join('');
  if (typeof value !== 'object') return String(value).replace(/[&<>]/g, (mark) => `&#${mark.charCodeAt(0)};`);
  return Object.entries(value)
    .map(([name, child]) => `<${name}>${xml(child, entry)}</${name}>`)
    .join('');
}

export const refusal = (code, message) => ({ refusal: { code, message } });

/**
 * Answers AWS calls with what `script.replies` holds for each action: a reply, a `refusal`, or a function of the input
 * that gives either. It stands in for states that moto cannot get into, such as a quota of 0.
 */
export async function startScriptedAws() {
  const script = { replies: {}, env: {}, endpoint: '' };
  script.endpoint = await startServer((request, response, body) => {
    const target = request.headers['x-amz-target'];
    const input = target ? JSON.parse(body) : Object.fromEntries(new URLSearchParams(body.toString()));
    const action = target?.split('.').at(-1) ?? input.Action ?? request.url;
    const entry = script.replies[action] ?? refusal('AccessDenied', `Not allowed to call ${action}`);
    const reply = typeof entry === 'function' ? entry(input) : entry;
    const { code, message } = reply.refusal ?? {};
    const failure = { Error: { Code: code, Message: message } };
    response.statusCode = code ? 400 : 200;
    if (!input.Action) response.end(JSON.stringify(code ? { __type: code, message } : reply));
    else if (input.Version === EC2_VERSION)
      response.end(xml(code ? { Response: { Errors: failure } } : { [`${action}Response`]: reply }, 'item'));
    else if (code) response.end(xml({ ErrorResponse: failure }));
    else response.end(xml({ [`${action}Response`]: { [`${action}Result`]: reply } }));
  });
  script.env = { AWS_ENDPOINT_URL: script.endpoint, XDG_STATE_HOME: scratchFolder() };
  return script;
}

/** A deployment's stack, as DescribeStacks gives it. */
export function stackWith(
  { url, bucket = 'bucket', queueUrls = {}, ...settings },
  status = 'CREATE_COMPLETE',
) {
  const resources = {
    version: 1,
    autoScalingGroup: 'group',
    cluster: 'cluster',
    service: 'service',
    instanceTypes: ['g4dn.xlarge'],
    spot: false,
    maxWorkers: 2,
    queueUrls,
    logGroups: { gateway: 'g', worker: 'w', scaler: 's', 'dead-letters': 'd' },
    ...settings,
  };
  const outputs = { Url: url, Bucket: bucket, Auth: 'iam', Resources: JSON.stringify(resources) };
  const Outputs = Object.entries(outputs).map(([name, OutputValue]) => ({
    OutputKey: `Tensorlane${name}`,
    OutputValue,
  }));
  return { StackName: 'Tensorlane', StackStatus: status, CreationTime: new Date().toISOString(), Outputs };
}

/** The replies of an account that allows the default fleet, or else what is given. `offered` has each type's zones. */
export function accountWith({ offered = { 'g4dn.xlarge': 'abc' }, concurrency = 1000, reserved = 0 } = {}) {
  const zone = (letter) => `us-east-1${letter}`;
  return {
    DescribeAvailabilityZones: {
      availabilityZoneInfo: [...'cab'].map((letter) => ({ zoneName: zone(letter) })),
    },
    DescribeInstanceTypeOfferings(input) {
      const all = Object.entries(offered)
        .filter(([type]) => Object.values(input).includes(type))
        .flatMap(([instanceType, zones]) =>
          [...zones].map((letter) => ({ instanceType, location: zone(letter) })),
        );
      // One to a page.
      const at = Number(input.NextToken ?? 0);
      return {
        instanceTypeOfferingSet: all.slice(at, at + 1),
        ...(at + 1 < all.length && { nextToken: at + 1 }),
      };
    },
    '/2016-08-19/account-settings': {
      AccountLimit: {
        ConcurrentExecutions: concurrency,
        UnreservedConcurrentExecutions: concurrency - reserved,
      },
    },
  };
}
