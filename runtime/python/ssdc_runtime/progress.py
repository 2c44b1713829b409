"""How a build says what it is doing, without printing anything itself."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

Item = TypeVar("Item")


class Progress:
    """Hears of a build's work and ignores it. The command line overrides this to draw bars."""

    def note(self, message: str) -> None:
        """Report a decision that the user should know of."""

    def track(self, items: Sequence[Item], label: str) -> Iterable[Item]:
        """Yield `items`, each of which is one unit of the work that `label` names."""
        return items
