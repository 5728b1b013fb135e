"""Encoder-decoder models, such as T5, BART and TrOCR. Transformers 5 has the models, but not their pipelines."""

from __future__ import annotations

from typing import Any

import transformers

from ..json_values import PREDICTION, encode
from ..model import Failure, Tensors
from .media import read_image, sample_image
from .repository import Repository
from .task import Row, Task, count_with, text_in

# For a repository that sets no length. The library's own default of 20 would cut most answers short.
MAX_NEW_TOKENS = 256
# What the pipelines of transformers 4 called the text.
TEXT_KEYS = {"summarization": "summary_text", "translation": "translation_text"}


class Writer(Task):
    """`parameters` are the arguments of `generate`."""

    def __init__(self, repository: Repository, auto_class: Any) -> None:
        super().__init__(repository)
        self.loaded = repository.model(auto_class)
        self.tokenizer = repository.processor(transformers.AutoTokenizer)

    def take_options(self, own: dict[str, Any]) -> None:
        parameters = self.repository.take_parameters()
        self.options = {**own, **parameters.pop("generate_kwargs", {}), **parameters}
        config = self.loaded.generation_config
        if not (
            {"max_length", "max_new_tokens"} & {*self.options} or config.max_new_tokens or (config.max_length or 0) > 20
        ):
            self.options["max_new_tokens"] = MAX_NEW_TOKENS

    def prepare(self, rows: list[Row]) -> Any:
        raise NotImplementedError

    def warm_up(self) -> None:
        """A few tokens show that the model works, where a summary of the samples would take many seconds."""
        options = self.options
        self.options = {**options, "max_new_tokens": 4, "min_length": 0, "min_new_tokens": 0, "do_sample": False}
        super().warm_up()
        self.options = options

    def answer(self, rows: list[Row]) -> Tensors:
        key = TEXT_KEYS.get(self.repository.task, "generated_text")
        results = []
        for at in range(0, len(rows), self.batch_size):
            inputs = self.prepare(rows[at : at + self.batch_size]).to(self.loaded.device)
            sequences = self.loaded.generate(**inputs, **{**self.options, "num_return_sequences": 1})
            results += [{key: text} for text in self.tokenizer.batch_decode(sequences, skip_special_tokens=True)]
        return {PREDICTION: encode(results)}


class TextWriter(Writer):
    def __init__(self, repository: Repository) -> None:
        super().__init__(repository, transformers.AutoModelForSeq2SeqLM)
        own = dict((repository.read_json("config.json").get("task_specific_params") or {}).get(repository.task, {}))
        self.prefix = repository.setting("text.prompt", own.pop("prefix", ""), parameter="prefix")
        self.max_tokens = repository.limit_tokens(self.tokenizer, self.loaded, parameter="")
        # A model of many languages is told the two by their codes.
        source, target = (repository.parameters.pop(name, None) for name in ("src_lang", "tgt_lang"))
        if source is not None:
            self.language_token(source)
            self.tokenizer.src_lang = source
        self.take_options(own if target is None else {**own, "forced_bos_token_id": self.language_token(target)})

    def language_token(self, code: str) -> int:
        vocabulary: dict[str, int] = {**self.tokenizer.get_vocab(), **getattr(self.tokenizer, "lang_code_to_id", {})}
        if not hasattr(self.tokenizer, "src_lang") or code not in vocabulary:
            raise Failure("precondition", f'model.yaml: the model has no language with the code "{code}".')
        return vocabulary[code]

    def prepare(self, rows: list[Row]) -> Any:
        texts = [self.prefix + text_in(row) for row in rows]
        return self.tokenizer(texts, padding=True, truncation=True, return_token_type_ids=False, return_tensors="pt")

    def count_tokens(self, rows: list[Row]) -> list[int]:
        return [count_with(self.tokenizer, self.prefix + text_in(row)) for row in rows]


class ImageReader(Writer):
    takes = "image"
    samples = ({"image": sample_image(32, 32)},)

    def __init__(self, repository: Repository) -> None:
        super().__init__(repository, transformers.AutoModelForImageTextToText)
        self.processor = repository.processor(transformers.AutoImageProcessor)
        self.take_options({})

    def prepare(self, rows: list[Row]) -> Any:
        return self.processor([read_image(row["image"]) for row in rows], return_tensors="pt").to(self.loaded.dtype)
