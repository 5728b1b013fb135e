// Prints how many tests passed and how many did not, from Jest's JSON report.
import { readFileSync } from 'node:fs';

const files = JSON.parse(readFileSync(process.argv[2], 'utf8')).testResults;
const tests = files.flatMap((file) => file.assertionResults);
const notPassed = [
  ...tests.filter((test) => test.status !== 'passed').map((test) => `${test.status}: ${test.fullName}`),
  ...files.filter((file) => file.assertionResults.length === 0).map((file) => `did not load: ${file.name}`),
];

for (const line of notPassed) console.error(line);
console.log(`${tests.filter((test) => test.status === 'passed').length} ${notPassed.length}`);
