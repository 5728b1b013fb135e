"""Runs SageMaker's `code/inference.py`: for whole requests as its containers do, and for instances one at a time."""

from __future__ import annotations

import csv
import inspect
import io
import json
import os
from collections.abc import Callable, Sequence
from types import ModuleType, SimpleNamespace
from typing import Any

from . import json_values
from .model import Failure, Model, Signature, Source, Tensors, strings
from .sagemaker_defaults import (
    CONTENT_TYPES,
    CSV,
    JSON,
    NPY,
    Container,
    Response,
    bare_type,
    container_for,
    load_torchscript,
    provide_toolkits,
)
from .user_code import import_file

Function = Callable[..., Any]

CUSTOM_ATTRIBUTES = "X-Amzn-SageMaker-Custom-Attributes"
MAX_CONTENT_TYPE_BYTES = 200
MAX_ATTRIBUTES_BYTES = 1024
IMAGE_TYPES = {b"\xff\xd8\xff": "image/jpeg", b"\x89PNG": "image/png"}


def string_specs(*names: str) -> list[dict[str, Any]]:
    return [{"name": name, "dtype": "string", "shape": [-1]} for name in names]


INVOCATIONS: Signature = {
    "name": "invocations",
    "inputs": string_specs("body", "content_type", "accept", "custom_attributes"),
    "outputs": string_specs("body", "content_type", "custom_attributes"),
    "runsUserCode": True,
}


class Context:
    """What the functions may take as their last argument: the part of TorchServe's context that concerns one model."""

    def __init__(self, source: Source) -> None:
        self.model_name = source.get("version", {}).get("name", "model")
        gpu_id = 0 if source["onGpu"] else None
        self.system_properties = {"model_dir": source["directory"], "gpu_id": gpu_id, "batch_size": 1}
        self.request_processor = [
            SimpleNamespace(get_request_properties=lambda: self.headers, get_request_property=self.header)
        ]
        self.begin({})

    def begin(self, headers: dict[str, str]) -> None:
        self.headers = headers
        self.response_headers: dict[str, str] = {}
        self.status = (200, "")

    def header(self, name: str) -> str | None:
        return next((value for key, value in self.headers.items() if key.lower() == name.lower()), None)

    def get_request_header(self, idx: int, key: str) -> str | None:
        return self.header(key)

    def get_all_request_header(self, idx: int) -> dict[str, str]:
        return self.headers

    def set_response_header(self, idx: int, key: str, value: str) -> None:
        self.response_headers[key.lower()] = value

    def set_response_content_type(self, idx: int, value: str) -> None:
        self.set_response_header(idx, "content-type", value)

    def set_response_status(self, code: int = 200, phrase: str = "", idx: int = 0) -> None:
        self.status = (code, phrase)


