"""Rewrites an export with its weights in int8."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from .files import MODEL_FILE, save

BLOCK_SIZE = 128
# The level at which `MatMulNBits` also rounds its other operand to int8, and so gains speed.
INT8_ACCURACY = 4
INT8_LIMIT = 127


def convert(request: dict[str, Any]) -> dict[str, int]:
    """
    `MatMulNBits` scales each token's values by themselves. The runtime's usual dynamic quantization takes one scale
    from the whole batch, so that a caller's answer would depend on other callers.
    """
    folder = Path(request["target"])
    options = {"bits": 8, "block_size": BLOCK_SIZE, "is_symmetric": True, "accuracy_level": INT8_ACCURACY}
    quantizer = MatMulNBitsQuantizer(onnx.load(folder / MODEL_FILE), **options)
    quantizer.process()
    quantizer.model.topological_sort()
    model = quantizer.model.model
    convolutions = shrink_filters(model.graph)
    save(model, folder)
    return {"products": sum(node.op_type == "MatMulNBits" for node in model.graph.node), "convolutions": convolutions}


def shrink_filters(graph: Any) -> int:
    """
    Stores the filters of convolutions in int8, with a scale for each. The runtime widens them again as it loads. To
    compute in int8 it would need the ranges that real images give.
    """
    names = {node.input[1] for node in graph.node if node.op_type == "Conv"}
    weights = [weight for weight in graph.initializer if weight.name in names]
    for weight in weights:
        name, values = weight.name, numpy_helper.to_array(weight)
        peaks = np.abs(values).max(axis=tuple(range(1, values.ndim)), keepdims=True)
        scales = np.where(peaks > 0, peaks / INT8_LIMIT, 1).astype(np.float32)
        weight.CopyFrom(numpy_helper.from_array(np.round(values / scales).astype(np.int8), f"{name}/int8"))
        graph.initializer.append(numpy_helper.from_array(scales, f"{name}/scales"))
        graph.node.insert(0, helper.make_node("Mul", [f"{name}/widened", f"{name}/scales"], [name]))
        graph.node.insert(0, helper.make_node("Cast", [f"{name}/int8"], [f"{name}/widened"], to=onnx.TensorProto.FLOAT))
    return len(weights)
