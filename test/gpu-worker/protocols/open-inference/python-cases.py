"""Calls the models of test/fixtures/triton-python with tritonclient, and prints each outcome.

Its arguments are `http` or `grpc`, and the server's address.
"""

import importlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

PROTOCOL, ADDRESS = sys.argv[1:]
triton = importlib.import_module(f"tritonclient.{PROTOCOL}")

CODES = ["UNKNOWN", "INTERNAL", "NOT_FOUND", "INVALID_ARG", "UNAVAILABLE", "UNSUPPORTED", "ALREADY_EXISTS", "CANCELLED"]
FAULTS = [
    *["error", "ValueError", "TritonModelException", "too few responses", "no list", "no response", "unicode array"],
    *["another type", "another shape", "an output left out", "an output too many", "sender", "none"],
]


def infer(model, arrays, outputs=(), **options):
    inputs = [
        triton.InferInput(name, list(each.shape), np_to_triton_dtype(each.dtype)) for name, each in arrays.items()
    ]
    for tensor, array in zip(inputs, arrays.values()):
        tensor.set_data_from_numpy(array)
    wanted = [triton.InferRequestedOutput(name) for name in outputs] or None
    try:
        with triton.InferenceServerClient(ADDRESS) as client:
            result = client.infer(model, inputs, outputs=wanted, **options)
    except InferenceServerException as error:
        return {"status": error.status(), "error": error.message()}
    response = result.get_response(as_json=True) if PROTOCOL == "grpc" else result.get_response()
    return {each["name"]: describe(result.as_numpy(each["name"])) for each in response["outputs"]}


def describe(array):
    values = [each.decode() for each in array.flat] if array.dtype == object else array.ravel().tolist()
    return {"type": str(array.dtype), "shape": array.shape, "values": values}


def texts(*values):
    return {"text": np.array([[value.encode()] for value in values], object)}


def floats(*rows):
    return np.array(rows, np.float32)


def fault(name, **options):
    return infer("faults", {"fault": np.array([name.encode()], object)}, **options)


def together(*arrays):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda x: infer("gather", {"x": x}), arrays))


scaled = {**texts("one two", "é\0"), "scale": floats([2], [0.5])}
x = {"x": np.array([2**62 + 1, -1])}
parameters = {"word": "猫", "count": -3, "flag": True}
outcomes = {
    "strings": infer("words", texts("one two", "é\0")),
    "an optional input": infer("words", scaled, ["counts"]),
    "too many rows": infer("words", texts(*"abcde")),
    "no config": infer("completed", {"x": floats([1, 2], [3, 4])}),
    "too many rows for a completed config": infer("completed", {"x": floats(*[[1, 2]] * 5)}),
    "the wrong shape for a completed config": infer("completed", {"x": floats([1, 2, 3])}),
    "facts": infer("facts", x),
    "facts of a request": infer("facts", x, ["facts"], request_id="é7", parameters=parameters, timeout=9_000_000),
    "an ensemble": infer("pipeline", texts("one two", "three")),
    "an ensemble with more": infer("pipeline", scaled, request_id="7", parameters={"unit": "cm "}),
    "an ensemble with no batch dimension": infer("single", {"text": np.array([b"one two"], object)}),
    "an ensemble's error": infer("pipeline", texts("")),
    "an output that is asked for and left out": fault("an output left out", outputs=["y", "z"]),
    **{name: fault(name) for name in CODES + FAULTS},
    # The four rows fill a batch, so `execute` gets them as one list however they arrive.
    **dict(zip(["two rows", "a bad row", "one row"], together(floats([1], [3]), floats([-1]), floats([5])))),
}
with triton.InferenceServerClient(ADDRESS) as client:
    options = {"as_json": True} if PROTOCOL == "grpc" else {}
    outcomes.update(
        {f"{model} metadata": client.get_model_metadata(model, **options) for model in ("words", "completed")}
    )
print(json.dumps(outcomes))
