"""Usage: build_models.py OUT FASHION_MNIST_MODEL FASHION_MNIST_IMAGES

Writes each model as OUT/<name>/1/, with the requests to send it and the answers that Python gives them.
"""

import gzip
import json
import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from huggingface_hub import hf_hub_download
from runners import load

OUT, FASHION_MODEL, FASHION_IMAGES = map(Path, sys.argv[1:])
random = np.random.default_rng(0)
keras.utils.set_random_seed(0)

WORDS = """the a of and to in is for with on order parcel arrives late early refund customer service question answer
model server request morning evening river mountain library quickly never always unusually extraordinarily garden
kitchen travelling photographs weather forecast tomorrow yesterday because although people children music""".split()


def export(name, function, owner, shape, dtype):
    signature = tf.function(lambda x: {"y": function(x)}).get_concrete_function(tf.TensorSpec([None, *shape], dtype, "x"))
    module = tf.Module()
    module.weights = owner
    tf.saved_model.save(module, str(OUT / name / "1"), signatures=signature)


def write_cases(name, datatype, rows):
    folder = OUT / name
    runner = load(folder)
    answers = np.concatenate([runner.run(rows[at : at + 1]) for at in range(len(rows))])
    answers.tofile(folder / "answers.bin")
    if datatype != "BYTES":
        np.save(folder / "rows.npy", rows)
        rows.tofile(folder / "rows.bin")
    description = {
        "input": {"name": runner.input, "datatype": datatype, "shape": [1, *(rows.shape[1:] or [1])]},
        "output": {"name": runner.output, "shape": [1, *answers.shape[1:]]},
        "count": len(rows),
        "texts": list(rows) if datatype == "BYTES" else None,
    }
    (folder / "cases.json").write_text(json.dumps(description))


shutil.copytree(FASHION_MODEL, OUT / "fashion-mnist" / "1", copy_function=shutil.copyfile)
pixels = np.frombuffer(gzip.decompress(FASHION_IMAGES.read_bytes()), np.uint8, 256 * 784, 16)
write_cases("fashion-mnist", "FP32", (pixels.reshape(-1, 28, 28, 1) / 255).astype(np.float32))

(OUT / "minilm" / "1").mkdir(parents=True)
for file in ["onnx/model.onnx", "tokenizer.json", "tokenizer_config.json"]:
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", file), OUT / "minilm" / "1" / Path(file).name)
(OUT / "minilm" / "model.yaml").write_text("text:\nembedding:\n")
sentences = [" ".join(random.choice(WORDS, random.integers(3, 60))) for _ in range(256)]
write_cases("minilm", "BYTES", np.array(sentences, object))

# Seeded weights take as long to run as trained ones.
resnet = keras.applications.ResNet50(weights=None, classifier_activation=None)
export("resnet-50", resnet, [each.value for each in resnet.variables], [224, 224, 3], tf.float32)
write_cases("resnet-50", "FP32", random.random((8, 224, 224, 3), np.float32))

kernel = tf.Variable(random.random((1, 1, 3, 21), np.float32))
export("segmentation", lambda x: tf.nn.conv2d(tf.cast(x, tf.float32), kernel, 1, "SAME"), kernel, [513, 513, 3], tf.uint8)
write_cases("segmentation", "UINT8", random.integers(0, 256, (2, 513, 513, 3), np.uint8))
