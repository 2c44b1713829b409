"""The error that the compiler raises for anything its user can mend."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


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
