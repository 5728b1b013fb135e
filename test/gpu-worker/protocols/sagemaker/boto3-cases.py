"""Calls both of SageMaker's routes with unmodified boto3, at each of the given URLs: `dev` first, and then the proxy."""

import json
import os
import sys
import time
import traceback
from pathlib import Path

import boto3
from botocore.config import Config

S3_URL, IMAGE, *URLS = sys.argv[1:]
SESSION = boto3.Session(aws_access_key_id="test", aws_secret_access_key="test", region_name="us-east-1")
ONE_TRY = Config(retries={"total_max_attempts": 1})
CLIENTS = []
for url in URLS:
    os.environ["AWS_ENDPOINT_URL_SAGEMAKER_RUNTIME"] = url
    CLIENTS.append(SESSION.client("sagemaker-runtime", config=ONE_TRY))
    assert CLIENTS[-1].meta.endpoint_url == url
S3 = SESSION.client("s3", endpoint_url=S3_URL)
BUCKET = "tensorlane"
INPUTS = f"s3://{BUCKET}/requests/async/in"


def invoke(client, name, body, content_type, **more):
    response = client.invoke_endpoint(EndpointName=name, Body=body, ContentType=content_type, **more)
    return response["ContentType"], response["Body"].read().decode()


def refusal(exception, call, *arguments, **more):
    try:
        call(*arguments, **more)
    except exception as error:
        return error.response
    raise AssertionError(f"No {exception.__name__} for {arguments} {more}")


def key_of(location):
    return location.removeprefix(f"s3://{BUCKET}/")


def upload(name, body):
    S3.put_object(Bucket=BUCKET, Key=key_of(f"{INPUTS}/{name}"), Body=body)
    return f"{INPUTS}/{name}"


def outcome(response):
    """Polls as SageMaker's own SDK does, and gives the name of the only location that has an object, and its content."""
    for _ in range(1200):
        found = []
        for name in ("OutputLocation", "FailureLocation"):
            try:
                found.append((name, S3.get_object(Bucket=BUCKET, Key=key_of(response[name]))["Body"].read().decode()))
            except S3.exceptions.NoSuchKey:
                continue
        if found:
            (only,) = found
            return only
        time.sleep(0.05)
    raise TimeoutError(response)


def case_an_asynchronous_request_wakes_a_sleeping_fleet(client):
    location = upload("rows a+b?.csv", "1\n2\n")
    response = client.invoke_endpoint_async(
        EndpointName="half", InputLocation=location, ContentType="text/csv", Accept="text/csv", InferenceId="mine"
    )
    assert response["InferenceId"] == "mine"
    assert outcome(response) == ("OutputLocation", "2.5\n3.0\n")


def case_an_asynchronous_request_takes_a_body_and_a_name_for_its_result(client):
    response = client.invoke_endpoint_async(
        EndpointName="half", Body=b"[4]", ContentType="application/json", S3OutputPathExtension="a/b", Filename="y.json"
    )
    assert response["OutputLocation"].endswith(f"/a/b/{response['InferenceId']}/y.json")
    assert outcome(response) == ("OutputLocation", '{"predictions":[4.0]}')


def case_an_asynchronous_request_that_fails_says_why_at_its_failure_location(client):
    response = client.invoke_endpoint_async(
        EndpointName="half", InputLocation=upload("bad", "one"), ContentType="text/csv"
    )
    where, text = outcome(response)
    assert (where, json.loads(text)["OriginalStatusCode"]) == ("FailureLocation", 400)


def case_an_input_is_read_only_from_the_prefix_for_inputs(client):
    assert S3.head_object(Bucket=BUCKET, Key="models/half/1/saved_model.pb")
    for location in (
        f"s3://{BUCKET}/models/half/1/saved_model.pb",
        f"{INPUTS}/../../../models/half/1/saved_model.pb",
        f"s3://{BUCKET}/requests/async/out/x",
        f"s3://{BUCKET}/state/descriptions/half.json",
        upload("elsewhere", "1").replace(BUCKET, "another"),
    ):
        call = client.invoke_endpoint_async
        error = refusal(client.exceptions.ValidationError, call, EndpointName="half", InputLocation=location)
        assert f"must be an object under {INPUTS}/" in error["Error"]["Message"]


def case_a_bad_asynchronous_request_is_refused_at_once(client):
    good = upload("good", "1")
    for more, words in (
        ({"InputLocation": f"{INPUTS}/absent"}, "does not exist"),
        ({}, "exactly one"),
        ({"InputLocation": good, "Body": b"1"}, "exactly one"),
        ({"InputLocation": good, "S3OutputPathExtension": "../../../models"}, "plain path"),
        ({"InputLocation": good, "RequestTTLSeconds": 99999}, "from 60 to 21600"),
    ):
        error = refusal(client.exceptions.ValidationError, client.invoke_endpoint_async, EndpointName="half", **more)
        assert words in error["Error"]["Message"], error


