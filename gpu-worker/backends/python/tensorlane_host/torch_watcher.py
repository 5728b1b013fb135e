"""Learns from one run what a PyTorch model does, which works alike for every kind of file."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class Watcher(TorchDispatchMode):  # type: ignore[misc]
    """Within a `with`, it sees each operation. `arguments` are those of the run."""

    supports_higher_order_operators = True

    def __init__(self, arguments: list[Any]) -> None:
        super().__init__()
        self.arguments = arguments
        # An operation that ran as in training. An export or a trace keeps the mode that it was made in.
        self.training_op: str | None = None
        # By an argument's place, the rows of the embedding table that it indexes.
        self.tables: dict[int, int] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing is compiled here, and importing the compiler takes seconds."""
        return False

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        names = [argument.name for argument in op._schema.arguments] if hasattr(op, "_schema") else []
        given = {**dict(zip(names, args)), **(kwargs or {})}
        training = any(given.get(flag) is True for flag in ("train", "training", "use_input_stats"))
        matters = given.get("p") or given.get("dropout") or given.get("running_mean") is not None
        if (training and matters) or given.get("dropout_p"):
            self.training_op = str(op).split(".")[1]
        if op is torch.ops.aten.embedding.default:
            for place, argument in enumerate(self.arguments):
                if argument is given["indices"] and argument._version == 0:
                    self.tables[place] = min(len(given["weight"]), self.tables.get(place, 2**53))
        return op(*args, **(kwargs or {}))