class Handlers(Model):
    """A model that turns a request's bytes into an answer's. A subclass has one family of SageMaker's functions."""

    signatures: Sequence[Signature] = (
        json_values.JSON_SIGNATURE,
        {**json_values.JSON_SIGNATURE, "name": "csv"},
        INVOCATIONS,
    )
    # The content types that the code which reads a request names, and those of the code which writes the answer.
    reads: frozenset[str] = frozenset()
    writes: frozenset[str] = frozenset()

    def invoke(self, body: bytes, content_type: str, accept: str, attributes: str) -> Response:
        raise NotImplementedError

    def run(self, signature: str, inputs: Tensors, outputs: Sequence[str]) -> Tensors:
        if signature != INVOCATIONS["name"]:
            instances = json_values.decode(inputs[json_values.INSTANCE])
            results = [self.predict(instance, as_csv=signature == "csv") for instance in instances]
            return {json_values.PREDICTION: json_values.encode(results)}
        columns = [inputs[spec["name"]].flat for spec in INVOCATIONS["inputs"]]
        answers = [self.answer(body, *(each.decode() for each in headers)) for body, *headers in zip(*columns)]
        return {
            spec["name"]: strings([answer[index] for answer in answers])
            for index, spec in enumerate(INVOCATIONS["outputs"])
        }

    def answer(self, body: bytes, content_type: str, accept: str, attributes: str = "") -> tuple[bytes, bytes, bytes]:
        """The body, content type and custom attributes of the answer to one request."""
        accept = JSON if accept in ("", "*/*") else accept
        response = self.invoke(body, content_type or JSON, accept, attributes)
        data = response.response
        data = data.encode() if isinstance(data, str) else data
        data = bytes(data) if isinstance(data, (bytes, bytearray)) else json_values.encode([data])[0]
        if response.status >= 400:
            kind = "invalid" if response.status < 500 else "internal"
            raise Failure(kind, f"inference.py answered {response.status}: {data[:2000].decode(errors='replace')}")
        headers = {name.lower(): str(value).encode() for name, value in response.headers.items()}
        given_type = str(response.mimetype or accept).encode()
        given_attributes = headers.get(CUSTOM_ATTRIBUTES.lower(), b"")
        if len(given_type) > MAX_CONTENT_TYPE_BYTES or len(given_attributes) > MAX_ATTRIBUTES_BYTES:
            limits = (
                f"a content type of {MAX_CONTENT_TYPE_BYTES} bytes, and custom attributes of {MAX_ATTRIBUTES_BYTES}"
            )
            raise Failure("internal", f"An answer may have at most {limits}.")
        return data, given_type, given_attributes

    def predict(self, instance: Any, as_csv: bool) -> Any:
        """Sends one instance as a request of its own, and reads the answer as a JSON value."""
        body, content_type, is_row = self.request_for(instance, as_csv)
        data, given_type, _ = self.answer(body, content_type, CSV if self.writes & {JSON, CSV} == {CSV} else JSON)
        try:
            text = data.decode()
        except UnicodeDecodeError:
            return data
        if bare_type(given_type.decode()) != JSON:
            return text.rstrip("\r\n")
        try:
            result = json.loads(text)
        except ValueError:
            return text
        return result[0] if is_row and isinstance(result, list) and len(result) == 1 else result

    def request_for(self, instance: Any, as_csv: bool) -> tuple[bytes, str, bool]:
        """A body, its content type, and whether it is a table of one row."""
        if isinstance(instance, bytes):
            return instance, self.type_of_file(instance), False
        if isinstance(instance, str) and "text/plain" in self.reads and not as_csv:
            return instance.encode(), "text/plain", False
        if as_csv or self.reads & {JSON, CSV} == {CSV}:
            return csv_line(instance), CSV, True
        return json_values.to_json(instance), JSON, False

    def type_of_file(self, data: bytes) -> str:
        if data.startswith(b"\x93NUMPY"):
            return NPY
        image = next((name for start, name in IMAGE_TYPES.items() if data.startswith(start)), None)
        if image is not None:
            return image if image in self.reads else "application/x-image"
        return next(iter(self.reads)) if len(self.reads) == 1 else "application/octet-stream"


