"""A `model.py` with any of `preprocess`, `predict` and `postprocess`.

With `predict` it is a whole model. Without it, each function is a signature of its own name, which the server calls
before or after the model beside the file. model-py.ts is that side.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .json_values import INSTANCE, JSON_SIGNATURE, PREDICTION, decode, encode
from .model import Array, Failure, Model, Source, Tensors, dtype_of, strings
from .user_code import import_file

Function = Callable[[Any], Any]


def load(source: Source) -> Model:
    module = import_file(source["path"])
    found = {name: getattr(module, name, None) for name in ("preprocess", "predict", "postprocess")}
    functions = {name: function for name, function in found.items() if callable(function)}
    return WholeModel(functions) if "predict" in functions else Steps(functions)


class WholeModel(Model):
    signatures = (JSON_SIGNATURE,)

    def __init__(self, functions: Mapping[str, Function]) -> None:
        self.functions = functions

    def run(self, signature: str, inputs: Tensors, outputs: Sequence[str]) -> Tensors:
        instances = self.each("preprocess", decode(inputs[INSTANCE]))
        # The code may change the list that it is given.
        count = len(instances)
        results = as_list(self.functions["predict"](instances))
        if len(results) != count:
            message = f"predict gave {len(results)} result(s) for {count} instance(s). It must give one for each."
            raise Failure("internal", message)
        return {PREDICTION: encode(self.each("postprocess", results))}

    def each(self, name: str, values: list[Any]) -> list[Any]:
        function = self.functions.get(name)
        return values if function is None else [function(value) for value in values]


def as_list(results: Any) -> list[Any]:
    if hasattr(results, "columns") and hasattr(results, "to_dict"):
        return list(results.to_dict("records"))
    # A dict, a set or a text might have as many items as there are instances, but they would not be their results.
    if isinstance(results, (Mapping, set, str, bytes)) or not isinstance(results, Iterable):
        kind = type(results).__name__
        raise Failure("internal", f"predict gave a {kind}. It must give a list, with one result for each instance.")
    return list(results)


class Steps(Model):
    def __init__(self, functions: Mapping[str, Function]) -> None:
        self.functions = functions
        self.signatures = [{"name": name, "inputs": [], "outputs": []} for name in functions]

    def run(self, signature: str, inputs: Tensors, outputs: Sequence[str]) -> Tensors:
        function = self.functions[signature]
        options = json.loads(inputs.pop("").item())
        if signature == "postprocess":
            columns = {name: rows_of(name, array, name in options["json"]) for name, array in inputs.items()}
            rows = (dict(zip(columns, row)) for row in zip(*columns.values()))
            return {PREDICTION: encode([function(row) for row in rows])}
        prepared = [function(instance) for instance in decode(inputs[INSTANCE])]
        if options["json"]:
            return {"0": np.arange(len(prepared), dtype=np.int32), f"0/{INSTANCE}": encode(prepared)}
        return stack_alike(prepared)


def rows_of(name: str, array: Array, holds_json: bool) -> Iterable[Any]:
    """Each row of an output: an array of numbers, or a plain value where the row is one value or is text."""
    if holds_json:
        return decode(array)
    if dtype_of(array) == "string" and not name.endswith("_bytes"):
        array = np.asarray(np.frompyfunc(as_text, 1, 1)(array))
    rows: Iterable[Any] = array.tolist() if array.ndim == 1 or dtype_of(array) == "string" else array
    return rows


def as_text(element: bytes) -> str | bytes:
    try:
        return element.decode()
    except UnicodeDecodeError:
        return element


def stack_alike(prepared: Sequence[Any]) -> Tensors:
    """Stacks the rows that agree in names, types and shapes. Tensor `2` lists a group's rows, and `2/x` is its `x`."""
    groups: dict[tuple[Any, ...], dict[int, Tensors]] = {}
    for index, given in enumerate(prepared):
        values = given if isinstance(given, Mapping) else {"": given}
        row = {str(name): as_array(name, value) for name, value in values.items()}
        kind = tuple((name, array.dtype, array.shape) for name, array in row.items())
        groups.setdefault(kind, {})[index] = row
    tensors: Tensors = {}
    for number, (kind, rows) in enumerate(groups.items()):
        tensors[str(number)] = np.array(list(rows), np.int32)
        for name, _, _ in kind:
            tensors[f"{number}/{name}"] = np.stack([row[name] for row in rows.values()])
    return tensors


def as_array(name: str, value: Any) -> Array:
    """An array of numbers, in which None is NaN, or else a string tensor. None itself is a bool array of no values."""
    if value is None:
        return np.empty(0, bool)
    try:
        array = np.asarray(value)
        if array.dtype.kind in "biuf":
            return array
        array = np.asarray(value, dtype=object)
        if all(isinstance(item, (str, bytes)) for item in array.flat):
            texts = [item if isinstance(item, bytes) else item.encode() for item in array.flat]
            return strings(texts).reshape(array.shape)
        if not any(isinstance(item, (str, bytes)) for item in array.flat):
            return array.astype(np.float64)
        problem = "it mixes text with other values"
    except (TypeError, ValueError, OverflowError) as error:
        problem = str(error)
    raise Failure("invalid", f'preprocess gave a value{name and f" for {name!r}"} that is no tensor: {problem}')
