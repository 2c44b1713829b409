"""The error that a build raises for anything its user can mend. The runtime raises it too."""

import pydantic

from ssdc_runtime.errors import BuildError, as_build_error, listing

__all__ = ["BuildError", "as_build_error", "describe_problems", "listing"]


def describe_problems(error: pydantic.ValidationError) -> str:
    """Each key that is wrong, with its value and what it should be."""
    return "; ".join(
        f"{'.'.join(map(str, problem['loc']))} is {problem['input']!r}: {problem['msg']}"
        for problem in error.errors()
    )
