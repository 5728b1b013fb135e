"""Reads a model's file with its own library, and reports where that is not the version which saved it."""

from __future__ import annotations

import json
import re
import sys
import warnings
from pathlib import Path
from typing import Any

from ..model import Failure, Source
from ..user_code import failure_of
from .boosters import Booster, library_of
from .training_script import TrainingScript

MODULES = {"scikit-learn": "sklearn"}


def read_model(source: Source) -> tuple[Any, list[str]]:
    """The object that predicts, and notes for the log."""
    path = Path(source["path"])
    try:
        with warnings.catch_warnings(record=True) as caught:
            saved = READERS[source["encoding"]](path)
    except Failure:
        raise
    except Exception as error:
        reasons = [f"{path.name} cannot be read. {failure_of(error)}", *mismatches(path.name, source["versions"])]
        raise Failure("precondition", " ".join(reasons)) from error

    notes = mismatches(path.name, source["versions"])
    messages = list(dict.fromkeys(str(each.message) for each in caught))
    # scikit-learn tells its version as it unpickles, which covers a file whose compression the server cannot read.
    told = re.search(r"unpickle estimator \w+ from version (\S+)", " ".join(messages))
    if told and "scikit-learn" not in source["versions"]:
        notes += mismatches(path.name, {"scikit-learn": told[1]})
        if not source["isSklearnChosen"]:
            raise Failure("precondition", notes[-1])
    notes += [message for message in messages if "unpickle estimator" not in message]

    if library_of(saved) in ("xgboost", "lightgbm") and type(saved).__name__ == "Booster":
        # SageMaker's container, which names its file so, stops at the best iteration.
        saved = Booster(saved, stops_at_best=path.name == "xgboost-model")
    if not callable(getattr(saved, "predict", None)):
        raise Failure("precondition", f"{path.name} holds {cannot_predict(saved)}")
    return saved, notes


def mismatches(subject: str, versions: dict[str, str]) -> list[str]:
    notes = []
    for package, version in versions.items():
        installed = getattr(sys.modules.get(MODULES.get(package, package)), "__version__", version)
        if installed.split(".")[:3] != version.split(".")[:3]:
            notes.append(
                f"{subject} was saved by {package} {version} and is read by {installed}, which may change its answers. "
                f'Put "{package}=={version}" in a requirements.txt beside it.'
            )
    return notes


def cannot_predict(saved: Any) -> str:
    own_code = "add a model.py whose predict(instances) loads this file and uses it."
    if isinstance(saved, dict):
        keys = ", ".join(repr(key) for key in list(saved)[:10])
        return (
            f"a dict (with the keys {keys}), not a model. Save the estimator, or one Pipeline, by itself, or {own_code}"
        )
    if hasattr(saved, "transform"):
        return f"a {type(saved).__name__}, which transforms but cannot predict. Save a Pipeline that ends in a model, or {own_code}"
    return f"an object of type {type(saved).__name__}, which has no predict method. Save the fitted estimator, or {own_code}"


def read_xgboost(path: Path) -> Any:
    import xgboost

    # Given a path, XGBoost would go by its extension. Given bytes, it goes by them.
    content = bytearray(path.read_bytes())
    booster = xgboost.Booster(model_file=content)
    wrapper = json.loads(booster.attr("scikit_learn") or "{}")
    if wrapper.get("_estimator_type") != "classifier":
        return Booster(booster, stops_at_best=bool(wrapper) or path.name == "xgboost-model")
    classifier = xgboost.XGBClassifier()
    classifier.load_model(content)
    return classifier


def read_lightgbm(path: Path) -> Any:
    import lightgbm

    # A checkout on Windows changes the line ends, and LightGBM aborts on a tree that is not where its header says.
    return lightgbm.Booster(model_str=path.read_text("utf-8"))


def read_pickle(path: Path) -> Any:
    import joblib

    sys.modules["__main__"] = TrainingScript(path)
    return joblib.load(path)


READERS = {"xgboost": read_xgboost, "lightgbm": read_lightgbm, "pickle": read_pickle}
