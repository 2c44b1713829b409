"""Running each prompt in each mode, interleaved, so that a drifting machine favours none."""

import uuid
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from ssdc.bench.prompts import encode_prompt
from ssdc.progress import Progress
from ssdc_runtime import Generator, Result
from ssdc_runtime.options import Options

Name = TypeVar("Name", bound=Hashable)


class Side(NamedTuple):
    """One of the things that are compared. All have the same prompts, each in its own ids."""

    generator: Generator
    prompts: Sequence[list[int]]
    options: Options


def encode_prompts(
    generator: Generator, prompts: Sequence[str], progress: Progress
) -> list[list[int]]:
    return encode_for_each([generator], prompts, progress)[0]


def encode_for_each(
    generators: Sequence[Generator], prompts: Sequence[str], progress: Progress
) -> list[list[list[int]]]:
    """Through the chat template, if there is one. One that leaves any no room is left out."""
    encoded = []
    for number, text in enumerate(prompts, start=1):
        each = [(encode_prompt(own.tokenizer, text), own.context) for own in generators]
        if full := [len(tokens) for tokens, context in each if len(tokens) + 2 > context]:
            progress.note(f"Skipping prompt {number}: its {full[0]} tokens fill the context.")
        else:
            encoded.append([tokens for tokens, _ in each])
    if not encoded:
        context = min(generator.context for generator in generators)
        raise ValueError(f"no prompt leaves room for an answer in a context of {context}")
    return [list(own) for own in zip(*encoded, strict=True)]


def measure(
    generator: Generator,
    prompts: Sequence[list[int]],
    modes: Mapping[str, Options],
    progress: Progress,
) -> dict[str, list[Result]]:
    return measure_sides({n: Side(generator, prompts, own) for n, own in modes.items()}, progress)


def measure_sides(sides: Mapping[Name, Side], progress: Progress) -> dict[Name, list[Result]]:
    results: dict[Name, list[Result]] = {name: [] for name in sides}
    count = len(next(iter(sides.values())).prompts)
    for index in progress.track(range(count), "Measuring"):
        for name in in_turn(sides, index):
            generator, prompts, options = sides[name]
            results[name].append(generate_afresh(generator, prompts[index], options))
    return results


def in_turn(sides: Iterable[Name], index: int) -> list[Name]:
    """Their order for the prompt at `index`, so that each goes first equally often."""
    names = list(sides)
    turn = index % len(names)
    return names[turn:] + names[:turn]


def generate_afresh(generator: Generator, prompt: list[int], options: Options) -> Result:
    """Under a salt of its own, or the tokens of an earlier prompt would come free.

    A short request comes first, so that no side is timed cold after another has had the memory.
    """
    generator.generate(prompt[:1], **(options | {"max_tokens": 3}))
    return generator.generate(prompt, **(options | {"cache_salt": uuid.uuid4().hex}))
