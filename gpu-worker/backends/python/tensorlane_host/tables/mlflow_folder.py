"""Serves a folder that MLflow saved, by its signature."""

from __future__ import annotations

import importlib
import os
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..model import DEFAULT_SIGNATURE, Failure, Model, Source, Tensors, dtype_of
from .boosters import Booster
from .files import mismatches
from .served import TableModel, as_array, named_arrays
from .steps import follow
from .table import DATES, MAX_SAMPLES, WORDS, Column, Table, is_missing

# The flavors whose own estimator is called, since MLflow's wrapper gives no probabilities and takes no categories.
ESTIMATOR_LOADERS = ("mlflow.sklearn", "mlflow.xgboost", "mlflow.lightgbm")
NUMBER_TYPES = {"double": "float64", "float": "float32", "long": "int64", "integer": "int32", "boolean": "bool"}
OWN_CODE = "Add a model.py whose predict(instances) calls mlflow.pyfunc.load_model on this folder."


def load_folder(source: Source) -> Model:
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", DO_NOT_TRACK="true")
    import mlflow.pyfunc

    folder = source["path"]
    meta = mlflow.models.Model.load(folder)
    flavor = meta.flavors["python_function"]
    is_estimator = flavor["loader_module"] in ESTIMATOR_LOADERS and flavor.get("predict_fn", "predict").startswith(
        "predict"
    )
    with warnings.catch_warnings(record=True) as caught:
        model = importlib.import_module(flavor["loader_module"] if is_estimator else "mlflow.pyfunc").load_model(folder)
    notes = list(dict.fromkeys(str(each.message) for each in caught if issubclass(each.category, UserWarning)))
    notes += mismatches("The model", source["versions"])
    if type(model).__name__ == "Booster":
        model = Booster(model, stops_at_best=False)
    model = model if is_estimator else Pyfunc(model)

    schema = meta.get_input_schema()
    if schema is not None and schema.is_tensor_spec() and not is_estimator:
        return TensorModel(model, schema, meta.get_output_schema(), notes)
    if schema is None or schema.is_tensor_spec() or (is_estimator and not schema.has_input_names()):
        if is_estimator:
            return TableModel.of(model, notes)
        raise Failure("precondition", f"MLmodel has no signature. Save the model with an input_example. Or: {OWN_CODE}")
    if not schema.has_input_names() and len(schema.inputs) > 1:
        raise Failure("unsupported", f"The columns of the signature in MLmodel have no names. {OWN_CODE}")
    columns = [Column(str(spec.name) if spec.name is not None else "text", is_used=True) for spec in schema.inputs]
    if is_estimator:
        follow(model, columns)
    example: Any = meta.load_input_example(folder) if hasattr(meta, "load_input_example") else None
    for column, spec in zip(columns, schema.inputs):
        apply_type(column, getattr(spec.type, "name", str(spec.type)), is_estimator)
        if column.name in getattr(example, "columns", ()):
            given = [value for value in example[column.name][:MAX_SAMPLES] if not is_missing(value)]
            column.samples = [float(each) if column.kind == "number" else str(each) for each in given] or column.samples
    table = Table(columns, "frame" if schema.has_input_names() else "column")
    return TableModel(model, table, notes, is_declared=True)


def apply_type(column: Column, name: str, is_estimator: bool) -> None:
    if name in NUMBER_TYPES:
        # An estimator takes gaps in any column of numbers, and MLflow's own checks take none among integers.
        if not is_estimator or name == "float":
            column.kind, column.dtype = "number", NUMBER_TYPES[name]
        column.samples = [0.0, 1.0] if name == "boolean" else column.samples
    elif name not in ("string", "datetime"):
        raise Failure("unsupported", f'The signature in MLmodel gives "{column.name}" the type {name}. {OWN_CODE}')
    elif name == "datetime":
        column.kind, column.samples = "date", DATES
    elif column.kind == "number":
        column.kind, column.samples, column.gap = "text", WORDS, column.gap if is_estimator else None


class Pyfunc:
    def __init__(self, model: Any) -> None:
        self.model = model

    def predict(self, rows: Any) -> Any:
        from mlflow.exceptions import MlflowException

        try:
            return self.model.predict(rows)
        except MlflowException as error:
            if error.error_code != "INVALID_PARAMETER_VALUE":
                raise
            raise ValueError(error.message) from error


class TensorModel(Model):
    """A model whose signature is of tensors, and not of columns."""

    def __init__(self, model: Pyfunc, inputs: Any, outputs: Any, notes: list[str]) -> None:
        if outputs is None or not outputs.is_tensor_spec():
            raise Failure("precondition", f"The signature in MLmodel has no tensors as outputs. {OWN_CODE}")
        self.model, self.has_names, self.warnings = model, inputs.has_input_names(), notes
        sides = {"inputs": specs_of(inputs, "input"), "outputs": specs_of(outputs, "prediction")}
        self.signatures = [{"name": DEFAULT_SIGNATURE, **sides}]

    def run(self, signature: str, inputs: Tensors, outputs: Sequence[str]) -> Tensors:
        arrays = {
            name: np.char.decode(each.astype(bytes)) if each.dtype == object else each for name, each in inputs.items()
        }
        result = self.model.predict(arrays if self.has_names else arrays["input"])
        return named_arrays(result) if isinstance(result, dict) else {outputs[0]: as_array(result)}


def specs_of(schema: Any, usual_name: str) -> list[dict[str, Any]]:
    return [
        {"name": spec.name or usual_name, "dtype": dtype_of(np.empty(0, spec.type)), "shape": list(spec.shape)}
        for spec in schema.inputs
    ]
