"""Runs Triton's own client against a server of the twin models, and prints what each case gave, as JSON.

Usage: client-cases.py http|grpc ADDRESS [CASE_TO_SKIP...]
"""

import asyncio
import importlib
import json
import queue
import sys
import time

import numpy as np
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

PROTOCOL, ADDRESS, *SKIPPED = sys.argv[1:]
HTTP = PROTOCOL == "http"
triton = importlib.import_module(f"tritonclient.{PROTOCOL}")
client = triton.InferenceServerClient(ADDRESS, **({"concurrency": 4} if HTTP else {}))
AS_JSON = {} if HTTP else {"as_json": True}

A = np.array([[1, 9, 3, 4], [5, 6, 7, 20]], dtype="int32")
B = np.array([[1, 1, 1, 1], [2, 2, 2, 2]], dtype="int32")
EXTREMES = {
    "BOOL": np.array([True, False]),
    "STRING": np.array(["naïve 猫".encode(), b""], dtype=object),
    "FP32": np.array([0.1, -3.4e38], dtype="float32"),
    "FP64": np.array([0.1, 1e-300]),
    **{
        f"{sign}INT{bits}": np.array([(kind := np.iinfo(f"{sign.lower()}int{bits}")).min, kind.max], dtype=kind.dtype)
        for sign in ("", "U")
        for bits in (8, 16, 32, 64)
    },
}


def inputs_of(arrays, binary=True):
    inputs = []
    for name, array in arrays.items():
        inputs.append(triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)))
        inputs[-1].set_data_from_numpy(array, **({"binary_data": binary} if HTTP else {}))
    return inputs


def wanted(name, binary=True, classes=0):
    return triton.InferRequestedOutput(name, class_count=classes, **({"binary_data": binary} if HTTP else {}))


def summary(result):
    """Values are given as text, so that no digit of a 64-bit integer is lost on the way."""
    response = result.get_response(**AS_JSON)
    text = lambda value: value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    outputs = {}
    for output in response["outputs"]:
        array = result.as_numpy(output["name"])
        outputs[output["name"]] = f'{output["datatype"]} {list(array.shape)} {"|".join(map(text, array.flat))}'
    return {"id": response.get("id", ""), "version": response["model_version"], **outputs}


def infer(model, arrays, binary=True, **options):
    return summary(client.infer(model, inputs_of(arrays, binary), **options))


def addsub(a=A, b=B, **options):
    return infer("addsub", {"a": a, "b": b}, **options)


def echo(binary):
    arrays = {f"in_{kind}": array for kind, array in EXTREMES.items()}
    return infer("echo", arrays, binary, outputs=[wanted(f"out_{kind}", binary) for kind in EXTREMES])


def compressed(name):
    if not HTTP:
        return addsub(compression_algorithm=name)
    return addsub(request_compression_algorithm=name, response_compression_algorithm=name)


def at_once():
    requests = [inputs_of({"x": np.full([1, 1 + index % 2], index, "float32")}) for index in range(16)]
    if HTTP:
        return [summary(each.get_result())["y"] for each in [client.async_infer("scores", one) for one in requests]]
    answers = [queue.Queue() for _ in requests]
    for one, answer in zip(requests, answers):
        client.async_infer("scores", one, lambda result, error, answer=answer: answer.put(error or result))
    return [summary(answer.get(timeout=60))["y"] for answer in answers]


async def with_asyncio():
    async with importlib.import_module(f"tritonclient.{PROTOCOL}.aio").InferenceServerClient(ADDRESS) as other:
        calls = [other.infer("addsub", inputs_of({"a": A + index, "b": B})) for index in range(3)]
        return [summary(result) for result in await asyncio.gather(*calls)]


def stream():
    answers = queue.Queue()
    client.start_stream(lambda result, error: answers.put(error or result))
    seen = []
    for index, a in enumerate([A, A[:, :3], A + 1]):
        client.async_stream_infer("addsub", inputs_of({"a": a, "b": B}), request_id=str(index))
        answer = answers.get(timeout=60)
        if isinstance(answer, Exception):
            seen.append("unexpected shape" in answer.message())
        else:
            seen.append([summary(answer), answer.get_response().parameters["triton_final_response"].bool_param])
    client.stop_stream()
    return seen


def typed_contents():
    from tritonclient.grpc import service_pb2

    lists = {"BOOL": "bool", "STRING": "bytes", "FP32": "fp32", "FP64": "fp64", "INT64": "int64", "UINT64": "uint64"}
    request = service_pb2.ModelInferRequest(model_name="echo")
    for kind, array in EXTREMES.items():
        tensor = request.inputs.add(name=f"in_{kind}", datatype=np_to_triton_dtype(array.dtype), shape=array.shape)
        name = lists.get(kind, "uint" if kind.startswith("U") else "int")
        getattr(tensor.contents, f"{name}_contents").extend(array.tolist())
    return summary(triton.InferResult(client._client_stub.ModelInfer(request)))


def config(model):
    whole = client.get_model_config(model, **AS_JSON)
    whole = whole.get("config", whole)
    keys = ("name", "max_batch_size", "input", "output", "version_policy")
    return {"steps": whole.get("ensemble_scheduling", {}).get("step"), **{key: whole.get(key) for key in keys}}


def metadata(model, version=""):
    return {**client.get_model_metadata(model, version, **AS_JSON), "platform": None}


def wait_until(condition):
    deadline = time.time() + 30
    while not condition() and time.time() < deadline:
        time.sleep(0.05)


