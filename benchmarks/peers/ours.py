"""ssdc itself, from the shipped recipe."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

import ssdc
from peers.peer import PLAIN, Example, Generate, Peer, Timing
from ssdc.bench.measure import generate_afresh
from ssdc_runtime import Generator

RECIPE = Path(__file__).parents[2] / "recipes/smollm2-1.7b-135m.yaml"
_PASS = 8  # tokens, which is like a round's


class Ours(Peer):
    name = "ssdc int8"
    speculative_settings = ("adaptive",)

    def __init__(self, work: Path, threads: int) -> None:
        super().__init__(work, threads)
        self._loaded: WeakValueDictionary[str, Generator] = WeakValueDictionary()

    def prepare(self) -> None:
        ssdc.build(RECIPE, self.work / "pair")

    def generator(self) -> Generator:
        """Both settings share one, for as long as either is open."""
        generator = self._loaded.get("pair") or Generator(self.work / "pair", self.threads)
        self._loaded["pair"] = generator
        return generator

    @contextmanager
    def open(self, setting: str) -> Iterator[Generate]:
        generator = self.generator()

        def generate(prompt: list[int], limit: int) -> Timing:
            result = generate_afresh(
                generator,
                prompt,
                {"max_tokens": limit, "mode": "plain" if setting == PLAIN else "sd"},
            )
            stats = result.stats
            return Timing(
                len(prompt), stats.first_token_seconds, len(result.tokens) - 1, stats.decode_seconds
            )

        yield generate

    def logits(self, examples: Sequence[Example]) -> Iterator[NDArray[np.float32]]:
        generator = self.generator()
        return (answer_logits(generator, example) for example in examples)


def answer_logits(generator: Generator, example: Example) -> NDArray[np.float32]:
    prompt, answer = example
    passes = [
        generator.logits(prompt + answer[:start], answer[:-1][start : start + _PASS - 1])
        for start in range(0, len(answer), _PASS)
    ]
    return np.concatenate(passes)
