"""Asks the original which values it refuses, and makes the rows on which the export is compared with it."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ...model import DEFAULT_SIGNATURE, Array
from ...tables.served import TableModel
from ...tables.table import GAP_TEXTS, MATRIX, Column
from .features import UNKNOWN_TEXT, Features, unknown_among

FLOAT32_MAX = float(np.finfo(np.float32).max)
TRIAL_ROWS = 2000
# A wide table gets fewer rows.
MAX_TRIAL_CELLS = 400_000
MIN_TRIAL_ROWS = 50
# The share of a column's cells that hold a gap, a zero or an unknown category.
ODD_SHARE = 0.15


class Rules:
    """A graph answers any value, so the server has to refuse those that the library would."""

    def __init__(self, model: TableModel) -> None:
        self.model, self.table = model, model.table
        used = [column for column in self.table.columns if column.is_used]
        numeric = [column for column in used if column.kind == "number"]
        self.refusing_gaps = self.refusing(
            used, lambda column: math.nan if column.kind == "number" else gaps_of(column)[0]
        )
        self.refusing_unknown = self.refusing([column for column in used if column.categories], unknown_for)
        self.refusing_infinity = self.refusing(numeric, lambda _: math.inf)
        self.refusing_large = self.refusing(numeric, lambda _: 1e150)

    def refusing(self, columns: list[Column], value_for: Callable[[Column], Any]) -> set[Column]:
        """Those of the columns in which the model refuses the value."""
        inputs = self.table.sample(1)
        places = {column: at for at, column in enumerate(self.table.columns)}

        def search(some: list[Column]) -> set[Column]:
            row = {name: tensor.copy() for name, tensor in inputs.items()}
            for column in some:
                value = value_for(column)
                name, at = (MATRIX, places[column]) if self.table.is_matrix else (column.name, 0)
                row[name].flat[at] = value.encode() if isinstance(value, str) else value
            try:
                self.model.run(DEFAULT_SIGNATURE, row, ())
            except (ValueError, TypeError):
                return set(some) if len(some) < 2 else search(some[: len(some) // 2]) | search(some[len(some) // 2 :])
            return set()

        return search(columns)

    def listed(self) -> list[dict[str, Any]]:
        """As `ValueRule` in backends/python/exported-table.ts."""
        rules = []
        for at, column in enumerate(self.table.columns):
            rule: dict[str, Any] = {}
            if column in self.refusing_gaps:
                rule["refusesGaps"] = True
            if column in self.refusing_unknown:
                rule["categories"] = known_in(column)
            elif column in self.refusing_large or column in self.refusing_infinity:
                rule["greatest"] = FLOAT32_MAX if column in self.refusing_large else sys.float_info.max
            if rule:
                place = {"input": MATRIX, "at": at} if self.table.is_matrix else {"input": column.name}
                rules.append({**place, **rule, **({} if column.kind == "number" else {"gaps": gaps_of(column)})})
        return rules


def known_in(column: Column) -> list[Any]:
    return (
        [float(value) for value in column.categories.values()] if column.kind == "number" else list(column.categories)
    )


def gaps_of(column: Column) -> list[str]:
    return [text for text in GAP_TEXTS if text not in column.categories]


def unknown_for(column: Column) -> Any:
    return unknown_among(known_in(column)) if column.kind == "number" else UNKNOWN_TEXT


def trial_rows(features: Features, rules: Rules) -> dict[str, list[Any]]:
    """By input, its elements. A gap in a number is `None`."""
    table, random = features.table, np.random.default_rng(0)
    rows = min(TRIAL_ROWS, max(MIN_TRIAL_ROWS, MAX_TRIAL_CELLS // len(table.columns)))
    cells = {}
    for column in table.columns:
        values = np.array(usual_values(features, column, random, rows), object)
        odd: list[Any] = [] if column in rules.refusing_gaps else [None] if column.kind == "number" else gaps_of(column)
        if column not in rules.refusing_unknown:
            odd = [*odd, unknown_for(column), *([0.0] if column.kind == "number" else [])]
        is_odd = random.random(rows) < (ODD_SHARE if odd else 0)
        values[is_odd] = random.choice(np.array(odd, object), is_odd.sum())
        cells[column.name] = values
    if table.is_matrix:
        return {MATRIX: np.column_stack(list(cells.values())).ravel().tolist()}
    return {name: values.tolist() for name, values in cells.items()}


def usual_values(features: Features, column: Column, random: Any, rows: int) -> Any:
    if column.categories or column.kind != "number":
        return random.choice(np.array(known_in(column) or column.samples, object), rows)
    thresholds = np.concatenate([[], *features.thresholds[column]])
    thresholds = thresholds[np.abs(thresholds) < FLOAT32_MAX / 2]
    if thresholds.size == 0:
        return random.normal(*features.spreads.get(column, (0, 3)), rows).tolist()
    return random.choice(around(random.choice(thresholds, rows)), rows).tolist()


def around(thresholds: Array) -> Array:
    """Each threshold and its neighbours in float64 and float32, with the points at which float32 rounds the other way."""
    single = thresholds.astype(np.float32)
    below, above = (np.nextafter(single, np.float32(side)).astype(np.float64) for side in (-np.inf, np.inf))
    doubles = [np.nextafter(thresholds, side) for side in (-np.inf, np.inf)]
    return np.concatenate([thresholds, *doubles, single, below, above, (below + single) / 2, (above + single) / 2])
