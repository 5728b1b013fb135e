"""Pairs the inputs and outputs that config.pbtxt or model.yaml lists with a PyTorch model's own."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from .model import Failure, Source, Spec
from .torch_program import Program, outputs_by_name


class Settings:
    def __init__(self, source: Source, warnings: list[str]) -> None:
        self.triton = source.get("tritonConfig")
        self.file = "model.yaml" if self.triton is None else "config.pbtxt"
        self.inputs: list[Spec] = source.get("declared", {}).get("inputs", [])
        self.outputs: list[Spec] = source.get("declared", {}).get("outputs", [])
        self.warnings = warnings

    def switch(self, key: str, default: bool) -> bool:
        """One of the `parameters` of Triton's PyTorch backend."""
        text = (self.triton or {}).get("parameters", {}).get(key, {}).get("string_value")
        return default if text is None else text.lower() in ("true", "on", "1")

    def inputs_for(self, program: Program) -> list[Spec]:
        """The listed inputs, in the order of the program's."""
        own = [each.name for each in program.inputs]
        places = self.match("input", [spec["name"] for spec in self.inputs], own, by_name=True)
        if sorted(places) != list(range(len(own))):
            raise self.refusal(f"must list each of the model's inputs once: {json.dumps(own)}")
        ordered = [self.inputs[places.index(place)] for place in range(len(own))]
        for spec, target in zip(ordered, program.inputs):
            if (spec["dtype"] == "string") != (target.kind in (list, str)):
                takes = target.kind.__name__
                raise self.refusal(f'has input "{spec["name"]}" as {spec["dtype"]}, but the model takes a {takes}')
        return ordered

    def origins_in(self, result: Any) -> dict[str, str]:
        """By each output that is served, its name in the program's result."""
        own = list(outputs_by_name(result))
        if not self.outputs:
            return {name: name for name in own}
        names = [spec["name"] for spec in self.outputs]
        # Triton reads a tuple by position, whatever its fields are called.
        places = self.match("output", names, own, by_name=self.triton is None or isinstance(result, Mapping))
        if max(places) >= len(own):
            raise self.refusal(f"lists outputs {json.dumps(names)}, but the model gives only {json.dumps(own)}")
        return {name: own[place] for name, place in zip(names, places)}

    def check_type(self, listed: Spec, actual: Spec) -> None:
        if listed["dtype"] != actual["dtype"]:
            raise self.refusal(f'has "{listed["name"]}" as {listed["dtype"]}, but in the model it is {actual["dtype"]}')

    def match(self, side: str, names: list[str], own: list[str], by_name: bool) -> list[int]:
        """Each name's place among the program's, by Triton's rules: by name, else by NAME__INDEX, else in order."""
        if by_name and set(names) <= set(own):
            return [own.index(name) for name in names]
        indices = [name.partition("__")[2] for name in names]
        if all(re.fullmatch("[0-9]+", index) for index in indices):
            return [int(index) for index in indices]
        if self.triton is None and any(name in own and own.index(name) != at for at, name in enumerate(names)):
            problem = f"lists {side}s {json.dumps(names)}, but the model's are {json.dumps(own)}"
            raise self.refusal(f"{problem}. Use its names, or its order")
        if len(own) > 1:
            pairs = ", ".join(f'"{name}" is its "{other}"' for name, other in zip(names, own))
            self.warnings.append(f"The {side}s in {self.file} are matched to the model's by their order: {pairs}.")
        return list(range(len(names)))

    def refusal(self, problem: str) -> Failure:
        return Failure("precondition", f"{self.file} {problem}.")
