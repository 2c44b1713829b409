"""Fitting heads to stored answers, with checkpoints, and judging them on held-out prompts."""

import pickle
import random
import time
from pathlib import Path

import torch
from torch import Tensor

from ssdc.errors import BuildError
from ssdc.progress import Progress
from ssdc.train.folders import whole_file
from ssdc.train.heads import Heads
from ssdc.train.loss import SampledLoss
from ssdc.train.result import Accuracy
from ssdc.train.settings import Settings
from ssdc.train.store import Answers

CHECKPOINT_SECONDS = 60.0
_ROWS = 256  # in a step
_HELD_OUT = 10  # one prompt in this many
_WHITENED_BY = 16_384  # rows
_JUDGED = 4096  # rows, since judging scores the whole vocabulary
_VECTOR_RATE = 10  # times the matrix's learning rate
_DECAY = 0.1


def split(answers: Answers, settings: Settings) -> tuple[Tensor, Tensor]:
    """The rows to fit and the rows to judge by. No prompt has answers in both."""
    usable = answers.prompts[answers.remaining >= settings.heads].unique().tolist()
    if len(usable) < 2:
        raise BuildError(
            f"{len(usable)} prompts have an answer of more than {settings.heads} tokens, and "
            "training needs 2; gather more tokens, or use prompts that call for longer answers"
        )
    held = random.Random(settings.seed).sample(usable, max(1, len(usable) // _HELD_OUT))
    is_held = torch.isin(answers.prompts, torch.tensor(held))
    return (~is_held).nonzero()[:, 0], is_held.nonzero()[:, 0]


def fit(
    answers: Answers,
    rows: Tensor,
    output_head: Tensor,
    settings: Settings,
    checkpoint: Path,
    progress: Progress,
) -> Heads:
    """Each step's randomness comes from its number, so resuming changes nothing."""
    device = output_head.device
    heads = Heads(settings.heads, answers.states[_spread(rows, _WHITENED_BY)].float()).to(device)
    groups = [
        {"params": [heads.matrix], "weight_decay": _DECAY},
        {"params": [heads.diagonal, heads.bias], "weight_decay": 0.0},
    ]
    optimiser = torch.optim.AdamW(groups, fused=True)
    loss = SampledLoss(answers, rows, output_head)
    steps = -(-len(rows) // _ROWS)  # in an epoch
    total, done = steps * settings.epochs, _resume(checkpoint, heads, optimiser)
    if done:
        progress.note(f"Resuming after {done:,} of {total:,} steps of fitting")
    saved = time.monotonic()
    for epoch in range(done // steps, settings.epochs):
        order = rows[torch.randperm(len(rows), generator=_noise(settings, f"epoch {epoch}"))]
        batches = order.tensor_split(steps)[done % steps :]
        for batch in progress.track(batches, f"Fitting, epoch {epoch + 1} of {settings.epochs}"):
            rate = settings.learning_rate * min((done + 1) / (0.03 * total), 1 - done / total)
            for group, factor in zip(optimiser.param_groups, (1, _VECTOR_RATE), strict=True):
                group["lr"] = rate * factor
            noise = _noise(settings, f"step {done}")
            value = loss(heads(answers.states[batch].to(device).float(), noise), batch, noise)
            if not value.isfinite():
                raise BuildError(f"fitting diverged; lower learning_rate, {settings.learning_rate}")
            optimiser.zero_grad()
            value.backward()
            optimiser.step()
            done += 1
            if done % steps == 0 or time.monotonic() - saved >= CHECKPOINT_SECONDS:
                with whole_file(checkpoint) as path, path.open("wb") as file:
                    torch.save((done, heads.state_dict(), optimiser.state_dict()), file)
                saved = time.monotonic()
    return heads.requires_grad_(False)  # type: ignore[no-any-return]


def judge(
    heads: Heads, answers: Answers, rows: Tensor, output_head: Tensor, progress: Progress
) -> tuple[Accuracy, ...]:
    count, device = len(heads.matrix), output_head.device
    rows = _spread(rows[answers.remaining[rows] >= count], _JUDGED)
    hits = torch.zeros(count, 5, dtype=torch.long)  # by head and rank
    for batch in progress.track(rows.split(_ROWS), "Judging"):
        for i, features in enumerate(heads(answers.states[batch].to(device).float())):
            guesses = (features @ output_head.T).topk(5).indices.cpu()
            hits[i] += (guesses == answers.choices[batch + i + 1, :1]).sum(0)
    return tuple(
        Accuracy(ranks[0] / len(rows), sum(ranks) / len(rows), len(rows)) for ranks in hits.tolist()
    )


def _resume(checkpoint: Path, heads: Heads, optimiser: torch.optim.Optimizer) -> int:
    if not checkpoint.exists():
        return 0
    try:
        done, weights, moments = torch.load(checkpoint, map_location="cpu", weights_only=True)
        heads.load_state_dict(weights)
        optimiser.load_state_dict(moments)
    except (RuntimeError, OSError, EOFError, ValueError, pickle.UnpicklingError) as error:
        raise BuildError(f"{checkpoint} is damaged; delete it to fit again") from error
    return int(done)


def _spread(rows: Tensor, most: int) -> Tensor:
    count = min(most, len(rows))
    return rows[torch.arange(count) * len(rows) // count]


def _noise(settings: Settings, purpose: str) -> torch.Generator:
    return torch.Generator().manual_seed(settings.seed_for(purpose))
