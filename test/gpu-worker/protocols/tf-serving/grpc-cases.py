"""Calls the worker at ADDRESS with the unmodified tensorflow-serving-api. MODELS is the folder of small models."""

import json
import sys
import traceback

import grpc
import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    inference_pb2,
    model_management_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
    regression_pb2,
)

ADDRESS, MODELS = sys.argv[1:]
channel = grpc.insecure_channel(ADDRESS, [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)])
predictions = prediction_service_pb2_grpc.PredictionServiceStub(channel)
models = model_service_pb2_grpc.ModelServiceStub(channel)


def request(spec, output_filter=(), **inputs):
    return predict_pb2.PredictRequest(
        model_spec={"name": spec} if isinstance(spec, str) else spec,
        inputs={name: tf.make_tensor_proto(value) for name, value in inputs.items()},
        output_filter=output_filter,
    )


def examples(*ages):
    return [{"features": {"feature": {"age": {"float_list": {"value": [age]}}}}} for age in ages]


def refused(method, message, code, words, **options):
    try:
        method(message, **options)
    except grpc.RpcError as error:
        assert error.code().name == code and words in error.details(), error
    else:
        raise AssertionError("It was answered.")


def case_predict_answers_in_float_val_and_names_what_answered():
    response = predictions.Predict(request("half", x=[1.0, 2.0, 5.0]))
    assert list(response.outputs["y"].float_val) == [2.5, 3.0, 4.5]
    spec = response.model_spec
    assert (spec.name, spec.version.value, spec.signature_name) == ("half", 1, "serving_default")


def case_every_type_comes_back_as_it_went():
    inputs = {"in_bool": np.array([True, False]), "in_string": np.array([b"\xff\x00", "é".encode()], object)}
    for name in "float16 bfloat16 float32 float64".split():
        inputs[f"in_{name}"] = np.array([0.5, -3], tf.as_dtype(name).as_numpy_dtype)
    for name in "int8 int16 int32 int64 uint8 uint16 uint32 uint64".split():
        inputs[f"in_{name}"] = np.array([np.iinfo(name).min, np.iinfo(name).max], name)
    # One element travels in the typed list, and more in tensor_content.
    for start in (0, 1):
        outputs = predictions.Predict(request("echo", **{name: value[start:] for name, value in inputs.items()})).outputs
        for name, value in inputs.items():
            answer = tf.make_ndarray(outputs[name])
            assert answer.dtype == value.dtype and list(answer) == list(value[start:]), (name, answer)


def case_a_short_list_is_padded_with_its_last_value():
    message = request("half")
    message.inputs["x"].CopyFrom(tf.make_tensor_proto([2.0, 4.0], shape=[4]))
    assert list(predictions.Predict(message).outputs["y"].float_val) == [3, 4, 4, 4]


def case_a_message_past_grpcs_usual_4_MB_is_answered():
    values = np.arange(1_500_000, dtype=np.float32).reshape(1, -1)
    answer = predictions.Predict(request("square", x=values), compression=grpc.Compression.Gzip)
    assert np.array_equal(tf.make_ndarray(answer.outputs["y"]), values * values)


def case_output_filter_chooses_outputs():
    assert list(predictions.Predict(request("stats", ["y"], x=[1.0])).outputs) == ["y"]


def case_mistakes_get_TensorFlow_Servings_codes():
    refused(predictions.Predict, request("hlaf", x=[1.0]), "NOT_FOUND", "hlaf")
    refused(predictions.Predict, request("", x=[1.0]), "INVALID_ARGUMENT", "Missing ModelSpec")
    refused(predictions.Predict, request("half", z=[1.0]), "INVALID_ARGUMENT", "input size does not match signature")
    refused(predictions.Predict, request("half", x=[1]), "INVALID_ARGUMENT", "int32, not float32")
    refused(predictions.Predict, request({"name": "half", "signature_name": "s"}, x=[1.0]), "FAILED_PRECONDITION", '"s"')
    refused(predictions.Predict, request({"name": "half", "version_label": "l"}, x=[1.0]), "INVALID_ARGUMENT", "label")


