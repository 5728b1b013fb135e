import { FREE_PLAN_TYPE } from '../../contracts/aws/instance-types.ts';
import { messageOf } from '../../contracts/errors.ts';
import type { Finding, Verdict } from '../../contracts/findings.ts';
import { printable, printJson } from '../terminal/output.ts';

/** Checks by subject, in the order in which a person would look. */
export type Checks = Readonly<Record<string, () => Promise<readonly Verdict[]>>>;

/** Runs the checks together. One that fails, as it may for lack of a permission, hides none of the others. */
export async function runChecks(checks: Checks): Promise<Finding[]> {
  const results = Object.entries(checks).map(async ([subject, check]): Promise<Finding[]> => {
    try {
      return (await check()).map((verdict) => ({ subject, ...verdict }));
    } catch (error) {
      return [{ subject, level: 'unknown', message: `Not checked: ${messageOf(error).split('\n')[0]}` }];
    }
  });
  return (await Promise.all(results)).flat();
}

export function describeFindings(findings: readonly Finding[]): string {
  const line = (level: string, subject: string, text: string): string =>
    `${level.padEnd(9)}${subject.padEnd(11)}${printable(text)}\n`;
  return findings
    .flatMap(({ level, subject, message, details = [] }) => [
      line(level, subject, message),
      ...details.map((detail) => line('', '', detail)),
    ])
    .join('');
}

/** Prints the findings for a person or as JSON, and makes the command exit with 1 if any is a problem. */
export function printFindings(findings: readonly Finding[], asJson = false): void {
  if (asJson) printJson({ findings });
  else process.stdout.write(describeFindings(findings));
  if (findings.some(({ level }) => level === 'problem')) process.exitCode = 1;
}

/** What to do about the reasons that AWS gives. The first pattern that matches applies. */
export type Remedies = readonly (readonly [RegExp, string])[];

/** EC2 may refuse an instance type when the stack is deployed, or only when the fleet first wakes. */
export const INSTANCE_TYPE_REMEDIES: Remedies = [
  [
    /not eligible for Free Tier/i,
    `The account is on AWS's Free plan. Upgrade it, or set "cpuOnly": true and "instanceTypes": ["${FREE_PLAN_TYPE}"] in cdk.json.`,
  ],
  [/instance type.* is not valid/i, 'The region does not offer that type. Choose other instanceTypes.'],
];

export function remedyFor(reason: string, remedies: Remedies): string | undefined {
  return remedies.find(([pattern]) => pattern.test(reason))?.[1];
}
