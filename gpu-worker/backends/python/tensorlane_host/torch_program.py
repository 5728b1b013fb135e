"""A PyTorch model as a function from a list of arrays to named values, whichever kind of file it came from."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from .model import Array, Failure, Spec, strings
from .user_code import MAX_MESSAGE_CHARACTERS, place_of

OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory|ALLOC(ATION)?_FAILED")
GPU_FAULT = re.compile(r"CUDA (driver )?error|cuDNN error|CU(BLAS|DNN|FFT|SOLVER|SPARSE)_[A-Z]+|nvrtc|device-side")
# No input would do better.
CANNOT_RUN = re.compile(r"Expected all tensors to be on the same device|Could not run '.*' with arguments from")


@dataclasses.dataclass
class Input:
    """One value among the arguments of `forward`."""

    name: str
    # What the model takes there: a `torch.Tensor`, a `list` of strings, or one `str`, `int`, `float` or `bool`.
    kind: type = torch.Tensor


@dataclasses.dataclass
class Program:
    module: Any
    inputs: Sequence[Input]
    # Calls the module with a value for each of `inputs`.
    forward: Callable[[list[Any]], Any]
    device: str

    def arguments_for(self, specs: Sequence[Spec], arrays: Sequence[Array]) -> list[Any]:
        return [self.argument_for(*each) for each in zip(self.inputs, specs, arrays)]

    def argument_for(self, target: Input, spec: Spec, array: Array) -> Any:
        if spec["dtype"] == "bfloat16":
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).to(self.device)
        if target.kind is torch.Tensor:
            return torch.from_numpy(array).to(self.device)
        if array.ndim != 1 if target.kind is list else array.size != 1:
            wanted = "a flat list of strings" if target.kind is list else "one value"
            raise Failure("invalid", f'input "{spec["name"]}" has shape {list(array.shape)}, but must be {wanted}.')
        values = [value.decode() if isinstance(value, bytes) else value for value in array.reshape(-1).tolist()]
        return values if target.kind is list else target.kind(values[0])

    def call(self, arguments: list[Any]) -> Any:
        try:
            return self.forward(arguments)
        except (RuntimeError, IndexError, AssertionError, torch.jit.Error) as error:
            raise failure_for(error, self.device, "invalid") from error

    def attempt(self, specs: Sequence[Spec], call: Callable[[list[Any]], Any] | None = None) -> Any:
        """The result for made-up inputs of just these shapes, or None if the model refuses them."""
        # Zero is in every embedding table, and one is a valid length.
        for value in (0, 1):
            arguments = self.arguments_for(specs, [filled(spec, value) for spec in specs])
            try:
                with torch.inference_mode():
                    return (call or self.call)(arguments)
            except Failure as failure:
                if failure.kind != "invalid":
                    raise
            except ValueError:
                continue
        return None


def filled(spec: Spec, value: int) -> Array:
    if spec["dtype"] == "string":
        return np.full(spec["shape"], str(value).encode(), object)
    if spec["dtype"] == "bfloat16":
        return np.zeros(spec["shape"], np.uint16)
    return np.full(spec["shape"], value, spec["dtype"])


def failure_for(error: BaseException, device: str, otherwise: str) -> Failure:
    """Sorts one of PyTorch's errors by whose fault it is. Nearly all are a RuntimeError, so only the text can tell."""
    # TorchScript puts its own traceback first, which quotes the model's source.
    text = re.split(r"(?m)^[\w.]*(?:Error|Exception): ", str(error))[-1].strip()[:MAX_MESSAGE_CHARACTERS]
    if OUT_OF_MEMORY.search(text):
        return Failure("busy", f"The model ran out of memory: {text}")
    if device != "cpu" and GPU_FAULT.search(text):
        return Failure("device", text)
    if CANNOT_RUN.search(text):
        remedy = "" if device == "cpu" else ' To serve it from the CPU, set "device: cpu" in its model.yaml.'
        return Failure("precondition", f"The model cannot run on {device}: {text.splitlines()[0][:300]}{remedy}")
    return Failure(otherwise, f"{place_of(error)}{text or type(error).__name__}")


def parts_of(value: Any) -> Mapping[Any, Any] | None:
    """What a dict, a dataclass or a sequence holds, by key, field or index. A list of plain values is one value."""
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, Input):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, list) and all(isinstance(item, (str, int, float)) for item in value):
        return None
    if isinstance(value, (tuple, list)):
        # Named tuples have the first, and the results of operations such as `torch.topk` the second.
        fields = getattr(value, "_fields", None) or getattr(value, "__match_args__", None)
        return dict(zip(fields or range(len(value)), value))
    return None


def leaves_of(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    parts = parts_of(value)
    if parts is None:
        yield path, value
    for key, part in (parts or {}).items():
        yield from leaves_of(part, (*path, key))


def by_name(value: Any, unnamed: str) -> dict[str, Any]:
    """The values in a nest, each named by the keys that lead to it. `unnamed` comes first where no key has a name."""
    named: dict[str, Any] = {}
    for path, leaf in leaves_of(value):
        name = "_".join(map(str, path if path and isinstance(path[0], str) else (unnamed, *path)))
        while name in named:
            name += "_"
        if leaf is not None:
            named[name] = leaf
    return named


def inputs_by_name(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """As `by_name`, but the keys of a dict that is the only argument need no prefix."""
    only = next(iter(arguments.values())) if len(arguments) == 1 else None
    return by_name(only if isinstance(only, Mapping) else arguments, "input")


def outputs_by_name(result: Any) -> dict[str, Any]:
    return by_name(result, "output")


def dtype_name(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    if not re.fullmatch(r"bool|b?float16|float(32|64)|u?int(8|16|32|64)", name):
        raise Failure("unsupported", f"The model takes or gives a tensor of {dtype}, which no protocol can carry.")
    return name


def spec_of(name: str, value: Any) -> Spec:
    """A size that is symbolic, as a dynamic one in an exported program is, becomes -1."""
    if isinstance(value, torch.Tensor):
        shape = [size if isinstance(size, int) else -1 for size in value.shape]
        return {"name": name, "dtype": dtype_name(value.dtype), "shape": shape}
    array = array_of(name, value)
    return {"name": name, "dtype": "string" if array.dtype == object else array.dtype.name, "shape": list(array.shape)}


def array_of(name: str, value: Any) -> Array:
    if isinstance(value, torch.Tensor):
        tensor = value.detach().to_dense().cpu()
        array: Array = (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()
        return array.view(np.uint16) if tensor.dtype == torch.bfloat16 else array
    if isinstance(value, str):
        return strings([value.encode()]).reshape(())
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return strings([item.encode() for item in value])
    if isinstance(value, (list, int, float, np.ndarray)):
        return np.asarray(value)
    raise Failure("unsupported", f'Output "{name}" is a {type(value).__name__}, and not a tensor, number or string.')
