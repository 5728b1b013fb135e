/** Prints the table of simulated weeks in docs/costs.md. Run it with tsx; it takes about a minute. */
import { simulateWeek } from './week.ts';

const KINDS = [
  ['Idle', 'steady', 0, [0.0005]],
  ['Steady', 'steady', 0, [1.5, 2.2, 2.4, 2.6, 4]],
  ['Office hours', 'office', 0, [1, 2.5, 3, 4, 10]],
  ['Bursts of an hour', 'bursty', 60, [2, 2.5, 3, 5, 10, 20]],
  ['Bursts of 15 minutes', 'bursty', 15, [2.5, 3, 4, 6, 10, 20]],
  ['Bursts of 3 minutes', 'bursty', 3, [3, 5, 7, 10, 14, 20]],
];
const RUNS = [
  { requestSeconds: 0.25, seed: 2 },
  { requestSeconds: 1, seed: 3 },
  { requestSeconds: 2, seed: 4 },
];

for (const [title, traffic, burstMinutes, levels] of KINDS) {
  const weeks = levels.flatMap((level) =>
    RUNS.map((run) => simulateWeek({ traffic, burstMinutes, level, ...run })),
  );
  const worst = (field) => Math.max(...weeks.map((week) => week[field]));
  const refused = weeks.reduce((sum, week) => sum + week.refused, 0);
  const cells = [
    title,
    levels.join(', '),
    worst('ratio').toFixed(2),
    worst('queueingRatio').toFixed(2),
    refused,
  ];
  console.log(`| ${cells.join(' | ')} |`);
}
