"""Writes the smoke test's two convolution models beside this file. It needs TensorFlow and ONNX.

Both convolve `image` with `kernel`, with no padding, and multiply the flattened result by `weights`. The weights are
inputs, so that the smoke test alone chooses the numbers and works out the answer.
"""

import shutil
import tempfile
from pathlib import Path

import onnx
import tensorflow as tf
from onnx import TensorProto, helper

FOLDER = Path(__file__).parent / "convolutions"
INPUTS = {"image": [1, 8, 8, 4], "kernel": [3, 3, 4, 8], "weights": [6 * 6 * 8, 4]}


def write_tensorflow(folder: Path) -> None:
    @tf.function(input_signature=[tf.TensorSpec(shape, tf.float32, name) for name, shape in INPUTS.items()])
    def serve(image: tf.Tensor, kernel: tf.Tensor, weights: tf.Tensor) -> dict[str, tf.Tensor]:
        features = tf.nn.conv2d(image, kernel, strides=1, padding="VALID")
        return {"y": tf.matmul(tf.reshape(features, [1, -1]), weights)}

    with tempfile.TemporaryDirectory() as export:
        tf.saved_model.save(tf.Module(), export, signatures=serve)
        shutil.copytree(export, folder, ignore=shutil.ignore_patterns("assets", "fingerprint.pb"), dirs_exist_ok=True)


def write_onnx(folder: Path) -> None:
    # ONNX puts the channels first, where TensorFlow puts them last.
    nodes = [
        helper.make_node("Transpose", ["image"], ["planes"], perm=[0, 3, 1, 2]),
        helper.make_node("Transpose", ["kernel"], ["filters"], perm=[3, 2, 0, 1]),
        helper.make_node("Conv", ["planes", "filters"], ["maps"]),
        helper.make_node("Transpose", ["maps"], ["features"], perm=[0, 2, 3, 1]),
        helper.make_node("Flatten", ["features"], ["row"]),
        helper.make_node("MatMul", ["row", "weights"], ["y"]),
    ]
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in INPUTS.items()]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, INPUTS["weights"][1]])
    graph = helper.make_graph(nodes, "convolution", inputs, [output])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.checker.check_model(model, full_check=True)
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")


write_tensorflow(FOLDER / "tensorflow")
write_onnx(FOLDER / "onnx")
