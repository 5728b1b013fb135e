"""The tasks of text encoders: classes, entities, and answers to questions."""

from __future__ import annotations

from typing import Any

import torch
import transformers

from ..json_values import PREDICTION, encode
from ..model import Failure, Tensors
from .repository import Repository
from .task import TEXTS, Classifier, Row, Task, count_with, json_output, text_in

# How many tokens two windows of a long text share, so that what lies at the edge of one is whole in the next.
WINDOW_OVERLAP = 128


class TextClassifier(Classifier):
    def __init__(self, repository: Repository) -> None:
        super().__init__(repository)
        self.max_tokens = repository.limit_tokens(self.loaded.tokenizer, self.loaded.model)
        self.options["truncation"] = repository.setting("text.truncation", True)
        repository.accept("truncation", True)
        if repository.setting("text.pair") is True:
            self.samples = [{"text": TEXTS[0], "text_pair": text} for text in TEXTS]
        else:
            self.optional_inputs = ["text_pair"]

    def texts_of(self, row: Row) -> dict[str, str]:
        return {name: text_in(row, name) for name in ("text", "text_pair") if name in row}

    def classify(self, rows: list[Row]) -> list[list[dict[str, Any]]]:
        sizes = [sum(map(len, row.values())) for row in rows]
        return self.in_batches([self.texts_of(row) for row in rows], sizes, **self.options)

    def count_tokens(self, rows: list[Row]) -> list[int]:
        return [count_with(self.loaded.tokenizer, *self.texts_of(row).values()) for row in rows]


class EntityFinder(Task):
    """A text that is longer than the model reads is taken in overlapping windows, so no entity is lost."""

    gives = ("entities",)

    def __init__(self, repository: Repository) -> None:
        super().__init__(repository)
        self.loaded = repository.pipeline()
        self.outputs = [json_output("entities")]
        self.window = repository.limit_tokens(self.loaded.tokenizer, self.loaded.model)
        self.max_tokens = float("inf")
        aggregation = repository.setting("entities.aggregation", "simple", parameter="aggregation_strategy")
        stride = repository.parameters.pop("stride", min(WINDOW_OVERLAP, self.window // 4))
        # The pipeline can join the windows of a text only where it joins tokens, and knows their offsets.
        self.has_windows = aggregation != "none" and self.loaded.tokenizer.is_fast
        self.options = {
            "aggregation_strategy": aggregation,
            "ignore_labels": repository.parameters.pop("ignore_labels", None),
            "stride": stride if self.has_windows else None,
        }

    def answer(self, rows: list[Row]) -> Tensors:
        longest = 0 if self.has_windows else max(self.count_tokens(rows))
        if longest > self.window:
            problem = f"A text has {longest} tokens, and the model reads {self.window}, so entities would be lost."
            raise Failure("invalid", f"{problem} Split it into passages.")
        texts = [text_in(row) for row in rows]
        return {"entities": encode(self.in_batches(texts, list(map(len, texts)), **self.options))}

    def count_tokens(self, rows: list[Row]) -> list[int]:
        return [count_with(self.loaded.tokenizer, text_in(row)) for row in rows]


class QuestionAnswerer(Task):
    """Finds the span of a context that best answers a question. Transformers 5 has the models, and no pipeline."""

    samples = ({"question": "Where did Ada Lovelace live?", "context": TEXTS[0]},)

    def __init__(self, repository: Repository) -> None:
        super().__init__(repository)
        self.loaded = repository.model(transformers.AutoModelForQuestionAnswering)
        self.tokenizer = repository.processor(transformers.AutoTokenizer)
        self.tokenizer.padding_side = "right"
        # These are the names and defaults of the pipeline of transformers 4.
        limit = repository.limit_tokens(self.tokenizer, self.loaded)
        self.window = min(limit, repository.parameters.pop("max_seq_len", 384))
        self.overlap = repository.parameters.pop("doc_stride", min(WINDOW_OVERLAP, self.window // 2))
        self.max_answer_tokens = repository.parameters.pop("max_answer_len", 15)
        self.may_decline = repository.parameters.pop("handle_impossible_answer", False)

    def answer(self, rows: list[Row]) -> Tensors:
        return {PREDICTION: encode(self.find(text_in(row, "question"), text_in(row, "context")) for row in rows)}

    def find(self, question: str, context: str) -> dict[str, Any]:
        tokens, room = count_with(self.tokenizer, question, ""), self.window - self.overlap - 2
        if tokens >= room:
            raise Failure("invalid", f"The question has {tokens} tokens, and must have fewer than {room}. Shorten it.")
        windows = self.tokenizer(
            question,
            context,
            truncation="only_second",
            max_length=self.window,
            stride=self.overlap,
            return_overflowing_tokens=True,
        )
        found = [self.find_in(windows, at) for at in range(len(windows["input_ids"]))]
        score, start, end, _ = max(found)
        # The context has no answer only if none of its windows has one.
        declined = min(each[3] for each in found)
        if self.may_decline and declined > score:
            score, start, end = declined, 0, 0
        return {"score": score, "start": start, "end": end, "answer": context[start:end]}

    def find_in(self, windows: Any, at: int) -> tuple[float, int, int, float]:
        """The best span's score, start and end in characters, and the score for there being no answer."""
        in_context = torch.tensor([part == 1 for part in windows.sequence_ids(at)])
        if not in_context.any():
            raise Failure("invalid", 'Input "context" has no words in which to find an answer.')
        inputs = {name: torch.tensor([windows[name][at]]) for name in self.tokenizer.model_input_names}
        # A model points at this token to say that there is no answer.
        is_null = inputs["input_ids"][0] == (self.tokenizer.cls_token_id if self.tokenizer.cls_token else -1)
        result = self.loaded(**{name: tensor.to(self.loaded.device) for name, tensor in inputs.items()})
        starts, ends = (
            logits[0].float().cpu().masked_fill(~(in_context | is_null), -torch.inf).softmax(0)
            for logits in (result.start_logits, result.end_logits)
        )
        spans = torch.outer(starts * in_context, ends * in_context).triu().tril(self.max_answer_tokens - 1)
        first, last = divmod(int(spans.argmax()), len(starts))
        encoding = windows[at]
        start = encoding.word_to_chars(encoding.token_to_word(first), 1)[0]
        end = encoding.word_to_chars(encoding.token_to_word(last), 1)[1]
        return float(spans[first, last]), start, end, float((starts * ends)[is_null].sum())
