"""The steps of a pipeline before its last. Each takes columns and gives columns."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...model import Array
from ...tables.served import as_array
from ...tables.steps import code_of
from ...tables.table import is_missing
from .features import Feature, Features, Number, Origin, Text, class_of, columns_of, numbers, unsupported

# An encoder's whole answer for a column's categories is held in memory.
MAX_ENCODED_CELLS = 50_000_000

Columns = list[Feature]


def transform(features: Features, step: Any, columns: Columns) -> Columns:
    if step is None or isinstance(step, str) or not columns:
        return [] if step == "drop" else columns
    name = class_of(step)
    if name and hasattr(step, "get_support"):
        return [column for column, is_kept in zip(columns, step.get_support()) if is_kept]
    if name not in STEPS or getattr(step, "transformer_weights", None):
        raise unsupported(step)
    return STEPS[name](features, step, columns)


def pipeline(features: Features, step: Any, columns: Columns) -> Columns:
    for _, inner in step.steps:
        columns = transform(features, inner, columns)
    return columns


def by_column(features: Features, step: Any, columns: Columns) -> Columns:
    outputs: Columns = []
    for name, inner, _ in step.transformers_:
        places = step._transformer_to_input_indices.get(name, [])
        outputs += transform(features, inner, [columns[at] for at in places])
    return outputs


def union(features: Features, step: Any, columns: Columns) -> Columns:
    return [each for _, inner in step.transformer_list for each in transform(features, inner, columns)]


def function(_features: Features, step: Any, columns: Columns) -> Columns:
    """scikit-learn makes these two for columns that pass through."""
    code = code_of(step)
    if code is not None and (code.__module__, code.__name__) != ("sklearn.utils.validation", "check_array"):
        raise unsupported(step)
    return columns


def impute(features: Features, step: Any, columns: Columns) -> Columns:
    if not is_missing(step.missing_values):
        raise unsupported(step, f" with missing_values={step.missing_values!r}")
    op = features.graph.op
    keeps_all = getattr(step, "keep_empty_features", False)
    kept = [(column, fill) for column, fill in zip(columns, step.statistics_) if keeps_all or not is_missing(fill)]
    numeric = [(column, fill) for column, fill in kept if isinstance(column, Number)]
    filled: Iterator[Feature] = iter(())
    if numeric:
        matrix = features.matrix([column for column, _ in numeric])
        fills = np.array([fill for _, fill in numeric]).astype(getattr(step, "_fill_dtype", None)).astype(np.float64)
        origins = [column.origin for column, _ in numeric]
        filled = iter(columns_of(op("Where", op("IsNaN", matrix), fills, matrix), len(numeric), origins))
    outputs = [next(filled) if isinstance(column, Number) else with_fill(column, step, fill) for column, fill in kept]
    flagged = [columns[at] for at in step.indicator_.features_] if step.add_indicator else []
    if flagged:
        outputs += columns_of(features.graph.cast(op("IsNaN", features.matrix(flagged)), "float64"), len(flagged))
    return outputs


def with_fill(text: Text, step: Any, fill: Any) -> Text:
    def imputed(given: Any) -> Any:
        value = text.impute(given)
        # An imputer of NaN does not take None for a gap, nor the reverse.
        return fill if is_missing(value) and (value is None) == (step.missing_values is None) else value

    return Text(text.column, imputed)


def scale(features: Features, step: Any, columns: Columns) -> Columns:
    """The operations are the library's, in its order, since a tree may follow."""
    name, width = class_of(step), len(columns)
    if name == "MinMaxScaler":
        operations = [("Mul", step.scale_), ("Add", step.min_)]
    elif name == "StandardScaler":
        operations = [("Sub", step.mean_ if step.with_mean else None), ("Div", step.scale_)]
    else:
        operations = [("Sub", getattr(step, "center_", None)), ("Div", step.scale_)]
    tensor, slope, offset = features.matrix(columns), np.ones(width), np.zeros(width)
    for op, operand in operations:
        if operand is None:
            continue
        tensor = features.graph.op(op, tensor, operand.astype(np.float64))
        apply = {"Mul": np.multiply, "Div": np.divide, "Add": np.add, "Sub": np.subtract}[op]
        slope, offset = apply(slope, operand) if op in ("Mul", "Div") else slope, apply(offset, operand)
    if getattr(step, "clip", False):
        tensor = features.graph.op("Clip", tensor, *map(np.float64, getattr(step, "feature_range", (-1, 1))))

    origins: list[Origin | None] = []
    for column, times, plus in zip(numbers(columns), slope, offset):
        origin = column.origin and replace(column.origin, scale=column.origin.scale * times)
        origins.append(origin and replace(origin, offset=origin.offset * times + plus))
        if (last := origins[-1]) is not None:
            features.spreads[last.column] = (-last.offset / last.scale, 1 / last.scale)
    return columns_of(tensor, width, origins)


