"""What a drafter adds to a `Network`: how it is recognised, and what it needs of the target."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

from ssdc.checkpoint.source import Source
from ssdc.checkpoint.vocabulary import count_shared_tokens
from ssdc.decoder.layout import Layout
from ssdc.decoder.network import Network
from ssdc.models.family import Family


class Drafter(Network):
    """It also sets `kind`, and `has_caches`, `features` and `levels` where those differ."""

    # The buffer for the input of each layer that it reads. One past the last is the output head's.
    # A single tap is names.TARGET_FEATURES. Several need a stage that ends the target's step and
    # makes that buffer from them. Either way it has `features` columns.
    taps: Mapping[int, str] = {}
    has_tokenizer = False  # of its own
    may_be_in_target = False  # whether a recipe that names no model means the target's checkpoint
    reads_caches = False  # the target's, so that it must be on the same device
    runs_ssd = False  # whether it can draft before the target has finished

    @abstractmethod
    def __init__(self, source: Source, target: Family, context: int) -> None:
        """Set `source` and `dimensions`. Raises ValueError if it cannot draft for this target."""

    @staticmethod
    def detect(source: Source, config: Mapping[str, Any]) -> bool:
        """Whether the checkpoint is surely of this kind. `config` is empty if it has none."""
        return False

    @staticmethod
    def fetch(source: Source) -> None:
        """Before a build, download what settles its sizes, which a plan takes from its config."""

    def check_tokenizers(self, target: Source) -> int | None:
        """With `has_tokenizer`. Returns how many leading ids the two share, if they must."""
        return count_shared_tokens(target, self.source)

    def check_layout(self, own: Layout, target: Layout) -> None:
        """Refuse a platform or a precision that cannot go with the target's."""

    def advice(self, target: Family) -> str | None:
        """For `ssdc init`: why the pair is unlikely to pay."""
        return None
