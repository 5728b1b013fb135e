"""Reads the trees of XGBoost and LightGBM, and gives what each library's own `predict` does."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np

from ...model import Array
from ...tables.boosters import Booster, booster_of, categories_of
from .features import Feature, Features, columns_of, unsupported
from .trees import Categories, Tree, sum_trees

# What turns the sum of the trees into a prediction, by the start of each objective's name.
XGBOOST_LINKS = {
    "binary:logistic": "Sigmoid",
    "reg:logistic": "Sigmoid",
    "multi:softprob": "Softmax",
    "multi:softmax": "Softmax",
    **dict.fromkeys(("count:poisson", "reg:gamma", "reg:tweedie", "survival:"), "Exp"),
    **dict.fromkeys(("reg:", "rank:"), "Identity"),
}
LIGHTGBM_LINKS = {
    **dict.fromkeys(("binary ", "cross_entropy ", "multiclassova "), "Sigmoid"),
    "multiclass ": "Softmax",
    **dict.fromkeys(("poisson", "gamma", "tweedie"), "Exp"),
    **dict.fromkeys(("regression", "huber", "fair", "quantile", "mape", "lambdarank", "rank_xendcg"), "Identity"),
}
# LightGBM reads anything nearer to zero than this as zero.
LIGHTGBM_ZERO = float(np.float32(1e-35))
# The bits of its `decision_type`, and the kinds of missing value in the two above them.
CATEGORICAL, DEFAULT_LEFT = 1, 2
NO_GAPS, ZERO_IS_GAP = 0, 1


def link_of(links: dict[str, str], objective: str, step: Any) -> str:
    link = next((link for start, link in links.items() if f"{objective} ".startswith(start)), None)
    if link is None or "sqrt" in objective:
        raise unsupported(step, f" with the objective {objective or 'of your own'}")
    return link


def with_codes(features: Features, booster: Any, columns: list[Feature]) -> list[Feature]:
    """Puts its codes in the place of each column of pandas categories. Any other value is a gap."""
    columns = list(columns)
    for at, known in categories_of(booster).items():
        if known:
            cases, values = features.categorize(columns[at], known)
            places = {value: float(code) for code, value in enumerate(known)}
            codes = np.array([[places.get(value, math.nan)] for value in values])
            [columns[at]] = columns_of(features.graph.op("Gather", codes, cases), 1)
    return columns


def xgboost_prediction(features: Features, step: Any, columns: list[Feature], is_sparse: bool) -> str:
    booster, op = booster_of(step), features.graph.op
    saved = json.loads(booster.save_raw("json"))
    model, objective = saved["learner"]["gradient_booster"], saved["learner"]["objective"]["name"]
    if model["name"] != "gbtree":
        raise unsupported(step, f" with the booster {model['name']}")
    if not math.isnan(getattr(step, "missing", math.nan)) or callable(getattr(step, "objective", None)):
        raise unsupported(step, " with a missing value or an objective of your own")
    if int(model["model"]["trees"][0]["tree_param"].get("size_leaf_vector", 1)) > 1:
        raise unsupported(step, " with several values in a leaf")

    best = booster.attr("best_iteration")
    stops = best is not None and (not isinstance(step, Booster) or step.options)
    count = len(model["model"]["trees"])
    count = count // booster.num_boosted_rounds() * (int(best) + 1) if stops else count
    outputs: dict[int, list[Tree]] = {}
    for output, tree in zip(model["model"]["tree_info"], model["model"]["trees"][:count]):
        outputs.setdefault(output, []).append(xgboost_tree(tree))
    trees = [tree for turn in zip(*outputs.values()) for tree in turn]

    columns = with_codes(features, booster, columns)
    if is_sparse:
        # XGBoost takes what a sparse matrix leaves out as missing.
        matrix = features.matrix(columns)
        origins = [getattr(column, "origin", None) for column in columns]
        columns = columns_of(op("Where", op("Equal", matrix, 0.0), math.nan, matrix), len(columns), origins)
    margins = sum_trees(features, columns, trees, xgboost_start(saved, len(columns)), "float32")
    if objective == "multi:softmax" and isinstance(step, Booster):
        return op("ArgMax", margins, axis=1)
    return op(link_of(XGBOOST_LINKS, objective, step), margins)


def xgboost_tree(saved: dict[str, Any]) -> Tree:
    # A leaf has its value in the place of the condition. A value that is less than the condition goes left.
    conditions = np.array(saved["split_conditions"], np.float32)
    parts = zip(*(saved.get(f"categories_{name}", ()) for name in ("nodes", "segments", "sizes")))
    return Tree(
        left=np.array(saved["left_children"]),
        right=np.array(saved["right_children"]),
        feature=np.array(saved["split_indices"]),
        threshold=np.nextafter(conditions, np.float32(-np.inf)),
        gap_goes_left=np.array(saved["default_left"], bool),
        values=conditions[:, None],
        categories={
            node: Categories(frozenset(saved["categories"][at : at + size]), False) for node, at, size in parts
        },
    )


def xgboost_start(saved: dict[str, Any], width: int) -> Array:
    """The margin before any tree, to its last bit: what the library gives when every leaf is zero. Spoils `saved`."""
    import xgboost

    for tree in saved["learner"]["gradient_booster"]["model"]["trees"]:
        tree["split_conditions"] = [0.0] * len(tree["split_conditions"])
    hollow = xgboost.Booster(model_file=bytearray(json.dumps(saved).encode()))
    gaps = xgboost.DMatrix(np.full((1, width), math.nan))
    return np.ravel(hollow.predict(gaps, output_margin=True, validate_features=False))


def lightgbm_prediction(features: Features, step: Any, columns: list[Feature]) -> str:
    booster, op = booster_of(step), features.graph.op
    text = booster.model_to_string().partition("\nend of trees")[0]
    header, *sections = [dict(line.partition("=")[::2] for line in part.splitlines()) for part in text.split("\nTree=")]
    link = link_of(LIGHTGBM_LINKS, header.get("objective", ""), step)
    if any(section.get("is_linear") == "1" for section in sections):
        raise unsupported(step, " with linear_tree")

    columns = with_codes(features, booster, columns)
    matrix, width = features.matrix(columns), len(columns)
    trees = [lightgbm_tree(section, width) for section in sections]
    # A category's code is cut to a whole number, so any above -1 is at least zero.
    zeros = np.full(width, LIGHTGBM_ZERO)
    zeros[[tree.feature[node] for tree in trees for node in tree.categories]] = np.nextafter(1, 0)
    is_zero = op("LessOrEqual", op("Abs", matrix), zeros)
    origins = [getattr(column, "origin", None) for column in columns]
    columns = columns_of(op("Where", is_zero, 0.0, matrix), width, origins)
    # A split that takes zero as missing reads a second copy of the columns, in which it is.
    if any((tree.feature >= width).any() for tree in trees):
        columns += columns_of(op("Where", is_zero, math.nan, matrix), width, origins)

    outputs = int(header["num_tree_per_iteration"])
    scores = sum_trees(features, columns, trees, np.zeros(outputs), "float64")
    if "average_output" in header:
        scores = op("Div", scores, float(len(trees) // outputs))
    slope = header["objective"].partition("sigmoid:")[2].partition(" ")[0]
    return op(link, op("Mul", scores, float(slope or 1)))


def lightgbm_tree(section: dict[str, str], width: int) -> Tree:
    """LightGBM lists the splits and the leaves apart, and names leaf `n` as `~n`. Here the leaves follow the splits."""
    leaves = np.array(section["leaf_value"].split(), float)
    splits = len(leaves) - 1

    def per_node(name: str, dtype: type = int) -> Array:
        return np.concatenate([np.array(section.get(name, "").split()[:splits], dtype), np.zeros(len(leaves), dtype)])

    def children(name: str) -> Array:
        child = per_node(name)
        return np.where(np.arange(len(child)) >= splits, -1, np.where(child < 0, splits + ~child, child))

    decision, threshold = per_node("decision_type"), per_node("threshold", float)
    is_categorical, gaps = decision & CATEGORICAL > 0, decision >> 2
    bounds = [int(bound) for bound in section.get("cat_boundaries", "").split()]
    words = np.array(section.get("cat_threshold", "").split(), np.uint32)
    return Tree(
        left=children("left_child"),
        right=children("right_child"),
        feature=per_node("split_feature") + width * ((gaps == ZERO_IS_GAP) & ~is_categorical),
        threshold=threshold,
        # A split that met no gaps in training takes one as zero.
        gap_goes_left=np.where(gaps == NO_GAPS, threshold >= 0, decision & DEFAULT_LEFT > 0) & ~is_categorical,
        values=np.concatenate([np.zeros(splits), leaves])[:, None],
        categories={
            int(node): Categories(
                set_bits(words[bounds[int(threshold[node])] : bounds[int(threshold[node]) + 1]]), True
            )
            for node in np.flatnonzero(is_categorical)
        },
    )


def set_bits(words: Array) -> frozenset[int]:
    return frozenset(np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little")).tolist())
