"""Usage: limit.py MODEL THREADS

The bare runtime, with no server and its inputs made ready beforehand. For each line "BATCH_SIZE RUNNERS SECONDS" on
stdin, prints the rows per second that so many threads reach.
"""

import itertools
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from runners import load

model = Path(sys.argv[1])
runner = load(model, sys.argv[2])
texts = json.loads((model / "cases.json").read_text())["texts"]
rows = np.array(sorted(texts, key=len), object) if texts else np.load(model / "rows.npy")

for line in sys.stdin:
    size, runners, seconds = int(line.split()[0]), int(line.split()[1]), float(line.split()[2])
    batches = [runner.prepare(rows[at : at + size]) for at in range(0, len(rows), size)]
    runner.compute(batches[0])
    start = time.perf_counter()

    def work(share):
        """Takes whole passes over the rows, since short sentences come first."""
        for passes in itertools.count(1):
            for batch in batches[share::runners] or batches:
                runner.compute(batch)
            if time.perf_counter() - start > seconds:
                return passes * len(batches[share::runners] or batches) * size

    with ThreadPoolExecutor(runners) as pool:
        done = sum(pool.map(work, range(runners)))
    print(done / (time.perf_counter() - start), flush=True)
