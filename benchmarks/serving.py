"""Serving: what slots gain, what a long chat costs, and whether dropped requests leak.

`slots` and `turns` run SmolLM2 1.7B with 135M in int8, and interleave their two sides.
"""

import itertools
import random
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import httpx2
import openai
import yaml
from prometheus_client.parser import text_string_to_metric_families

import ssdc
from peers.peer import CONTEXT, DRAFT, TARGET
from ssdc.bench.prompts import BUILT_IN
from ssdc_runtime import Generator, Result
from ssdc_runtime.conversation import Conversation

_MORE_PROMPTS = ("Describe how bread is made.", "What should I pack for a week of walking?")
_TOPICS = ("rain", "snow", "wind", "fog", "ice", "sand", "salt", "fire", "clay", "gold")


@dataclass(frozen=True)
class Bench:
    work: Path
    threads: int
    repeats: int
    limit: int

    def pair(self, slots: int) -> Path:
        models = {"target": TARGET, "draft": DRAFT}
        recipe = {role: {"model": model, "precision": "int8"} for role, model in models.items()}
        return self._build(f"slots-{slots}", recipe | {"context": CONTEXT, "slots": slots})

    def tiny(self) -> Path:
        """A random model with SmolLM2's tokenizer, as its own draft."""
        folder = self.work / "tiny-checkpoint"
        if not (folder / "tokenizer.json").exists():
            import transformers  # slow to load

            sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
            config = transformers.LlamaConfig(vocab_size=49152, num_attention_heads=2, **sizes)
            transformers.set_seed(0)
            transformers.LlamaForCausalLM(config).save_pretrained(folder)
            transformers.AutoTokenizer.from_pretrained(DRAFT).save_pretrained(folder)
        model = {"model": folder.name, "precision": "fp32"}
        return self._build("tiny", {"target": model, "draft": model, "context": 512, "slots": 4})

    def _build(self, name: str, recipe: dict[str, Any]) -> Path:
        path = self.work / f"{name}.yaml"
        path.write_text(yaml.safe_dump(recipe | {"platform": "cpu"}))
        return ssdc.build(path, self.work / name)


def slots(bench: Bench) -> str:
    """Eight requests, admitted as the server would. The time includes their prompts."""
    generators = [Generator(bench.pair(count), bench.threads) for count in (1, 4)]
    chats = [[{"role": "user", "content": text}] for text in [*BUILT_IN, *_MORE_PROMPTS]]
    for generator in generators:  # as in a server that has been up: each slot has the system prompt
        _answer_all(generator, [[{"role": "user", "content": "Hello"}]] * generator.slots, 4)
    speeds: list[list[float]] = [[], []]
    lines = []
    for repeat in range(bench.repeats):
        for side in (repeat % 2, 1 - repeat % 2):
            seconds, results = _answer_all(generators[side], chats, bench.limit)
            speeds[side].append(sum(len(result.tokens) for result in results) / seconds)
            lines.append(f"  {generators[side].slots}: {_profile(results, seconds)}")
    ratios = [many / one for one, many in zip(*speeds, strict=True)]
    return "\n".join([f"4 slots over 1, in total tokens/s: {_spread(ratios)}", *lines])


def _answer_all(
    generator: Generator, chats: Sequence[list[dict[str, str]]], limit: int
) -> tuple[float, list[Result]]:
    start = time.perf_counter()
    with ThreadPoolExecutor(generator.slots) as pool:
        results = list(pool.map(lambda chat: generator.generate(chat, max_tokens=limit), chats))
    return time.perf_counter() - start, results


def _profile(results: Sequence[Result], seconds: float) -> str:
    def total(name: str) -> float:
        return float(sum(getattr(result.stats, name) for result in results))

    tokens, rounds = sum(len(result.tokens) for result in results), total("rounds")
    parts = ", ".join(
        f"{part} {1000 * total(f'{part}_seconds') / rounds:.0f}"
        for part in ("draft", "target", "verify")
    )
    return (
        f"{tokens / seconds:.1f} tokens/s over {seconds:.1f} s; "
        f"{total('prefill_tokens'):.0f} prompt tokens in {total('prefill_seconds'):.1f} s; "
        f"{(tokens - len(results)) / rounds:.2f} tokens a round for each request, in "
        f"{1000 * total('decode_seconds') / rounds:.0f} ms ({parts}), "
        f"from {total('drafted') / rounds:.2f} drafted"
    )


def turns(bench: Bench) -> str:
    """The wait from a message to its first text, in a chat at its tenth turn and one at its second.

    Each has a generator of its own. Both then ask the same questions, and keep none of the answers.
    """
    generators = [Generator(bench.pair(1), bench.threads) for _ in range(2)]
    chats = [Conversation(generator) for generator in generators]
    for generator, chat, earlier in zip(generators, chats, (1, 9), strict=True):
        for topic in _TOPICS[:earlier]:
            turn = chat.ask(f"Tell me about {topic}.")
            result = generator.generate(turn.prompt, max_tokens=bench.limit)
            chat.record(turn, result.text, result.tokens)
    waits: list[list[float]] = [[], []]
    sizes = ["", ""]
    for repeat, topic in enumerate(_TOPICS):
        for side in (repeat % 2, 1 - repeat % 2):
            start = time.perf_counter()
            # The first words differ, so that a repeat finds little of the last one in the cache.
            turn = chats[side].ask(f"{topic.title()} is next, so tell me all that you know of it.")
            result = generators[side].generate(turn.prompt, max_tokens=1)
            waits[side].append(time.perf_counter() - start)
            if repeat == 0:
                sizes[side] = f"{result.stats.prefill_tokens} of {len(turn.prompt)} tokens computed"
    ratios = [tenth / second for second, tenth in zip(*waits, strict=True)]
    return (
        f"first token of turn 10 over turn 2: {_spread(ratios)}\n"
        f"  turn 2: {statistics.median(waits[0]):.2f} s, {sizes[0]}\n"
        f"  turn 10: {statistics.median(waits[1]):.2f} s, {sizes[1]}"
    )


