/** Every two settings meet in one of these stacks. */
import { CHOICES, testStacks } from './choices.ts';

const pairsOf = (row) => row.flatMap((a, i) => row.slice(0, i).map((b, j) => `${i}=${a} ${j}=${b}`));

/** A few rows, picked greedily, in which every two alternatives meet. */
function allPairs() {
  const every = CHOICES.reduce(
    (rows, options) => rows.flatMap((row) => options.map((_, at) => [...row, at])),
    [[]],
  );
  const candidates = every.map((row) => ({ row, pairs: pairsOf(row) }));
  const unmet = new Set(candidates.flatMap(({ pairs }) => pairs));
  const rows = [];
  while (unmet.size > 0) {
    const gains = candidates.map(({ pairs }) => pairs.filter((pair) => unmet.has(pair)).length);
    const { row, pairs } = candidates[gains.indexOf(Math.max(...gains))];
    rows.push(row);
    for (const pair of pairs) unmet.delete(pair);
  }
  return rows;
}

testStacks(allPairs());
