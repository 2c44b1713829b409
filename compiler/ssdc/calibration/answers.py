"""The model answers our prompts. Each token takes one pass over the layers, read one at a time."""

from collections.abc import Collection, Iterable, Sequence
from itertools import cycle
from pathlib import Path

import torch

from ssdc.calibration.past import Past
from ssdc.calibration.runner import Runner
from ssdc.errors import BuildError

_PASS_TOKENS = 1024  # of prompts
_CANDIDATES = 50
_TEMPERATURE = 0.8


def answer(
    runner: Runner,
    prompts: Sequence[list[int]],
    ends: Collection[int],
    length: int,
    scratch: Path,
    places: Iterable[int],
) -> tuple[torch.Tensor, torch.Tensor]:
    """A sequence for each prompt, and whether an answer's token follows each of its tokens.

    After an answer's end, its sequence goes on with another prompt. `places` counts to `length`.
    """
    noise, further = torch.Generator().manual_seed(0), cycle(reversed(prompts))
    sequences, ops, done = [[*prompt] for prompt in prompts], runner.ops, 0
    scored = torch.zeros(len(prompts), length, dtype=torch.bool)
    ops.past, width = Past(scratch, runner.device), max(1, _PASS_TOKENS // len(prompts))
    for place in places:
        waiting = [n for n, tokens in enumerate(sequences) if len(tokens) == place + 1]
        scored[waiting, place] = True
        if place + 1 == length or not (waiting or place + 1 - done == width):
            continue
        ops.first = done
        hidden = _run(runner, torch.tensor([tokens[done : place + 1] for tokens in sequences]))
        done = place + 1
        for row, token in zip(waiting, _sample(runner, hidden[waiting], noise), strict=True):
            sequences[row] += [token, *(next(further) if token in ends else ())]
    ops.past, ops.first = None, 0
    return torch.tensor([tokens[:length] for tokens in sequences]), scored


def _run(runner: Runner, tokens: torch.Tensor) -> torch.Tensor:
    """The last hidden state of each sequence."""
    batch, hidden = runner.embed(tokens)
    for layer in range(runner.family.dimensions.layers):
        hidden = runner.layer(layer, batch, hidden)
        runner.ops.release()
    return hidden.view(*tokens.shape, -1)[:, -1]


def _sample(runner: Runner, hidden: torch.Tensor, noise: torch.Generator) -> list[int]:
    if not len(hidden):
        return []
    logits = runner.logits(hidden)
    runner.ops.release()
    if not logits.isfinite().all():
        raise BuildError("the model's logits are not finite; check its weights")
    scores, tokens = (part.cpu() for part in logits.topk(min(_CANDIDATES, logits.shape[1])))
    chosen = torch.multinomial((scores / _TEMPERATURE).softmax(1), 1, generator=noise)
    return [*tokens.gather(1, chosen)[:, 0].tolist()]
