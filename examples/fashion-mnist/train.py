"""Trains the example model, and writes it and the first test image of each class into this checkout.

Needs `pip install tensorflow pillow`, and the data set: Debian's `dataset-fashion-mnist`, or its four
.gz files in the folder that FASHION_MNIST_DIR names.
"""

import gzip
import os
import shutil
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

DATA = Path(os.environ.get("FASHION_MNIST_DIR", "/usr/share/datasets/fashion-mnist"))
HERE = Path(__file__).parent
MODEL = HERE.parent / "models/fashion-mnist"
CLASSES = (MODEL / "classes.txt").read_text().splitlines()


def read_split(name: str) -> tuple[np.ndarray, np.ndarray]:
    def read(kind: str, header_bytes: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((DATA / f"{name}-{kind}-ubyte.gz").read_bytes()), np.uint8, offset=header_bytes)

    return read("images-idx3", 16).reshape(-1, 28, 28, 1), read("labels-idx1", 8)


def train(images: np.ndarray, labels: np.ndarray) -> keras.Model:
    keras.utils.set_random_seed(1)
    model = keras.Sequential([
        keras.Input((28, 28, 1)),
        keras.layers.Conv2D(16, 3, strides=2, activation="relu"),
        keras.layers.Conv2D(32, 3, strides=2, activation="relu"),
        keras.layers.Flatten(),
        keras.layers.Dense(len(CLASSES), activation="softmax"),
    ])
    model.compile(keras.optimizers.Adam(0.004), "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(images / np.float32(255), labels, batch_size=128, epochs=5, verbose=2)
    return model


def export(model: keras.Model, folder: Path) -> None:
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint(
        "serving_default",
        lambda pixels: {"probabilities": model(pixels)},
        [tf.TensorSpec([None, 28, 28, 1], tf.float32, "pixels")],
    )
    shutil.rmtree(folder, ignore_errors=True)
    archive.write_out(str(folder), verbose=False)


export(train(*read_split("train")), MODEL / "1")

images, labels = read_split("t10k")
predict = tf.saved_model.load(str(MODEL / "1")).signatures["serving_default"]
guesses = np.argmax(predict(pixels=images / np.float32(255))["probabilities"], axis=1)
print(f"{np.sum(guesses == labels)} of {len(labels)} test images right")

for label, name in enumerate(CLASSES):
    Image.fromarray(images[labels == label][0, :, :, 0]).save(HERE / "images" / f"{name.replace(' ', '_')}.png")
