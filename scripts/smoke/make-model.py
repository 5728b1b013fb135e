"""Writes the smoke test's model beside this file. Run it with any Python that has TensorFlow.

y is x * 0.5 + 2, with each row repeated `repeats` times, so that a small request can have a large answer.
"""

import shutil
import tempfile
from pathlib import Path

import tensorflow as tf


@tf.function(input_signature=[tf.TensorSpec([None, None], tf.float32, "x"), tf.TensorSpec([], tf.int32, "repeats")])
def serve(x, repeats):
    return {"y": tf.tile(x * 0.5 + 2, [1, repeats])}


with tempfile.TemporaryDirectory() as export:
    tf.saved_model.save(tf.Module(), export, signatures=serve)
    for name in ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"]:
        target = Path(__file__).parent / "model" / name
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path(export) / name, target)
