"""Answers as Triton's FIL backend does, for the XGBoost and LightGBM models of its repositories."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..model import DEFAULT_SIGNATURE, Array, Failure, Model, Tensors
from .boosters import Booster, booster_of, library_of, width_of

INPUT, OUTPUT = "input__0", "output__0"


class FilModel(Model):
    def __init__(self, saved: Any, config: dict[str, Any], notes: list[str]) -> None:
        if booster_of(saved) is None:
            raise Failure("precondition", 'config.pbtxt: backend "fil" takes a model of XGBoost or LightGBM.')
        # FIL uses every tree, and takes categories as their codes.
        self.booster = Booster(booster_of(saved), stops_at_best=False)
        self.width = width_of(self.booster.booster)
        parameters = {name: value["string_value"] for name, value in config["parameters"].items()}
        self.gives_probabilities = is_set(parameters, "predict_proba")
        self.gives_class = is_set(parameters, "is_classifier" if "is_classifier" in parameters else "output_class")
        # XGBoost's multi:softmax gives the class alone, so the probabilities are computed from its margins.
        self.needs_softmax = (self.gives_probabilities or self.gives_class) and gives_class_alone(self.booster.booster)
        self.booster.options = {"output_margin": True} if self.needs_softmax else {}
        try:
            self.threshold = np.float32(parameters.get("threshold", 0.5))
        except ValueError:
            message = f'config.pbtxt: parameter threshold is "{parameters["threshold"]}", and must be a number.'
            raise Failure("precondition", message) from None
        # Releases of FIL differ in whether two classes have one probability or both. The config's dims say which.
        self.gives_both = not any(each["name"] == OUTPUT and each["dims"][-1:] == [1] for each in config["output"])
        columns = self.answer(np.zeros((1, self.width), np.float32)).shape[1]
        inputs = [{"name": INPUT, "dtype": "float32", "shape": [-1, self.width]}]
        outputs = [{"name": OUTPUT, "dtype": "float32", "shape": [-1, columns]}]
        self.signatures = [{"name": DEFAULT_SIGNATURE, "inputs": inputs, "outputs": outputs}]
        self.warnings = notes

    def run(self, signature: str, inputs: Tensors, outputs: Sequence[str]) -> Tensors:
        if inputs[INPUT].shape[1:] != (self.width,):
            raise Failure("invalid", "Each row needs one value for each feature.")
        answer = self.answer(inputs[INPUT])
        # FIL leaves out a dimension of 1, though its config has to state it.
        return {OUTPUT: answer[:, 0] if answer.shape[1] == 1 else answer}

    def answer(self, rows: Array) -> Array:
        scores = np.asarray(self.booster.predict(rows), np.float32).reshape(len(rows), -1)
        if self.needs_softmax:
            powers = np.exp(scores - scores.max(axis=1, keepdims=True))
            scores = powers / powers.sum(axis=1, keepdims=True)
        is_binary = scores.shape[1] == 1
        if self.gives_probabilities:
            return np.hstack([1 - scores, scores]) if is_binary and self.gives_both else scores
        if not self.gives_class:
            return scores
        classes = scores > self.threshold if is_binary else scores.argmax(axis=1)[:, None]
        return np.asarray(classes, np.float32)


def gives_class_alone(booster: Any) -> bool:
    if library_of(booster) != "xgboost":
        return False
    return bool(json.loads(booster.save_config())["learner"]["objective"]["name"] == "multi:softmax")


def is_set(parameters: dict[str, str], name: str) -> bool:
    value = parameters.get(name, "false")
    if value not in ("true", "false"):
        raise Failure("precondition", f'config.pbtxt: parameter {name} is "{value}", and must be "true" or "false".')
    return value == "true"
