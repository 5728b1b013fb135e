"""Runs a `TritonPythonModel` as Triton's Python backend does. triton-model.ts describes how requests are packed."""

from __future__ import annotations

import ast
import asyncio
import importlib
import inspect
import json
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from . import triton_utils as utils
from .model import DEFAULT_SIGNATURE, Failure, Model, Source, Tensors, dtype_of, strings
from .triton_utils import Config, InferenceRequest, InferenceResponse, Tensor, TritonModelException
from .user_code import add_folder, failure_of, folder_of, folders, place_of

FINALIZE = "finalize"

# What a model with no config.pbtxt starts from.
EMPTY_CONFIG = (
    '{"platform": "", "max_batch_size": 0, "input": [], "output": [], "instance_group": [], "parameters": {}}'
)

# The functions of `triton_python_backend_utils` that a model cannot have here, each with the remedy.
UNSUPPORTED = {
    "exec": utils.CALL_REMEDY,
    "async_exec": utils.CALL_REMEDY,
    "load_model": "Use the repository's routes",
    "unload_model": "Use the repository's routes",
    "is_model_ready": "Use the route /v2/models/NAME/ready",
    "set_release_flags": "Answer each request in one call of execute",
}


def load(source: Source) -> Model:
    folder, number = Path(source["modelFolder"]), str(source["version"]["number"])
    file = Path(source["path"]).relative_to(source["directory"])
    sys.modules["triton_python_backend_utils"] = utils
    utils.model_dir = str((folder / number / file).parent)
    # As in Triton, the version's folder is a package, and the modules in it and beside it can be imported by name.
    add_folder(utils.model_dir)
    folders.append(folder)
    sys.path.append(str(folder))
    module = importlib.import_module(".".join([number, *file.with_suffix("").parts]))
    refuse_unsupported()
    if not hasattr(getattr(module, "TritonPythonModel", None), "execute"):
        raise Failure("precondition", f"{file} has no class TritonPythonModel with a method execute.")

    config = completed_config(module.TritonPythonModel, source, str(file))
    instances = [(group, index) for group in config["instance_group"] for index in range(group["count"])]
    group, index = instances[source["instance"]]
    model = TritonModel(module.TritonPythonModel(), config, f"{group['name']}_{index}")
    if hasattr(model.instance, "initialize"):
        arguments = {
            "model_config": json.dumps(config),
            "model_instance_kind": group["kind"].removeprefix("KIND_"),
            "model_instance_name": model.name,
            "model_instance_device_id": "0",
            "model_repository": str(folder),
            "model_version": number,
            "model_name": config["name"],
        }
        model.instance.initialize(arguments)
        refuse_unsupported()
    return model


class TritonModel(Model):
    def __init__(self, instance: Any, config: Config, name: str) -> None:
        self.instance, self.name = instance, name
        self.loop = asyncio.new_event_loop()
        signature = {
            "name": DEFAULT_SIGNATURE,
            "inputs": [spec_of(each, config) for each in config["input"] if not each.get("optional")],
            "outputs": [spec_of(each, config) for each in config["output"]],
            "runsUserCode": True,
            "takesDetails": True,
            "maxRows": config["max_batch_size"] or 1,
        }
        if optional := [spec_of(each, config) for each in config["input"] if each.get("optional")]:
            signature["optionalInputs"] = optional
        self.signatures = [signature, {"name": FINALIZE, "inputs": [], "outputs": [], "tritonConfig": config}]

    def run(self, signature: str, inputs: Tensors, outputs: Sequence[str]) -> Tensors:
        if signature == FINALIZE:
            getattr(self.instance, "finalize", lambda: None)()
            return {}
        heads = json.loads(inputs["requests"][0])
        requests = [
            InferenceRequest(
                inputs=[Tensor(name, inputs[f"{index}/{name}"]) for name in head["inputs"]],
                requested_output_names=head["outputs"],
                request_id=head["id"],
                parameters=head["parameters"],
            )
            for index, head in enumerate(heads)
        ]
        tensors: Tensors = {}
        results = []
        for index, response in enumerate(self.execute(requests)):
            if error := response.error():
                results.append({"error": {"code": error.code().name, "message": error.message()}})
                continue
            results.append({"parameters": json.loads(response.parameters())})
            wanted = (each for each in response.output_tensors() if each.name() in heads[index]["outputs"])
            tensors.update({f"{index}/{each.name()}": each.as_numpy() for each in wanted})
        return {**tensors, "responses": strings([json.dumps(results).encode()])}

    def execute(self, requests: list[InferenceRequest]) -> list[InferenceResponse]:
        """As in Triton, an exception of any class fails the whole list, and is the model's fault."""
        try:
            returned = self.instance.execute(list(requests))
            if inspect.iscoroutine(returned):
                returned = self.loop.run_until_complete(returned)
            return responses_to(requests, returned)
        except Exception as error:
            if failure_of(error).kind == "device":
                raise
            traceback.print_exc()
            place = place_of(error).removesuffix(": ")
            reason = f"{type(error).__name__}: {error}\n\nAt:\n  {place}" if place else str(error)
            message = f"Failed to process the request(s) for model '{self.name}', message: {reason}"
            raise Failure("internal", message) from error


