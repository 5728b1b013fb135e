"""Serves a Hugging Face repository for one task, with the library that the repository was made for."""

from __future__ import annotations

import importlib
import sys
from pathlib import Path

from ..model import Failure, Source
from ..torch_model import check_gpu, configure_gpu
from .repository import Repository
from .task import Task

__all__ = ["check_gpu", "load"]

# The module and class of each task. The others are in `pipelines.py`. Only the one in use is imported.
TASKS = {
    "feature-extraction": ("sentences", "Embedder"),
    "text-ranking": ("sentences", "Ranker"),
    "text-classification": ("texts", "TextClassifier"),
    "token-classification": ("texts", "EntityFinder"),
    "question-answering": ("texts", "QuestionAnswerer"),
    "image-classification": ("images", "ImageClassifier"),
    "image-feature-extraction": ("images", "ImageEmbedder"),
    "object-detection": ("images", "ObjectDetector"),
    "automatic-speech-recognition": ("speech", "Transcriber"),
    "audio-classification": ("speech", "AudioClassifier"),
    "text2text-generation": ("seq2seq", "TextWriter"),
    "summarization": ("seq2seq", "TextWriter"),
    "translation": ("seq2seq", "TextWriter"),
    "image-to-text": ("seq2seq", "ImageReader"),
}


def load(source: Source) -> Task:
    """The task's `loaded` is the library's own object: a pipeline, a SentenceTransformer or a CrossEncoder."""
    repository = Repository(source)
    if not repository.runs_code:
        # A file in the repository could otherwise stand in for a package that a library imports later.
        sys.path[:] = [folder for folder in sys.path if Path(folder).absolute() != Path(source["directory"]).absolute()]
    if source["onGpu"]:
        configure_gpu(source)
    module, name = TASKS.get(repository.task, ("pipelines", "OtherPipeline"))
    try:
        with repository.watching_weights():
            task: Task = getattr(importlib.import_module(f"{__name__}.{module}"), name)(repository)
            repository.refuse_unused_settings()
            task.warm_up()
    except Failure:
        raise
    except Exception as error:
        raise repository.load_failure(error) from error
    return task
