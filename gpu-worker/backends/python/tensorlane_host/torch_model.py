"""Serves a PyTorch model: an exported program, TorchScript, or a pickled module."""

from __future__ import annotations

import contextlib
import importlib
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from .known_answers import Operation, check_known_answers
from .model import DEFAULT_SIGNATURE, Failure, Model, Signature, Source, Spec, Tensors
from .torch_export import Export
from .torch_module import Module
from .torch_program import Program, array_of, failure_for, outputs_by_name, spec_of
from .torch_settings import Settings
from .torch_shapes import find_interface
from .torch_watcher import Watcher

GPU = "cuda:0"
# What is tried for a size that the settings leave free.
FREE_SIZES = (16, 224)


def check_gpu() -> None:
    if not torch.cuda.is_available():
        cuda = torch.version.cuda
        reason = f"finds no GPU whose driver runs CUDA {cuda}" if cuda else "was built without CUDA"
        raise Failure("device", f"PyTorch {torch.__version__} {reason}.")
    check_device(GPU)


def check_device(device: str) -> None:
    def on_device(function: Any) -> Operation:
        return lambda *arrays: function(*(torch.from_numpy(array).to(device) for array in arrays)).cpu().numpy()

    try:
        check_known_answers(on_device(torch.conv2d), on_device(torch.matmul))
    except RuntimeError as error:
        raise failure_for(error, device, "device") from error


def load(source: Source) -> Model:
    # Whoever is given a TorchScript file can do nothing about its being deprecated.
    warnings.filterwarnings("ignore", r".*torch\.jit\.load.*")
    for package in source["imports"]:
        importlib.import_module(package)
    for library in source.get("opLibraries", []):
        torch.ops.load_library(library)
    if source["onGpu"]:
        configure_gpu(source)
    device = GPU if source["onGpu"] else "cpu"
    try:
        return TorchModel(source, device)
    except (RuntimeError, AttributeError) as error:
        failure = failure_for(error, device, "invalid")
        if failure.kind != "invalid":
            raise failure from error
        name = Path(source["path"]).name
        remedy = "If it needs another version, or a package such as torchvision, name that in requirements.txt."
        raise Failure("invalid", f'PyTorch {torch.__version__} cannot load "{name}": {failure} {remedy}') from error


def configure_gpu(source: Source) -> None:
    tf32 = source["precision"] != "fp32"
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
    if "gpuBytes" in source:
        total = torch.cuda.get_device_properties(GPU).total_memory
        torch.cuda.set_per_process_memory_fraction(min(1.0, source["gpuBytes"] / total), GPU)


