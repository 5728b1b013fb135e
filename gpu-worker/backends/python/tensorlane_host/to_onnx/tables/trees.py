"""Trees in one form, whichever library grew them, and the graph that sums their leaves."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ...model import Array, Failure
from .features import Feature, Features

# ONNX Runtime takes some hundreds of bytes for each node while it loads a model.
MAX_NODES = 3_000_000
# Each split by categories is a column of its own, which every row computes.
MAX_CATEGORY_SPLITS = 20_000
MAX_CATEGORY_CELLS = 100_000_000


@dataclass(frozen=True)
class Categories:
    """A split by the code of a category. The `listed` codes go one way, and any other, or a negative one, the other."""

    listed: frozenset[int]
    listed_go_left: bool


@dataclass
class Tree:
    """Each array has an element for each node, and the root is the first."""

    # A leaf has -1 for its children.
    left: Array
    right: Array
    feature: Array
    # A value that is at most this goes left.
    threshold: Array
    gap_goes_left: Array
    # For a leaf, its value for each of the outputs that this tree adds to.
    values: Array
    categories: dict[int, Categories] = field(default_factory=dict)

    def reachable(self) -> Array:
        """XGBoost keeps the nodes that it has pruned."""
        levels = [np.zeros(1, int)]
        while (parents := levels[-1][self.left[levels[-1]] >= 0]).size:
            levels.append(np.concatenate([self.left[parents], self.right[parents]]))
        return np.concatenate(levels)


def sum_trees(features: Features, columns: Sequence[Feature], trees: list[Tree], start: Array, dtype: str) -> str:
    """
    Gives [rows, outputs]: `start` plus each tree's leaf, added in order and in the type of `start`. Trees with one value
    in a leaf take turns among the outputs. The columns are compared as `dtype`.

    ONNX's trees give float32 and add in any order, so they only find the leaves. The values are looked up after them.
    """
    graph = features.graph
    sizes = [len(tree.left) for tree in trees]
    if sum(sizes) > MAX_NODES:
        raise Failure("unsupported", f"Its trees have {sum(sizes)} nodes, and an export may have {MAX_NODES}.")
    matrix = graph.cast(features.matrix(columns), dtype)
    matrix = with_category_splits(features, matrix, columns, trees, dtype)

    firsts = np.cumsum([0, *sizes])
    kept = np.concatenate([first + tree.reachable() for first, tree in zip(firsts, trees)])
    tree_ids = np.repeat(np.arange(len(trees)), sizes)[kept]
    node_ids = kept - firsts[tree_ids]
    left, right, feature, threshold, gap_goes_left = (
        np.concatenate([getattr(tree, name) for tree in trees])[kept]
        for name in ("left", "right", "feature", "threshold", "gap_goes_left")
    )
    is_leaf = left < 0
    for at in np.unique(feature[~is_leaf & (feature < len(columns))]):
        features.note_thresholds(columns[at], threshold[~is_leaf & (feature == at)].astype(np.float64))

    leaves = graph.op(
        "TreeEnsembleRegressor",
        matrix,
        n_targets=len(trees),
        nodes_treeids=tree_ids,
        nodes_nodeids=node_ids,
        nodes_modes=["LEAF" if each else "BRANCH_LEQ" for each in is_leaf.tolist()],
        nodes_featureids=np.where(is_leaf, 0, feature),
        nodes_truenodeids=np.where(is_leaf, 0, left),
        nodes_falsenodeids=np.where(is_leaf, 0, right),
        nodes_missing_value_tracks_true=gap_goes_left.astype(int),
        target_treeids=tree_ids[is_leaf],
        target_nodeids=node_ids[is_leaf],
        target_ids=tree_ids[is_leaf],
        target_weights=np.arange(is_leaf.sum(), dtype=np.float32),
        **{"nodes_values" if dtype == "float32" else "nodes_values_as_tensor": rounded_down(threshold, dtype)},
    )
    values = np.concatenate([tree.values for tree in trees])[kept[is_leaf]].astype(start.dtype)
    starts = start.reshape(-1, values.shape[1])
    in_first_round = tree_ids[is_leaf] < len(starts)
    values[in_first_round] += starts[tree_ids[is_leaf][in_first_round]]
    rounds = graph.op("Reshape", graph.op("Gather", values, graph.cast(leaves, "int64")), [0, -1, len(start)])
    return graph.cast(graph.op("Gather", graph.op("CumSum", rounds, 1), -1, axis=1), "float64")


def rounded_down(thresholds: Array, dtype: str) -> Array:
    """A float32 is at most a float64 exactly when it is at most the next float32 below that."""
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(dtype)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.array(-np.inf, dtype)), nearest)


def with_category_splits(
    features: Features, matrix: str, columns: Sequence[Feature], trees: list[Tree], dtype: str
) -> str:
    """Adds a column for each split by categories, which is 0 for the left, and has the trees read that."""
    splits: dict[int, dict[tuple[Categories, bool], list[tuple[Tree, int]]]] = defaultdict(lambda: defaultdict(list))
    for tree in trees:
        for node, categories in tree.categories.items():
            splits[int(tree.feature[node])][categories, bool(tree.gap_goes_left[node])].append((tree, node))
    codes = {at: 1 + max(max(each.listed, default=0) for each, _ in own) for at, own in splits.items()}
    count, cells = sum(map(len, splits.values())), sum(codes[at] * len(own) for at, own in splits.items())
    if count > MAX_CATEGORY_SPLITS or cells > MAX_CATEGORY_CELLS:
        raise Failure("unsupported", f"Its trees split categories in {count} ways, which its library does faster.")

    op, parts, width = features.graph.op, [matrix], len(columns)
    for at, own in splits.items():
        # A row for each code, then one for any other value, and one for a gap.
        other, gap = codes[at], codes[at] + 1
        features.note_thresholds(columns[at], np.arange(-1.0, gap))
        goes_right = np.empty((gap + 1, len(own)), bool)
        for place, ((categories, gap_goes_left), nodes) in enumerate(own.items()):
            goes_right[:, place] = categories.listed_go_left
            goes_right[list(categories.listed), place] = not categories.listed_go_left
            goes_right[gap, place] = not gap_goes_left
            for tree, node in nodes:
                tree.feature[node], tree.threshold[node] = width + place, 0.5
        width += len(own)
        value = features.graph.cast(op("Gather", matrix, at, axis=1), "float64")
        is_code = op("And", op("GreaterOrEqual", value, 0.0), op("Less", value, float(other)))
        row = op("Where", is_code, value, op("Where", op("IsNaN", value), float(gap), float(other)))
        parts.append(features.graph.cast(op("Gather", goes_right, features.graph.cast(row, "int64")), dtype))
    return op("Concat", *parts, axis=1)