class Functions(Handlers):
    """`model_fn` and the functions around it, as the PyTorch, scikit-learn and XGBoost containers call them."""

    def __init__(self, code: ModuleType, source: Source) -> None:
        self.context = Context(source)
        own = {name: getattr(code, name, None) for name in ("input_fn", "predict_fn", "output_fn")}
        self.transform_fn: Function | None = getattr(code, "transform_fn", None)
        if self.transform_fn and any(own.values()):
            problem = "code/inference.py has transform_fn beside input_fn, predict_fn or output_fn."
            raise Failure("precondition", f"{problem} Keep either it or them.")
        directory = source["directory"]
        if hasattr(code, "pre_model_fn"):
            self.call(code.pre_model_fn, directory)
        self.model = self.call(getattr(code, "model_fn", load_torchscript), directory)
        if hasattr(code, "model_warmup_fn"):
            self.call(code.model_warmup_fn, directory, self.model)

        self.container: Container = container_for(self.model)
        if own["predict_fn"] is None and self.transform_fn is None:
            self.model = self.container.prepare(self.model)
        self.reads_by_default = not (self.transform_fn or own["input_fn"])
        self.input_fn: Function = own["input_fn"] or self.container.input_fn
        self.predict_fn: Function = own["predict_fn"] or self.container.predict_fn
        self.output_fn: Function = own["output_fn"] or self.container.output_fn
        self.reads = types_named_by(self.transform_fn or own["input_fn"])
        self.writes = types_named_by(self.transform_fn or own["output_fn"])

    def call(self, function: Function, *arguments: Any) -> Any:
        """As on SageMaker, a function with one parameter more than it needs gets the context in it."""
        wants_context = len(inspect.signature(function).parameters) == len(arguments) + 1
        return function(*arguments, self.context) if wants_context else function(*arguments)

    def invoke(self, body: bytes, content_type: str, accept: str, attributes: str) -> Response:
        headers = {"Content-Type": content_type, "Accept": accept}
        self.context.begin({**headers, CUSTOM_ATTRIBUTES: attributes} if attributes else headers)
        data = body.decode() if content_type in (JSON, CSV) else body
        if self.transform_fn:
            result = self.call(self.transform_fn, self.model, data, content_type, accept)
        else:
            prediction = self.call(self.predict_fn, self.call(self.input_fn, data, content_type), self.model)
            result = self.call(self.output_fn, prediction, accept)
        if isinstance(result, Response):
            return result
        set_headers, (status, phrase) = self.context.response_headers, self.context.status
        data, mimetype = result[:2] if isinstance(result, tuple) else (result, set_headers.get("content-type"))
        return Response(phrase if status >= 400 and phrase else data, None, status, set_headers, mimetype)

    def request_for(self, instance: Any, as_csv: bool) -> tuple[bytes, str, bool]:
        if not self.reads_by_default or isinstance(instance, bytes):
            return super().request_for(instance, as_csv)
        # A container's own reader takes a list of rows, and an instance is one of them.
        if isinstance(instance, dict):
            if not self.container.takes_tables:
                return super().request_for(instance, as_csv=False)
            instance = in_feature_order(instance, self.model)
        return json_values.to_json([instance]), JSON, True


def in_feature_order(row: dict[str, Any], model: Any) -> list[Any]:
    names = getattr(model, "feature_names_in_", getattr(model, "feature_names", None))
    if names is None:
        raise Failure(
            "invalid", "The model does not name its features. Send each row as a list, or as CSV with no header."
        )
    missing = [name for name in names if name not in row]
    if missing:
        raise Failure("invalid", f"The instance lacks the features {', '.join(missing)}.")
    return [row[name] for name in names]


def csv_line(instance: Any) -> bytes:
    """A row's values as CSV. A string is a whole line already."""
    if isinstance(instance, str):
        return instance.encode()
    cells = instance.values() if isinstance(instance, dict) else instance if isinstance(instance, list) else [instance]
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue().removesuffix("\r\n").encode()


def types_named_by(function: Function | None) -> frozenset[str]:
    """The content types that a function spells out, or names by a constant."""
    function = function and inspect.unwrap(function)
    if not inspect.isfunction(function):
        return frozenset()
    code = function.__code__
    values = [*code.co_consts, *(function.__globals__.get(name, CONTENT_TYPES.get(name)) for name in code.co_names)]
    flat = (
        item for value in values for item in (value if isinstance(value, (tuple, list, set, frozenset)) else [value])
    )
    is_type = ("application/", "text/", "image/", "audio/")
    return frozenset(item for item in flat if isinstance(item, str) and item.startswith(is_type) and " " not in item)


def import_handlers(source: Source) -> ModuleType:
    os.environ["SM_MODEL_DIR"] = source["directory"]
    provide_toolkits()
    return import_file(source["path"])


def load(source: Source) -> Model:
    return Functions(import_handlers(source), source)
