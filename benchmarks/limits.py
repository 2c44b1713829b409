"""Limits: the time and memory of each refusal, and the cost of a job at ten times its size.

It needs Linux, and takes about a minute on tiny random models. The inputs are the tests' own.
"""

import importlib
import json
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ssdc_runtime import Generator, Logprobs
from ssdc_runtime.conversation import Conversation
from ssdc_runtime.server.logprobs import Aligner, for_completion
from ssdc_runtime.server.schema import ChatBody, parse
from ssdc_runtime.text.spelling import Spelling
from ssdc_runtime.text.tokenizer import Tokenizer

_SMALL, _LARGE = 128, 131_072  # contexts


def _toys(name: str) -> Any:
    if (tests := str(Path(__file__).parents[1] / "tests")) not in sys.path:
        sys.path.append(tests)
    return importlib.import_module(f"toys.{name}")


def _build(work: Path) -> list[Path]:
    import ssdc

    checkpoints = _toys("checkpoints")
    model = checkpoints.random_model(max_position_embeddings=_LARGE)
    return [
        ssdc.build(checkpoints.write_recipe(work, model, context=context), work / str(context))
        for context in (_SMALL, _LARGE)
    ]


def _seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def _measure(function: Callable[[], object], process: int | str, resting: int) -> str:
    """Its time, and the peak of a process's resident memory above `resting` bytes."""
    Path(f"/proc/{process}/clear_refs").write_text("5")  # resets the peak
    seconds = _seconds(function)
    peak = _toys("floods").status_bytes("VmHWM", process) - resting
    return f"{seconds * 1000:7.1f} ms {max(peak, 0) / 1e6:5.0f} MB"


def server(bundle: Path) -> Iterator[str]:
    """Memory counts from the warmed server's size, so it includes what earlier bodies left."""
    floods = _toys("floods")
    with floods.capped_server(bundle) as (process, port), ThreadPoolExecutor(1) as pool:
        small = partial(floods.ask, port, floods.COMPLETION, '{"prompt": "Hi"}')
        small()
        resting = floods.status_bytes("VmRSS", process)
        waits: list[float] = []

        def refuse(path: str, body: str) -> None:
            reply = pool.submit(floods.ask, port, path, body)
            while True:
                waits.append(_seconds(partial(floods.ask, port, "/health")))
                with suppress(TimeoutError):
                    statuses.append(reply.result(timeout=0.02)[0])
                    return

        for name, make in floods.BODIES.items():
            statuses: list[int] = []
            waits.clear()
            cost = _measure(partial(refuse, *make()), process, resting)
            yield f"{name:44}{cost}  status {statuses[0]}, /health {max(waits) * 1000:.0f} ms"

        def leave() -> None:
            body = json.dumps({"prompt": "word " * 20_000})
            for _ in range(120):
                floods.send(port, floods.COMPLETION, body).close()
            # The queue is full until the server has seen the clients go.
            while small()[0] != 200:
                time.sleep(0.01)

        name = "120 clients leave, and the next is answered"
        yield f"{name:44}{_measure(leave, process, resting)}"


def calls(bundle: Path) -> Iterator[str]:
    """Memory counts from when the argument has been made."""
    floods = _toys("floods")

    def refuse(call: Callable[[], object]) -> None:
        with suppress(ValueError):
            call()
            raise AssertionError("it was accepted")

    for name, _, ready in floods.calls(bundle):
        call = ready()
        if not name.startswith(("stream", "logits")):  # they share the work of generate
            resting = floods.status_bytes("VmRSS")
            yield f"{name:44}{_measure(partial(refuse, call), 'self', resting)}"


def _decoding(tokenizer: Tokenizer, word: str, stops: list[str], count: int) -> Callable[[], None]:
    tokens = tokenizer.encode(word * count)[:count]

    def run() -> None:
        answer = tokenizer.answer([], stops)
        for token in tokens:
            answer.add(token)
            answer.take()
        answer.finish()

    return run


def _logprobs(tokenizer: Tokenizer, count: int) -> Callable[[], None]:
    top = [(token, -1.0) for token in range(5)]
    scores = [Logprobs(token, -1, top) for token in tokenizer.encode("a 語 " * count)[:count]]

    def run() -> None:
        spelling = Spelling(tokenizer)
        aligner = Aligner(spelling, tokenizer.answer([]))
        for score in scores:
            for_completion(spelling, aligner.advance("a", [score], None), 0)

    return run


def _chat(text: str, count: int) -> list[dict[str, str]]:
    return [{"role": ("user", "assistant")[n % 2], "content": text * 20} for n in range(count)]


def _turn(generator: Generator, count: int) -> Callable[[], object]:
    conversation = Conversation(generator)
    for _ in range(count):
        turn = conversation.ask("word " * 20)
        conversation.record(turn, "word " * 20, generator.tokenizer.encode("word " * 20)[1:])
    return partial(conversation.ask, "More")


def growth(bundle: Path, work: Path) -> Iterator[str]:
    """The text side alone, without a model's passes. Each time is the least of three."""
    generator, vocabularies = Generator(bundle, threads=1), _toys("vocabularies")
    ours, fallback = generator.tokenizer, vocabularies.load(work, vocabularies.byte_fallback())
    jobs: dict[str, tuple[int, Callable[[int], Callable[[], object]]]] = {
        "decoding, byte-level: tokens": (1000, partial(_decoding, ours, "a 語 ", [])),
        "decoding, byte fallback: tokens": (1000, partial(_decoding, fallback, "a 語 ", [])),
        "decoding one run of bytes: tokens": (1000, partial(_decoding, fallback, "語", [])),
        "stop strings, for 1,000 tokens": (
            6,
            lambda n: _decoding(ours, "word ", [f"word {k}" for k in range(n)], 1000),
        ),
        "a stop string that nearly matches: length": (
            1000,
            lambda n: _decoding(ours, "x", ["x" * n + "y"], 2 * n),
        ),
        "logprobs: tokens": (1000, partial(_logprobs, ours)),
        "parsing a chat: messages": (
            50,
            lambda n: partial(
                parse, ChatBody, json.dumps({"messages": _chat("word ", n)}).encode()
            ),
        ),
        "encoding a chat: messages": (50, lambda n: partial(ours.fit, _chat("word ", n), _LARGE)),
        "the same, with special tokens": (
            50,
            lambda n: partial(ours.fit, _chat("</s>", n), _LARGE),
        ),
        "Conversation.ask: earlier turns": (10, partial(_turn, generator)),
    }
    for name, (size, make) in jobs.items():
        usual, large = (min(map(_seconds, [make(n)] * 3)) for n in (size, 10 * size))
        yield f"{name:44}{size:5}{usual * 1e3:8.1f} ms {large * 1e3:8.1f} ms {large / usual:5.1f}x"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as builder:
            small, large = builder.submit(_build, work).result()  # keeps torch out of this process
        for title, lines in (
            (f"The server, with a context of {_SMALL}", server(small)),
            (f"The server, with a context of {_LARGE}", server(large)),
            (f"Python, with a context of {_SMALL}", calls(small)),
            ("The usual size, its time, and the time at ten times it", growth(large, work)),
        ):
            print(f"\n{title}")
            for line in lines:
                print(line, flush=True)


if __name__ == "__main__":
    main()
