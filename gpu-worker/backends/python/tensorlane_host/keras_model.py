"""Serves a Keras file that TF.js cannot run, in Keras on TensorFlow."""

from __future__ import annotations

import ast
import builtins
import importlib
import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .known_answers import check_known_answers
from .model import DEFAULT_SIGNATURE, Array, Failure, Model, Source, Spec, Tensors
from .user_code import MAX_MESSAGE_CHARACTERS, import_file, place_of

# TensorFlow and Keras read these as they are imported.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ["KERAS_BACKEND"] = "tensorflow"
tf: Any = importlib.import_module("tensorflow")

# The keys under which an architecture names a class or a function.
NAMING_KEYS = ("class_name", "registered_name", "activation", "recurrent_activation", "function", "config")
GPU_FAULT = re.compile(
    r"CUDA_ERROR|CU(BLAS|DNN)_STATUS|cuDNN|DNN library|No algorithm worked|illegal memory", re.IGNORECASE
)


def load(source: Source) -> Model:
    name, python = Path(source["path"]).name, "{}.{}".format(*sys.version_info)
    if python not in source.get("pythons", [python]):
        needed = source["pythons"][0]
        raise Failure("precondition", f'"{name}" has a Lambda layer that needs Python {needed}, and this is {python}.')
    if source["onGpu"]:
        open_gpu(source)
    is_apart = source["kerasMajor"] < 3 and tuple(map(int, tf.__version__.split(".")[:2])) >= (2, 16)
    keras = importlib.import_module("tf_keras" if is_apart else "keras")
    # A Lambda layer is stored without the imports of the script that made it.
    vars(builtins).update(tf=tf, np=np, keras=keras, K=keras.backend)
    custom = custom_objects(source)
    try:
        return KerasModel(read(keras, source, custom), source)
    except (TypeError, ValueError, NameError, NotImplementedError) as error:
        # Keras quotes whole configs, and gives the cause last.
        reason = str(error).split("Exception encountered: ")[-1].split("Full object config")[0].strip()
        raise Failure(
            "invalid",
            f'Keras cannot load "{name}": {place_of(error)}{reason[:MAX_MESSAGE_CHARACTERS]} '
            "Each custom layer or function must be defined in a .py file beside the model.",
        ) from error


