"""Serves the models of scikit-learn, XGBoost, LightGBM and MLflow. backends/python/tables.ts says which a file holds."""

from __future__ import annotations

import gc
import warnings

from ..model import Model, Source
from .files import read_model
from .served import TableModel


def load(source: Source) -> Model:
    # Imports and unpickling make many objects and little garbage, so collecting meanwhile only delays the load.
    gc.disable()
    try:
        return load_model(source)
    finally:
        gc.freeze()
        gc.enable()


def load_model(source: Source) -> Model:
    # LightGBM makes up names for the columns of an array, and then misses them on every call.
    warnings.filterwarnings("ignore", "X does not have valid feature names")
    if source["encoding"] == "mlflow":
        from .mlflow_folder import load_folder

        return load_folder(source)
    saved, notes = read_model(source)
    if (source.get("tritonConfig") or {}).get("backend") == "fil":
        from .fil import FilModel

        return FilModel(saved, source["tritonConfig"], notes)
    return TableModel.of(saved, notes)
