"""Prints, as one JSON list, what Python's own libraries read in each KIND=PATH argument."""

import json
import sys
from pathlib import Path


def numbered(folder):
    return sorted(Path(folder).glob("*.pb"), key=lambda path: int(path.stem))


def parquet(path):
    import pyarrow.parquet as pq

    return pq.read_table(path).to_pydict()


def parquet_against(paths):
    """Compares the columns of a results file with those of the rows of its input that were scored."""
    import pyarrow.parquet as pq

    results, source = (pq.read_table(path) for path in paths.split(","))
    source = source.filter(source["a"].is_valid())
    same = [name for name in source.column_names if name in results.column_names and results[name].equals(source[name])]
    others = results.drop_columns(same)
    return {"same": same, "types": {field.name: str(field.type) for field in others.schema}, "others": others.to_pydict()}


def responses(folder):
    from tensorflow_serving.apis import predict_pb2

    return [
        {
            "model": [message.model_spec.name, message.model_spec.version.value, message.model_spec.signature_name],
            "outputs": {name: list(tensor.float_val) for name, tensor in message.outputs.items()},
        }
        for message in (predict_pb2.PredictResponse.FromString(path.read_bytes()) for path in numbered(folder))
    ]


def requests(folder):
    import tensorflow as tf
    from tensorflow_serving.apis import predict_pb2

    return [
        {
            "model": [message.model_spec.name, message.model_spec.signature_name],
            "inputs": {name: tf.make_ndarray(tensor).tolist() for name, tensor in message.inputs.items()},
        }
        for message in (predict_pb2.PredictRequest.FromString(path.read_bytes()) for path in numbered(folder))
    ]


READERS = {reader.__name__: reader for reader in [parquet, parquet_against, responses, requests]}
json.dump([READERS[kind](path) for kind, path in (word.split("=", 1) for word in sys.argv[1:])], sys.stdout)
