"""The ssdc compiler: a recipe goes in, and a bundle for `ssdc_runtime` comes out."""

from ssdc.errors import BuildError
from ssdc.pipeline import build, plan

__all__ = ["BuildError", "build", "plan"]