def case_a_tiny_message_cannot_declare_a_huge_tensor():
    message = request("half", x=[1.0])
    message.inputs["x"].tensor_shape.dim[0].size = 2**40
    refused(predictions.Predict, message, "RESOURCE_EXHAUSTED", "elements")


def case_a_deadline_is_kept():
    refused(predictions.Predict, request("slow", x=[0.5]), "DEADLINE_EXCEEDED", "", timeout=0.05)


def case_classify_gives_labels_and_scores():
    message = classification_pb2.ClassificationRequest(
        model_spec={"name": "ages"}, input={"example_list": {"examples": examples(25)}}
    )
    [classification] = predictions.Classify(message).result.classifications
    assert [(each.label, each.score) for each in classification.classes] == [("old", 0.25), ("young", 0.75)]


def case_regress_fills_examples_from_their_context():
    data = {"example_list_with_context": {"context": examples(2)[0], "examples": [{}, *examples(3)]}}
    response = predictions.Regress(regression_pb2.RegressionRequest(model_spec={"name": "ages"}, input=data))
    assert [each.value for each in response.result.regressions] == [24, 36]


def case_multi_inference_answers_each_task():
    tasks = [
        {"model_spec": {"name": "ages"}, "method_name": "tensorflow/serving/regress"},
        {"model_spec": {"name": "ages", "signature_name": "again"}, "method_name": "tensorflow/serving/classify"},
    ]
    message = inference_pb2.MultiInferenceRequest(tasks=tasks, input={"example_list": {"examples": examples(50)}})
    regressed, classified = predictions.MultiInference(message).results
    assert regressed.regression_result.regressions[0].value == 600
    assert classified.classification_result.classifications[0].classes[0].score == 0.5
    assert classified.model_spec.signature_name == "again"


def case_metadata_holds_the_saved_models_own_signatures():
    message = get_model_metadata_pb2.GetModelMetadataRequest(model_spec={"name": "add"}, metadata_field=["signature_def"])
    signatures = get_model_metadata_pb2.SignatureDefMap()
    assert predictions.GetModelMetadata(message).metadata["signature_def"].Unpack(signatures)
    saved = tf.compat.v1.saved_model.load(tf.compat.v1.Session(graph=tf.Graph()), ["serve"], f"{MODELS}/add/1")
    assert dict(signatures.signature_def) == dict(saved.signature_def)


def case_status_lists_versions():
    response = models.GetModelStatus(get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "half"}))
    [status] = response.model_version_status
    assert (status.version, status.state, status.status.error_code) == (1, status.AVAILABLE, 0)


def case_health_and_reflection_know_the_services():
    health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert health.status == health.SERVING
    services = ProtoReflectionDescriptorDatabase(channel).get_services()
    assert {"tensorflow.serving.PredictionService", "tensorflow.serving.ModelService"} <= set(services)


def case_a_reload_replaces_the_named_models():
    def reload(name):
        config = f"""config {{ model_config_list {{ config {{
            name: "{name}" base_path: "{MODELS}/half" model_platform: "tensorflow"
            version_labels {{ key: "stable" value: 1 }} }} }} }}"""
        response = models.HandleReloadConfigRequest(text_format.Parse(config, model_management_pb2.ReloadConfigRequest()))
        assert response.status.error_code == 0

    for name in ("first", "second"):
        reload(name)
        answer = predictions.Predict(request({"name": name, "version_label": "stable"}, x=[2.0]))
        assert list(answer.outputs["y"].float_val) == [3]
    refused(predictions.Predict, request("first", x=[2.0]), "NOT_FOUND", "first")


outcomes = {}
for name, case in list(globals().items()):
    if name.startswith("case_"):
        try:
            case()
            outcomes[name[5:]] = "ok"
        except Exception:
            outcomes[name[5:]] = traceback.format_exc()
print(json.dumps(outcomes))
