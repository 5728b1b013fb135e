"""The last step of a pipeline, and the outputs that the Python host would give for it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...model import Array
from ...tables.boosters import booster_of, library_of
from ...tables.served import as_array
from .boosters import lightgbm_prediction, set_bits, xgboost_prediction
from .features import Feature, Features, class_of, unsupported
from .transformers import transform
from .trees import Categories, Tree, sum_trees

# What undoes each of scikit-learn's links between a prediction and the sum of a model's terms.
INVERSE_LINKS = {"IdentityLink": "Identity", "LogLink": "Exp", "LogitLink": "Sigmoid", "MultinomialLogit": "Softmax"}

Columns = list[Feature]


def outputs_of(features: Features, step: Any, columns: Columns, is_sparse: bool) -> dict[str, str]:
    """A tensor for each output that the host's signature may list."""
    op, name = features.graph.op, class_of(step)
    if name in ("GridSearchCV", "RandomizedSearchCV", "HalvingGridSearchCV", "HalvingRandomSearchCV"):
        return outputs_of(features, step.best_estimator_, columns, is_sparse)
    if name == "Pipeline":
        for _, inner in step.steps[:-1]:
            columns = transform(features, inner, columns)
            is_sparse = gives_sparse(inner, is_sparse)
        return outputs_of(features, step.steps[-1][1], columns, is_sparse)

    classes = getattr(step, "classes_", None)
    if classes is not None and len(classes) < 2:
        raise unsupported(step, " with one class")
    scores = scores_of(features, step, columns, is_sparse)
    if classes is None:
        return {"prediction": scores}
    if len(classes) == 2 and name not in FORESTS:
        # The one score is the second class's. A model with no probabilities chooses that class above zero.
        first = op("Sub", 1.0, scores) if hasattr(step, "predict_proba") else op("Neg", scores)
        scores = op("Concat", first, scores, axis=1)
    best, names = op("ArgMax", scores, axis=1, keepdims=0), as_array(classes)
    every_class = op("Gather", names, op("Expand", np.arange(len(names)), op("Shape", scores)))
    return {"label": op("Gather", names, best), "probabilities": scores, "classes": every_class}


def gives_sparse(step: Any, takes_sparse: bool) -> bool:
    if class_of(step) in ("PCA", "TruncatedSVD"):
        return False
    return bool(getattr(step, "sparse_output_", getattr(step, "sparse_output", takes_sparse)))


def scores_of(features: Features, step: Any, columns: Columns, is_sparse: bool) -> str:
    """A regressor's predictions. A classifier's probabilities, or its margins if it has none."""
    booster, name = booster_of(step), class_of(step)
    if booster is not None and library_of(booster) == "xgboost":
        return xgboost_prediction(features, step, columns, is_sparse)
    if booster is not None:
        return lightgbm_prediction(features, step, columns)
    if name not in ESTIMATORS:
        raise unsupported(step)
    return ESTIMATORS[name](features, step, columns)


def forest(features: Features, step: Any, columns: Columns) -> str:
    trees = []
    for member in getattr(step, "estimators_", [step]):
        values = member.tree_.value.reshape(member.tree_.node_count, -1)
        # Before release 1.4, a classifier's leaves held counts.
        if hasattr(step, "classes_") and not np.allclose(values.sum(axis=1), 1):
            values = values / values.sum(axis=1, keepdims=True)
        trees.append(tree_of(member.tree_, values))
    total = sum_trees(features, columns, trees, np.zeros(trees[0].values.shape[1]), "float32")
    return features.graph.op("Div", total, float(len(trees)))


def tree_of(tree: Any, values: Array) -> Tree:
    gap_goes_left = getattr(tree, "missing_go_to_left", np.zeros(tree.node_count))
    return Tree(tree.children_left, tree.children_right, tree.feature, tree.threshold, gap_goes_left > 0, values)


