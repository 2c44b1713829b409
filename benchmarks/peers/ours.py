"""ssdc itself, from the shipped recipe."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
import yaml
from numpy.typing import NDArray

import ssdc
from peers.peer import PLAIN, Example, Generate, Peer, Timing
from ssdc.bench.measure import generate_afresh
from ssdc_runtime import Generator
from ssdc_runtime.options import Options

RECIPE = Path(__file__).parents[2] / "recipes/smollm2-1.7b-135m.yaml"
GREEDY, SAMPLED = "adaptive", "sampled"
_SETTINGS: dict[str, Options] = {
    PLAIN: {"mode": "plain"},
    GREEDY: {"mode": "sd"},
    SAMPLED: {"mode": "sd", "temperature": 0.7, "seed": 0},
}
_PASS = 8  # tokens, which is like a round's


class Ours(Peer):
    speculative_settings = (GREEDY,)

    def __init__(self, work: Path, threads: int, bits: int) -> None:
        super().__init__(work, threads, bits)
        self._bundle = work / ("pair" if bits == 8 else f"pair-int{bits}")
        self._loaded: WeakValueDictionary[str, Generator] = WeakValueDictionary()

    @property
    def name(self) -> str:
        return f"ssdc int{self.bits}"

    def prepare(self) -> None:
        recipe, path = yaml.safe_load(RECIPE.read_text()), self._bundle.with_suffix(".yaml")
        recipe["target"]["precision"] = f"int{self.bits}"
        path.write_text(yaml.safe_dump(recipe))
        ssdc.build(path, self._bundle)

    def generator(self) -> Generator:
        """All settings share one, for as long as any is open."""
        generator = self._loaded.get("pair") or Generator(self._bundle, self.threads)
        self._loaded["pair"] = generator
        return generator

    def load_seconds(self) -> float:
        start = time.perf_counter()
        _kept = Generator(self._bundle, self.threads)  # so that freeing it is not timed
        return time.perf_counter() - start

    @contextmanager
    def open(self, setting: str) -> Iterator[Generate]:
        generator = self.generator()

        def generate(prompt: list[int], limit: int) -> Timing:
            result = generate_afresh(generator, prompt, _SETTINGS[setting] | {"max_tokens": limit})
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
