"""The columns that pass from step to step of a pipeline, as parts of a graph's tensors."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Union

import numpy as np

from ...model import Array, Failure
from ...tables.steps import code_of
from ...tables.table import GAP_TEXTS, MATRIX, Column, Table, is_missing
from .graph import Graph

# Stands for every text that a model does not know.
UNKNOWN_TEXT = "\x01unknown"


@dataclass(frozen=True)
class Origin:
    """A number is `scale` times a column of the table, plus `offset`. Trials use this to aim at thresholds."""

    column: Column
    scale: float = 1.0
    offset: float = 0.0


@dataclass(frozen=True)
class Number:
    """Column `at` of a float64 tensor that has `width` of them."""

    tensor: str
    at: int
    width: int
    origin: Origin | None = None


@dataclass(frozen=True)
class Text:
    """A column of the table. `impute` does to a value what the steps so far have."""

    column: Column
    impute: Callable[[Any], Any] = field(default=lambda value: value)


Feature = Union[Number, Text]


class Features:
    def __init__(self, table: Table) -> None:
        self.table = table
        self.graph = Graph()
        # By each input of the signature that the model reads, the graph's name for it.
        self.reads: dict[str, str] = {}
        # By column of the table, the values at which a tree goes the other way, and a usual value with its spread.
        self.thresholds: dict[Column, list[Array]] = defaultdict(list)
        self.spreads: dict[Column, tuple[float, float]] = {}
        if table.form not in ("frame", "array") or any(each.kind in ("document", "date") for each in table.columns):
            raise Failure("unsupported", "It takes documents, dates or dicts, which only its library reads.")
        self.inputs: list[Feature] = [self.feature_of(at, column) for at, column in enumerate(table.columns)]

    def feature_of(self, at: int, column: Column) -> Feature:
        if column.kind != "number":
            return Text(column)
        if self.table.is_matrix:
            width = len(self.table.columns)
            return Number(self.read(MATRIX, "float64", width), at, width, Origin(column))
        return Number(self.read(column.name, "float64"), 0, 1, Origin(column))

    def read(self, name: str, dtype: str, width: int = 1) -> str:
        if name not in self.reads:
            self.reads[name] = self.graph.input(dtype, width)
        return self.reads[name]

    def matrix(self, columns: Sequence[Feature]) -> str:
        """The columns as one tensor."""
        parts = []
        for tensor, run in itertools.groupby(numbers(columns), lambda each: (each.tensor, each.width)):
            places = [each.at for each in run]
            is_whole = places == list(range(tensor[1]))
            parts.append(tensor[0] if is_whole else self.graph.op("Gather", tensor[0], places, axis=1))
        return self.graph.op("Concat", *parts, axis=1)

    def categorize(self, feature: Feature, known: Sequence[Any]) -> tuple[str, list[Any]]:
        """
        Sorts a column's values into cases. Gives a tensor [rows] of each row's case, and a value that stands for each
        case, as a step would get it. The last case is for every value that is not `known`.
        """
        op = self.graph.op
        if isinstance(feature, Text):
            column = feature.column
            texts = list(dict.fromkeys([*column.categories, *GAP_TEXTS, *map(str, known)]))
            places = {"keys_strings": texts, "values_int64s": np.arange(len(texts)), "default_int64": len(texts)}
            cases = op("Reshape", op("LabelEncoder", self.read(column.name, "string"), **places), [-1])
            return cases, [feature.impute(column.read(text)) for text in [*texts, UNKNOWN_TEXT]]
        values = [float(value) for value in known if not is_missing(value)]
        column_of_one = self.matrix([feature])
        matches = [op("Equal", column_of_one, np.array(values, np.float64)), op("IsNaN", column_of_one)]
        # The last match holds for every row, and ArgMax takes the first that does.
        matches.append(op("Or", matches[-1], np.array(True)))
        cases = op("ArgMax", self.graph.cast(op("Concat", *matches, axis=1), "float32"), axis=1, keepdims=0)
        return cases, [*values, math.nan, unknown_among(values)]

    def note_thresholds(self, feature: Feature, thresholds: Array) -> None:
        origin = feature.origin if isinstance(feature, Number) else None
        if origin is not None:
            self.thresholds[origin.column].append((thresholds - origin.offset) / origin.scale)


def columns_of(tensor: str, width: int, origins: Sequence[Origin | None] = ()) -> list[Feature]:
    return [Number(tensor, at, width, origins[at] if origins else None) for at in range(width)]


def numbers(columns: Sequence[Feature]) -> list[Number]:
    for each in columns:
        if isinstance(each, Text):
            raise Failure("unsupported", f'The text in "{each.column.name}" reaches a step that is not an encoder.')
    return [each for each in columns if isinstance(each, Number)]


def unknown_among(values: Sequence[float]) -> float:
    return 2 * max((abs(value) for value in values), default=0.0) + 1


def class_of(step: Any) -> str:
    """The class's name, for one of the three libraries' own. A subclass may do anything."""
    is_own = type(step).__module__.partition(".")[0] in ("sklearn", "xgboost", "lightgbm")
    return type(step).__name__ if is_own else ""


def unsupported(step: Any, detail: str = "") -> Failure:
    name = getattr(code_of(step), "__name__", type(step).__name__)
    return Failure("unsupported", f"There is no export for {name}{detail}.")
