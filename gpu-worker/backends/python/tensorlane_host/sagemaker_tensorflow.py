"""
Runs the handlers of SageMaker's TensorFlow Serving container.

They post to `context.rest_uri` and wait, while the SavedModel is in the server's own process. So a call runs on a
thread. When it posts, the run ends with that request as its `tfs_request`, and the server's `resume` brings the reply.
"""

from __future__ import annotations

import importlib
import io
import threading
from collections.abc import Sequence
from pathlib import Path
from queue import SimpleQueue
from types import ModuleType, SimpleNamespace
from typing import Any

from .model import Failure, Model, Source, Tensors, strings
from .sagemaker import INVOCATIONS, Handlers, import_handlers, string_specs, types_named_by
from .sagemaker_defaults import Response
from .user_code import add_folder

# No socket is ever opened for this address.
ORIGIN = "http://tensorflow-serving.invalid/"
REST_URI = f"{ORIGIN}v1/models/model:predict"
TFS_REQUEST = "tfs_request"

requests: Any = importlib.import_module("requests")


class TensorFlowHandlers(Handlers):
    def __init__(self, code: ModuleType) -> None:
        self.code = code
        handler = getattr(code, "handler", None)
        if handler is None and not (hasattr(code, "input_handler") and hasattr(code, "output_handler")):
            raise Failure(
                "precondition", "code/inference.py must have handler, or both input_handler and output_handler."
            )
        self.handler = handler or self.call_both
        self.reads = types_named_by(handler or code.input_handler)

    def call_both(self, data: io.BytesIO, context: SimpleNamespace) -> Any:
        request = self.code.input_handler(data, context)
        body = request.encode() if isinstance(request, str) else request
        return self.code.output_handler(requests.post(context.rest_uri, data=body), context)

    def invoke(self, body: bytes, content_type: str, accept: str, attributes: str) -> Response:
        context = SimpleNamespace(
            **dict.fromkeys(("model_name", "model_version", "method", "grpc_port", "channel")),
            rest_uri=REST_URI,
            custom_attributes=attributes or None,
            request_content_type=content_type,
            accept_header=accept,
            content_length=len(body),
        )
        data, mimetype = self.handler(io.BytesIO(body), context)
        return Response(data, mimetype=mimetype)


class PausingModel(Model):
    def __init__(self, handlers: TensorFlowHandlers) -> None:
        self.handlers = handlers
        outputs = [*INVOCATIONS["outputs"], *handlers.signatures[0]["outputs"], *string_specs(TFS_REQUEST)]
        self.nothing = {spec["name"]: strings([]) for spec in outputs}
        self.signatures = [
            *({**each, "outputs": [*each["outputs"], *string_specs(TFS_REQUEST)]} for each in handlers.signatures),
            {"name": "resume", "inputs": string_specs("status", "body"), "outputs": outputs},
        ]
        self.events: SimpleQueue[Tensors | BaseException] = SimpleQueue()
        self.replies: SimpleQueue[Tensors] = SimpleQueue()
        self.is_paused = False
        # A handler may post from several threads, and each must get its own reply.
        self.posting = threading.Lock()

    def run(self, signature: str, inputs: Tensors, outputs: Sequence[str]) -> Tensors:
        if signature != "resume":
            threading.Thread(target=self.call, args=(signature, inputs), daemon=True).start()
        elif self.is_paused:
            self.replies.put(inputs)
        else:
            raise Failure("unavailable", "Python was restarted in the middle of this request.")
        event = self.events.get()
        self.is_paused = isinstance(event, dict) and TFS_REQUEST in event
        if isinstance(event, BaseException):
            raise event
        return {**self.nothing, **event}

    def call(self, signature: str, inputs: Tensors) -> None:
        try:
            self.events.put(self.handlers.run(signature, inputs, ()))
        except BaseException as error:  # noqa: BLE001
            self.events.put(error)

    def send(self, request: Any, **_options: Any) -> Any:
        """The one method of a transport adapter of `requests`."""
        if request.url != REST_URI:
            raise Failure("internal", f"inference.py called {request.url}, but only context.rest_uri is served.")
        body = request.body.read() if hasattr(request.body, "read") else request.body or b""
        with self.posting:
            self.events.put({TFS_REQUEST: strings([body.encode() if isinstance(body, str) else bytes(body)])})
            reply = self.replies.get()
        response = requests.Response()
        response.status_code, response.raw = int(reply["status"][0]), io.BytesIO(reply["body"][0])
        response.url, response.request, response.encoding = request.url, request, "utf-8"
        response.headers["Content-Type"] = "application/json"
        return response


def load(source: Source) -> Model:
    add_folder(Path(source["path"]).parent / "lib")
    model = PausingModel(TensorFlowHandlers(import_handlers(source)))
    usual_adapter = requests.Session.get_adapter
    requests.Session.get_adapter = lambda session, url: model if url.startswith(ORIGIN) else usual_adapter(session, url)
    return model
