"""Every other pipeline of transformers. A row is one call of it, and the answer is its own result as JSON."""

from __future__ import annotations

import inspect
import json
import tempfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import transformers
from PIL import Image

from .. import json_values
from ..model import Failure, Tensors
from .media import open_media, png_of, read_audio, read_image, refusal, sample_audio, sample_image, wav_of
from .repository import Repository
from .task import TEXTS, Row, Task, count_with, decode_text, text_in

IMAGE = sample_image(64, 64)
LABELS = ["history", "travel", "sport"]
MAX_LABELS = 1000

# Each pipeline's inputs, with a sample of each. The first is its first argument, and the others go by their names.
# A pipeline that is absent, such as a repository's own, takes any JSON.
INPUTS: dict[str, dict[str, Any]] = {
    "fill-mask": {"text": "Paris is the {mask} of France."},
    "zero-shot-classification": {"text": TEXTS[0], "candidate_labels": LABELS},
    "text-to-audio": {"text": "Hello."},
    "any-to-any": {"text": "Hello."},
    "depth-estimation": {"image": IMAGE},
    "image-segmentation": {"image": IMAGE},
    "mask-generation": {"image": IMAGE},
    "keypoint-matching": {"image": IMAGE, "image_pair": IMAGE},
    "zero-shot-image-classification": {"image": IMAGE, "candidate_labels": LABELS},
    "zero-shot-object-detection": {"image": IMAGE, "candidate_labels": LABELS},
    "image-text-to-text": {"image": IMAGE, "text": "What is this?"},
    "document-question-answering": {"image": IMAGE, "question": "What is the total?"},
    "zero-shot-audio-classification": {"audio": sample_audio(), "candidate_labels": LABELS},
}


class OtherPipeline(Task):
    def __init__(self, repository: Repository) -> None:
        super().__init__(repository)
        task = repository.task
        self.is_custom = task in repository.read_json("config.json").get("custom_pipelines", {})
        if not self.is_custom and task not in transformers.pipelines.get_supported_tasks():
            problem = f'transformers {transformers.__version__} has no pipeline for the task "{task}".'
            remedy = 'Set another "task" in model.yaml, or add a model.py that defines predict(instances).'
            raise Failure("unsupported", f"{problem} {remedy}")
        self.loaded = repository.pipeline()
        self.options = {key: repository.parameters.pop(key) for key in list(repository.parameters) if self.follows(key)}
        if task in ("fill-mask", "zero-shot-classification"):
            self.max_tokens = repository.limit_tokens(self.loaded.tokenizer, self.loaded.model)

        sample = {} if self.is_custom else dict(INPUTS.get(task, {}))
        if task == "fill-mask":
            sample["text"] = sample["text"].format(mask=self.loaded.tokenizer.mask_token)
        # An input that model.yaml gives may be left out.
        self.optional_inputs = [name for name in list(sample)[1:] if name in self.options]
        self.samples = [{name: value for name, value in sample.items() if name not in self.optional_inputs}]
        self.takes = next(iter(sample), "json")

    def follows(self, parameter: str) -> bool:
        """Most pipelines pass over a parameter that they do not know."""
        sort = self.loaded._sanitize_parameters
        if parameter in {**inspect.signature(sort).parameters, **inspect.signature(self.loaded.__call__).parameters}:
            return True
        try:
            return bool(sort(**{parameter: self.repository.parameters[parameter]}) != sort())
        except TypeError:
            return False

    def warm_up(self) -> None:
        if self.takes == "json":
            self.signatures = [{**json_values.JSON_SIGNATURE, "task": self.repository.task, "maxRows": 1}]
        else:
            super().warm_up()

    def run(self, signature: str, inputs: Tensors, outputs: Any) -> Tensors:
        if self.takes != "json":
            return super().run(signature, inputs, outputs)
        return self.compute([{"instance": each} for each in json_values.decode(inputs[json_values.INSTANCE])])

    def answer(self, rows: list[Row]) -> Tensors:
        try:
            results = [self.call_with_json(row["instance"]) if self.takes == "json" else self.call(row) for row in rows]
        except transformers.pipelines.PipelineException as error:
            raise Failure("invalid", f"{error}.") from error
        return {json_values.PREDICTION: json_values.encode(map(with_files, results))}

    def call(self, row: Row) -> Any:
        task = self.repository.task
        if task == "fill-mask" and self.max_tokens and (tokens := self.count_tokens([row])[0]) > self.max_tokens:
            raise Failure(
                "invalid", f"The text has {tokens} tokens, and the model reads {self.max_tokens}. Shorten it."
            )
        named = {name: self.read(name, value) for name, value in row.items()}
        first = named.pop(self.takes)
        if task == "keypoint-matching":
            first = [first, named.pop("image_pair")]
        if task == "image-text-to-text" and getattr(self.loaded.processor, "chat_template", None):
            parts = [{"type": "image", "image": first}, {"type": "text", "text": named["text"]}]
            return self.loaded(text=[{"role": "user", "content": parts}], **{"return_full_text": False, **self.options})
        return self.loaded(first, **{**self.options, **named})

    def read(self, name: str, value: Any) -> Any:
        if name.startswith("image"):
            return read_image(value, name)
        if name == "audio":
            return read_audio(value, self.loaded.feature_extractor.sampling_rate)
        if name != "candidate_labels":
            return decode_text(value, name)
        if len(value) > MAX_LABELS:
            raise Failure("invalid", f'Input "{name}" has {len(value)} labels, over the limit of {MAX_LABELS}.')
        labels = [decode_text(label, name) for label in value]
        # The pipeline reads one string as a list with commas, which is also all that a cell of a CSV file can hold.
        return [label.strip() for label in labels[0].split(",")] if len(labels) == 1 else labels

    def call_with_json(self, instance: Any) -> Any:
        """A built-in pipeline would open a string that stands for an image or a video, so those must come as bytes."""
        if self.is_custom:
            return self.loaded(instance, **self.options)
        if self.repository.task == "video-classification":
            return self.call_with_video(instance)
        assets = instance.get("assets", {}) if isinstance(instance, dict) else None
        if not isinstance(assets, dict) or not all(isinstance(asset, bytes) for asset in assets.values()):
            raise Failure("invalid", 'An instance is an object, with any images under "assets" as {"b64": "..."}.')
        images = {"assets": {name: read_image(asset, name) for name, asset in assets.items()}} if assets else {}
        return self.loaded({**instance, **images}, **self.options)

    def call_with_video(self, video: Any) -> Any:
        import av

        if not isinstance(video, bytes):
            raise Failure("invalid", f'An instance is a video file, as {{"b64": "..."}}, not {json.dumps(video)[:50]}.')
        try:
            open_media(video).close()
        except av.FFmpegError as error:
            raise refusal("instance", video, "is not a video file, such as MP4 or WebM.") from error
        with tempfile.NamedTemporaryFile() as file:
            file.write(video)
            file.flush()
            return self.loaded(file.name, **self.options)

    def count_tokens(self, rows: list[Row]) -> list[int]:
        return [count_with(self.loaded.tokenizer, text_in(row)) for row in rows]


def with_files(value: Any) -> Any:
    """A result in which each image is a PNG file, and each sound a WAV file."""
    if isinstance(value, Image.Image):
        return png_of(value)
    if isinstance(value, (list, tuple)):
        return [with_files(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    if isinstance(value.get("audio"), np.ndarray) and "sampling_rate" in value:
        return {**value, "audio": wav_of(value["audio"], value["sampling_rate"])}
    return {key: with_files(item) for key, item in value.items()}
