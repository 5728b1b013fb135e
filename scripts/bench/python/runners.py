"""Runs the benchmark's models in Python, for the peers, the limit and the expected answers alike."""

import functools
import os
from pathlib import Path

import numpy as np

# The worker's own setting, which makes large tensors cheaper.
os.environ["TF_CPU_ALLOCATOR_USE_BFC"] = "true"


class SavedModel:
    def __init__(self, folder, threads):
        import tensorflow as tf

        tf.get_logger().setLevel("ERROR")
        if threads:
            tf.config.threading.set_intra_op_parallelism_threads(threads)
            tf.config.threading.set_inter_op_parallelism_threads(threads)
        # A session's callable costs less for each call than an eager signature does.
        session = tf.compat.v1.Session(graph=tf.Graph())
        signature = tf.compat.v1.saved_model.load(session, ["serve"], str(folder)).signature_def["serving_default"]
        [(self.input, feed)], [(self.output, fetch)] = signature.inputs.items(), signature.outputs.items()
        self.compute = session.make_callable(fetch.name, [feed.name])

    def prepare(self, rows):
        return rows

    def run(self, rows):
        return self.compute(rows)


class SentenceEncoder:
    input, output = "text", "embedding"
    # Sentences are sorted by length and run this many at a time, which wastes little on padding.
    GROUP = 8

    def __init__(self, folder, threads):
        import onnxruntime
        from tokenizers import Tokenizer

        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_padding()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or len(os.sched_getaffinity(0))
        self.session = onnxruntime.InferenceSession(str(folder / "model.onnx"), options)

    def prepare(self, texts):
        rows = [self.tokenizer.encode(text.decode() if isinstance(text, bytes) else text).ids for text in texts]
        width = max(map(len, rows))
        ids = np.int64([row + [0] * (width - len(row)) for row in rows])
        return {"input_ids": ids, "attention_mask": np.int64(ids != 0), "token_type_ids": np.zeros_like(ids)}

    def compute(self, tokens):
        return self.session.run(["last_hidden_state"], tokens)[0]

    def run(self, texts):
        texts = np.ravel(texts)
        order = np.argsort([len(text) for text in texts])
        embeddings = np.empty((len(texts), 384), np.float32)
        for start in range(0, len(texts), self.GROUP):
            rows = order[start : start + self.GROUP]
            tokens = self.prepare(texts[rows])
            sums = (self.compute(tokens) * np.float32(tokens["attention_mask"])[..., None]).sum(1)
            embeddings[rows] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
        return embeddings


@functools.cache
def load(model, threads=0):
    folder = Path(model) / "1"
    return (SentenceEncoder if (folder / "model.onnx").exists() else SavedModel)(folder, int(threads))