def gradient_boosting(features: Features, step: Any, columns: Columns) -> str:
    if step.init not in (None, "zero"):
        raise unsupported(step, " with an estimator as its init")
    trees = [tree_of(each.tree_, step.learning_rate * each.tree_.value[:, 0]) for each in step.estimators_.flat]
    start = step._raw_predict_init(np.zeros((1, len(columns)), np.float32))[0]
    total, op = sum_trees(features, columns, trees, start, "float32"), features.graph.op
    if not hasattr(step, "classes_"):
        return total
    return op("Softmax" if len(start) > 1 else "Sigmoid", op("Mul", total, 2.0 if step.loss == "exponential" else 1.0))


def histogram_boosting(features: Features, step: Any, columns: Columns) -> str:
    trees = []
    for predictor in (each for turn in step._predictors for each in turn):
        nodes, bitsets = predictor.nodes, predictor.raw_left_cat_bitsets
        left, right = (np.where(nodes["is_leaf"], -1, nodes[side].astype(int)) for side in ("left", "right"))
        feature, threshold = nodes["feature_idx"].astype(int), nodes["num_threshold"].copy()
        tree = Tree(left, right, feature, threshold, nodes["missing_go_to_left"] > 0, nodes["value"][:, None])
        for node in np.flatnonzero(nodes["is_categorical"] & (left >= 0)):
            tree.categories[int(node)] = Categories(set_bits(bitsets[nodes["bitset_idx"][node]]), True)
        trees.append(tree)
    # From release 1.4 on, an encoder of its own has made a gap of each unknown category.
    if any(tree.categories for tree in trees) and not hasattr(step, "_preprocessor"):
        raise unsupported(step, " with categories, before scikit-learn 1.4")
    columns = transform(features, getattr(step, "_preprocessor", None), columns)
    total = sum_trees(features, columns, trees, np.ravel(step._baseline_prediction), "float64")
    return features.graph.op(INVERSE_LINKS[type(step._loss.link).__name__], total)


def linear(features: Features, step: Any, columns: Columns) -> str:
    op, weights = features.graph.op, np.atleast_2d(as_array(step.coef_)).astype(np.float64)
    scores = op("Add", op("MatMul", features.matrix(columns), weights.T), np.asarray(step.intercept_, np.float64))
    if hasattr(step, "_base_loss"):
        return op(INVERSE_LINKS[type(step._base_loss.link).__name__], scores)
    if not hasattr(step, "predict_proba"):
        return scores
    if getattr(step, "loss", "") == "modified_huber":
        raise unsupported(step, " with the loss modified_huber")
    if len(weights) == 1:
        return op("Sigmoid", scores)
    is_one_against_rest = (
        hasattr(step, "loss") or step.solver == "liblinear" or getattr(step, "multi_class", "") == "ovr"
    )
    if not is_one_against_rest:
        return op("Softmax", scores)
    # Sigmoid rounds a very negative score to zero, and this does not.
    chances = op("Div", 1.0, op("Add", 1.0, op("Exp", op("Neg", scores))))
    return op("Div", chances, op("ReduceSum", chances, [1]))


FORESTS = [
    kind + job
    for kind in ("DecisionTree", "ExtraTree", "RandomForest", "ExtraTrees")
    for job in ("Classifier", "Regressor")
]
LINEAR = """
    LinearRegression Ridge RidgeCV Lasso LassoCV ElasticNet ElasticNetCV BayesianRidge HuberRegressor QuantileRegressor
    SGDRegressor LinearSVR PoissonRegressor GammaRegressor TweedieRegressor
    LogisticRegression LogisticRegressionCV RidgeClassifier RidgeClassifierCV SGDClassifier Perceptron LinearSVC
"""
ESTIMATORS: dict[str, Callable[[Features, Any, Columns], str]] = {
    **dict.fromkeys(FORESTS, forest),
    **dict.fromkeys(("GradientBoostingClassifier", "GradientBoostingRegressor"), gradient_boosting),
    **dict.fromkeys(("HistGradientBoostingClassifier", "HistGradientBoostingRegressor"), histogram_boosting),
    **dict.fromkeys(LINEAR.split(), linear),
}