def responses_to(requests: list[InferenceRequest], returned: Any) -> list[InferenceResponse]:
    """Checks what `execute` returned, in Triton's words, and waits for the responses that it sends instead."""
    responses = [None] * len(requests) if returned is None else returned
    if not isinstance(responses, list):
        raise TritonModelException(f"Expected a list in the execute return, found type '{type(returned)}'.")
    if len(responses) != len(requests):
        raise TritonModelException(
            "Number of InferenceResponse objects do not match the number of InferenceRequest objects. "
            f"InferenceRequest(s) size is:{len(requests)}, and InferenceResponse(s) size is:{len(responses)}"
        )
    checked = []
    for request, response in zip(requests, responses):
        if response is None and request.sender is not None:
            request.sender.finished.wait()
            response = request.sender.response
        if not isinstance(response, InferenceResponse):
            raise TritonModelException(
                "Expected an 'InferenceResponse' object in the execute function return list, "
                f"found type '{type(response)}'."
            )
        checked.append(response)
    return checked


def completed_config(model_class: Any, source: Source, filename: str) -> Config:
    """config.pbtxt, with what Triton fills in and what the model's `auto_complete_config` adds."""
    name = source["version"]["name"]
    config: Config = source.get("tritonConfig") or json.loads(EMPTY_CONFIG)
    config.update(name=name, backend="python", default_model_filename=filename)
    config.setdefault("version_policy", {"latest": {"num_versions": 1}})
    if hasattr(model_class, "auto_complete_config"):
        completed = model_class.auto_complete_config(utils.ModelConfig(json.dumps(config)))
        if not isinstance(completed, utils.ModelConfig):
            raise Failure("precondition", "auto_complete_config must return the ModelConfig that it was given.")
        config = completed.as_dict()

    config["instance_group"] = config["instance_group"] or [{"name": name}]
    for index, group in enumerate(config["instance_group"]):
        # A model must not be told of a GPU that it has not been given.
        on_gpu = source["onGpu"] and group.get("kind") not in ("KIND_CPU", "KIND_MODEL")
        kind = "KIND_GPU" if on_gpu else "KIND_MODEL" if group.get("kind") == "KIND_MODEL" else "KIND_CPU"
        group.update(name=group.get("name") or f"{name}_{index}", count=max(1, group.get("count", 1)))
        group.update(kind=kind, gpus=[0] if on_gpu else [])
    if not config["input"] and not config["output"]:
        remedy = "List them in a config.pbtxt beside the version folders, or in auto_complete_config."
        raise Failure("precondition", f"{filename} is a Triton model with no inputs or outputs. {remedy}")
    return config


def spec_of(tensor: Config, config: Config) -> dict[str, Any]:
    """An input or output of the config, in the shape that the model sees."""
    name, data_type = tensor["name"], tensor["data_type"]
    if data_type not in utils.TRITON_STRING_TO_NUMPY:
        allowed = ", ".join(utils.TRITON_STRING_TO_NUMPY)
        raise Failure("precondition", f"'{name}' has data_type {data_type}, but a model in Python takes {allowed}.")
    if not tensor["dims"]:
        raise Failure("precondition", f"'{name}' must specify 'dims', in config.pbtxt or in auto_complete_config.")
    dims = tensor["reshape"]["shape"] if "reshape" in tensor else tensor["dims"]
    dtype = dtype_of(np.empty(0, utils.TRITON_STRING_TO_NUMPY[data_type]))
    return {"name": name, "dtype": dtype, "shape": [-1, *dims] if config["max_batch_size"] else dims}


def refuse_unsupported() -> None:
    """Reads the user's files that have been imported, so that a call which would fail each request fails the load."""
    for module in list(sys.modules.values()):
        # `getattr` would have a lazy module import all that it stands for.
        file = inspect.getattr_static(module, "__file__", None)
        folder = folder_of(file) if isinstance(file, str) and file.endswith(".py") else None
        if folder is None:
            continue
        for line, name in unsupported_calls(ast.parse(Path(str(file)).read_bytes())):
            what = f"{name}, a call to another model," if name.endswith("exec") else name
            place = f"{Path(str(file)).relative_to(folder)}, line {line}"
            raise Failure("unsupported", f"{place}: {what} is not supported. {UNSUPPORTED[name]}.")


def unsupported_calls(tree: ast.AST) -> Iterator[tuple[int, str]]:
    """Other libraries have a `load_model` or an `exec` too, so a name alone is not enough."""
    nodes = list(ast.walk(tree))
    imports = [node for node in nodes if isinstance(node, ast.alias) and node.name == "triton_python_backend_utils"]
    aliases = {node.asname or node.name for node in imports}
    calls = [node.func for node in nodes if isinstance(node, ast.Call)]
    builds_requests = any(ast.unparse(call).split(".")[-1] == "InferenceRequest" for call in calls)
    for call in calls:
        if not isinstance(call, ast.Attribute) or call.attr not in UNSUPPORTED:
            continue
        is_method = call.attr == "set_release_flags" or (call.attr.endswith("exec") and builds_requests)
        if is_method or ast.unparse(call.value) in aliases:
            yield call.lineno, call.attr
