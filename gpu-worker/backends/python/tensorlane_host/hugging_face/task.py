"""What every task shares: its signature, the reading of a call's rows, and the test of whether they may be batched."""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch

from .. import json_values
from ..model import DEFAULT_SIGNATURE, Failure, Model, Signature, Tensors, strings
from ..torch_program import failure_for
from .repository import Repository

# One instance: each input's bytes, or for a list input a list of them. An optional input that is empty is absent.
Row = dict[str, Any]
Specs = list[dict[str, Any]]

BATCH_SIZE = 32
# As for a text that the server itself tokenizes.
MAX_TEXT_BYTES = 2**20
# How far a number may move with its batch, as a share of the largest in its output.
CPU_ROUNDING = 1e-3
GPU_ROUNDING = 0.05
# The inputs that hold a list for each row.
LISTS = ("candidate_labels",)

TEXTS = ("Ada Lovelace lived in London.", "The parcel left Berlin on Monday, and most orders arrive within three days.")
TEXT_NOTES: Specs = [
    {"name": "token_count", "dtype": "int32", "shape": [-1]},
    {"name": "truncated", "dtype": "bool", "shape": [-1]},
]


class Task(Model):
    """A subclass loads its model in `__init__`, states what it takes and gives, and computes `answer`."""

    takes = "text"
    gives: ClassVar[tuple[str, ...]] = ()
    optional_inputs: Sequence[str] = ()
    outputs: Specs
    # The library's own object.
    loaded: Any
    # Instances that the model answers. Their keys are its inputs. With two of different sizes, batching is tried.
    samples: Sequence[Mapping[str, Any]] = tuple({"text": text} for text in TEXTS)
    # For a task that cuts long texts, the most tokens that it reads.
    max_tokens: float | None = None

    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        self.batch_size = 1
        self.outputs = [json_output(json_values.PREDICTION)]

    def answer(self, rows: list[Row]) -> Tensors:
        raise NotImplementedError

    def count_tokens(self, rows: list[Row]) -> list[int]:
        """The tokens of each row before any cut, special ones included."""
        raise NotImplementedError

    def warm_up(self) -> None:
        """Shows that the model works, and batches its rows if that changes none of the samples' answers."""
        rows = [{name: as_bytes(value) for name, value in sample.items()} for sample in self.samples]
        alone = self.compute(rows)
        if len(rows) > 1:
            self.batch_size = BATCH_SIZE
            rounding = CPU_ROUNDING if self.repository.device == "cpu" else GPU_ROUNDING
            try:
                together = self.compute(rows)
                agree = all(is_close(plain(alone[name]), plain(together[name]), rounding) for name in alone)
            # A model may have no padding token, or its images may come in different sizes.
            except (Failure, ValueError, TypeError):
                agree = False
            self.batch_size = BATCH_SIZE if agree else 1
        self.signatures = [self.describe(rows[0], alone)]

    def describe(self, sample: Row, answers: Tensors) -> Signature:
        sizes = {name: list(array.shape[1:]) for name, array in answers.items()}
        return {
            "name": DEFAULT_SIGNATURE,
            "task": self.repository.task,
            "takes": self.takes,
            "inputs": [input_spec(name, value) for name, value in sample.items()],
            "outputs": [{**spec, "shape": [-1, *sizes[spec["name"]]]} for spec in self.outputs],
            **({"gives": self.gives} if self.gives else {}),
            **({"optionalInputs": [input_spec(name) for name in self.optional_inputs]} if self.optional_inputs else {}),
            **({"optionalOutputs": TEXT_NOTES} if self.max_tokens else {}),
            # Rows that run one by one gain nothing from being joined, and their callers would wait for each other.
            **({"maxRows": 1} if self.batch_size == 1 else {}),
        }

    def run(self, signature: str, inputs: Tensors, outputs: Sequence[str]) -> Tensors:
        rows = self.rows_of(inputs)
        answers = self.compute(rows)
        if self.max_tokens and any(note["name"] in outputs for note in TEXT_NOTES):
            counts = np.array(self.count_tokens(rows))
            answers["token_count"] = np.minimum(counts, self.max_tokens).astype(np.int32)
            answers["truncated"] = counts > self.max_tokens
        return answers

    def compute(self, rows: list[Row]) -> Tensors:
        try:
            with torch.inference_mode():
                return self.answer(rows)
        except RuntimeError as error:
            raise failure_for(error, self.repository.device, "internal") from error

    def rows_of(self, inputs: Tensors) -> list[Row]:
        columns: dict[str, list[Any]] = {}
        for name, tensor in inputs.items():
            count = len(tensor) if tensor.ndim else 1
            if tensor.size == 0 or (name not in LISTS and tensor.size != count):
                takes = "a list of strings" if name in LISTS else "one string"
                raise Failure(
                    "invalid", f'Input "{name}" has shape {list(tensor.shape)}. It takes {takes} for each instance.'
                )
            columns[name] = tensor.reshape((count, -1) if name in LISTS else count).tolist()
        if len({len(column) for column in columns.values()}) > 1:
            raise Failure("invalid", f"Inputs {json.dumps(list(columns))} must have as many rows each.")
        return [
            {name: value for name, value in zip(columns, values) if value or name not in self.optional_inputs}
            for values in zip(*columns.values())
        ]

    def device(self) -> str:
        return "CPU" if self.repository.device == "cpu" else f"GPU ({torch.cuda.get_device_name()})"

    def in_batches(self, items: list[Any], sizes: Sequence[int], **parameters: Any) -> list[Any]:
        """The pipeline's result for each item. Those of like size share a batch, so that little of it is padding."""
        order = sorted(range(len(items)), key=sizes.__getitem__)
        batch_size = min(self.batch_size, len(items))
        results = dict(zip(order, self.loaded((items[at] for at in order), batch_size=batch_size, **parameters)))
        return [results[at] for at in range(len(items))]