def prefixes(bench: Bench) -> str:
    """Four clients with one system prompt of 1,000 tokens. Salts of their own stop the sharing."""
    generator, lines = Generator(bench.pair(4), bench.threads), []
    words = itertools.cycle(generator.tokenizer.encode(" ".join(BUILT_IN)))
    system = generator.tokenizer.decode([*itertools.islice(words, 1000)])
    chats = [
        [{"role": "system", "content": system}, {"role": "user", "content": text}]
        for text in BUILT_IN[:4]
    ]

    def ask(chat: list[dict[str, str]], salt: str) -> Result:
        return generator.generate(chat, max_tokens=bench.limit, ignore_eos=True, cache_salt=salt)

    def run(salts: list[str], arrival: str) -> tuple[float, int]:
        """The median wait of the later three, and the prompt tokens computed for all four."""
        first = generator.stream(chats[0], max_tokens=256, ignore_eos=True, cache_salt=salts[0])
        if arrival != "all at once":
            next(first)
        with ThreadPoolExecutor(4) as pool:
            answering = pool.submit(first.result)
            if arrival == "one after another":
                later = [*map(ask, chats[1:], salts[1:])]
            else:
                later = [*pool.map(ask, chats[1:], salts[1:])]
        wait = statistics.median(result.stats.first_token_seconds for result in later)
        return wait, sum(each.stats.prefill_tokens for each in (answering.result(), *later))

    for arrival in ("one after another", "three at once", "all at once"):
        ratios = []
        for repeat in range(bench.repeats):
            salt = f"{arrival} {repeat}"
            apart, apart_tokens = run([f"{salt} {client}" for client in range(4)], arrival)
            shared, shared_tokens = run([salt] * 4, arrival)
            ratios.append(apart / shared)
        lines.append(
            f"{arrival}: first token {_spread(ratios)} sooner; last run {apart:.2f} s and "
            f"{apart_tokens} tokens computed apart, {shared:.2f} s and {shared_tokens} shared"
        )
    return "\n  ".join(lines)


def drops(bench: Bench) -> str:
    """1,000 streamed requests from 8 clients to `ssdc serve`. Every tenth leaves mid-stream."""
    with _server(bench.tiny()) as url, httpx2.Client(trust_env=False, timeout=120) as http:
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="-", max_retries=0, http_client=http)

        def ask(number: int) -> None:
            leaves = number % 10 == 0
            words = " ".join(random.Random(number).choices(_TOPICS, k=1 + number % 40))
            with client.chat.completions.create(
                model="tiny",
                messages=[{"role": "user", "content": words}],
                max_tokens=400 if leaves else 12,
                temperature=0.7 if number % 4 == 1 else 0,
                logprobs=number % 7 == 0,
                stream=True,
            ) as stream:
                list(itertools.islice(stream, 3 if leaves else None))

        def metrics() -> dict[str, float]:
            families = text_string_to_metric_families(http.get(f"{url}/metrics").text)
            samples = (sample for family in families for sample in family.samples)
            return {
                sample.labels.get("outcome", sample.name): sample.value
                for sample in samples
                if not sample.name.endswith("_created")
            }

        memory = []
        with ThreadPoolExecutor(8) as pool:
            for first in range(0, 1000, 100):
                list(pool.map(ask, range(first, first + 100)))
                memory.append(f"{metrics()['process_resident_memory_bytes'] / 2**20:.1f}")
        last = metrics()
    return (
        f"{last['length'] + last['stop']:.0f} answered, {last['cancelled']:.0f} dropped, "
        f"{last['error']:.0f} failed; {last['ssdc_free_slots']:.0f} of {last['ssdc_slots']:.0f} "
        f"slots free\n  resident MiB after each 100: {', '.join(memory)}"
    )


@contextmanager
def _server(bundle: Path) -> Iterator[str]:
    log = bundle.with_suffix(".log")
    command = [sys.executable, "-m", "ssdc", "serve", str(bundle), "--port=0", "--threads=1"]
    with log.open("w") as output, subprocess.Popen(command, stderr=output) as process:
        try:
            while not (url := re.search(r"(http://\S+)/v1", log.read_text())):
                if process.poll() is not None:
                    raise SystemExit(f"The server did not start; see {log}")
                time.sleep(0.1)
            yield url[1]
        finally:
            process.terminate()


def _spread(ratios: Sequence[float]) -> str:
    return f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


BENCHMARKS: dict[str, Callable[[Bench], str]] = {
    "slots": slots,
    "turns": turns,
    "prefixes": prefixes,
    "drops": drops,
}


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option("--max-tokens", "limit", default=64)
@click.option("--repeats", default=2, help="Of `slots` and `prefixes`.")
@click.option("--threads", default=2)
@click.option("--work", type=click.Path(path_type=Path), default="artifacts/benchmarks")
def main(names: Sequence[str], limit: int, repeats: int, threads: int, work: Path) -> None:
    work.mkdir(parents=True, exist_ok=True)
    for name in names or BENCHMARKS:
        print(f"{name}: {BENCHMARKS[name](Bench(work, threads, repeats, limit))}", flush=True)


if __name__ == "__main__":
    main()
