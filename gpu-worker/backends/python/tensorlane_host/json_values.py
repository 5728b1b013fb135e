"""Instances and results of any JSON, which travel as one string of JSON text each."""

from __future__ import annotations

import base64
import dataclasses
import datetime
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .model import DEFAULT_SIGNATURE, Array, Failure, Signature, strings

INSTANCE = "instance"
PREDICTION = "prediction"

JSON_SIGNATURE: Signature = {
    "name": DEFAULT_SIGNATURE,
    "inputs": [{"name": INSTANCE, "dtype": "string", "shape": [-1]}],
    "outputs": [{"name": PREDICTION, "dtype": "string", "shape": [-1], "holds": "json"}],
    "takes": "json",
    "runsUserCode": True,
}


def decode(tensor: Array) -> list[Any]:
    """The instances of a call. Each `{"b64": ...}` in them becomes `bytes`."""
    try:
        return [json.loads(text.decode(), object_hook=with_bytes if b'"b64"' in text else None) for text in tensor.flat]
    except (ValueError, RecursionError) as error:
        remedy = 'Each element is one instance as JSON, with text in double quotes and bytes as {"b64": "..."}.'
        raise Failure("invalid", f"An instance cannot be read ({error}). {remedy}") from error


def with_bytes(members: dict[str, Any]) -> Any:
    text = members.get("b64")
    if len(members) > 1 or not isinstance(text, str):
        return members
    # The text may be a whole data: URL, in lines, in the alphabet for URLs, or without its padding.
    digits = "".join((text.partition(";base64,")[2] if text.startswith("data:") else text).split()).rstrip("=")
    return base64.b64decode(digits + "=" * (-len(digits) % 4), altchars=b"-_", validate=True)


def encode(results: Iterable[Any]) -> Array:
    try:
        return strings([to_json(result) for result in results])
    except (TypeError, ValueError, RecursionError) as error:
        raise Failure("internal", f"The model's result cannot be written as JSON: {error}.") from error


def to_json(value: Any) -> bytes:
    try:
        text = ENCODER.encode(value)
    except TypeError:
        # The encoder asks `plain` about values, and never about keys.
        text = ENCODER.encode(with_plain_keys(value))
    # Half of a surrogate pair has no UTF-8, and this gives its JSON escape.
    return text.encode("utf-8", "backslashreplace")


def plain(value: Any) -> Any:
    """What JSON has in place of a value of NumPy's, pandas' or PyTorch's, or of another common kind."""
    if isinstance(value, (bytes, bytearray)):
        return {"b64": base64.b64encode(value).decode()}
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    # As a Python value, a time in nanoseconds would be a bare integer.
    if isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind == "M":
        return np.datetime_as_string(np.asarray(value)).tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if hasattr(value, "columns") and hasattr(value, "to_dict"):
        return value.to_dict("records")
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it holds a value of type {type(value).__name__}")


def with_plain_keys(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [with_plain_keys(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    return {key.item() if isinstance(key, np.generic) else key: with_plain_keys(item) for key, item in value.items()}


ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=plain)
