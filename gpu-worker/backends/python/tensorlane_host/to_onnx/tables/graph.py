"""Builds an ONNX graph, and writes it by the field numbers of onnx.proto."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...model import Array, dtype_of

IR_VERSION = 9
OPSETS = {"": 20, "ai.onnx.ml": 3}
ML_OPS = ("LabelEncoder", "TreeEnsembleRegressor")
# In the order of ONNX's numbers for them, from 1.
TYPES = "float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64".split()  # noqa: SIM905


class Graph:
    """Each method that adds a tensor gives its name."""

    def __init__(self) -> None:
        self.fields: list[bytes] = [field(2, "table")]
        self.names = (f"t{number}" for number in itertools.count())

    def input(self, dtype: str, width: int) -> str:
        name = next(self.names)
        self.fields.append(field(11, value_info(name, dtype, [-1, width])))
        return name

    def output(self, name: str, tensor: str, dtype: str, shape: Sequence[int]) -> None:
        shaped = self.op("Reshape", tensor if dtype == "string" else self.cast(tensor, dtype), np.array(shape))
        self.fields.append(field(1, field(1, shaped) + field(2, name) + field(4, "Identity")))
        self.fields.append(field(12, value_info(name, dtype, shape)))

    def op(self, op: str, *inputs: Any, **attributes: Any) -> str:
        """An input is the name of a tensor, or else a constant."""
        names = [each if isinstance(each, str) else self.constant(np.asarray(each)) for each in inputs]
        output = next(self.names)
        node = [*(field(1, name) for name in names), field(2, output), field(4, op)]
        node += [field(5, field(1, name) + attribute(value)) for name, value in attributes.items()]
        self.fields.append(field(1, b"".join(node) + field(7, "ai.onnx.ml" if op in ML_OPS else "")))
        return output

    def cast(self, tensor: str, dtype: str) -> str:
        return self.op("Cast", tensor, to=TYPES.index(dtype) + 1)

    def constant(self, array: Array) -> str:
        name = next(self.names)
        self.fields.append(field(5, field(8, name) + tensor_of(array)))
        return name

    def serialize(self) -> bytes:
        opsets = b"".join(field(8, field(1, domain) + field(2, version)) for domain, version in OPSETS.items())
        return field(1, IR_VERSION) + field(2, "tensorlane") + field(7, b"".join(self.fields)) + opsets


def attribute(value: Any) -> bytes:
    """An integer, a list of strings, an array of integers or of float32, or an array of float64 as a tensor."""
    if isinstance(value, int):
        return field(3, value) + field(20, 2)
    if isinstance(value, list):
        return repeated(9, value) + field(20, 8)
    if value.dtype == np.float64:
        return field(5, tensor_of(value)) + field(20, 4)
    if value.dtype == np.float32:
        return field(7, value.tobytes()) + field(20, 6)
    return field(8, varints(value)) + field(20, 7)


def tensor_of(array: Array) -> bytes:
    dtype = dtype_of(array)
    data = repeated(6, map(str, array.flat)) if dtype == "string" else field(9, array.tobytes())
    return b"".join(field(1, size) for size in array.shape) + field(2, TYPES.index(dtype) + 1) + data


def value_info(name: str, dtype: str, shape: Sequence[int]) -> bytes:
    dimensions = b"".join(field(1, field(2, "rows") if size < 0 else field(1, size)) for size in shape)
    return field(1, name) + field(2, field(1, field(1, TYPES.index(dtype) + 1) + field(2, dimensions)))


def field(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def repeated(number: int, texts: Iterable[str]) -> bytes:
    fields: dict[str, bytes] = {}
    return b"".join(fields.get(text) or fields.setdefault(text, field(number, text)) for text in texts)


def varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def varints(values: Array) -> bytes:
    """For millions of numbers from 0 to 2**31."""
    shifted = values.astype(np.uint32)[:, None] >> np.arange(0, 35, 7, dtype=np.uint32)
    digits = (shifted & 127 | (shifted > 127) * 128).astype(np.uint8)
    is_written = shifted > 0
    is_written[:, 0] = True
    return bytes(digits[is_written].tobytes())
