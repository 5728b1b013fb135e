"""Opens what `torch.export.save` wrote, which states the names, types and shapes of its inputs and outputs."""

from __future__ import annotations

import functools
import importlib
import re
import shutil
import tempfile
import zipfile
from typing import Any

import torch

from .model import Source, Spec
from .torch_program import Input, Program, inputs_by_name, outputs_by_name, spec_of

# What a file's JSON may say that only the machine that wrote it could load, and what to read in its place.
REWRITES = [
    (re.compile(rb'\{"type": "(?:cuda|mps|xpu)", "index": \w+\}'), rb'{"type": "cpu", "index": null}'),
    # The outputs of Hugging Face's models are dicts in all but name.
    (re.compile(rb'(\\"type\\": \\")transformers\.[\w.]+Output\w*'), rb"\1builtins.dict"),
]
SYMBOLIC_NUMBERS = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}


class Export:
    def __init__(self, source: Source, device: str) -> None:
        exported = read(source["path"])
        if device != "cpu":
            exported = importlib.import_module("torch.export.passes").move_to_device_pass(exported, device)
        nodes = {node.name: node for node in exported.graph.nodes}
        signature = exported.graph_signature

        def value_of(argument: Any) -> Any:
            """A constant's value, or a stand-in that has the type and shape of a tensor or number."""
            return argument.value if hasattr(argument, "value") else nodes[argument.name].meta["val"]

        taken = [spec.arg for spec in signature.input_specs if spec.kind.name == "USER_INPUT"]
        given = [value_of(argument) for argument in taken]
        # An argument that was a plain value at export is built in, and has no slot.
        slots = [None if hasattr(each, "value") else Input("", kind_of(value_of(each))) for each in taken]
        in_spec = exported.call_spec.in_spec
        positional, keywords = in_spec.unflatten(slots)
        names = getattr(exported.module_call_graph[0].signature, "forward_arg_names", None)
        names = names or [f"input_{index}" for index in range(len(positional))]
        for name, slot in inputs_by_name({**dict(zip(names, positional)), **keywords}).items():
            slot.name = name

        module = exported.module()
        if source.get("precision") == "fp16":
            remove_type_assertions(module)

        def forward(arguments: list[Any]) -> Any:
            rest = iter(arguments)
            args, kwargs = in_spec.unflatten([next(rest) if slot else fixed for slot, fixed in zip(slots, given)])
            return module(*args, **kwargs)

        inputs = [(slot, value) for slot, value in zip(slots, given) if slot]
        self.program = Program(module, [slot for slot, _ in inputs], forward, device)
        self.inputs = [stated_spec(slot.name, value) for slot, value in inputs]
        # The shapes that it was exported with.
        self.example: list[Spec] = [
            {**spec, "shape": [size_hint(size) for size in getattr(value, "shape", ())]}
            for spec, (_, value) in zip(self.inputs, inputs)
        ]
        results = [value_of(spec.arg) for spec in signature.output_specs if spec.kind.name == "USER_OUTPUT"]
        self.result = exported.call_spec.out_spec.unflatten(results)
        self.outputs = [stated_spec(name, value) for name, value in outputs_by_name(self.result).items()]
        self.max_rows = max_rows_of([value for _, value in inputs], exported.range_constraints)


def read(path: str) -> Any:
    """Reads the program onto the CPU, wherever it was exported. `torch.export.load` has no `map_location`."""
    unpickle_onto_cpu()
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryFile() as copy:
        texts = {name: archive.read(name) for name in archive.namelist() if name.endswith(".json")}
        if not any(pattern.search(text) for pattern, _ in REWRITES for text in texts.values()):
            with open(path, "rb") as file:
                return torch.export.load(file)
        with zipfile.ZipFile(copy, "w") as rewritten:
            for name in archive.namelist():
                if name in texts:
                    for pattern, replacement in REWRITES:
                        texts[name] = pattern.sub(replacement, texts[name])
                    rewritten.writestr(name, texts[name])
                    continue
                with archive.open(name) as member, rewritten.open(name, "w", force_zip64=True) as target:
                    shutil.copyfileobj(member, target)
        copy.seek(0)
        return torch.export.load(copy)


@functools.cache
def unpickle_onto_cpu() -> None:
    """From here on, `torch.load` leaves every tensor on the CPU. PyTorch takes such a rule only once."""
    torch.serialization.register_package(0, lambda _storage: None, lambda storage, _location: storage)


def kind_of(value: Any) -> type:
    kind: type = torch.Tensor if isinstance(value, torch.Tensor) else type(SYMBOLIC_NUMBERS.get(type(value), value))
    return kind


def stated_spec(name: str, value: Any) -> Spec:
    return spec_of(name, SYMBOLIC_NUMBERS.get(type(value), value))


def size_hint(size: Any) -> int:
    return size if isinstance(size, int) else int(size.node.hint or 2)


def max_rows_of(inputs: list[Any], ranges: dict[Any, Any]) -> int | None:
    """The `max` of a dynamic first dimension, if it has one."""
    sizes = [value.shape[0] for value in inputs if isinstance(value, torch.Tensor) and value.dim() > 0]
    limits = [ranges[size.node.expr].upper for size in sizes if not isinstance(size, int) and size.node.expr in ranges]
    return min((int(limit) for limit in limits if limit < 2**31), default=None)


def remove_type_assertions(module: Any) -> None:
    """An export asserts the type that a tensor had before each cast, which autocast changes."""
    for node in list(module.graph.nodes):
        if "_assert_tensor_metadata" in str(node.target):
            module.graph.erase_node(node)
    module.recompile()
