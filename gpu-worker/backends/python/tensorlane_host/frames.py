"""Reads and writes the frames that host/protocol.ts describes."""

from __future__ import annotations

import json
import math
import socket
from collections.abc import Mapping
from typing import Any

import numpy as np

from .model import Array, Tensors, dtype_of, strings

HOST_FD = 3
LENGTH_BYTES = 4


class Channel:
    def __init__(self) -> None:
        connection = socket.socket(fileno=HOST_FD)
        # A process that the model starts must not be able to write into a frame.
        connection.set_inheritable(False)
        connection.setblocking(True)
        self.reader = connection.makefile("rb")
        self.writer = connection.makefile("wb")

    def receive(self) -> tuple[dict[str, Any], Tensors] | None:
        """The next message and its tensors, or None once the server has gone."""
        length = self.reader.read(LENGTH_BYTES)
        if len(length) < LENGTH_BYTES:
            return None
        message = json.loads(self.reader.read(int.from_bytes(length, "little")))
        return message, {entry["name"]: self.read_tensor(entry) for entry in message.get("tensors", [])}

    def send(self, message: Mapping[str, Any], tensors: Tensors, dtypes: Mapping[str, str]) -> None:
        """`dtypes` names the types that an array cannot show. If this raises, nothing has been written."""
        contents = {name: encode(array) for name, array in tensors.items()}
        entries = [
            {"name": name, "dtype": dtypes.get(name, dtype_of(each)), "shape": each.shape, "bytes": len(contents[name])}
            for name, each in tensors.items()
        ]
        header = json.dumps({**message, "tensors": entries}, allow_nan=False).encode()
        self.writer.write(len(header).to_bytes(LENGTH_BYTES, "little") + header)
        for content in contents.values():
            self.writer.write(content)
        self.writer.flush()

    def read_tensor(self, entry: Mapping[str, Any]) -> Array:
        shape = entry["shape"]
        if entry["dtype"] == "string":
            read = self.reader.read
            elements = [read(int.from_bytes(read(LENGTH_BYTES), "little")) for _ in range(math.prod(shape))]
            return strings(elements).reshape(shape)
        array = np.empty(math.prod(shape), "uint16" if entry["dtype"] == "bfloat16" else entry["dtype"])
        self.reader.readinto(array.view(np.uint8).data)
        return array.reshape(shape)


def encode(array: Array) -> bytes | memoryview:
    if dtype_of(array) != "string":
        return np.ascontiguousarray(array, array.dtype.newbyteorder("=")).reshape(-1).view(np.uint8).data
    elements = (value if isinstance(value, bytes) else str(value).encode() for value in array.flat)
    return b"".join(len(element).to_bytes(LENGTH_BYTES, "little") + element for element in elements)
