"""What SageMaker's containers supply to an `inference.py`: the functions that it leaves out, and their own modules."""

from __future__ import annotations

import csv
import importlib
import io
import json
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from .json_values import to_json
from .model import Array, Failure

JSON = "application/json"
JSON_LINES = "application/jsonlines"
CSV = "text/csv"
NPY = "application/x-npy"
LIBSVM = ("text/libsvm", "text/x-libsvm")
MAX_LIBSVM_VALUES = 2**26
# The constants of the toolkits' `content_types` modules.
CONTENT_TYPES = {
    "JSON": JSON,
    "CSV": CSV,
    "NPY": NPY,
    "OCTET_STREAM": "application/octet-stream",
    "ANY": "*/*",
    "UTF8_TYPES": [JSON, CSV],
}


class Response:
    """An answer, with the arguments of the `worker.Response` that scripts for scikit-learn and XGBoost return."""

    def __init__(
        self,
        response: Any = b"",
        accept: str | None = None,
        status: int = 200,
        headers: Mapping[str, str] | None = None,
        mimetype: str | None = None,
    ) -> None:
        self.response = response
        self.status = int(status)
        self.headers = dict(headers or {})
        self.mimetype = mimetype


class UnsupportedFormatError(ValueError):
    def __init__(self, content_type: str) -> None:
        super().__init__(
            f'The content type "{content_type}" is not supported. Use {JSON}, {JSON_LINES}, {CSV} or {NPY}.'
        )


class ToolkitError(Failure):
    """The toolkit's way for code to choose its answer's status."""

    def __init__(self, status_code: int, message: str | None = None, phrase: str | None = None) -> None:
        super().__init__("invalid" if status_code < 500 else "internal", message or phrase or f"Status {status_code}")


def bare_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def as_text(data: str | bytes) -> str:
    return data if isinstance(data, str) else bytes(data).decode()


def read_csv(data: str | bytes) -> Array:
    """Rows of numbers with NaN for an empty cell, or rows of text if any cell is no number."""
    rows = [row or [""] for row in csv.reader(io.StringIO(as_text(data).strip("\r\n")))]
    if len({len(row) for row in rows}) != 1:
        raise ValueError("The CSV is empty, or its rows differ in length.")
    try:
        return np.array([[cell.strip() or "nan" for cell in row] for row in rows], np.float64)
    except ValueError:
        return np.array(rows)


def decode(data: Any, content_type: str) -> Array:
    kind = bare_type(content_type)
    if kind == JSON:
        return np.array(json.loads(data))
    if kind == JSON_LINES:
        return np.array([json.loads(line) for line in as_text(data).split("\n") if line.strip()])
    if kind == CSV:
        # On SageMaker one row, or one column, has one dimension.
        return read_csv(data).squeeze()
    if kind == NPY:
        # SageMaker unpickles here, which lets any caller run code.
        array: Array = np.load(io.BytesIO(data), allow_pickle=False)
        return array
    raise UnsupportedFormatError(content_type)


def encode(prediction: Any, content_type: str) -> str | bytes:
    kind = bare_type(content_type)
    if kind == JSON:
        return to_json(prediction).decode()
    if kind == JSON_LINES:
        return "".join(f"{to_json(row).decode()}\n" for row in rows_of(prediction))
    if kind == CSV:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(map(str, np.ravel(row)) for row in rows_of(prediction))
        return text.getvalue()
    if kind == NPY:
        array, file = np.asarray(prediction), io.BytesIO()
        # scikit-learn gives text labels as objects, which could only be pickled.
        np.save(file, np.array(array.tolist()) if array.dtype == object else array, allow_pickle=False)
        return file.getvalue()
    raise UnsupportedFormatError(content_type)


def rows_of(prediction: Any) -> Any:
    return prediction if isinstance(prediction, list) else np.atleast_1d(prediction)


def as_numbers(array: Array) -> Array:
    try:
        return array.astype(np.float32)
    except TypeError as error:
        raise ValueError(f"The body must hold lists of numbers, since inference.py has no input_fn: {error}") from error


class Container:
    """The defaults of the scikit-learn container."""

    takes_tables = True

    def prepare(self, model: Any) -> Any:
        """Readies a model for `predict_fn`. Doing so in the load lets the server measure its use of the GPU."""
        return model

    def input_fn(self, data: Any, content_type: str) -> Any:
        array = decode(data, content_type)
        return array if bare_type(content_type) == NPY else as_numbers(array)

    def predict_fn(self, data: Any, model: Any) -> Any:
        width = getattr(model, "n_features_in_", None)
        is_flat = isinstance(data, np.ndarray) and data.ndim < 2 and width in (1, data.size)
        return model.predict(data.reshape(-1, width) if is_flat else data)

    def output_fn(self, prediction: Any, accept: str) -> Any:
        for content_type in map(bare_type, accept.split(",")):
            if content_type in (JSON, JSON_LINES, CSV, NPY):
                return encode(prediction, content_type), content_type
        raise UnsupportedFormatError(accept)


class XGBoostContainer(Container):
    def input_fn(self, data: Any, content_type: str) -> Any:
        kind = bare_type(content_type)
        if kind in LIBSVM:
            return libsvm_to_dmatrix(data)
        return to_dmatrix(read_csv(data) if kind == CSV else decode(data, content_type))

    def predict_fn(self, data: Any, model: Any) -> Any:
        # With its check of names off, XGBoost would take the columns that are absent for missing values.
        if (
            hasattr(data, "num_col")
            and data.num_col() != model.num_features()
            and not getattr(data, "is_libsvm", False)
        ):
            raise ValueError(f"The rows have {data.num_col()} values, but the model takes {model.num_features()}.")
        return model.predict(data, validate_features=False)


