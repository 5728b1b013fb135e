"""
Writes the models of scikit-learn, XGBoost and LightGBM as ONNX graphs that compute as their libraries do.

skl2onnx and onnxmltools compute in float32 throughout, which takes the other branch for values near a tree's threshold.
This keeps each library's own types and order of operations, and needs no package that the model does not.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ...model import Failure
from ...tables import load
from ...tables.served import TableModel
from ...tables.steps import opaque_steps
from ...user_code import add_folder
from .estimators import outputs_of
from .features import Features, unsupported
from .transformers import transform
from .trials import Rules, trial_rows


def convert(request: dict[str, Any]) -> dict[str, Any]:
    """Writes the graph, and gives what the server needs beside it, with the inputs of the trials."""
    add_folder(request["source"]["directory"])
    model = load(request["source"])
    assert isinstance(model, TableModel)
    [signature] = model.signatures
    for step in (each for own in [*model.transformers, model.last] for each in opaque_steps(own)):
        raise unsupported(step)
    if signature.get("runsUserCode") or not model.table.is_width_known:
        raise Failure("unsupported", "The model does not show which rows it takes, so no export could be tried.")
    if any(spec["name"] == "label" and len(spec["shape"]) > 1 for spec in signature["outputs"]):
        raise unsupported(model.last, " with several targets")

    features = Features(model.table)
    columns = features.inputs
    for step in model.transformers:
        columns = transform(features, step, columns)
    sample = model.transform(model.table.decode(model.table.sample(1)))
    outputs = outputs_of(features, model.last, columns, is_sparse=hasattr(sample, "nnz"))
    for spec in signature["outputs"]:
        features.graph.output(spec["name"], outputs[spec["name"]], spec["dtype"], spec["shape"])
    Path(request["graph"]).write_bytes(features.graph.serialize())

    rules = Rules(model)
    table = {"signature": signature, "reads": features.reads, "rules": rules.listed(), "warnings": model.warnings}
    return {"table": json.loads(json.dumps(table, allow_nan=False)), "trial": trial_rows(features, rules)}
