"""A runtime for MLServer, whose adaptive batcher hands it requests already joined."""

import numpy as np
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse
from runners import load


class Model(MLModel):
    async def load(self):
        self.runner = load(self.settings.parameters.extra["model"], self.settings.parameters.extra["threads"])
        return True

    async def predict(self, payload):
        [given] = payload.inputs
        rows = np.array(list(given.data), object) if given.datatype == "BYTES" else NumpyCodec.decode_input(given)
        output = NumpyCodec.encode_output(self.runner.output, self.runner.run(rows))
        return InferenceResponse(model_name=self.name, outputs=[output])
