"""The target's answers on disk, a batch at a time.

Hidden states are appended to one file, which is mapped rather than loaded. A batch counts once its
own small file exists, so states past the last such file are a torn write, and are overwritten.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from ssdc.errors import BuildError
from ssdc.train.folders import whole_file
from ssdc_runtime.store.files import flush


@dataclass(frozen=True)
class Answers:
    """One row for each token of each answer, in order."""

    states: torch.Tensor  # [rows, hidden] in fp16: what the target chose the token from
    choices: torch.Tensor  # [rows, few]: its most likely tokens there, best first
    chances: torch.Tensor  # [rows, few]: their probabilities, which sum to 1
    remaining: torch.Tensor  # [rows]: later rows of the same answer
    prompts: torch.Tensor  # [rows]: which prompt was answered


class Store:
    def __init__(self, folder: Path, budget: int) -> None:
        """Open the batches in `folder`, as far as the first that reaches `budget` tokens."""
        folder.mkdir(exist_ok=True)
        self._folder, self._states = folder, folder / "states.f16"
        self._head = folder / "output_head.safetensors"
        self._batches: list[dict[str, torch.Tensor]] = []
        self.tokens = 0
        while self.tokens < budget and self._next_file().exists():
            self._count(self._load(self._next_file()))
        if self.tokens:
            size = 2 * self.tokens * self.output_head().shape[1]
            if not self._states.exists() or self._states.stat().st_size < size:
                raise self._damaged(self._states)

    @property
    def batches(self) -> int:
        return len(self._batches)

    def keep_output_head(self, weight: torch.Tensor) -> None:
        """With this, fitting has no need to load the target."""
        if not self._head.exists():
            with whole_file(self._head) as path:
                safetensors.torch.save_file({"weight": weight.cpu().contiguous()}, path)

    def output_head(self) -> torch.Tensor:
        return self._load(self._head)["weight"]

    def add(self, answers: Answers) -> None:
        with self._states.open("ab") as file:
            file.truncate(2 * self.tokens * answers.states.shape[1])
            file.write(answers.states.numpy().tobytes())
        flush(self._states)
        batch = {name: value for name, value in vars(answers).items() if name != "states"}
        with whole_file(self._next_file()) as path:
            safetensors.torch.save_file(batch, path)
        self._count(batch)

    def answers(self) -> Answers:
        shape = (self.tokens, self.output_head().shape[1])
        return Answers(
            states=torch.from_numpy(np.memmap(self._states, np.float16, "c", shape=shape)),
            **{name: torch.cat([b[name] for b in self._batches]) for name in self._batches[0]},
        )

    def _next_file(self) -> Path:
        return self._folder / f"batch-{self.batches:05}.safetensors"

    def _count(self, batch: dict[str, torch.Tensor]) -> None:
        self._batches.append(batch)
        self.tokens += len(batch["remaining"])

    def _load(self, path: Path) -> dict[str, torch.Tensor]:
        try:
            return safetensors.torch.load_file(path)
        except (safetensors.SafetensorError, FileNotFoundError) as error:
            raise self._damaged(path) from error

    def _damaged(self, path: Path) -> BuildError:
        return BuildError(f"{path} is missing or damaged; delete {self._folder} to start again")
