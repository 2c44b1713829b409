"""What `cache: int8` costs in KL and in time, against the same bundle without it.

python benchmarks/int8_cache.py HuggingFaceTB/SmolLM2-135M-Instruct --work build/int8-cache

A GPU platform's graphs are run on the CPU, so for those only the KL is measured.
"""

import argparse
import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tokenizers
import yaml
from numpy.typing import NDArray

import ssdc
from accuracy import mean_kl
from ssdc.bundle.summary import summarise
from ssdc_runtime import Generator
from ssdc_runtime.backends.onnx_runtime import OnnxRuntimeBackend
from ssdc_runtime.bundle import TOKENIZER

ROOT = Path(__file__).parents[1]
TEXTS = ("docs/architecture.md", "benchmarks/medusa_prompts.txt", "runtime/src/decode/loop.cpp")
HELD, SCORED, CHAIN, CHUNK = 2000, 128, 4, 64  # tokens


def build(given: argparse.Namespace, platform: str, precision: str, cache: str | None) -> Path:
    name = f"{Path(given.model).name}-{platform}-{precision}-{cache or 'default'}"
    target = {"model": given.model, "precision": precision, "cache": cache}
    recipe = given.work / f"{name}.yaml"
    given.work.mkdir(parents=True, exist_ok=True)
    recipe.write_text(yaml.safe_dump({"target": target, "context": 2200}))
    return ssdc.build(recipe, given.work / name, platform=platform)


def logits_after(generator: Generator, tokens: list[int]) -> NDArray[np.float32]:
    starts = range(HELD, HELD + SCORED, CHAIN)
    return np.concatenate([generator.logits(tokens[:n], tokens[n : n + CHAIN - 1]) for n in starts])


def milliseconds(generators: Sequence[Generator], tokens: list[int], width: int) -> list[float]:
    """The median pass of each. They take turns, and the time is this thread's own."""
    times: list[list[float]] = [[] for _ in generators]
    for turn in range(41):
        for generator, own in zip(generators, times, strict=True):
            start = time.thread_time()
            generator.logits(tokens[:HELD] + tokens[turn : turn + width])
            own.append(1000 * (time.thread_time() - start))
    return [statistics.median(own[1:]) for own in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--platform", default="cpu")
    parser.add_argument("--precision", default="fp32")
    given = parser.parse_args()
    bundles = [build(given, given.platform, given.precision, cache) for cache in (None, "int8")]
    print("cache bytes:", *(summarise(bundle)["memory"]["caches"] for bundle in bundles))
    generators = [Generator(bundle, backend=OnnxRuntimeBackend(threads=1)) for bundle in bundles]
    tokenizer = tokenizers.Tokenizer.from_file(str(bundles[0] / TOKENIZER))
    texts = [tokenizer.encode((ROOT / name).read_text()).ids for name in TEXTS]
    assert min(map(len, texts)) >= HELD + SCORED
    default, rounded = ([logits_after(each, text) for text in texts] for each in generators)
    same = np.equal(np.argmax(default, axis=-1), np.argmax(rounded, axis=-1)).mean()
    print(f"KL {mean_kl(default, rounded):.5f}, and the same likeliest token at {same:.1%}")
    if given.precision != "fp32":
        unrounded = Generator(build(given, "cpu", "fp32", None), threads=1)
        exact = [logits_after(unrounded, text) for text in texts]
        before, after = (mean_kl(exact, each) for each in (default, rounded))
        print(f"KL from fp32: {before:.5f} by default, and {after:.5f} with int8")
    for width in (1, 8, CHUNK) if given.platform == "cpu" else ():
        before, after = milliseconds(generators, texts[-1], width)
        print(f"a pass of {width}: {before:.1f} ms by default, and {after:.1f} ms with int8")


if __name__ == "__main__":
    main()
