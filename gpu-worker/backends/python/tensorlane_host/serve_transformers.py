"""Runs the server of `transformers serve` for one model, on a Unix socket. The worker's side is transformers-serve.ts.

Its own command listens only on TCP, cannot count a prompt's tokens, writes on past the end of the context, and lets a
request set only those sampling settings that the model's generation_config.json has.
"""

import json
import sys
from typing import Any

import transformers
import uvicorn
from fastapi import HTTPException
from jinja2 import TemplateError
from transformers.cli.serving.chat_completion import ChatCompletionHandler
from transformers.cli.serving.completion import CompletionHandler
from transformers.cli.serving.model_manager import ModelLoader, ModelManager
from transformers.cli.serving.server import build_server
from transformers.cli.serving.utils import GenerationState, freeze_garbage_collector, prompt_length

from .sampling import skip_unused_steps

# Attention on a CPU takes memory for each pair of a step's tokens and the cached ones, so steps are kept short.
# At half this length, eight short chats that come together need two steps, and 3% fewer tokens are written.
STEP_TOKENS = 512


class SamplingLoader(ModelLoader):  # type: ignore[misc]
    def load_model_and_processor(self, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        model, processor = super().load_model_and_processor(*args, **kwargs)
        # A batch gets a step for each setting that is not neutral here. Every request brings its own values.
        model.generation_config.update(do_sample=True, temperature=0.5, top_k=1, top_p=0.5)
        skip_unused_steps()
        return model, processor


def can_batch(config: Any) -> bool:
    """A model with its own code for attention, or with layers of other kinds, would not use the batch's paged cache."""
    model_class = getattr(transformers, config.architectures[0], None)
    layers = set(getattr(config, "layer_types", None) or [])
    is_paged = getattr(model_class, "_supports_attention_backend", False)
    return is_paged and layers <= {"full_attention", "sliding_attention"}


def serve(settings: dict[str, Any]) -> None:
    directory = settings["directory"]
    loader = SamplingLoader(device="cpu", dtype=settings["dtype"], trust_remote_code=settings["trustRemoteCode"])
    config, _ = loader.load_config(directory)
    batching = transformers.ContinuousBatchingConfig(
        page_size=settings["blockTokens"],
        num_blocks=settings["blocks"],
        max_batch_tokens=STEP_TOKENS,
        auto_switch_to_flash=False,
    )
    state = GenerationState(can_batch(config), cb_config=batching, max_model_len=settings["contextTokens"])
    manager = ModelManager(loader, state, force_model=directory)
    engine = manager.get_engine(None)
    stream = engine.generate_streaming

    def stream_within_context(inputs: dict[str, Any], limits: dict[str, Any], **options: Any) -> Any:
        # The handler keeps `limits`, and reads from it whether the answer was cut short.
        limits["max_new_tokens"] = min(limits["max_new_tokens"], state.max_model_len - prompt_length(inputs))
        return stream(inputs, limits, **options)

    engine.generate_streaming = stream_within_context
    chat = ChatCompletionHandler(manager, state)
    app = build_server(manager, chat, CompletionHandler(manager, state), None, None, None)

    async def tokenize(body: dict[str, Any]) -> dict[str, int]:
        """As vLLM's route of this name."""
        if "messages" not in body:
            special = body.get("add_special_tokens", True)
            inputs = await chat.run_in_thread(engine.processor, text=body["prompt"], add_special_tokens=special)
        else:
            try:
                inputs = await chat.run_in_thread(chat.render_messages, engine, body["messages"], body)
            except (TemplateError, TypeError) as error:
                raise HTTPException(400, f"The chat template cannot take these messages: {error}") from error
        return {"count": prompt_length(inputs), "max_model_len": state.max_model_len}

    app.post("/tokenize")(tokenize)
    freeze_garbage_collector()
    uvicorn.run(app, uds=settings["socket"], log_level="warning")


if __name__ == "__main__":
    serve(json.loads(sys.argv[1]))
