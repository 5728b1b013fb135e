"""Runs on a CPU the parts of the host that only a GPU would reach."""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from tensorlane_host import torch_model
from tensorlane_host.model import Failure
from tensorlane_host.torch_program import failure_for

models = Path(sys.argv[1])

torch_model.check_device("cpu")
convolve, torch.conv2d = torch.conv2d, lambda images, filters: convolve(images, filters.flip(3))
try:
    torch_model.check_device("cpu")
    sys.exit("A wrong convolution passed.")
except Failure as failure:
    assert failure.kind == "device"
torch.conv2d = convolve

# PyTorch's own wordings. TorchScript puts a traceback before them.
SCRIPT = "The following operation failed in the TorchScript interpreter.\n  # out of memory\nRuntimeError: "
for text, kind in {
    "CUDA out of memory. Tried to allocate 2.00 GiB.": "busy",
    "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`": "busy",
    "CUDA error: device-side assert triggered\nCUDA kernel errors might be asynchronously reported": "device",
    "cuDNN error: CUDNN_STATUS_EXECUTION_FAILED": "device",
    "Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!": "precondition",
    "mat1 and mat2 shapes cannot be multiplied (1x2 and 4x8)": "invalid",
}.items():
    for prefix in ("", SCRIPT):
        assert failure_for(RuntimeError(prefix + text), "cuda:0", "invalid").kind == kind, text
try:
    torch.empty(2**50)
except RuntimeError as error:
    assert failure_for(error, "cpu", "invalid").kind == "busy"

torch_model.configure_gpu({"precision": "fp32"})
assert not torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.matmul.allow_tf32

recorded = json.loads((models / "classifier.json").read_text())
features = np.array(recorded["inputs"]["features"], np.float32)
for kind, file in {"export": "dynamic/1/model.pt2", "script": "traced/1/model.pt"}.items():
    model = torch_model.TorchModel({"kind": kind, "path": str(models / file), "precision": "fp16"}, "cpu")
    output = model.run("serving_default", {"features": features}, ["output"])["output"]
    error = np.abs(output - recorded["outputs"]["output"]).max()
    assert output.dtype == np.float32 and 1e-6 < error < 1e-2, (kind, error)

# The meta device stands in for a GPU: a tensor that was left on the CPU cannot be added to one there.
for opener, file in {torch_model.Export: "dynamic/1/model.pt2", torch_model.Module: "traced/1/model.pt"}.items():
    program = opener({"kind": "script", "path": str(models / file)}, "meta").program
    assert program.attempt([{"name": "features", "dtype": "float32", "shape": [2, 4]}]).device.type == "meta"
