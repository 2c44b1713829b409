"""What the comparison needs from an engine."""

import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
import numpy as np
from numpy.typing import NDArray

TARGET = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
DRAFT = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT = 2048
PLAIN = "plain"


@dataclass(frozen=True)
class Timing:
    prompt_tokens: int
    prompt_seconds: float  # up to the first token
    decoded_tokens: int  # after the first
    decode_seconds: float


Generate = Callable[[list[int], int], Timing]  # greedily, from a prompt, up to so many tokens
Example = tuple[list[int], list[int]]  # a prompt and an answer


class Peer(ABC):
    speculative_settings: Sequence[str]

    def __init__(self, work: Path, threads: int, bits: int) -> None:
        self.work = work
        self.threads = threads
        self.bits = bits  # of the target's weights; the draft always has 8

    @property
    @abstractmethod
    def name(self) -> str:
        """Of its row, with its precision."""

    @abstractmethod
    def prepare(self) -> None:
        """Build and convert whatever is not yet in the work folder."""

    @abstractmethod
    def open(self, setting: str) -> AbstractContextManager[Generate]:
        """Load the engine for PLAIN or one of its speculative settings."""

    @abstractmethod
    def logits(self, examples: Sequence[Example]) -> Iterator[NDArray[np.float32]]:
        """For each example, the logits that precede each token of its answer."""


def checkpoint(name: str) -> str:
    return huggingface_hub.snapshot_download(name, allow_patterns=["*.json", "model*.safetensors"])


def run_logged(work: Path, *command: object) -> None:
    """Run a noisy step of preparation."""
    print("Running", *command, file=sys.stderr)
    with (work / "prepare.log").open("ab") as log:
        if subprocess.run(list(map(str, command)), stdout=log, stderr=log).returncode:
            raise SystemExit(f"That failed; see {log.name}")
