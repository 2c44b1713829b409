"""This package is installed alone, as ssdc-runtime, or as a part of ssdc."""

import importlib.metadata
import importlib.util
from contextlib import suppress


def installed_version() -> str:
    for name in ("ssdc", "ssdc-runtime"):
        with suppress(importlib.metadata.PackageNotFoundError):
            return importlib.metadata.version(name)
    return "not known"


def extra_advice(extra: str) -> str:
    """How to add an extra, without bringing in the compiler where there is none."""
    compiler = importlib.util.find_spec("ssdc")  # any folder of that name has one, with no origin
    folder = "." if compiler and compiler.origin else "./runtime"
    return f'run `pip install "{folder}[{extra}]"` in the ssdc checkout'


def require_numpy(purpose: str) -> None:
    """The runtime alone comes without numpy, which is as large as all the rest of it."""
    if not importlib.util.find_spec("numpy"):
        raise ModuleNotFoundError(f"{purpose} needs numpy: run `pip install numpy`", name="numpy")
