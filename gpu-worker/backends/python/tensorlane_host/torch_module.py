"""Opens TorchScript, or a module that `torch.save` pickled whole. Neither states its inputs' types or shapes."""

from __future__ import annotations

import inspect
import pickle
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from .model import Failure, Source
from .torch_program import Input, Program, inputs_by_name, spec_of

KINDS: dict[str, type] = {
    "Tensor": torch.Tensor,
    "List[str]": list,
    "str": str,
    "int": int,
    "float": float,
    "bool": bool,
}


class Argument(NamedTuple):
    name: str
    # TorchScript's type for it. A pickled module's arguments are taken for tensors.
    type: Any
    required: bool


class Module:
    def __init__(self, source: Source, device: str) -> None:
        path = source["path"]
        declared = [spec["name"] for spec in source.get("declared", {}).get("inputs", [])]
        if source["kind"] == "script":
            module = torch.jit.load(path, map_location=device)
            move_constants(module, device)
            arguments, traced = script_arguments(module), traced_inputs(path)
        else:
            module = torch.load(path, map_location=device, weights_only=False)
            if not isinstance(module, torch.nn.Module):
                raise Failure("invalid", f"The file holds a {type(module).__name__}, and not a torch.nn.Module.")
            # DataParallel would look for the GPUs that it was trained on.
            module = module.module if isinstance(module, torch.nn.DataParallel) else module
            arguments, traced = python_arguments(module), []
        module.eval()

        examples = dict(zip((argument.name for argument in arguments), traced))
        chosen = choose_arguments(arguments, declared)
        keys = declared if len(chosen) == 1 else []
        nest = {each.name: slots_for(each.name, each.type, examples.get(each.name), keys) for each in chosen}
        slots = inputs_by_name(nest)
        for name, slot in slots.items():
            slot.name = name
        # Arguments go by position as far as none is left out.
        in_order = sum(given is wanted for given, wanted in zip(chosen, arguments))

        def forward(values: list[Any]) -> Any:
            filled = list(fill(nest, iter(values)).items())
            return module(*(value for _, value in filled[:in_order]), **dict(filled[in_order:]))

        self.program = Program(module, list(slots.values()), forward, device)
        stored = inputs_by_name({each.name: examples.get(each.name) for each in chosen})
        # The types and shapes that it was traced with, if the file has them.
        self.traced = [spec_of(*item) for item in stored.items()] if stored.keys() == slots.keys() else None


def script_arguments(module: Any) -> list[Argument]:
    if not module._c._has_method("forward"):
        raise Failure("invalid", "The TorchScript module has no forward method. Add one, or call it from a model.py.")
    return [
        Argument(each.name, each.type, not each.has_default_value()) for each in module.forward.schema.arguments[1:]
    ]


def python_arguments(module: Any) -> list[Argument]:
    parameters = inspect.signature(module.forward).parameters.values()
    named = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    tensor = torch.TensorType.get()
    return [Argument(each.name, tensor, each.default is each.empty) for each in named] or [
        Argument("input", tensor, True)
    ]


def choose_arguments(arguments: list[Argument], declared: Sequence[str]) -> list[Argument]:
    """An argument with a default keeps it, unless the settings list that input."""
    required = [argument for argument in arguments if argument.required]
    is_nested = any(argument.type.kind() in ("DictType", "TupleType") for argument in required)
    if is_nested or (declared and set(declared) <= {argument.name for argument in arguments}):
        return [argument for argument in arguments if argument.required or argument.name in declared]
    return arguments[: max(len(required), len(declared), 1)]


def slots_for(name: str, jit_type: Any, example: Any, keys: Sequence[str]) -> Any:
    """An argument's nest of tuples and dicts, with an `Input` in place of each value."""
    kind = jit_type.kind()
    if kind == "OptionalType":
        return slots_for(name, jit_type.getElementType(), example, keys)
    if kind == "TupleType":
        examples = example or [None] * len(jit_type.elements())
        return tuple(slots_for(name, each, part, []) for each, part in zip(jit_type.elements(), examples))
    if kind == "DictType" and (keys or example):
        return {key: slots_for(name, jit_type.getValueType(), None, []) for key in keys or example}
    if kind == "ListType" and example:
        return [slots_for(name, jit_type.getElementType(), part, []) for part in example]
    if str(jit_type) in KINDS:
        return Input("", KINDS[str(jit_type)])
    remedy = (
        'If it is the only argument, list its keys as "inputs" under "load" in model.yaml.'
        if kind == "DictType"
        else "Wrap it in a module that takes tensors, or call it from predict() in a model.py."
    )
    raise Failure(
        "unsupported", f'The model takes "{name}" as {jit_type}, whose parts the file does not name. {remedy}'
    )


def fill(nest: Any, values: Iterator[Any]) -> Any:
    if isinstance(nest, Input):
        return next(values)
    if isinstance(nest, dict):
        return {key: fill(part, values) for key, part in nest.items()}
    return type(nest)([fill(part, values) for part in nest])


def move_constants(module: Any, device: str) -> None:
    """A trace names the device that it ran on wherever it makes a tensor, and `map_location` leaves those alone."""
    for part in module.modules():
        for method in part._c._method_names():
            for node in part._c._get_method(method).graph.findAllNodes("prim::Constant"):
                if node.output().type().kind() == "DeviceObjType":
                    node.s_("value", device)


class ShapesOnly(pickle.Unpickler):
    """Reads each tensor as one with its type and shape, and no values."""

    def find_class(self, module: str, name: str) -> Any:
        if name == "_rebuild_tensor_v2":
            return lambda dtype, _offset, shape, *_: torch.empty(shape, dtype=dtype, device="meta")
        return super().find_class(module, name)

    def persistent_load(self, storage: Any) -> Any:
        return storage[1]._dtype


def traced_inputs(path: str) -> Sequence[Any]:
    """The arguments that `torch.jit.trace` was given. PyTorch's own reader of them would fix the graph's shapes."""
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.endswith("/traced_inputs.pkl"):
                with archive.open(name) as file:
                    return list(ShapesOnly(file).load().get("forward", []))
    return []
