"""Embeddings and reranking, by sentence-transformers with all of a repository's modules and prompts."""

from __future__ import annotations

import json
import math
from typing import Any

import sentence_transformers as library
import torch
import transformers
from sentence_transformers.base.modality import infer_modality
from sentence_transformers.sentence_transformer.modules import Normalize, Pooling

from ..model import Failure, Tensors
from .repository import Repository
from .task import TEXTS, Row, Task, count_with, text_in

# The library's names for the poolings of model.yaml, where they differ.
POOLINGS = {"mean_sqrt_len": "mean_sqrt_len_tokens", "weighted_mean": "weightedmean", "last": "lasttoken"}


class SentenceTask(Task):
    def __init__(self, repository: Repository, model_class: Any) -> None:
        super().__init__(repository)
        self.loaded = model_class(
            repository.path,
            device=repository.device,
            trust_remote_code=repository.runs_code,
            local_files_only=True,
            model_kwargs={"dtype": repository.dtype},
        )
        tokenizer = getattr(self.loaded, "tokenizer", None)
        self.tokenizer = tokenizer if isinstance(tokenizer, transformers.PreTrainedTokenizerBase) else None
        self.max_tokens = math.inf
        if self.tokenizer is not None and self.loaded.transformers_model is not None:
            self.max_tokens = repository.limit_tokens(self.tokenizer, self.loaded.transformers_model)
        self.prompts: dict[str, str] = self.loaded.prompts
        if any(self.prompts.values()):
            self.optional_inputs = ["prompt_name"]
        name = repository.parameters.pop("prompt_name", self.loaded.default_prompt_name)
        self.prompt: str = repository.setting(
            "text.prompt", self.prompt_named(name) if name else "", parameter="prompt"
        )

    def prompt_named(self, name: str) -> str:
        if name not in self.prompts:
            problem = f"prompt_name is {json.dumps(name[:100])}"
            raise Failure("invalid", f"{problem}, but the model's prompts are {json.dumps(list(self.prompts))}.")
        return self.prompts[name] or ""

    def prompt_of(self, row: Row) -> str:
        return self.prompt_named(text_in(row, "prompt_name")) if "prompt_name" in row else self.prompt

    def texts_of(self, row: Row) -> list[str]:
        texts = [text_in(row, name) for name in self.samples[0]]
        # A model that also reads images or sound would open a text that names such a file.
        if any(infer_modality(text, self.loaded.modalities) != "text" for text in texts):
            raise Failure("invalid", "A text is the URL or path of a media file, and none is fetched. Send words.")
        return texts

    def by_prompt(self, rows: list[Row]) -> Any:
        """The results of `encode` in the order of the rows, which it gets a prompt at a time."""
        prompts = [self.prompt_of(row) for row in rows]
        results: dict[int, Any] = {}
        for prompt in set(prompts):
            places = [at for at, own in enumerate(prompts) if own == prompt]
            texts = [self.texts_of(rows[at]) for at in places]
            options = {"prompt": prompt, "batch_size": self.batch_size, "convert_to_tensor": True}
            results.update(zip(places, self.encode(texts, options).float().cpu()))
        return torch.stack([results[at] for at in range(len(rows))])

    def encode(self, texts: list[list[str]], options: dict[str, Any]) -> Any:
        raise NotImplementedError

    def count_tokens(self, rows: list[Row]) -> list[int]:
        prompted = [[self.prompt_of(row) + first, *rest] for row in rows for first, *rest in [self.texts_of(row)]]
        if self.tokenizer is not None:
            return [count_with(self.tokenizer, *texts) for texts in prompted]
        # Static embeddings have a tokenizer of another kind, and no limit.
        return [torch.as_tensor(self.loaded.preprocess(texts).get("input_ids", ())).numel() for texts in prompted]


class Embedder(SentenceTask):
    gives = ("embedding",)

    def __init__(self, repository: Repository) -> None:
        kind = repository.read_json("config_sentence_transformers.json").get("model_type", "SentenceTransformer")
        if kind not in ("SentenceTransformer", "SparseEncoder"):
            remedy = "Add a model.py that loads it and defines predict(instances)."
            raise Failure("unsupported", f"The repository is a {kind}, which does not give one vector a text. {remedy}")
        super().__init__(repository, getattr(library, kind))
        self.outputs = [{"name": "embedding", "dtype": "float32"}]
        self.dimensions = repository.setting("embedding.dimensions", parameter="truncate_dim")
        self.normalizes = repository.setting("embedding.normalize", parameter="normalize_embeddings")
        if isinstance(self.loaded[-1], Normalize) and (self.dimensions or self.normalizes is False):
            # The owner's cut comes first, so that what is left has length 1.
            del self.loaded[-1]
            self.normalizes = self.normalizes is not False
        self.set_pooling(repository.setting("embedding.pooling"))
        self.options = repository.take_parameters()

    def set_pooling(self, wanted: str | list[str] | None) -> None:
        if wanted is None:
            return
        at = next((at for at, module in enumerate(self.loaded) if isinstance(module, Pooling)), None)
        if at is None:
            raise Failure("precondition", "model.yaml sets embedding.pooling, but the model has no pooling module.")
        modes = [POOLINGS.get(mode, mode) for mode in ([wanted] if isinstance(wanted, str) else wanted)]
        self.loaded[at] = Pooling(self.loaded[at].embedding_dimension, modes, self.loaded[at].include_prompt)

    def encode(self, texts: list[list[str]], options: dict[str, Any]) -> Any:
        return self.loaded.encode([text for [text] in texts], **options, **self.options).to_dense()

    def answer(self, rows: list[Row]) -> Tensors:
        vectors = self.by_prompt(rows)[:, : self.dimensions]
        return {"embedding": (torch.nn.functional.normalize(vectors) if self.normalizes else vectors).numpy()}


class Ranker(SentenceTask):
    gives = ("score",)
    samples = tuple({"text": "Where did Ada Lovelace live?", "text_pair": text} for text in TEXTS)

    def __init__(self, repository: Repository) -> None:
        super().__init__(repository, library.CrossEncoder)
        if self.loaded.num_labels != 1:
            problem = f"The model gives {self.loaded.num_labels} scores for a pair, and ranking needs one."
            raise Failure("precondition", f'{problem} Set "task: text-classification" in model.yaml.')
        self.outputs = [{"name": "score", "dtype": "float32"}]
        repository.setting("text.pair")
        activation = repository.setting("score.activation")
        if activation is not None:
            self.loaded.activation_fn = torch.nn.Sigmoid() if activation == "sigmoid" else torch.nn.Identity()

    def encode(self, texts: list[list[str]], options: dict[str, Any]) -> Any:
        return self.loaded.predict([tuple(pair) for pair in texts], **options)

    def answer(self, rows: list[Row]) -> Tensors:
        return {"score": self.by_prompt(rows).numpy()}
