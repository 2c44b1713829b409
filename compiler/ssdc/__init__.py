"""The ssdc compiler: a recipe goes in, and a bundle for `ssdc_runtime` comes out."""

import importlib.util

# Both distributions have the runtime's files, and pip removes them with either.
if not ((_runtime := importlib.util.find_spec("ssdc_runtime")) and _runtime.origin):
    raise ImportError("uninstalling ssdc-runtime has removed a part of ssdc; install ssdc again")

from ssdc.errors import BuildError
from ssdc.pipeline import build, plan

__all__ = ["BuildError", "build", "plan"]
