"""Writes Microsoft's ResNet-50 as models/resnet/1/model.onnx, and a few photographs to try it on.

The graph is built here from the published weights, so that PyTorch need not be installed.
"""

import json
import shutil
from pathlib import Path

import onnx
import skimage
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

HERE = Path(__file__).parent
VERSION = HERE / "models" / "resnet" / "1"
PHOTOS = HERE / "photos"

config_path = hf_hub_download("microsoft/resnet-50", "config.json")
weights = load_file(hf_hub_download("microsoft/resnet-50", "model.safetensors"))
nodes = []


def op(kind: str, *inputs: str, **attributes: object) -> str:
    output = f"{kind}_{len(nodes)}"
    nodes.append(helper.make_node(kind, inputs, [output], **attributes))
    return output


def convolve(x: str, name: str, stride: int = 1) -> str:
    kernel = f"{name}.convolution.weight"
    x = op("Conv", x, kernel, strides=[stride] * 2, pads=[weights[kernel].shape[-1] // 2] * 4)
    statistics = [f"{name}.normalization.{part}" for part in ("weight", "bias", "running_mean", "running_var")]
    return op("BatchNormalization", x, *statistics)


def bottleneck(x: str, name: str, stride: int) -> str:
    y = op("Relu", convolve(x, f"{name}.layer.0"))
    y = op("Relu", convolve(y, f"{name}.layer.1", stride))
    y = convolve(y, f"{name}.layer.2")
    if f"{name}.shortcut.convolution.weight" in weights:
        x = convolve(x, f"{name}.shortcut", stride)
    return op("Relu", op("Add", x, y))


x = op("Relu", convolve("pixel_values", "resnet.embedder.embedder", 2))
x = op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
for stage, depth in enumerate(json.loads(Path(config_path).read_text())["depths"]):
    for layer in range(depth):
        x = bottleneck(x, f"resnet.encoder.stages.{stage}.layers.{layer}", 2 if stage > 0 and layer == 0 else 1)
x = op("Flatten", op("GlobalAveragePool", x))
nodes.append(helper.make_node("Gemm", [x, "classifier.1.weight", "classifier.1.bias"], ["logits"], transB=1))

graph = helper.make_graph(
    nodes,
    "resnet-50",
    [helper.make_tensor_value_info("pixel_values", TensorProto.FLOAT, ["batch", 3, 224, 224])],
    [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 1000])],
    [numpy_helper.from_array(weights[name], name) for node in nodes for name in node.input if name in weights],
)
VERSION.mkdir(exist_ok=True)
shutil.copyfile(config_path, VERSION / "config.json")
onnx.save(helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)]), VERSION / "model.onnx")

PHOTOS.mkdir(exist_ok=True)
for source, name in {"chelsea.png": "cat.png", "coffee.png": "coffee.png"}.items():
    shutil.copyfile(Path(skimage.data_dir) / source, PHOTOS / name)
print(f"Wrote {VERSION} and {PHOTOS}")