def open_gpu(source: Source) -> None:
    """This module has no `check_gpu`, since TensorFlow's memory can be limited only before its first use of the GPU."""
    gpus = tf.config.list_physical_devices("GPU")
    if not gpus:
        raise Failure("device", f"TensorFlow {tf.__version__} in Python finds no GPU.")
    tf.config.set_visible_devices(gpus[0], "GPU")
    # It then takes memory as it needs it, up to the limit.
    os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
    if "gpuBytes" in source:
        limit = tf.config.LogicalDeviceConfiguration(memory_limit=source["gpuBytes"] // 2**20)
        tf.config.set_logical_device_configuration(gpus[0], [limit])
    try:
        with tf.device("/GPU:0"):
            check_known_answers(convolve, lambda left, right: tf.matmul(left, right).numpy())
    except tf.errors.OpError as error:
        raise Failure(
            "busy" if isinstance(error, tf.errors.ResourceExhaustedError) else "device", error.message
        ) from error


def convolve(images: Array, filters: Array) -> Array:
    result: Array = tf.nn.conv2d(images.transpose(0, 2, 3, 1), filters.transpose(2, 3, 1, 0), 1, "VALID").numpy()
    return result.transpose(0, 3, 1, 2)


def custom_objects(source: Source) -> dict[str, Any]:
    """What the architecture names and a file beside the model defines. No other file is run."""
    wanted = set(names_in(source["architecture"]))
    found: dict[str, Any] = {}
    for file in sorted(Path(source["directory"]).glob("[!.]*.py")):
        statements = ast.parse(file.read_bytes(), str(file)).body
        defined = wanted & {each.name for each in statements if isinstance(each, (ast.ClassDef, ast.FunctionDef))}
        for name in sorted(defined & found.keys()):
            raise Failure(
                "invalid", f'"{name}" is defined in both {file.name} and {found[name].__module__}.py. Keep one.'
            )
        if defined:
            module = sys.modules.get(file.stem) or import_file(file)
            found.update({name: getattr(module, name) for name in defined})
    return found


def names_in(config: Any) -> Iterator[str]:
    """The classes and functions that a config names, but for those that it says are Keras's own."""
    if isinstance(config, dict):
        if not re.match(r"(tf_)?keras\b", str(config.get("module"))):
            # A registered name is PACKAGE>NAME.
            yield from (config[key].rpartition(">")[2] for key in NAMING_KEYS if isinstance(config.get(key), str))
        config = list(config.values())
    for part in config if isinstance(config, list) else []:
        yield from names_in(part)


def read(keras: Any, source: Source, custom: dict[str, Any]) -> Any:
    # Safe mode refuses Lambda layers. A model is trusted as code is, in every format.
    if hasattr(keras, "config") and hasattr(keras.config, "enable_unsafe_deserialization"):
        keras.config.enable_unsafe_deserialization()
    if source["weightsOnly"]:
        model = keras.models.model_from_json(json.dumps(source["architecture"]), custom)
        model.load_weights(source["path"])
        return model
    unsafe = {"safe_mode": False} if "safe_mode" in keras.models.load_model.__code__.co_varnames else {}
    return keras.models.load_model(source["path"], custom, compile=False, **unsafe)


class KerasModel(Model):
    def __init__(self, model: Any, source: Source) -> None:
        self.on_gpu = source["onGpu"]
        nest, self.inputs = inputs_of(model, source)

        def call(*flat: Any) -> dict[str, Any]:
            return outputs_by_name(model, model(tf.nest.pack_sequence_as(nest, flat), training=False))

        specs = [tf.TensorSpec([None if n < 0 else n for n in spec["shape"]], spec["dtype"]) for spec in self.inputs]
        self.function = tf.function(call).get_concrete_function(*specs)
        self.specs = specs
        outputs = [spec_of(name, tensor) for name, tensor in self.function.structured_outputs.items()]
        signature = {"name": DEFAULT_SIGNATURE, "inputs": self.inputs, "outputs": outputs}
        is_stateful = any(getattr(layer, "stateful", False) for layer in model._flatten_layers())
        self.signatures = [{**signature, "statefulOp": "RNN"} if is_stateful else signature]

    def run(self, signature: str, inputs: Tensors, outputs: Sequence[str]) -> Tensors:
        arrays = [inputs[spec["name"]] for spec in self.inputs]
        for spec, traced, array in zip(self.inputs, self.specs, arrays):
            if not traced.shape.is_compatible_with(array.shape):
                raise Failure("invalid", f'input "{spec["name"]}" must have shape {spec["shape"]}.')
        try:
            results = self.function(*(tf.constant(array, traced.dtype) for array, traced in zip(arrays, self.specs)))
            return {name: np.asarray(results[name]) for name in outputs}
        except tf.errors.OpError as error:
            # A traceback through Keras comes first.
            message = error.message.strip().split("\n\n")[-1][:MAX_MESSAGE_CHARACTERS]
            if isinstance(error, tf.errors.ResourceExhaustedError):
                raise Failure("busy", f"The model ran out of memory: {message}") from error
            if self.on_gpu and GPU_FAULT.search(message):
                raise Failure("device", message) from error
            raise Failure(
                "invalid" if isinstance(error, tf.errors.InvalidArgumentError) else "internal", message
            ) from error

    def device(self) -> str:
        return "GPU" if self.on_gpu else "CPU"


def inputs_of(model: Any, source: Source) -> tuple[Any, list[Spec]]:
    """The nest that the model is called with, and a spec for each of its leaves. Names are as TF.js gives them."""
    if getattr(model, "inputs", None):
        nest = model.inputs[0] if len(model.inputs) == 1 and type(model).__name__ == "Sequential" else model.input
        keys = sorted(nest) if isinstance(nest, dict) else [None] * len(model.inputs)
        return nest, [spec_of(key or tensor.name, tensor) for key, tensor in zip(keys, tf.nest.flatten(nest))]
    # A subclass of Model has no input layers. Its file has only the shapes that it was built for.
    built = (source["architecture"].get("build_config") or {}).get("input_shape")
    if "declared" in source and all("shape" in spec for spec in source["declared"]["inputs"]):
        specs: list[Spec] = source["declared"]["inputs"]
        if isinstance(built, dict):
            return {spec["name"]: 0 for spec in specs}, sorted(specs, key=lambda spec: spec["name"])
        return [0] * len(specs) if len(specs) > 1 else 0, specs
    if isinstance(built, list) and built and all(size is None or isinstance(size, int) for size in built):
        return 0, [{"name": "input", "dtype": "float32", "shape": [-1, *(size or -1 for size in built[1:])]}]
    raise Failure(
        "precondition",
        'The file does not say what the model takes. List its "inputs", with their shapes, and "outputs" under "load" '
        "in model.yaml.",
    )


def outputs_by_name(model: Any, result: Any) -> dict[str, Any]:
    tensors = tf.nest.flatten(result)
    if isinstance(result, dict):
        names = [key for key in sorted(result) for _ in tf.nest.flatten(result[key])]
    elif type(model).__name__ == "Sequential":
        names = [model.layers[-1].name] * len(tensors)
    else:
        names = list(getattr(model, "output_names", None) or [])
        names = names if len(names) == len(tensors) else ["output"] * len(tensors)
    # As Keras does, the later outputs of one layer are numbered.
    numbered = [f"{name}_{names[:at].count(name)}" if name in names[:at] else name for at, name in enumerate(names)]
    return {
        name: tf.cast(each, tf.float32) if each.dtype == tf.bfloat16 else each for name, each in zip(numbered, tensors)
    }


def spec_of(name: str, tensor: Any) -> Spec:
    spec: Spec = {"name": name, "dtype": tf.as_dtype(tensor.dtype).name}
    shape = tf.TensorShape(tensor.shape)
    return spec if shape.rank is None else {**spec, "shape": [-1 if size is None else size for size in shape]}
