"""What a Triton model imports as `triton_python_backend_utils`. The names and their behavior are Triton's."""

from __future__ import annotations

import copy
import enum
import json
import sys
import threading
from collections.abc import Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from .frames import LENGTH_BYTES, encode
from .model import Array, strings

Config = dict[str, Any]

# In the order of Triton's numbers for them, from 1.
TRITON_STRING_TO_NUMPY: dict[str, Any] = {
    "TYPE_BOOL": bool,
    **{
        f"TYPE_{kind}{bits}": np.dtype(f"{kind.lower()}{bits}").type
        for kind in ("UINT", "INT")
        for bits in (8, 16, 32, 64)
    },
    **{f"TYPE_FP{bits}": np.dtype(f"float{bits}").type for bits in (16, 32, 64)},
    "TYPE_STRING": np.object_,
}
_NUMPY_TYPES = {number: np.dtype(each).type for number, each in enumerate(TRITON_STRING_TO_NUMPY.values(), 1)}

TRITONSERVER_REQUEST_FLAG_SEQUENCE_START = 1
TRITONSERVER_REQUEST_FLAG_SEQUENCE_END = 2
TRITONSERVER_RESPONSE_COMPLETE_FINAL = 1

# Parameters that are for the server, and that `InferenceRequest.parameters` leaves out.
_RESERVED = ("binary_data_output", "priority", "sequence_id", "sequence_start", "sequence_end", "timeout")

CALL_REMEDY = "Join the models in an ensemble"

# The folder of model.py. The load sets it.
model_dir = ""


class TritonModelException(Exception):
    pass


class TritonError:
    """Fails one request, and leaves the others of its list alone."""

    Code = enum.IntEnum(
        "Code", "UNKNOWN INTERNAL NOT_FOUND INVALID_ARG UNAVAILABLE UNSUPPORTED ALREADY_EXISTS CANCELLED", start=0
    )
    UNKNOWN, INTERNAL, NOT_FOUND, INVALID_ARG, UNAVAILABLE, UNSUPPORTED, ALREADY_EXISTS, CANCELLED = Code

    def __init__(self, message: str | bytes, code: int = INTERNAL) -> None:
        _require("The message of a TritonError", message, str, bytes)
        self._message = message.decode() if isinstance(message, bytes) else message
        self._code = self.Code(code)

    def message(self) -> str:
        return self._message

    def code(self) -> Code:
        return self._code


class Tensor:
    def __init__(self, name: str, array: Array) -> None:
        _require("The data of a Tensor", array, np.ndarray)
        if not name:
            raise TritonModelException("Tensor name cannot be an empty string.")
        if numpy_to_triton_type(array.dtype.type) is None:
            raise TritonModelException("NumPy dtype is not supported.")
        self._name, self._array = name, array

    @staticmethod
    def from_dlpack(name: str, source: Any) -> Tensor:
        """Takes a capsule, or an object that gives one. A response leaves the process, so it is copied off a GPU."""
        if "torch" in sys.modules:
            return Tensor(name, sys.modules["torch"].from_dlpack(source).cpu().numpy())
        if not hasattr(source, "__dlpack__"):
            capsule = source
            source = type("Capsule", (), {"__dlpack__": lambda _self, **_options: capsule})()
        # NumPy 1 gives an array that is read-only, which it would not pass on.
        return Tensor(name, np.from_dlpack(source).copy())

    def name(self) -> str:
        return self._name

    def as_numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def triton_dtype(self) -> int | None:
        return numpy_to_triton_type(self._array.dtype.type)

    def is_cpu(self) -> bool:
        return True

    def to_dlpack(self) -> Any:
        return self._array.__dlpack__()

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()


