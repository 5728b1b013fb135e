"""A model for Triton's Python backend. It runs all the requests of a dynamic batch at once."""

import json
import sys

import numpy as np
import triton_python_backend_utils as backend


class TritonPythonModel:
    def initialize(self, arguments):
        parameters = {key: each["string_value"] for key, each in json.loads(arguments["model_config"])["parameters"].items()}
        sys.path.append(parameters["code"])
        from runners import load

        self.runner = load(parameters["model"], parameters["threads"])

    def execute(self, requests):
        inputs = [backend.get_input_tensor_by_name(request, self.runner.input).as_numpy() for request in requests]
        outputs = self.runner.run(inputs[0] if len(inputs) == 1 else np.concatenate(inputs))
        parts = np.split(outputs, np.cumsum([len(each) for each in inputs[:-1]], dtype=int))
        return [backend.InferenceResponse([backend.Tensor(self.runner.output, part)]) for part in parts]
