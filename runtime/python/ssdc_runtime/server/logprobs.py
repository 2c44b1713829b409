"""Log-probabilities as the two endpoints report them, in step with the streamed text."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from ssdc_runtime import Logprobs
from ssdc_runtime.text.answer import Answer
from ssdc_runtime.text.spelling import Spelling

_LEAST = -9999.0  # stands for minus infinity, which JSON lacks

Placed = list[tuple[int, Logprobs]]  # each with the index in the text of its first character


class Aligner:
    """Holds a token back until its text is sent. So no stop string is reported."""

    def __init__(self, spelling: Spelling, answer: Answer) -> None:
        self._spelling = spelling
        self._answer = answer
        self._held: deque[tuple[int, Logprobs]] = deque()
        self._sent = 0  # characters

    def advance(self, text: str, scores: Sequence[Logprobs], *, flush: bool) -> Placed:
        for score in scores:
            start = len(self._answer.text)
            self._answer.add(score.token)
            # A token also brings out any invalid bytes that came before it.
            own = len(self._spelling.bytes_of(score.token).decode(errors="replace"))
            self._held.append((max(start, len(self._answer.text) - own), score))
        self._sent += len(text)
        placed = []
        while self._held and (flush or self._held[0][0] < self._sent):
            placed.append(self._held.popleft())
        return placed


def for_chat(spelling: Spelling, placed: Placed) -> dict[str, Any]:
    def entry(token: int, logprob: float) -> dict[str, Any]:
        spelt = spelling.bytes_of(token)
        return {"token": _escaped(spelt), "logprob": max(logprob, _LEAST), "bytes": list(spelt)}

    content = [
        entry(score.token, score.logprob) | {"top_logprobs": [entry(*pair) for pair in score.top]}
        for _, score in placed
    ]
    return {"content": content, "refusal": None}


def for_completion(spelling: Spelling, placed: Placed, prompt_length: int) -> dict[str, Any]:
    """Offsets count from the start of the prompt, and the chosen token is always among the top."""

    def name(token: int) -> str:
        spelt = spelling.bytes_of(token)
        text = _escaped(spelt)
        return text if text.encode() == spelt else f"bytes:{text}"

    def top(score: Logprobs) -> dict[str, float]:
        pairs = [*score.top, (score.token, score.logprob)]
        return {name(token): max(logprob, _LEAST) for token, logprob in pairs}

    return {
        "tokens": [name(score.token) for _, score in placed],
        "token_logprobs": [max(score.logprob, _LEAST) for _, score in placed],
        "top_logprobs": [top(score) for _, score in placed],
        "text_offset": [prompt_length + offset for offset, _ in placed],
    }


def _escaped(spelt: bytes) -> str:
    return spelt.decode(errors="backslashreplace")