class InferenceResponse:
    def __init__(
        self,
        output_tensors: Sequence[Tensor] = (),
        error: TritonError | None = None,
        parameters: Mapping[str, str | int | bool] | None = None,
    ) -> None:
        self._tensors, self._error, self._parameters = list(output_tensors), error, dict(parameters or {})
        for tensor in self._tensors:
            _require("Each output of an InferenceResponse", tensor, Tensor)
        if error is not None:
            _require("The error of an InferenceResponse", error, TritonError)
        for value in self._parameters.values():
            _require("Each parameter of an InferenceResponse", value, str, int, bool)
            if isinstance(value, int) and abs(value) > 2**53:
                raise TritonModelException(f"The parameter {value} would be rounded. Give it as a string.")

    def output_tensors(self) -> list[Tensor]:
        return list(self._tensors)

    def has_error(self) -> bool:
        return self._error is not None

    def error(self) -> TritonError | None:
        return self._error

    def parameters(self) -> str:
        return json.dumps(self._parameters)


class InferenceResponseSender:
    """Takes a request's one response, from any thread, in place of `execute` returning it."""

    def __init__(self) -> None:
        self.response: InferenceResponse | None = None
        self.finished = threading.Event()

    def send(self, response: InferenceResponse | None = None, flags: int = 0) -> None:
        if response is not None:
            _require("A response", response, InferenceResponse)
            if self.response is not None:
                raise TritonModelException("Non-decoupled model cannot send more than one response.")
            self.response = response
        if flags & TRITONSERVER_RESPONSE_COMPLETE_FINAL:
            self.finished.set()

    def is_cancelled(self) -> bool:
        return False


class InferenceRequest:
    def __init__(
        self,
        *,
        inputs: Sequence[Tensor],
        requested_output_names: Iterable[str],
        request_id: str = "",
        parameters: Mapping[str, Any] | None = None,
        **_for_another_model: Any,
    ) -> None:
        self._inputs, self._outputs = list(inputs), set(requested_output_names)
        self._id, self._parameters = request_id, parameters or {}
        self.sender: InferenceResponseSender | None = None

    def inputs(self) -> list[Tensor]:
        return list(self._inputs)

    def requested_output_names(self) -> set[str]:
        return set(self._outputs)

    def request_id(self) -> str:
        return self._id

    def parameters(self) -> str:
        own = {key: value for key, value in self._parameters.items() if key not in _RESERVED}
        return json.dumps(own, separators=(",", ":"), ensure_ascii=False)

    def correlation_id(self) -> Any:
        return self._parameters.get("sequence_id", 0)

    def flags(self) -> int:
        start, end = (bool(self._parameters.get(key)) for key in ("sequence_start", "sequence_end"))
        return start * TRITONSERVER_REQUEST_FLAG_SEQUENCE_START + end * TRITONSERVER_REQUEST_FLAG_SEQUENCE_END

    def timeout(self) -> Any:
        return self._parameters.get("timeout", 0)

    def is_cancelled(self) -> bool:
        return False

    def trace(self) -> Any:
        return SimpleNamespace(get_context=lambda: None)

    def get_response_sender(self) -> InferenceResponseSender:
        self.sender = self.sender or InferenceResponseSender()
        return self.sender

    def exec(self, decoupled: bool = False) -> NoReturn:
        raise TritonModelException(f"Calls to other models are not supported. {CALL_REMEDY}.")

    async_exec = exec


class ModelConfig:
    """What `auto_complete_config` is given. It may add to config.pbtxt, but not contradict it."""

    def __init__(self, model_config: str) -> None:
        self._model_config: Config = json.loads(model_config)

    def as_dict(self) -> Config:
        return self._model_config

    def set_max_batch_size(self, max_batch_size: int) -> None:
        written = self._model_config["max_batch_size"]
        if written > max_batch_size:
            raise ValueError(f"config.pbtxt has max_batch_size {written}, but the model takes {max_batch_size}")
        self._model_config["max_batch_size"] = max_batch_size

    def set_dynamic_batching(self) -> None:
        self._model_config.setdefault("dynamic_batching", {})

    def set_model_transaction_policy(self, transaction_policy_dict: Config) -> None:
        self._model_config.setdefault("model_transaction_policy", {}).update(transaction_policy_dict)

    def add_input(self, input: Config) -> None:
        self._add("input", input, "optional")

    def add_output(self, output: Config) -> None:
        self._add("output", output)

    def _add(self, side: str, tensor: Config, *allowed: str) -> None:
        needed = ("name", "data_type", "dims")
        if set(tensor) - set(allowed) != set(needed):
            more = "".join(f", and may have {key}" for key in allowed)
            raise ValueError(f"an {side} has name, data_type and dims{more}, but this one has {', '.join(tensor)}")
        written = _named(self._model_config[side], tensor["name"])
        if written is None:
            self._model_config[side].append(copy.deepcopy(tensor))
            return
        for key, value in tensor.items():
            if written.get(key, value) not in (value, "TYPE_INVALID", []):
                raise ValueError(f"{side} '{tensor['name']}' has {key} {value}, but config.pbtxt has {written[key]}")
        written.update(tensor)


