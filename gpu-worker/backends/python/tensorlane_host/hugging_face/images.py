"""The tasks of image models, timm's among them: classes, embeddings and boxes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from ..json_values import encode
from ..model import Failure, Tensors
from .media import read_image, sample_image
from .repository import Repository
from .task import Classifier, Row, Task, json_output

SAMPLES = ({"image": sample_image(32, 32)}, {"image": sample_image(48, 32)})


def images_in(rows: list[Row]) -> Iterator[Any]:
    """One at a time, since a photograph is large until the pipeline has resized it."""
    return (read_image(row["image"]) for row in rows)


class ImageClassifier(Classifier):
    takes = "image"
    samples = SAMPLES

    def __init__(self, repository: Repository) -> None:
        super().__init__(repository)
        repository.setting("image")

    def classify(self, rows: list[Row]) -> list[list[dict[str, Any]]]:
        return list(self.loaded(images_in(rows), batch_size=min(self.batch_size, len(rows)), **self.options))


class ImageEmbedder(Task):
    """Gives the model's pooled output, as the pipeline does with `pool=True`, or else its first token."""

    takes = "image"
    gives = ("embedding",)
    samples = SAMPLES

    def __init__(self, repository: Repository) -> None:
        super().__init__(repository)
        self.loaded = repository.pipeline()
        self.outputs = [{"name": "embedding", "dtype": "float32"}]
        repository.setting("image")
        repository.accept("pool", True)
        self.dimensions = repository.setting("embedding.dimensions")
        self.normalizes = repository.setting("embedding.normalize", False)
        # A classifier's checkpoint has no weights for the pooler of its encoder.
        self.has_pooler = not any("pooler" in name for name in repository.missing)

    def answer(self, rows: list[Row]) -> Tensors:
        batches = [rows[at : at + self.batch_size] for at in range(0, len(rows), self.batch_size)]
        vectors = torch.cat([self.embed(batch) for batch in batches])[:, : self.dimensions]
        return {"embedding": (torch.nn.functional.normalize(vectors) if self.normalizes else vectors).numpy()}

    def embed(self, rows: list[Row]) -> Any:
        prepared = [self.loaded.preprocess(image) for image in images_in(rows)]
        model = self.loaded.model
        inputs = {name: torch.cat([each[name] for each in prepared]).to(model.device) for name in prepared[0]}
        # CLIP and its kin have a second tower, for texts.
        result = getattr(model, "get_image_features", model)(**inputs)
        pooled = result.get("pooler_output") if self.has_pooler else None
        if pooled is None and result[0].ndim != 3:
            raise Failure("precondition", "The model gives neither a pooled output nor tokens, so it has no embedding.")
        return (result[0][:, 0] if pooled is None else pooled.flatten(1)).float().cpu()


class ObjectDetector(Task):
    """Images run one by one, since padding them to one size changes their boxes."""

    takes = "image"
    gives = ("boxes",)
    samples = SAMPLES[:1]

    def __init__(self, repository: Repository) -> None:
        super().__init__(repository)
        self.loaded = repository.pipeline()
        self.outputs = [json_output("boxes")]
        repository.setting("image")
        self.threshold = repository.setting("boxes.threshold", 0.5, parameter="threshold")

    def answer(self, rows: list[Row]) -> Tensors:
        return {"boxes": encode([self.loaded(image, threshold=self.threshold) for image in images_in(rows)])}