def statistics():
    def counts():
        (stats,) = client.get_inference_statistics("reshaped", **AS_JSON)["model_stats"]
        successes = stats["inference_stats"].get("success", {}).get("count", 0)
        return np.array([stats.get("inference_count", 0), stats.get("execution_count", 0), successes], dtype=int)

    before = counts()
    for rows in (2, 3):
        infer("reshaped", {"x": np.zeros([rows, 6], "float32")})
    # Triton counts a request only after it has answered it.
    wait_until(lambda: (counts() - before).min() >= 2)
    return (counts() - before).tolist()


def reflection():
    import grpc
    from google.protobuf import descriptor_pool, message_factory
    from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

    channel = grpc.insecure_channel(ADDRESS)
    database = ProtoReflectionDescriptorDatabase(channel)
    pool = descriptor_pool.DescriptorPool(database)
    services = {name: pool.FindServiceByName(name) for name in database.get_services()}
    method = services["inference.GRPCInferenceService"].methods_by_name["ModelConfig"]
    request, response = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
    call = channel.unary_unary("/inference.GRPCInferenceService/ModelConfig", request.SerializeToString, response.FromString)
    return [sorted(services), dict(call(request(name="pipeline")).config.ensemble_scheduling.step[0].input_map)]


def control():
    def ready_models():
        index = client.get_model_repository_index(**AS_JSON)
        return [each["name"] for each in (index if HTTP else index["models"]) if each.get("state") == "READY"]

    seen = [client.is_model_ready("spare")]
    client.load_model("spare")
    seen += [client.is_model_ready("spare"), ready_models(), config("spare")["max_batch_size"]]
    changed = client.get_model_config("spare", **AS_JSON)
    client.load_model("spare", config=json.dumps({**changed.get("config", changed), "max_batch_size": 6}))
    seen += [config("spare")["max_batch_size"], infer("spare", {"x": np.ones([6, 1], "float32")})["y"]]
    client.unload_model("spare")
    # Triton answers before the model has gone, and is not ready until it has.
    wait_until(client.is_server_ready)
    return [*seen, client.is_model_ready("spare")]


SCORES = np.array([[0.0078125, 0.0234375, -2.5, 1e22], [0.25, 0.5, 0.125, -1e-9]], dtype="float32")
CASES = {
    "statistics": statistics,
    "health": lambda: [client.is_server_live(), client.is_server_ready()],
    "model readiness": lambda: [client.is_model_ready(*ref) for ref in [["addsub"], ["addsub", "2"], ["addsub", "1"], ["x"]]],
    "extensions": lambda: {"classification", "binary_tensor_data"} <= {*client.get_server_metadata(**AS_JSON)["extensions"]},
    "metadata": lambda: [metadata(model) for model in ("addsub", "echo", "reshaped", "pipeline")],
    "metadata of a version": lambda: metadata("addsub", "2"),
    "config": lambda: [config(model) for model in ("addsub", "echo", "reshaped", "pipeline")],
    "binary": addsub,
    "json": lambda: addsub(binary=False, outputs=[wanted("sum", False), wanted("difference", False)]),
    "json and binary": lambda: addsub(outputs=[wanted("difference", False), wanted("sum")]),
    "one output of a version": lambda: addsub(outputs=[wanted("difference")], model_version="2", request_id="r-1"),
    "every type in binary": lambda: echo(True),
    "every type in json": lambda: echo(False),
    "half precision": lambda: infer("echo16", {"x": np.array([0.5, 65504], "float16")}),
    "bytes": lambda: infer("text", {"x": np.array([[b"\xff\x00a"], [b""]], dtype=object)}),
    "reshape": lambda: infer("reshaped", {"x": np.arange(12, dtype="float32").reshape(2, 6)}),
    "classes with labels": lambda: addsub(outputs=[wanted("sum", classes=2), wanted("difference", False, 9)]),
    "classes of floats": lambda: infer("scores", {"x": SCORES}, outputs=[wanted("y", classes=4)]),
    "ensemble": lambda: infer("pipeline", {"a": A, "b": B}),
    "ensemble labels": lambda: infer("pipeline", {"a": A, "b": B}, outputs=[wanted("twice_a", classes=1)]),
    "gzip": lambda: compressed("gzip"),
    "deflate": lambda: compressed("deflate"),
    "parameters": lambda: addsub(priority=1, timeout=10**9, parameters={"mine": "x", "n": 1, "on": True}),
    "many at once": at_once,
    "asyncio": lambda: asyncio.run(with_asyncio()),
    "control": control,
    "unknown model": lambda: infer("absent", {"a": A}),
    "unknown version": lambda: addsub(model_version="9"),
    "metadata of an unknown model": lambda: metadata("absent"),
    "wrong shape": lambda: addsub(A[:, :3]),
    "no batch dimension": lambda: addsub(A[0], B[0]),
    "wrong type": lambda: addsub(A.astype("int64")),
    "too many rows": lambda: addsub(np.zeros([9, 4], "int32"), np.zeros([9, 4], "int32")),
    "rows that differ": lambda: addsub(A[:1]),
    "missing input": lambda: infer("addsub", {"a": A}),
    "extra input": lambda: infer("addsub", {"a": A, "b": B, "c": B}),
    "unknown input": lambda: infer("addsub", {"a": A, "c": B}),
    "unknown output": lambda: addsub(outputs=[wanted("product")]),
    **({} if HTTP else {"stream": stream, "typed contents": typed_contents, "reflection": reflection}),
}


def outcome(case):
    try:
        return case()
    except InferenceServerException as error:
        return {"status": error.status().removeprefix("StatusCode."), "error": error.message()}


print(json.dumps({name: outcome(case) for name, case in CASES.items() if name not in SKIPPED}))
