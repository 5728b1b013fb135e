"""Works out a model's table from what its fitted steps record. No library saves the types of its columns."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from . import boosters
from .table import TEXT, WORDS, Column, Table, is_missing

KNOWN_LIBRARIES = ("sklearn", "imblearn", "xgboost", "lightgbm", "numpy", "scipy", "tensorlane_host")
# Where an estimator keeps the fitted one that it hands its input to.
INNER = ("best_estimator_", "regressor_", "calibrated_classifiers_", "estimators_", "estimator_", "_preprocessor")


def table_of(model: Any) -> Table:
    """The table of the first step that records one. Steps of the user's own before it may take another."""
    table = next((found for step in leading_steps(model) if (found := own_table(step))), None)
    table = table or Table([Column("x0")], "array", is_width_known=False)
    follow(model, table.columns)
    for column in table.columns:
        if not column.is_used:
            column.kind, column.samples = ("any", [""]) if table.form == "frame" else ("number", column.samples)
    return table


def is_table_guessed(model: Any) -> bool:
    """Whether the first step to get the table is one that records nothing of it."""
    first = next((step for step in leading_steps(model) if own_table(step) or is_opaque(step)), None)
    return first is not None and own_table(first) is None


def leading_steps(step: Any) -> Iterator[Any]:
    """A model's steps from the outside in, and from first to last. Of branches, only the first is followed."""
    yield step
    for inner in [each for _, each in step.steps] if hasattr(step, "steps") else branches_of(step)[:1]:
        yield from leading_steps(inner)
        # What follows branches gets their outputs, which say nothing of the model's own columns.
        if branches_of(inner):
            return


def own_table(step: Any) -> Table | None:
    names, width = names_of(step), width_of(step)
    if hasattr(step, "build_analyzer"):
        return Table([Column(TEXT)], "column")
    if type(step).__name__ == "DictVectorizer":
        keys = dict.fromkeys(name.partition(step.separator)[0] for name in step.feature_names_)
        return Table([Column(key) for key in keys], "dicts")
    if hasattr(step, "steps") or not (names or width):
        return None
    return Table([Column(name) for name in names or (f"x{at}" for at in range(width))], "frame" if names else "array")


def names_of(step: Any) -> list[str] | None:
    if (booster := boosters.booster_of(step)) is not None:
        return boosters.names_of(booster)
    names = getattr(step, "feature_names_in_", None)
    return None if names is None else [str(name) for name in names]


def width_of(step: Any) -> int:
    booster = boosters.booster_of(step)
    return int(getattr(step, "n_features_in_", 0) or 0) if booster is None else boosters.width_of(booster)


def branches_of(step: Any) -> list[Any]:
    """The fitted estimators that get the same input as the step itself."""
    if hasattr(step, "transformer_list"):
        return [each for _, each in step.transformer_list]
    if hasattr(step, "named_estimators_"):
        return list(step.estimators_)
    if type(step).__name__ in ("FrozenEstimator", "_CalibratedClassifier"):
        return [getattr(step, "estimator", None) or step.base_estimator]
    inner = next((each for name in INNER if (each := getattr(step, "__dict__", {}).get(name)) is not None), None)
    # The members of an ensemble are alike. Those of bagging each see only some of the columns.
    if inner is None or hasattr(step, "estimators_features_") or isinstance(inner, np.ndarray):
        return []
    return inner[:1] if isinstance(inner, list) else [inner]


def code_of(step: Any) -> Any:
    """The function of a FunctionTransformer, or else the step's class."""
    function = step.func if type(step).__name__ == "FunctionTransformer" else type(step)
    return getattr(function, "func", function)


def is_opaque(step: Any) -> bool:
    """Whether a step is code of the user's, or of a library whose attributes we do not know."""
    module = getattr(code_of(step), "__module__", None) or "numpy"
    return step is not None and not isinstance(step, str) and module.partition(".")[0] not in KNOWN_LIBRARIES


def opaque_steps(step: Any) -> Iterator[Any]:
    if is_opaque(step):
        yield step
    parts = [*getattr(step, "steps", []), *getattr(step, "transformers_", [])]
    for inner in [part[1] for part in parts] + branches_of(step):
        yield from opaque_steps(inner)


def follow(step: Any, given: list[Column]) -> list[Column]:
    """Notes on each column what the step shows of it. Gives the step's outputs, if it passes columns on as they are."""
    if step is None or isinstance(step, str) or code_of(step) is None:
        return [] if step == "drop" else given
    if hasattr(step, "steps"):
        for _, inner in step.steps:
            given = follow(inner, given)
        return given
    columns = as_seen_by(step, given)
    if hasattr(step, "transformers_"):
        return follow_by_column(step, columns)
    if is_opaque(step):
        for column in given:
            column.is_opaque, column.is_used = column.is_opaque or not column.is_read, True
        return given
    if branches := branches_of(step):
        for column in (passed for branch in branches for passed in follow(branch, columns)):
            column.is_used = True
        return []
    note_contents(step, columns)
    for column in columns:
        column.is_read = column.is_used = True
    return columns if hasattr(step, "statistics_") else []


def as_seen_by(step: Any, given: list[Column]) -> list[Column]:
    """The step's own inputs. One that an earlier step has computed is a column that belongs to no table."""
    names, width = names_of(step), width_of(step)
    # LightGBM saves each space in a name as an underscore.
    by_name = {name: column for column in given for name in (column.name.replace(" ", "_"), column.name)}
    if names and any(name in by_name for name in names):
        return [by_name.get(name) or Column(name) for name in names]
    return given if width in (0, len(given)) else [Column() for _ in range(width)]


def follow_by_column(transformer: Any, columns: list[Column]) -> list[Column]:
    outputs: list[Column] = []
    for name, step, _ in transformer.transformers_:
        places = transformer._transformer_to_input_indices.get(name, [])
        passed = follow(step, [columns[at] for at in places]) if len(places) else []
        for column in passed:
            column.is_used = True
        span = transformer.output_indices_[name]
        width = span.stop - span.start
        outputs += passed if len(passed) == width else [Column()] * width
    return outputs


def note_contents(step: Any, columns: list[Column]) -> None:
    if hasattr(step, "build_analyzer"):
        for column in columns[:1]:
            # Behind an imputer, a document may have gaps.
            column.kind, column.samples = "text" if column.is_read else "document", WORDS
    elif type(step).__name__ == "DictVectorizer":
        pairs = [name.partition(step.separator) for name in step.feature_names_]
        for column in columns:
            column.set_categories([value for key, separator, value in pairs if separator and key == column.name])
    elif (booster := boosters.booster_of(step)) is not None:
        for at, values in boosters.categories_of(booster).items():
            columns[at].set_categories(values)
            columns[at].dtype, columns[at].is_code = "category" if values else None, not values
    elif hasattr(step, "categories_"):
        for column, values in zip(columns, step.categories_):
            column.set_categories(values)
            column.dtype = "object" if values.dtype == object and column.kind == "number" else column.dtype
    elif hasattr(step, "statistics_"):
        for column, usual in zip(columns, step.statistics_):
            column.gap = step.missing_values if is_missing(step.missing_values) else column.gap
            if isinstance(usual, str):
                column.kind, column.samples = "text", [usual]
