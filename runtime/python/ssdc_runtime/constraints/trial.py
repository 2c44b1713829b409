"""Tries a grammar in a process of its own, which may crash or be stopped at no cost to ours.

llguidance 1.9 follows references on the stack, and its limits miss some long computations. The
child runs this file as a script, so it imports nothing of ours.
"""

import json
import random
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from functools import lru_cache

SECONDS = 1  # of CPU time
_STACK = 2**20  # bytes, which is less than any of our threads has
_STEPS = 64  # bytes of a random answer


@lru_cache(maxsize=32)
def fault_of(grammar: str, special: tuple[str, ...], size: int) -> str | None:
    """Why it must not be used, if so. It may name `special` tokens, and ids below `size`."""
    if not shutil.which(sys.executable or "") or getattr(sys, "frozen", False):  # it is embedded
        return None
    size = size if "<[" in grammar else 0  # which saves the child some time
    job = json.dumps([list(map(str, sys.path)), grammar, special, size]).encode()
    command = [sys.executable, "-I", "-S", __file__]
    # In its own session, Ctrl-C does not reach it.
    ended = subprocess.run(command, input=job, capture_output=True, start_new_session=True)
    if ended.returncode == -signal.SIGPROF:
        return f"it is too large or too complex to compile in {SECONDS} s"
    if ended.returncode < 0:
        return "it is too large, or its references or rules are nested too deeply"
    return None if ended.returncode else ended.stdout.decode(errors="replace") or None


class _Bytes:
    """A vocabulary that is quick to make."""

    bos_token_id = None

    def __init__(self, special: Sequence[str], size: int) -> None:
        named = [*(bytes([byte]) for byte in range(256)), *(b"\xff" + s.encode() for s in special)]
        self.tokens = [*named, *[b""] * (size - len(named)), b"\xff<[end]>"]
        self.eos_token_id = len(self.tokens) - 1

    def __call__(self, text: bytes) -> list[int]:
        return list(text)


def _try(grammar: str, special: Sequence[str], size: int) -> None:
    import llguidance

    vocabulary = llguidance.LLTokenizer(llguidance.TokenizerWrapper(_Bytes(special, size)))
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    limits, chance = llguidance.LLParserLimits(verbose_errors=False), random.Random(0)
    matcher = llguidance.LLMatcher(vocabulary, grammar, log_level=0, limits=limits)
    for _ in range(_STEPS):
        mask = int.from_bytes(matcher.compute_bitmask()[:32], "little")
        if not (allowed := [byte for byte in range(255) if mask >> byte & 1]):
            break
        matcher.consume_token(chance.choice(allowed))
    sys.stdout.buffer.write(matcher.get_error().encode())


def _main() -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    sys.path[:], *arguments = json.load(sys.stdin)
    threading.stack_size(_STACK)
    thread = threading.Thread(target=_try, args=arguments)
    thread.start()
    thread.join()


if __name__ == "__main__":
    _main()
