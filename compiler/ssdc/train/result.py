"""What training returns."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Accuracy:
    """How often the target's most likely token was a head's first choice, or in its first five."""

    top1: float
    top5: float
    positions: int  # that were judged


@dataclass(frozen=True)
class Training:
    folder: Path  # the heads
    work: Path  # the answers and checkpoints, which a later run reuses; safe to delete
    training_tokens: int
    held_out_tokens: int  # of answers to prompts that the heads never saw
    accuracy: tuple[Accuracy, ...]  # by head, on those answers
