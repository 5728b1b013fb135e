"""The tasks of sound: speech to text, and classes."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from ..json_values import encode
from ..model import Array, Failure, Tensors
from .media import read_audio, sample_audio
from .repository import Repository
from .task import Classifier, Row, Task, json_output, text_in

SAMPLES = ({"audio": sample_audio()},)
CHOICES = {"timestamps": ("segment", "word"), "task": ("transcribe", "translate")}
# A model other than Whisper reads a whole recording at once, in memory that grows with the square of its length.
LONGEST_WHOLE_SECONDS = 60
CHUNK_SECONDS = 30
# The convolutions at the start of a model need some samples to run over.
SHORTEST_SECONDS = 0.1
# A model that times only words gets a new segment after a pause of this length.
PAUSE_SECONDS = 0.5
# Whisper reads so many tokens of a prompt, from its end, and writes up to this many of its own before the text.
WHISPER_PROMPT_TOKENS = 223
WHISPER_START_TOKENS = 4
# The pipeline's own limit for each 30 seconds.
WHISPER_NEW_TOKENS = 256


def padded(samples: Array, rate: int) -> Array:
    return np.pad(samples, (0, max(0, int(SHORTEST_SECONDS * rate) - len(samples))))


class AudioClassifier(Classifier):
    takes = "audio"
    samples = SAMPLES

    def classify(self, rows: list[Row]) -> list[list[dict[str, Any]]]:
        rate = self.loaded.feature_extractor.sampling_rate
        return [self.loaded(padded(read_audio(row["audio"], rate), rate), **self.options) for row in rows]


class Transcriber(Task):
    takes = "audio"
    gives = ("transcript",)
    samples = SAMPLES
    optional_inputs = ("language", "prompt", "timestamps", "task")

    def __init__(self, repository: Repository) -> None:
        super().__init__(repository)
        self.loaded = repository.pipeline()
        self.outputs = [json_output("transcript")]
        self.rate: int = self.loaded.feature_extractor.sampling_rate
        self.is_whisper = self.loaded.model.config.model_type == "whisper"
        parameters = repository.take_parameters()
        self.options = {**parameters.pop("generate_kwargs", {}), **parameters}
        timestamps = self.options.pop("return_timestamps", None)
        if timestamps:
            self.options["timestamps"] = "segment" if timestamps is True else timestamps
        # What stands in for an optional input that a call leaves out.
        self.defaults = {name: self.options.pop(name) for name in self.optional_inputs if name in self.options}
        if not self.loaded.model.can_generate() or self.loaded.type.startswith("ctc"):
            repository.parameters = {key: None for key in self.options if not key.endswith("_length_s")}

    def answer(self, rows: list[Row]) -> Tensors:
        return {"transcript": encode([self.transcribe(row) for row in rows])}

    def transcribe(self, row: Row) -> dict[str, Any]:
        asked = {**self.defaults, **{name: text_in(row, name) for name in self.optional_inputs if name in row}}
        for name, choices in CHOICES.items():
            if asked.get(name, choices[0]) not in choices:
                raise Failure(
                    "invalid", f'Input "{name}" is {json.dumps(asked[name])[:100]}. Use {" or ".join(choices)}.'
                )
        samples = read_audio(row["audio"], self.rate)
        seconds = len(samples) / self.rate
        options = self.whisper_options(asked, len(samples)) if self.is_whisper else self.other_options(asked, seconds)
        result = self.loaded(padded(samples, self.rate), **{**options, **self.options})

        transcript = {"text": result["text"], "duration": round(seconds, 3)}
        chunks = result.get("chunks", [])
        language = next((chunk["language"] for chunk in chunks if chunk.get("language")), options.get("language"))
        if getattr(getattr(self.loaded.model, "generation_config", None), "is_multilingual", None) is False:
            language = "en"
        if language is not None:
            transcript["language"] = TO_LANGUAGE_CODE.get(language, language)
        if "timestamps" in asked:
            timed = [{"text": chunk["text"], "timestamp": within(chunk["timestamp"], seconds)} for chunk in chunks]
            transcript["chunks"] = timed if self.is_whisper or asked["timestamps"] == "word" else segments_of(timed)
        return transcript

    def whisper_options(self, asked: dict[str, str], samples: int) -> dict[str, Any]:
        model = self.loaded.model
        # Past 30 seconds, Whisper goes on from the last time that it wrote, so it has to write times.
        needs_times = "timestamps" in asked or samples > self.loaded.feature_extractor.n_samples
        options: dict[str, Any] = {"return_timestamps": "word" if asked.get("timestamps") == "word" else needs_times}
        if asked.get("timestamps") == "word" and not getattr(model.generation_config, "alignment_heads", None):
            raise Failure("invalid", 'This model cannot time words, since it has no alignment_heads. Use "segment".')
        options.update(self.language_options(asked))
        if "prompt" in asked:
            ids = self.loaded.tokenizer.get_prompt_ids(asked["prompt"], return_tensors="pt")
            kept = ids[[0, *range(max(1, len(ids) - WHISPER_PROMPT_TOKENS), len(ids))]]
            room = model.config.max_target_positions - len(kept) - WHISPER_START_TOKENS
            options.update(prompt_ids=kept.to(model.device), max_new_tokens=min(WHISPER_NEW_TOKENS, room))
        return options

    def language_options(self, asked: dict[str, str]) -> dict[str, Any]:
        known = [token.strip("<|>") for token in getattr(self.loaded.model.generation_config, "lang_to_id", None) or []]
        given = asked.get("language", "").lower()
        language = TO_LANGUAGE_CODE.get(given, given.partition("-")[0])
        if not known:
            # A model for English alone refuses to be told even that.
            if language in ("", "en") and asked.get("task") != "translate":
                return {}
            raise Failure("invalid", 'This model has no choice of language. Leave out "language" and "task".')
        if language and language not in known:
            raise Failure("invalid", f'Input "language" is {json.dumps(given)[:100]}. Use one of: {", ".join(known)}.')
        chosen = {"language": language, "task": asked.get("task")}
        return {"return_language": True, **{name: value for name, value in chosen.items() if value}}

    def other_options(self, asked: dict[str, str], seconds: float) -> dict[str, Any]:
        follows = {"timestamps"} if self.loaded.type != "seq2seq" else set()
        for name, value in asked.items():
            if name not in follows and (name, value) != ("task", "transcribe"):
                raise Failure("invalid", f'This model cannot follow "{name}", which is for Whisper. Leave it out.')
        options: dict[str, Any] = {"return_timestamps": "word"} if "timestamps" in asked else {}
        return {**options, "chunk_length_s": CHUNK_SECONDS} if seconds > LONGEST_WHOLE_SECONDS else options


def within(timestamp: tuple[float | None, float | None], seconds: float) -> list[float]:
    """Whisper gives no end for speech that the recording cuts off, and may give a time past the recording's end."""
    start, end = timestamp
    return [round(min(float(time), seconds), 3) for time in (start or 0, seconds if end is None else end)]


def segments_of(words: list[dict[str, Any]]) -> list[dict[str, Any]]:
    segments: list[dict[str, Any]] = []
    for word in words:
        start, end = word["timestamp"]
        last = segments[-1] if segments else None
        if last and start - last["timestamp"][1] < PAUSE_SECONDS and end - last["timestamp"][0] <= CHUNK_SECONDS:
            last.update(text=f"{last['text']} {word['text']}", timestamp=[last["timestamp"][0], end])
        else:
            segments.append(dict(word))
    return segments
