"""The target answers the prompts, until the store holds the budget of tokens."""

import itertools
import random
from collections.abc import Iterator, Mapping, Sequence

import torch

from ssdc.errors import BuildError
from ssdc.progress import Progress
from ssdc.train.settings import Settings
from ssdc.train.store import Answers, Store
from ssdc.train.target import Target

Prompts = Mapping[int, list[int]]  # by their number in the file

_SAMPLED_FROM = 50  # top-k
_CHOICES = 4  # kept as each position's label
_SORTED_BATCHES = 8  # whose prompts are grouped by length, so that little is padding


def answer_prompts(
    target: Target, texts: Sequence[str], store: Store, settings: Settings, progress: Progress
) -> None:
    longest = target.positions - settings.max_tokens
    encoded = enumerate(map(target.encode, texts))
    prompts = {number: tokens for number, tokens in encoded if 0 < len(tokens) <= longest}
    if len(prompts) < len(texts):
        problem = (
            f"{len(texts) - len(prompts)} of {len(texts)} prompts leave no room for max_tokens, "
            f"{settings.max_tokens}, in the target's {target.positions} positions"
        )
        if len(prompts) < 2:
            raise BuildError(f"{problem}; shorten them, or lower max_tokens")
        progress.note(f"{problem}, and are skipped")
    store.keep_output_head(target.output_head)
    for numbers in itertools.islice(_batches(prompts, settings), store.batches, None):
        if store.tokens >= settings.tokens:
            return
        batch = {number: prompts[number] for number in numbers}
        store.add(_answer(target, batch, store, settings, progress))
    if store.tokens < settings.tokens:
        progress.note(f"At temperature 0 the prompts give only {store.tokens:,} tokens of answers")


def _batches(prompts: Prompts, settings: Settings) -> Iterator[list[int]]:
    """The prompts of each batch, all of them, then all in another order, unless greedy."""
    order, numbers = random.Random(settings.seed), list(prompts)
    count = -(-len(numbers) // (settings.batch_size // settings.repeats))  # of batches in a pass
    while True:
        order.shuffle(numbers)
        size = -(-len(numbers) // count)
        for start in range(0, len(numbers), size * _SORTED_BATCHES):
            window = numbers[start : start + size * _SORTED_BATCHES]
            window.sort(key=lambda number: len(prompts[number]))
            batches = [window[at : at + size] for at in range(0, len(window), size)]
            yield from order.sample(batches, len(batches))
        if not settings.temperature:
            return


def _answer(
    target: Target, prompts: Prompts, store: Store, settings: Settings, progress: Progress
) -> Answers:
    """The store's next batch."""
    label = f"Answering, from {store.tokens:,} of {settings.tokens:,} tokens"
    seed, device = settings.seed_for(f"batch {store.batches}"), target.device
    noise = torch.Generator(device).manual_seed(seed)
    owners = torch.arange(len(prompts), device=device).repeat_interleave(settings.repeats)
    rows = torch.arange(len(owners), device=device)  # the answer that each row of the batch writes
    alive = torch.ones_like(rows, dtype=torch.bool)
    batch = target.start(list(prompts.values()), settings.max_tokens)
    batch.select(owners)
    steps = []
    for step in progress.track(range(settings.max_tokens), label):
        if not alive.any():
            continue
        states = batch.states.half()
        if not states[alive].isfinite().all():
            raise BuildError("the target's hidden states are not finite; check its weights")
        logits = target.logits(batch.states)
        scores, choices = logits.topk(min(_SAMPLED_FROM, logits.shape[1]))
        chances = ((scores - scores[:, :1]) / max(settings.temperature, 1e-9)).softmax(1)
        tokens = choices.gather(1, torch.multinomial(chances, 1, generator=noise))
        kept = (rows, states, choices[:, :_CHOICES], chances[:, :_CHOICES])
        steps.append([x[alive].cpu() for x in kept])
        alive &= ~torch.isin(tokens[:, 0], target.end_tokens)
        if alive.any() and step + 1 < settings.max_tokens:
            if alive.float().mean() < 0.85:  # dropping rows copies the cache, so it waits a little
                batch.select(alive.nonzero()[:, 0])
                rows, tokens, alive = rows[alive], tokens[alive], alive[alive]
            batch.append(tokens)

    answer, states, choices, chances = map(torch.cat, zip(*steps, strict=True))
    answer, order = answer.sort(stable=True)
    return Answers(
        states=states[order],
        choices=choices[order],
        chances=(chances / chances.sum(1, keepdim=True))[order],
        remaining=answer.bincount().cumsum(0)[answer] - 1 - torch.arange(len(answer)),
        prompts=torch.tensor(list(prompts))[owners.cpu()[answer]],
    )