class TorchModel(Model):
    inputs: list[Spec]
    outputs: list[Spec]

    def __init__(self, source: Source, device: str) -> None:
        self.half = source.get("precision") == "fp16"
        self.warnings: list[str] = []
        self.settings = Settings(source, self.warnings)
        # Whether a call of another shape than the declared one is refused before the model sees it.
        self.checks_shapes = True
        # The first call that succeeds sets these three. `origins` has the program's name for each output.
        self.watcher: Watcher | None = None
        self.own_outputs: list[str] = []
        self.origins: dict[str, str] = {}

        open_file = Export if source["kind"] == "export" else Module
        opened = open_file(source, device)
        self.program: Program = opened.program
        state = [(buffer, buffer._version) for buffer in self.program.module.buffers()]
        for example in self.describe_export(opened) if isinstance(opened, Export) else self.describe_module(opened):
            if self.watcher is None:
                self.program.attempt(example, self.first_call)

        signature: Signature = {"name": DEFAULT_SIGNATURE, "inputs": self.inputs, "outputs": self.outputs}
        # On a GPU, an index past the end of a table would end the process.
        tables: dict[int, int] = self.watcher.tables if self.watcher else {}
        signature["inputRanges"] = {self.inputs[place]["name"]: (0, rows - 1) for place, rows in tables.items()}
        if isinstance(opened, Export) and opened.max_rows is not None:
            signature["maxRows"] = opened.max_rows
        buffers = zip(self.program.module.buffers(), state)
        if any(buffer is not before or before._version != version for buffer, (before, version) in buffers):
            signature["statefulOp"] = "a write to a buffer"
            # The trials have changed that state.
            self.program = open_file(source, device).program
        self.signatures = [signature]

    def describe_export(self, export: Export) -> list[list[Spec]]:
        """Sets the inputs and outputs, and returns inputs to try. The settings may rename what the file states."""
        listed = self.settings.inputs_for(self.program) if self.settings.inputs else export.inputs
        for spec, stated in zip(listed, export.inputs):
            self.settings.check_type(spec, stated)
        self.inputs = [{**stated, "name": spec["name"]} for spec, stated in zip(listed, export.inputs)]
        self.origins = self.settings.origins_in(export.result)
        outputs = {spec["name"]: spec for spec in export.outputs}
        self.outputs = [{**outputs[origin], "name": name} for name, origin in self.origins.items()]
        return [export.example]

    def describe_module(self, module: Module) -> list[list[Spec]]:
        """As `describe_export`, from the settings or else by trial."""
        if self.settings.inputs:
            self.inputs, self.outputs = self.settings.inputs_for(self.program), self.settings.outputs
            return [[with_free_size(spec, size) for spec in self.inputs] for size in FREE_SIZES]
        found = find_interface(self.program, module.traced)
        if found is None:
            inputs = ", ".join(f"{{name: {each.name}, dtype: float32, shape: [-1, 4]}}" for each in self.program.inputs)
            raise Failure(
                "precondition",
                "The file does not say what the model takes, and the model refused every guess. Put the right types "
                f"and shapes in model.yaml: load: {{inputs: [{inputs}], outputs: [{{name: output, dtype: float32}}]}}",
            )
        example, (self.inputs, self.outputs) = found
        # A shape that was found by trial is left to the model to refuse, unless the rows are built in.
        self.checks_shapes = self.inputs == example
        if not module.traced:
            takes = ", ".join(f'"{spec["name"]}" {spec["dtype"]} {spec["shape"]}' for spec in self.inputs)
            self.warnings.append(
                f"The file does not say what the model takes. By trial, it takes {takes}. "
                'If that is wrong, list its "inputs" and "outputs" under "load" in model.yaml.'
            )
        return [example]

    def first_call(self, arguments: list[Any]) -> Any:
        """Calls the model under watch, and checks its result against the settings."""
        watcher = Watcher(arguments)
        try:
            with watcher:
                result = self.program.call(arguments)
        except Failure as failure:
            if failure.kind != "invalid":
                raise
            # A few operations refuse to be watched.
            result = self.program.call(arguments)
        if watcher.training_op is not None:
            raise Failure(
                "precondition",
                f"The model runs {watcher.training_op} as in training, which changes its answers. Call model.eval() "
                "before you export or trace it, and pass training=self.training to any F.dropout.",
            )
        values = outputs_by_name(result)
        self.origins = self.origins or self.settings.origins_in(result)
        for spec in [] if self.half else self.settings.outputs:
            self.settings.check_type(spec, spec_of(spec["name"], values[self.origins[spec["name"]]]))
        self.watcher, self.own_outputs = watcher, list(values)
        return result

    def run(self, signature: str, inputs: Tensors, outputs: Sequence[str]) -> Tensors:
        for spec in self.inputs if self.checks_shapes else []:
            check_shape(spec, inputs[spec["name"]].shape)
        dtypes = {spec["name"]: spec["dtype"] for spec in self.outputs}
        try:
            arguments = self.program.arguments_for(self.inputs, [inputs[spec["name"]] for spec in self.inputs])
            with self.running():
                values = outputs_by_name((self.program.call if self.watcher else self.first_call)(arguments))
            # A list of tensors may have one for each row, and then no name would mean the same twice.
            if list(values) != self.own_outputs:
                raise Failure("internal", f"The model gave outputs {list(values)}, and at first {self.own_outputs}.")
            return {name: array_of(name, self.widened(values[self.origins[name]], dtypes[name])) for name in outputs}
        # A GPU reports a fault late, often as the answer is copied back.
        except RuntimeError as error:
            raise failure_for(error, self.program.device, "internal") from error

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            switch = self.settings.switch
            stack.enter_context(torch.inference_mode() if switch("INFERENCE_MODE", True) else torch.no_grad())
            stack.enter_context(torch.jit.optimized_execution(not switch("DISABLE_OPTIMIZED_EXECUTION", False)))
            if self.half:
                stack.enter_context(torch.autocast(torch.device(self.program.device).type, torch.float16))
            yield

    def widened(self, value: Any, dtype: str) -> Any:
        """Undoes autocast's choice of an output's type."""
        is_float = self.half and isinstance(value, torch.Tensor) and value.is_floating_point() and "float" in dtype
        return value.to(getattr(torch, dtype)) if is_float else value

    def device(self) -> str:
        return "CPU" if self.program.device == "cpu" else f"GPU ({torch.cuda.get_device_name(GPU)})"


def with_free_size(spec: Spec, free: int) -> Spec:
    shape = spec.get("shape", [-1, -1])
    return {**spec, "shape": [size if size >= 0 else free if axis else 2 for axis, size in enumerate(shape)]}


def check_shape(spec: Spec, shape: Sequence[int]) -> None:
    wanted = spec.get("shape", shape)
    if len(wanted) != len(shape) or any(size not in (-1, actual) for size, actual in zip(wanted, shape)):
        raise Failure("invalid", f'input "{spec["name"]}" must have shape {list(wanted)}, and has {list(shape)}.')
