"""Finds by trial the types and shapes that a PyTorch model takes and gives, where nothing states them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from .model import Spec
from .torch_program import Program, dtype_name, outputs_by_name, spec_of

DTYPES: dict[type, str] = {list: "string", str: "string", int: "int64", float: "float64", bool: "bool"}
# The sides of the images, or the lengths of the signals, that a convolution is tried with.
USUAL_SIZES = (28, 32, 64, 96, 128, 224, 256, 299, 384)
MAX_GUESSED_POSITIONS = 384**2
# The layer that reads the input is nearly always among the first to be declared.
FIRST_LAYERS = 3
GUESSED_ROWS = 2
GUESSED_LENGTH = 8


class Interface(NamedTuple):
    inputs: list[Spec]
    outputs: list[Spec]


def find_interface(program: Program, traced: list[Spec] | None) -> tuple[list[Spec], Interface] | None:
    """Inputs that the model accepts, and its interface with -1 for each size that was seen to vary."""
    for example in [traced] if traced else guesses(program):
        result = program.attempt(example)
        if result is None:
            continue
        first = Interface(example, output_specs(result))
        taller = try_another(program, [with_more_rows(spec) for spec in example], first)
        if taller is not None:
            longer = [with_other_length(spec, bool(traced)) for spec in taller.inputs]
            other = (longer != taller.inputs and try_another(program, longer, first)) or taller
            inputs, outputs = (list(map(merged, mine, others)) for mine, others in zip(first, other))
            return example, Interface(inputs, outputs)
        # A trace may have its number of rows built in.
        if traced:
            return example, first
    return None


def try_another(program: Program, inputs: list[Spec], like: Interface) -> Interface | None:
    """Nothing unless the model takes these inputs, and gives the same outputs, one of them with as many rows."""
    result = program.attempt(inputs)
    outputs = [] if result is None else output_specs(result)
    rows = next((spec["shape"][:1] for spec in inputs if spec["shape"]), None)
    same_names = [spec["name"] for spec in outputs] == [spec["name"] for spec in like.outputs]
    return Interface(inputs, outputs) if same_names and any(spec["shape"][:1] == rows for spec in outputs) else None


def guesses(program: Program) -> Iterator[list[Spec]]:
    """Inputs that the model's first layers might take, going by their weights. Every tensor gets the same."""
    weights = [(name, weight) for name, weight in weights_of(program.module) if weight.dim() > 1]
    rows: list[tuple[str, list[int]]] = []
    for name, weight in weights[:FIRST_LAYERS]:
        dtype, width, axes = dtype_name(weight.dtype), weight.shape[1], weight.dim() - 2
        if axes > 0:
            rows += [(dtype, [width, *[size] * axes]) for size in USUAL_SIZES if size**axes <= MAX_GUESSED_POSITIONS]
        # A recurrent layer would take a batch of vectors for the steps of one sequence.
        elif "weight_ih_l" in name:
            rows += [(dtype, [GUESSED_LENGTH, width])]
        else:
            rows += [(dtype, [width]), ("int64", [GUESSED_LENGTH]), (dtype, [GUESSED_LENGTH, width])]
    for dtype, row in rows or [("float32", [GUESSED_LENGTH]), ("int64", [GUESSED_LENGTH])]:
        shapes: dict[type, list[int]] = {torch.Tensor: [GUESSED_ROWS, *row], list: [GUESSED_ROWS]}
        yield [
            {"name": each.name, "dtype": DTYPES.get(each.kind, dtype), "shape": shapes.get(each.kind, [])}
            for each in program.inputs
        ]


def weights_of(module: Any) -> list[tuple[str, Any]]:
    """A frozen script has no parameters. Its weights are constants, which its operations take in their order."""
    parameters = list(module.named_parameters())
    if parameters or not isinstance(module, torch.jit.ScriptModule):
        return parameters
    operands = [operand for node in module.graph.nodes() for operand in node.inputs()]
    constants = [(each.debugName(), each.toIValue()) for each in operands if each.node().kind() == "prim::Constant"]
    return [(name, value) for name, value in constants if isinstance(value, torch.Tensor)]


def output_specs(result: Any) -> list[Spec]:
    return [spec_of(name, value) for name, value in outputs_by_name(result).items()]


def with_more_rows(spec: Spec) -> Spec:
    return {**spec, "shape": [size + (axis == 0) for axis, size in enumerate(spec["shape"])]}


def with_other_length(spec: Spec, traced: bool) -> Spec:
    """Of a trace, only the length of a row of tokens is doubted. An image's size is what it was trained at."""
    shape = spec["shape"]
    if traced:
        axes = [1] if len(shape) == 2 and "float" not in spec["dtype"] else []
    else:
        is_sequence = len(shape) == 2 or shape[1:2] == [GUESSED_LENGTH] and len(shape) == 3
        axes = [1] if is_sequence else list(range(2, len(shape)))
    return {**spec, "shape": [size * 2 if axis in axes else size for axis, size in enumerate(shape)]}


def merged(first: Spec, second: Spec) -> Spec:
    if len(first["shape"]) != len(second["shape"]):
        return {"name": first["name"], "dtype": first["dtype"]}
    return {**first, "shape": [a if a == b else -1 for a, b in zip(first["shape"], second["shape"])]}
