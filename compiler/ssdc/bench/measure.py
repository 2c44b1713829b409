"""Running each prompt in each mode, interleaved, so that a drifting machine favours none."""

from collections.abc import Iterable, Mapping, Sequence

from ssdc.bench.prompts import encode_prompt
from ssdc.progress import Progress
from ssdc_runtime import Generator, Result
from ssdc_runtime.options import Options


def encode_prompts(
    generator: Generator, prompts: Sequence[str], progress: Progress
) -> list[list[int]]:
    """Through the chat template, if there is one. Those that leave no room are left out."""
    encoded = []
    for number, text in enumerate(prompts, start=1):
        tokens = encode_prompt(generator.tokenizer, text)
        if len(tokens) + 2 <= generator.context:
            encoded.append(tokens)
        else:
            progress.note(f"Skipping prompt {number}: its {len(tokens)} tokens fill the context.")
    if not encoded:
        raise ValueError(f"no prompt leaves room for an answer in a context of {generator.context}")
    return encoded


def measure(
    generator: Generator,
    prompts: Sequence[list[int]],
    modes: Mapping[str, Options],
    progress: Progress,
) -> dict[str, list[Result]]:
    results: dict[str, list[Result]] = {name: [] for name in modes}
    for index, prompt in enumerate(progress.track(prompts, "Measuring")):
        for name in in_turn(modes, index):
            results[name].append(generate_afresh(generator, prompt, modes[name]))
    return results


def in_turn(sides: Iterable[str], index: int) -> list[str]:
    """Their order for the prompt at `index`, so that each goes first equally often."""
    names = list(sides)
    turn = index % len(names)
    return names[turn:] + names[:turn]


def generate_afresh(generator: Generator, prompt: list[int], options: Options) -> Result:
    """First push the last prompt out of the caches, or its tokens would come free."""
    generator.generate([0 if prompt[0] else 1], **(options | {"max_tokens": 3}))
    return generator.generate(prompt, **options)