def case_each_type_of_body_and_of_answer(client):
    as_json = ("application/json", '{"predictions":[3.0,7.0]}')
    assert invoke(client, "add", "1,2\n3,4\n", "text/csv") == as_json
    assert invoke(client, "add", '[{"a":1,"b":2},{"a":3,"b":4}]', "application/json") == as_json
    assert invoke(client, "add", '{"instances":[{"a":1,"b":2},{"a":3,"b":4}]}', "application/json") == as_json
    lines = '{"a":1,"b":2}\n{"a":3,"b":4}\n'
    for accept in ("text/csv", "application/jsonlines"):
        assert invoke(client, "add", lines, "application/jsonlines", Accept=accept) == (accept, "3.0\n7.0\n")


def case_an_image_goes_to_a_model_whose_name_sagemaker_cannot_hold(client):
    _, text = invoke(client, "Fashion-MNIST-v2", Path(IMAGE).read_bytes(), "application/x-image")
    assert json.loads(text)["predictions"][0]["classes"][0] == "sneaker"


def case_a_body_that_is_too_large_for_the_gateway_goes_through_the_proxy(client):
    body = "[2" + " " * 5_000_000 + "]"
    if client is CLIENTS[0]:
        assert "tensorlane proxy" in str(
            refusal(client.exceptions.ValidationError, invoke, client, "half", body, "application/json")
        )
    else:
        assert invoke(client, "half", body, "application/json", Accept="text/csv") == ("text/csv", "3.0\n")


def case_targets_choose_a_model_and_a_version(client):
    response = client.invoke_endpoint(EndpointName="many", TargetModel="half.tar.gz", TargetVariant="1", Body=b"[2]")
    assert (response["Body"].read(), response["InvokedProductionVariant"]) == (b'{"predictions":[3.0]}', "1")
    assert response["ResponseMetadata"]["RequestId"]
    for more in ({"TargetVariant": "blue"}, {"TargetVariant": "7"}, {"SessionId": "NEW_SESSION"}):
        refusal(client.exceptions.ValidationError, invoke, client, "half", "[2]", "application/json", **more)


def case_custom_attributes_reach_a_handler_and_come_back(client):
    response = client.invoke_endpoint(
        EndpointName="echo", Body=b"\x00\xff", ContentType="a/b", CustomAttributes="trace=1"
    )
    assert (response["Body"].read(), response["ContentType"]) == (b"\x00\xff", "a/b")
    assert response["CustomAttributes"] == "seen trace=1"


def case_what_a_model_refuses_is_a_model_error(client):
    error = refusal(client.exceptions.ModelError, invoke, client, "add", "1,2,3", "text/csv")
    assert (error["ResponseMetadata"]["HTTPStatusCode"], error["OriginalStatusCode"]) == (424, 400)
    assert "Row 1 has 3 values" in error["OriginalMessage"]
    assert error["Error"]["Message"].startswith("Received client error (400) from primary")
    error = refusal(client.exceptions.ModelError, invoke, client, "echo", "fail", "a/b")
    assert (error["OriginalStatusCode"], error["OriginalMessage"]) == (500, "code/inference.py, line 6: KeyError: 'no'")


def case_an_unknown_endpoint_is_a_validation_error(client):
    error = refusal(client.exceptions.ValidationError, invoke, client, "absent", "1", "text/csv")
    assert error["ResponseMetadata"]["HTTPStatusCode"] == 400
    assert 'Endpoint "absent" not found' in error["Error"]["Message"]
    refusal(
        client.exceptions.ValidationError, client.invoke_endpoint_with_response_stream, EndpointName="half", Body=b"1"
    )


def case_a_model_that_cannot_load_is_unavailable(client):
    # The proxy would wait and try again, as it does for any 503.
    if client is CLIENTS[0]:
        assert "saved_model.pb" in str(
            refusal(client.exceptions.ServiceUnavailable, invoke, client, "broken", "1", "text/csv")
        )


outcomes = {}
for name, case in list(globals().items()):
    if name.startswith("case_"):
        try:
            for each in CLIENTS:
                case(each)
            outcomes[name[5:]] = "ok"
        except Exception:  # noqa: BLE001
            outcomes[name[5:]] = traceback.format_exc()
print(json.dumps(outcomes))