def project(features: Features, step: Any, columns: Columns) -> Columns:
    op, components = features.graph.op, step.components_.T.astype(np.float64)
    tensor = op("MatMul", features.matrix(columns), components)
    if hasattr(step, "mean_"):
        tensor = op("Sub", tensor, step.mean_ @ components)
    if getattr(step, "whiten", False):
        tensor = op("Div", tensor, np.sqrt(step.explained_variance_, dtype=np.float64))
    return columns_of(tensor, components.shape[1])


def encode(features: Features, step: Any, columns: Columns) -> Columns:
    """The encoder itself is asked what it makes of each category, of a gap, and of a value that it has not seen."""
    graph, outputs = features.graph, list[Feature]()
    total = as_array(step.transform(frame_for(step, 0, step.categories_[0][:1]))).shape[1]
    widths = getattr(step, "_n_features_outs", None) or [total // len(columns)] * len(columns)
    for at, (column, known, width) in enumerate(zip(columns, step.categories_, widths)):
        if len(known) * total > MAX_ENCODED_CELLS:
            raise unsupported(step, f" with {len(known)} categories in a column")
        if width == 0:
            continue
        cases, values = features.categorize(column, known)
        rows, refuses = encoded(step, at, values, slice(len(outputs), len(outputs) + width))
        # The server refuses such values by the table's own columns, and so cannot where they are computed.
        if refuses and isinstance(column, Number) and (column.origin is None or column.origin.scale != 1):
            raise unsupported(step, " that may refuse a value which an earlier step has computed")
        if class_of(step) == "OneHotEncoder":
            hot = np.where(rows.max(axis=1) == 1, rows.argmax(axis=1), -1)[:, None]
            tensor = graph.cast(graph.op("Equal", graph.op("Gather", hot, cases), np.arange(width)), "float64")
        else:
            tensor = graph.op("Gather", rows, cases)
        outputs += columns_of(tensor, width)
    return outputs


def encoded(step: Any, at: int, values: Sequence[Any], own: slice) -> tuple[Array, bool]:
    """A row of the column's `own` outputs for each value, NaN for those that are refused, and whether any is."""
    try:
        return as_array(step.transform(frame_for(step, at, values)))[:, own].astype(np.float64), False
    except (ValueError, TypeError):
        if len(values) == 1:
            return np.full((1, own.stop - own.start), math.nan), True
    halves = [encoded(step, at, part, own) for part in (values[: len(values) // 2], values[len(values) // 2 :])]
    return np.concatenate([rows for rows, _ in halves]), any(refuses for _, refuses in halves)


def frame_for(step: Any, at: int, values: Sequence[Any]) -> Any:
    """The encoder's input with these values in one column, and a known one in each other."""
    import pandas as pd

    names = getattr(step, "feature_names_in_", range(len(step.categories_)))
    series = {
        name: pd.Series(
            values if place == at else [known[0]] * len(values), dtype=object if known.dtype.kind in "OU" else float
        )
        for place, (name, known) in enumerate(zip(names, step.categories_))
    }
    return pd.DataFrame(series)


STEPS: dict[str, Callable[[Features, Any, Columns], Columns]] = {
    "Pipeline": pipeline,
    "ColumnTransformer": by_column,
    "FeatureUnion": union,
    "FunctionTransformer": function,
    "SimpleImputer": impute,
    **dict.fromkeys(("StandardScaler", "MinMaxScaler", "RobustScaler", "MaxAbsScaler"), scale),
    **dict.fromkeys(("PCA", "TruncatedSVD"), project),
    **dict.fromkeys(("OneHotEncoder", "OrdinalEncoder", "TargetEncoder"), encode),
}
