"""XGBoost's and LightGBM's boosters: how to call one, and what it records of its features."""

from __future__ import annotations

import json
import re
from typing import Any

from ..model import Failure

# The names that the libraries give to the columns of an array.
MADE_UP_NAME = re.compile(r"(f|Column_)\d+")


def library_of(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


class Booster:
    """Gives a bare booster the `predict` of an estimator."""

    def __init__(self, booster: Any, stops_at_best: bool) -> None:
        self.booster = booster
        self.options: dict[str, Any] = {}
        self.notes: list[str] = []
        # LightGBM saves its trees only up to the best iteration.
        best = booster.attr("best_iteration") if library_of(booster) == "xgboost" else None
        if best is None or int(best) + 1 == booster.num_boosted_rounds():
            return
        if stops_at_best:
            self.options = {"iteration_range": (0, int(best) + 1)}
        else:
            self.notes.append(
                f"The model's best iteration was {best}. Like XGBoost's Booster.predict, it answers with all its "
                f"{booster.num_boosted_rounds()} rounds. To stop at the best, save booster[:{int(best) + 1}]."
            )

    def predict(self, rows: Any) -> Any:
        if library_of(self.booster) == "lightgbm":
            return self.booster.predict(rows)
        import xgboost

        has_categories = {"enable_categorical": True} if "c" in (self.booster.feature_types or []) else {}
        return self.booster.predict(xgboost.DMatrix(rows, **has_categories), validate_features=False, **self.options)


def booster_of(step: Any) -> Any:
    """The library's own booster inside an estimator, or None."""
    if isinstance(step, Booster):
        return step.booster
    return step.get_booster() if hasattr(step, "get_booster") else getattr(step, "booster_", None)


def names_of(booster: Any) -> list[str] | None:
    names = booster.feature_names if library_of(booster) == "xgboost" else booster.feature_name()
    return None if not names or all(map(MADE_UP_NAME.fullmatch, names)) else list(names)


def width_of(booster: Any) -> int:
    if library_of(booster) == "lightgbm":
        return int(booster.num_feature())
    return int(json.loads(booster.save_config())["learner"]["learner_model_param"]["num_feature"])


def categories_of(booster: Any) -> dict[int, list[Any]]:
    """By their places, the columns that were pandas categories. One whose values were not recorded has none."""
    return xgboost_categories(booster) if library_of(booster) == "xgboost" else lightgbm_categories(booster)


def xgboost_categories(booster: Any) -> dict[int, list[Any]]:
    places = [at for at, kind in enumerate(booster.feature_types or []) if kind == "c"]
    # XGBoost records the values from release 3.1 on.
    if not places or not hasattr(booster, "get_categories"):
        return {at: [] for at in places}
    trees = json.loads(booster[:1].save_raw("json"))["learner"]["gradient_booster"]
    columns = trees.get("gbtree", trees)["model"].get("cats", {}).get("enc")

    def values_of(column: dict[str, Any]) -> list[Any]:
        if "offsets" not in column:
            return list(column["values"])
        text = bytes(byte % 256 for byte in column["values"])
        return [
            text[start:end].decode(errors="replace") for start, end in zip(column["offsets"], column["offsets"][1:])
        ]

    return {at: values_of(columns[at]) if columns else [] for at in places}


def lightgbm_categories(booster: Any) -> dict[int, list[Any]]:
    """LightGBM lists the categories of such columns in order, but does not say which columns those were."""
    lists = booster.pandas_categorical
    if not lists:
        return {}
    text = booster.model_to_string(num_iteration=1)
    seen = re.findall(r"^feature_infos=(.*)", text, re.MULTILINE)[0].split()
    stated = [int(at) for at in re.findall(r"\d+", "".join(re.findall(r"\[categorical_feature: (.*)\]", text)))]

    def places_among(places: list[int], wanted: list[list[Any]]) -> list[int]:
        """For each list, the next column whose values in training can be its codes."""
        left = iter(places)
        fits = (
            next((at for at in left if all(float(code) in range(-1, len(each)) for code in codes_in(seen[at]))), -1)
            for each in wanted
        )
        return list(fits)

    # An ordered category counts as a number, and so is not among those that are stated.
    for places in (stated, list(range(len(seen)))):
        earliest = places_among(places, lists)
        if -1 not in earliest and earliest == places_among(places[::-1], lists[::-1])[::-1]:
            return dict(zip(earliest, lists))
    raise Failure(
        "precondition",
        f"The model was trained on {len(lists)} column(s) of pandas categories, and LightGBM has not recorded which. "
        "Add a model.py whose predict(instances) makes the DataFrame and calls the model.",
    )


def codes_in(feature_info: str) -> list[str]:
    """The numbers of `[0:2.5]`, of `-1:0:1` or of `none`."""
    return [] if feature_info == "none" else feature_info.strip("[]").split(":")