class Classifier(Task):
    """A pipeline that gives each row a list of labels and scores, best first."""

    gives = ("classes",)

    def __init__(self, repository: Repository) -> None:
        super().__init__(repository)
        self.loaded = repository.pipeline()
        labels = self.loaded.model.config.num_labels
        self.options = {"top_k": min(labels, repository.setting("classes.top", 5, parameter="top_k") or labels)}
        activation = repository.setting("classes.activation", parameter="function_to_apply")
        if activation is not None:
            self.options["function_to_apply"] = activation
        self.outputs = [{"name": "classes", "dtype": "string"}, {"name": "scores", "dtype": "float32"}]
        if repository.setting("classes.best", True):
            self.outputs[:0] = [{"name": "label", "dtype": "string"}, {"name": "score", "dtype": "float32"}]

    def classify(self, rows: list[Row]) -> list[list[dict[str, Any]]]:
        raise NotImplementedError

    def answer(self, rows: list[Row]) -> Tensors:
        results = self.classify(rows)
        classes = strings([str(each["label"]).encode() for result in results for each in result]).reshape(len(rows), -1)
        scores = np.array([[each["score"] for each in result] for result in results], np.float32)
        return {"label": classes[:, 0], "score": scores[:, 0], "classes": classes, "scores": scores}


def text_in(row: Row, name: str = "text") -> str:
    return decode_text(row[name], name)


def decode_text(data: bytes, name: str) -> str:
    if len(data) > MAX_TEXT_BYTES:
        problem = f"has {len(data)} bytes, over the limit of {MAX_TEXT_BYTES}. Split it into passages."
        raise Failure("invalid", f'Input "{name}" {problem}')
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise Failure("invalid", f'Input "{name}" is not UTF-8 text.') from error


def count_with(tokenizer: Any, *texts: str) -> int:
    """The tokens of one text, or of a pair."""
    return len(tokenizer(*texts, truncation=False, verbose=False)["input_ids"])


def json_output(name: str) -> dict[str, Any]:
    return {"name": name, "dtype": "string", "holds": "json"}


def input_spec(name: str, sample: Any = None) -> dict[str, Any]:
    spec = {"name": name, "dtype": "string", "shape": [-1, -1] if name in LISTS else [-1]}
    elements = sample if name in LISTS else [sample]
    return spec if sample is None else {**spec, "exampleBase64": [base64.b64encode(each).decode() for each in elements]}


def as_bytes(value: Any) -> Any:
    if isinstance(value, list):
        return [as_bytes(item) for item in value]
    return value.encode() if isinstance(value, str) else value


def plain(array: Any) -> Any:
    """An output as Python's values, with any JSON in it parsed."""
    if array.dtype != object:
        return (array / (np.abs(array).max() or 1)).tolist()
    try:
        return [json.loads(element) for element in array.flat]
    except ValueError:
        return array.tolist()


def is_close(a: Any, b: Any, rounding: float) -> bool:
    if isinstance(a, float) and isinstance(b, float):
        return abs(a - b) <= rounding
    if isinstance(a, dict) and isinstance(b, dict):
        return list(a) == list(b) and is_close(list(a.values()), list(b.values()), rounding)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(is_close(x, y, rounding) for x, y in zip(a, b))
    return bool(a == b)