class Logger:
    INFO, WARNING, ERROR, VERBOSE = "info", "warning", "error", "verbose"

    @classmethod
    def log(cls, message: str, level: str = INFO) -> None:
        if level != cls.VERBOSE:
            print(message if level == cls.INFO else f"{level}: {message}")

    @classmethod
    def log_info(cls, message: str) -> None:
        cls.log(message)

    @classmethod
    def log_warn(cls, message: str) -> None:
        cls.log(message, cls.WARNING)

    @classmethod
    def log_error(cls, message: str) -> None:
        cls.log(message, cls.ERROR)

    @classmethod
    def log_verbose(cls, message: str) -> None:
        cls.log(message, cls.VERBOSE)


class _Metric:
    def __init__(self, labels: Any = None, buckets: Any = None) -> None:
        self._value = 0.0

    def increment(self, value: float) -> None:
        self._value += value

    def set(self, value: float) -> None:
        self._value = float(value)

    def observe(self, value: float) -> None:
        pass

    def value(self) -> float:
        return self._value


class MetricFamily:
    """Its metrics keep their values for the model to read, and are not published."""

    COUNTER, GAUGE, HISTOGRAM = range(3)
    Metric = _Metric

    def __init__(self, name: str, description: str, kind: int) -> None:
        Logger.log_warn(f'The custom metric "{name}" is not published.')


def get_input_tensor_by_name(inference_request: InferenceRequest, name: str) -> Tensor | None:
    return next((tensor for tensor in inference_request.inputs() if tensor.name() == name), None)


def get_output_tensor_by_name(inference_response: InferenceResponse, name: str) -> Tensor | None:
    return next((tensor for tensor in inference_response.output_tensors() if tensor.name() == name), None)


def get_input_config_by_name(model_config: Config, name: str) -> Config | None:
    return _named(model_config.get("input", []), name)


def get_output_config_by_name(model_config: Config, name: str) -> Config | None:
    return _named(model_config.get("output", []), name)


def get_model_dir() -> str:
    return model_dir


def using_decoupled_model_transaction_policy(model_config: Config) -> bool:
    return bool(model_config.get("model_transaction_policy", {}).get("decoupled"))


def triton_string_to_numpy(triton_type_string: str) -> Any:
    return TRITON_STRING_TO_NUMPY[triton_type_string]


def triton_to_numpy_type(data_type: int) -> Any:
    return _NUMPY_TYPES.get(data_type)


def numpy_to_triton_type(data_type: Any) -> int | None:
    dtype = np.dtype(object if np.dtype(data_type).kind == "S" else data_type)
    return next((number for number, each in _NUMPY_TYPES.items() if dtype == each), None)


def serialize_byte_tensor(input_tensor: Array) -> bytes | None:
    return bytes(encode(input_tensor)) if input_tensor.dtype.kind in "OS" else None


def deserialize_bytes_tensor(encoded_tensor: bytes) -> Array:
    elements, end = [], 0
    while end < len(encoded_tensor):
        start = end + LENGTH_BYTES
        end = start + int.from_bytes(encoded_tensor[end:start], "little")
        elements.append(bytes(encoded_tensor[start:end]))
    return strings(elements)


def _named(tensors: Iterable[Config], name: str) -> Config | None:
    return next((tensor for tensor in tensors if tensor["name"] == name), None)


def _require(subject: str, value: object, *types: type) -> None:
    if not isinstance(value, types):
        allowed = " or ".join(each.__name__ for each in types)
        raise TypeError(f"{subject} must be {allowed}, but is {type(value).__name__}.")
