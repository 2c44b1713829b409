"""The logits that a bundle saves at export, for `ssdc check` to compare its engines with."""

from dataclasses import dataclass
from pathlib import Path

import tokenizers

from ssdc.graphs.builder import Tensor
from ssdc.models.family import Operations, Weights
from ssdc.progress import Progress

TEXT = (
    "The lighthouse keeper climbed the stairs every evening, lit the lamp, and wrote down the "
    "weather in a book. One winter a storm cut the island off from the mainland for nineteen days. "
    "When the supply boat came at last, he asked for coffee, two pencils and news of his sister, "
    "who had promised to write before the end of the year and had never broken a promise."
)
_TOKENS = 24
SAVED_ROWS = 6


@dataclass(frozen=True)
class Probe:
    """One sequence from position 0, on operations that numpy computes at once."""

    ops: Operations
    head_ops: Operations  # for output matrices
    weights: Weights
    tokens: Tensor
    taps: list[Tensor]  # [tokens, hidden] for each tap: the target adds them, a drafter reads them
    progress: Progress


def probe_tokens(tokenizer: Path, vocabulary: int, context: int, count: int = _TOKENS) -> list[int]:
    encoded = tokenizers.Tokenizer.from_file(str(tokenizer)).encode(TEXT).ids
    if len(encoded) < SAVED_ROWS + 1:  # a tokenizer that is not for English
        encoded = range(count)
    return [token % vocabulary for token in encoded][: min(count, context - 1)]
