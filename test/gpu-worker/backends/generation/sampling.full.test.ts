import { execFileSync } from 'node:child_process';
import { expect, test } from '@jest/globals';
import { packagePath } from '../../../../contracts/installation.ts';
import { torchPython } from '../../../support/torch-python.ts';

const DRAWS = 4000;
const CHANCES = [0.1, 0.4, 0, 0.3, 0.2];
/** The rows of one batch: `top_k`, `top_p`, and the chances that follow from them. */
const ROWS = [
  [5, 1, CHANCES],
  [1, 1, [0, 1, 0, 0, 0]],
  [2, 1, [0, 4 / 7, 0, 3 / 7, 0]],
  [5, 0.8, [0, 4 / 9, 0, 3 / 9, 2 / 9]],
  // Of the three that top_k leaves, the first two hold 7/9.
  [3, 0.75, [0, 4 / 7, 0, 3 / 7, 0]],
];

const SCRIPT = `
import json, torch
from transformers import TopKLogitsWarper, TopPLogitsWarper
from tensorlane_host.sampling import TopK, TopP, choose_tokens

limits, shares, _ = zip(*${JSON.stringify(ROWS)})
scores = torch.tensor([${JSON.stringify(CHANCES)}] * len(limits)).log()
scores = TopK(TopKLogitsWarper(1))(scores, torch.tensor(limits, dtype=torch.int32))
scores = TopP(TopPLogitsWarper(0.5))(scores, torch.tensor(shares).view(torch.int32))
torch.manual_seed(0)
chosen = torch.zeros(${DRAWS}, 1, len(limits), dtype=torch.int32)
for output in chosen:
    choose_tokens(None, scores[None], output)
print(json.dumps([(row.bincount(minlength=scores.shape[1]) / ${DRAWS}).tolist() for row in chosen[:, 0].T]))
`;

const env = { ...process.env, PYTHONPATH: packagePath('dist/python') };
const drawn = JSON.parse(execFileSync(await torchPython(), ['-B', '-c', SCRIPT], { env, encoding: 'utf8' }));

test.each(ROWS.map((row, at) => [...row, drawn[at]]))(
  'with a top_k of %d and a top_p of %d, each token is drawn as often as its chance says',
  (_limit, _share, chances, shares) => {
    // A share of so many draws has a standard error of at most 0.008.
    expect(shares).toEqual(
      chances.map((chance) => (chance % 1 === 0 ? chance : expect.closeTo(chance, 1.2))),
    );
  },
);
