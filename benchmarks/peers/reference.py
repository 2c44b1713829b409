"""The examples that accuracy is measured on, and their fp32 logits, kept for every table."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from peers.ours import Ours
from peers.peer import Example, Peer


def read_examples(
    folder: Path, writer: Ours, prompts: Sequence[list[int]], limit: int
) -> list[Example]:
    """The answers are the writer's greedy ones, since fp32 would take minutes over them."""
    if not (path := folder / "examples.json").exists():
        writer.prepare()
        generator = writer.generator()
        path.write_text(
            json.dumps([(p, generator.generate(p, max_tokens=limit).tokens) for p in prompts])
        )
    return [(prompt, answer) for prompt, answer in json.loads(path.read_text())]


def read_logits(
    folder: Path, reference: Peer, examples: Sequence[Example]
) -> list[NDArray[np.float32]]:
    if not (path := folder / "reference.npz").exists():
        reference.prepare()
        np.savez(path, *reference.logits(examples))
    with np.load(path) as arrays:
        return list(arrays.values())
