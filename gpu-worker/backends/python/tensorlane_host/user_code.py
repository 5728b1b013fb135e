"""Imports a user's files, and tells whose fault an exception is and where in those files it arose."""

from __future__ import annotations

import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

from .model import Failure

MAX_MESSAGE_CHARACTERS = 2000

# The folders that hold the user's code.
folders: list[Path] = []


def add_folder(folder: str | Path) -> None:
    """Lets the modules in a folder of the user's be imported, by their code or by a pickle."""
    folders.append(Path(folder).absolute())
    sys.path.insert(0, str(folders[-1]))


def import_file(path: str | Path) -> ModuleType:
    """Runs a file of the user's once, as the module that its neighbours would import by its name."""
    file = Path(path).absolute()
    add_folder(file.parent)
    spec = importlib.util.spec_from_file_location(file.stem, file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[file.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def failure_of(error: BaseException) -> Failure:
    """A ValueError is the caller's fault, and any other exception the model's."""
    if isinstance(error, Failure):
        return error
    kind, remedy = "internal", ""
    # PyTorch and CuPy each have a class of this name.
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        kind = "busy"
    elif isinstance(error, ModuleNotFoundError):
        remedy = " Add its package to requirements.txt, or its file to the model's folder."
    elif isinstance(error, ValueError):
        kind = "invalid"
    text = f"{type(error).__name__}: {error}"[:MAX_MESSAGE_CHARACTERS]
    return Failure(kind, f"{place_of(error)}{text}{'.' if remedy else ''}{remedy}")


def place_of(error: BaseException) -> str:
    """The innermost line of the user's own on the way to an error, as the start of a message."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    for filename, line in reversed(places):
        folder = folder_of(filename)
        if folder is not None:
            return f"{Path(filename).relative_to(folder)}, line {line}: "
    return ""


def folder_of(path: str) -> Path | None:
    return next((folder for folder in folders if Path(path).is_relative_to(folder)), None)
