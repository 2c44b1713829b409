"""The runtime's errors. A program tells them apart by class and by `kind`, never by message."""

import math
import reprlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Literal

from ssdc_runtime._core import BundleError, DeviceError, NumericError, QueueFullError

__all__ = [
    "ArgumentError",
    "BuildError",
    "BundleError",
    "DeviceError",
    "NumericError",
    "QueueFullError",
]


class ArgumentError(ValueError):
    """A bad prompt or option. `argument` is "prompt", or the option's name."""

    def __init__(
        self,
        message: str,
        argument: str = "prompt",
        kind: Literal["invalid", "context_length"] = "invalid",
    ) -> None:
        super().__init__(message)
        self.argument, self.kind = argument, kind


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxstring = self.maxother = 60
        self.maxlevel = 2

    def repr_int(self, x: int, level: int) -> str:
        """Python refuses to write out a number of more than 4,300 digits."""
        if abs(x) < 10**40:
            return repr(x)
        return f"about {'-' if x < 0 else ''}10**{round(math.log10(abs(x)))}"


def shown(value: object) -> str:
    """A value for a message, which stays short however large the value is."""
    return _Brief().repr(value)


def flag(name: str, value: object, default: bool = False) -> bool:
    if value is not None and not isinstance(value, bool):
        raise ArgumentError(f"{name} is {shown(value)}, and must be True or False", name)
    return default if value is None else value


def whole_number(name: str, value: object, least: int, most: int | None = None) -> int:
    """The argument `name` as an int, if it is one and within its range."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if number >= least and (most is None or number <= most):
            return number
    bounds = f"of at least {least}" if most is None else f"from {least} to {most}"
    raise ArgumentError(f"{name} is {shown(value)}, and must be a whole number {bounds}", name)


class BuildError(ValueError):
    """A recipe, checkpoint or output folder cannot be used. The message names the cause."""


@contextmanager
def as_build_error(opening: str, *kinds: type[Exception]) -> Iterator[None]:
    """Put `opening` before the message of these errors. A BuildError says enough already."""
    try:
        yield
    except BuildError:
        raise
    except kinds as error:
        raise BuildError(f"{opening}{error}") from error


def listing(heading: str, problems: Sequence[str], most: int = 8) -> str:
    more = [f"and {len(problems) - most} more"] if len(problems) > most else []
    return "\n  ".join([heading, *problems[:most], *more])
