"""Scores a JSON Lines file as most people would, and prints how many seconds the loop took.

Usage: plain_loop.py SAVED_MODEL INPUT OUTPUT
"""

import itertools
import json
import sys
import time

import numpy as np
import tensorflow as tf

BATCH_SIZE = 256

model_path, input_path, output_path = sys.argv[1:]
model = tf.saved_model.load(model_path)
signature = model.signatures["serving_default"]


def predict(instances):
    (scores,) = signature(tf.constant(np.array(instances, dtype=np.float32))).values()
    return scores.numpy().tolist()


predict(np.zeros((BATCH_SIZE, 28, 28, 1)))

start = time.perf_counter()
records = itertools.count()
with open(input_path) as lines, open(output_path, "w") as results:
    while instances := [json.loads(line) for line in itertools.islice(lines, BATCH_SIZE)]:
        for prediction in predict(instances):
            results.write(json.dumps({"record": next(records), "prediction": prediction}) + "\n")
print(time.perf_counter() - start)