def to_dmatrix(array: Array) -> Any:
    return importlib.import_module("xgboost").DMatrix(np.atleast_2d(as_numbers(array)))


def libsvm_to_dmatrix(data: str | bytes) -> Any:
    """As in the container, an absent value is 0, and indices count from 1 unless one of them is 0."""
    pairs = ([token.split(":") for token in line.split() if ":" in token] for line in as_text(data).strip().split("\n"))
    rows = [{int(index): float(value) for index, value in row} for row in pairs]
    indices = [index for row in rows for index in row]
    if not indices or min(indices) < 0 or len(rows) * max(indices) > MAX_LIBSVM_VALUES:
        raise ValueError(f"LIBSVM rows must hold index:value pairs, for at most {MAX_LIBSVM_VALUES} values in all.")
    first = min(1, *indices)
    array = np.zeros((len(rows), max(indices) - first + 1), np.float32)
    for values, row in zip(array, rows):
        values[[index - first for index in row]] = list(row.values())
    matrix = to_dmatrix(array)
    matrix.is_libsvm = True
    return matrix


class PyTorchContainer(Container):
    takes_tables = False

    def __init__(self) -> None:
        self.torch, self.device = torch_and_device()

    def prepare(self, model: Any) -> Any:
        if not isinstance(model, self.torch.nn.Module):
            problem = f"model_fn returned a {type(model).__name__}, which is no torch.nn.Module."
            raise Failure("precondition", f"{problem} Add predict_fn(data, model) to code/inference.py.")
        return model.to(self.device).eval()

    def input_fn(self, data: Any, content_type: str) -> Any:
        # The PyTorch container refuses an object. The one for Hugging Face hands it to `predict_fn`.
        if bare_type(content_type) == JSON and as_text(data).lstrip().startswith("{"):
            return json.loads(data)
        return self.torch.from_numpy(super().input_fn(data, content_type)).to(self.device)

    def predict_fn(self, data: Any, model: Any) -> Any:
        if not isinstance(data, self.torch.Tensor):
            raise ValueError("The body must be an array of numbers, since inference.py has no predict_fn.")  # noqa: TRY004
        with self.torch.no_grad():
            return model(data.to(self.device))

    def output_fn(self, prediction: Any, accept: str) -> Any:
        return super().output_fn(
            prediction.tolist() if isinstance(prediction, self.torch.Tensor) else prediction, accept
        )


def torch_and_device() -> tuple[Any, str]:
    torch = importlib.import_module("torch")
    return torch, "cuda" if torch.cuda.is_available() else "cpu"


def load_torchscript(model_dir: str) -> Any:
    """The PyTorch container's `model_fn`. The other containers have none."""
    usual = Path(model_dir, "model.pt")
    files = (
        [usual] if usual.exists() else [file for file in Path(model_dir).iterdir() if file.suffix in (".pt", ".pth")]
    )
    remedy = "Add model_fn(model_dir), which returns the model."
    if len(files) != 1:
        raise Failure(
            "precondition", f"code/inference.py has no model_fn, and no one TorchScript file is beside code/. {remedy}"
        )
    torch, device = torch_and_device()
    try:
        return torch.jit.load(str(files[0]), map_location=device)
    except RuntimeError as error:
        raise Failure(
            "precondition", f"code/inference.py has no model_fn, and {files[0].name} is not TorchScript. {remedy}"
        ) from error


def container_for(model: Any) -> Container:
    """An archive does not say which container it was made for, so the model tells, or else the libraries in use."""
    if hasattr(model, "get_params"):
        return Container()
    if "xgboost" in sys.modules and (isinstance(model, sys.modules["xgboost"].Booster) or "torch" not in sys.modules):
        return XGBoostContainer()
    return PyTorchContainer() if "torch" in sys.modules else Container()


def provide_toolkits() -> None:
    """Stands in for the parts of the containers' own packages that scripts import. They have no wheels to install."""
    codecs = {"decode": decode, "encode": encode}
    errors = dict.fromkeys(("BaseInferenceToolkitError", "GenericInferenceToolkitError"), ToolkitError)
    modules: dict[str, Mapping[str, Any]] = {
        "sagemaker_inference.content_types": CONTENT_TYPES,
        "sagemaker_inference.decoder": codecs,
        "sagemaker_inference.encoder": {**codecs, "SUPPORTED_CONTENT_TYPES": {JSON, CSV, NPY}},
        "sagemaker_inference.errors": {**errors, "UnsupportedFormatError": UnsupportedFormatError},
        "sagemaker_inference.utils": {"parse_accept": lambda accept: accept.replace(" ", "").split(",")},
        "sagemaker_containers.beta.framework.content_types": CONTENT_TYPES,
        "sagemaker_containers.beta.framework.encoders": codecs,
        "sagemaker_containers.beta.framework.worker": {"Response": Response},
        # AWS's own example imports these, and uses none.
        **{f"sagemaker_containers.beta.framework.{name}": {} for name in ("env", "modules", "server", "transformer")},
        "sagemaker_xgboost_container.encoder": {
            "decode": XGBoostContainer().input_fn,
            "csv_to_dmatrix": lambda data, dtype=None: to_dmatrix(read_csv(data)),
            "libsvm_to_dmatrix": libsvm_to_dmatrix,
        },
    }
    for name, members in modules.items():
        vars(module_named(name)).update(members)


def module_named(name: str) -> ModuleType:
    if name not in sys.modules:
        sys.modules[name] = ModuleType(name)
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(module_named(parent), child, sys.modules[name])
    return sys.modules[name]
