"""Runs one module's `convert`. The arguments are its name, the request as JSON, and the file for the outcome."""

from __future__ import annotations

import importlib
import json
import re
import sys
import warnings
from pathlib import Path

from ..model import Failure

MAX_REASON_LENGTH = 400


def reason_of(error: BaseException) -> str:
    """The first line of the innermost cause. PyTorch wraps that in pages of advice, with colours."""
    while error.__cause__ is not None and not isinstance(error, Failure):
        error = error.__cause__
    line = re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip().partition("\n")[0]
    return (line if isinstance(error, Failure) else f"{type(error).__name__}: {line}")[:MAX_REASON_LENGTH]


def main() -> None:
    module, request, file = sys.argv[1:]
    warnings.simplefilter("ignore")
    convert = importlib.import_module(f"{__package__}.{module}").convert
    try:
        outcome = {"result": convert(json.loads(request))}
    except (MemoryError, OSError):
        # These are the machine's fault, and the next try may go better.
        raise
    except Exception as error:  # noqa: BLE001
        outcome = {"reason": reason_of(error)}
    Path(file).write_text(json.dumps(outcome))


if __name__ == "__main__":
    main()
