"""A repository's folder, with the owner's settings for it, and the loading of its models."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

from ..model import Failure, Source
from ..torch_model import GPU
from ..torch_program import failure_for

RUN_CODE = 'To run that code, give --trust-remote-code, or set "load: {run_code: true}" in model.yaml.'
# For a tokenizer that states no limit, beside a model that has none.
USUAL_MAX_TOKENS = 512
# Transformers writes 1e30 for "no limit".
NO_LIMIT = 10**9


class Repository:
    def __init__(self, source: Source) -> None:
        self.path: str = source["path"]
        self.task: str = source["task"]
        self.runs_code = bool(source.get("runCode"))
        self.device = GPU if source["onGpu"] else "cpu"
        # Half precision is slow on a CPU, and its rounding makes an answer depend on its batch.
        precision = source.get("precision") if source["onGpu"] else "fp32"
        self.dtype = {"fp32": torch.float32, "fp16": torch.float16}.get(precision or "", "auto")
        # These two hold what model.yaml sets and the task has not taken yet.
        self.steps = {name: dict(step or {}) for name, step in source.get("steps", {}).items()}
        self.parameters: dict[str, Any] = dict(source.get("parameters", {}))
        self.steps_taken: set[str] = set()
        # The weights that a loaded model has and the files lack.
        self.missing: list[str] = []

    def setting(self, key: str, default: Any = None, *, parameter: str = "") -> Any:
        """Takes a setting such as `classes.top`, or the pipeline's `parameter` that means the same."""
        step, _, name = key.partition(".")
        self.steps_taken.add(step)
        return self.steps.get(step, {}).pop(name, self.parameters.pop(parameter, default))

    def accept(self, parameter: str, value: Any) -> None:
        """Takes a parameter if it asks for what the task does in any case."""
        if self.parameters.get(parameter) == value:
            del self.parameters[parameter]

    def take_parameters(self) -> dict[str, Any]:
        """Takes all that are left, for a library that refuses those which it does not know."""
        taken, self.parameters = self.parameters, {}
        return taken

    def refuse_unused_settings(self) -> None:
        unused = [name for name in self.steps if name not in self.steps_taken]
        unused += [f"{name}.{key}" for name, step in self.steps.items() if name in self.steps_taken for key in step]
        unused += [f"parameters.{key}" for key in self.parameters]
        if unused:
            problem = f"model.yaml sets {', '.join(unused)}, which a Hugging Face model for {self.task} has no use for"
            raise Failure("precondition", f'{problem}. Remove that, or choose another task with "task".')

    def read_json(self, name: str) -> Any:
        file = Path(self.path, name)
        return json.loads(file.read_bytes()) if file.exists() else {}

    def pipeline(self) -> Any:
        return transformers.pipeline(
            self.task, self.path, device=self.device, dtype=self.dtype, trust_remote_code=self.runs_code
        )

    def model(self, auto_class: Any) -> Any:
        model = auto_class.from_pretrained(self.path, dtype=self.dtype, trust_remote_code=self.runs_code)
        return model.to(self.device)

    def processor(self, auto_class: Any) -> Any:
        return auto_class.from_pretrained(self.path, trust_remote_code=self.runs_code)

    def limit_tokens(self, tokenizer: Any, model: Any, parameter: str = "max_length") -> int:
        """Makes the tokenizer cut texts where the model's positions end, or where the owner says. Returns that length."""
        positions = positions_of(model)
        wanted: int | None = self.setting("text.max_length", parameter=parameter)
        if wanted and positions and wanted > positions:
            raise Failure(
                "precondition", f"model.yaml: max_length is {wanted}, but the model reads {positions} tokens."
            )
        stated = [size for size in (tokenizer.model_max_length, positions) if size and 0 < size < NO_LIMIT]
        length: int = wanted or min(stated, default=USUAL_MAX_TOKENS)
        tokenizer.model_max_length = length
        return length

    @contextlib.contextmanager
    def watching_weights(self) -> Iterator[None]:
        """
        Transformers fills the weights that a checkpoint lacks with random numbers. Many repositories lack some that
        are never used, so a model is refused only if it runs such a layer within this block.
        """
        base = transformers.PreTrainedModel
        own = base.__dict__["from_pretrained"]
        hooks = []

        def from_pretrained(model_class: Any, /, *args: Any, output_loading_info: bool = False, **kwargs: Any) -> Any:
            model, info = own.__func__(model_class, *args, output_loading_info=True, **kwargs)
            self.missing += info["missing_keys"]
            for name, layer in model.named_modules():
                lacks = any(f"{name}.{key}" in info["missing_keys"] for key, _ in layer.named_parameters(recurse=False))
                # An encoder runs its pooler whether or not anything reads the result.
                if lacks and next(layer.children(), None) is None and "pooler" not in name:
                    hooks.append(layer.register_forward_pre_hook(lambda *_, name=name: self.refuse_layer(name)))
            return (model, info) if output_loading_info else model

        base.from_pretrained = classmethod(from_pretrained)
        try:
            yield
        finally:
            base.from_pretrained = own
            for hook in hooks:
                hook.remove()

    def refuse_layer(self, name: str) -> None:
        problem = f'The repository has no weights for layer "{name}", so its answers for {self.task} would be random.'
        remedy = 'Use a model that was trained for this task, or set "task" in model.yaml to the one that it was.'
        raise Failure("precondition", f"{problem} {self.remedy_for_code() or remedy}")

    def load_failure(self, error: Exception) -> Failure:
        failure = failure_for(error, self.device, "invalid")
        if failure.kind != "invalid":
            return failure
        remedy = "If it needs another version of a library, or a further package, name that in requirements.txt."
        problem = f"transformers {transformers.__version__} cannot run the repository for {self.task}: {failure}"
        return Failure("precondition", f"{problem} {self.remedy_for_code() or remedy}")

    def remedy_for_code(self) -> str:
        """Empty for a repository that names no code of its own."""
        configs = [
            self.read_json(name) for name in ("config.json", "tokenizer_config.json", "preprocessor_config.json")
        ]
        modules = [module["type"] for module in self.read_json("modules.json")]
        mapped = json.dumps([each[key] for each in configs for key in ("auto_map", "custom_pipelines") if key in each])
        if mapped == "[]" and all(module.startswith("sentence_transformers.") for module in modules):
            return ""
        if not self.runs_code:
            return f"The repository brings code of its own. {RUN_CODE}"
        if "--" in mapped:
            return (
                "Its auto_map names code in another repository, which a worker does not fetch. Copy those files into "
                'the folder, and remove "ORG/NAME--" from auto_map.'
            )
        return ""


def positions_of(model: Any) -> int | None:
    """How many tokens a model has positions for, if they are limited."""
    size: int | None = getattr(model.config, "max_position_embeddings", None)
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    # RoBERTa and its kin number their positions from the one after the padding's.
    padding = getattr(table, "padding_idx", None)
    if size is None or size <= 0:
        return None
    return size if padding is None else size - int(padding) - 1
