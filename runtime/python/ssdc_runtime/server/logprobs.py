"""Log-probabilities as the two endpoints report them, in step with the streamed text."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Any

from ssdc_runtime import Logprobs
from ssdc_runtime.text.answer import Answer
from ssdc_runtime.text.decoding import BROKEN
from ssdc_runtime.text.spelling import Spelling

_LEAST = -9999.0  # stands for minus infinity, which JSON lacks

Placed = list[tuple[int, Logprobs]]  # each with the index in the text of its first character


class Aligner:
    """Holds a token back until its text is sent. So no stop string is reported."""

    def __init__(self, spelling: Spelling, answer: Answer) -> None:
        self._spelling = spelling
        self._answer = answer
        self._held: deque[tuple[int, Logprobs]] = deque()
        self._run: list[Logprobs] = []  # from the first byte token of a run that has not ended
        self._sent = 0  # characters

    def advance(self, text: str, scores: Sequence[Logprobs], ending: str | None) -> Placed:
        """`ending` is the finish reason, with the last piece."""
        for score in scores:
            self._add(score)
        if ending:
            start = self._answer.length
            self._answer.finish()
            self._end_run(start)
        self._sent += len(text)
        placed = []
        while self._held and (ending == "length" or self._held[0][0] < self._sent):
            placed.append(self._held.popleft())
        return placed

    def _add(self, score: Logprobs) -> None:
        start = self._answer.length
        self._answer.add(score.token)
        grown = self._answer.length - start
        if self._spelling.is_byte(score.token) or (self._run and not grown):
            self._run.append(score)
            return
        spelt = self._spelling.bytes_of(score.token)
        own = len(spelt.decode(errors="replace"))
        if self._run:
            self._end_run(start)
            start = max(start, self._answer.length - own)
        elif _continues(spelt) and grown < own:  # it belongs to the character before
            start = max(0, start - 1)
        self._answer.take()
        self._held.append((start, score))

    def _end_run(self, start: int) -> None:
        """A run gives its characters or, if any is invalid, one BROKEN for each byte."""
        run, self._run = self._run, []
        count = sum(self._spelling.is_byte(score.token) for score in run)
        is_broken = self._answer.take().startswith(BROKEN * count)
        end = start
        for score in run:
            if not self._spelling.is_byte(score.token):
                self._held.append((end, score))
                continue
            end += is_broken or not _continues(self._spelling.bytes_of(score.token))
            self._held.append((max(start, end - 1), score))


def place_prompt(
    spelling: Spelling, answer: Answer, text: str, first: int, scores: Sequence[Logprobs]
) -> Placed:
    """The tokens of a prompt, at offsets from the end of its text. `answer` is an empty one."""
    scores = [Logprobs(first, math.nan, []), *scores]  # nothing comes before it, to score it
    placed = Aligner(spelling, answer).advance("", scores, "length")
    ends = [*(offset for offset, _ in placed[1:]), answer.length]
    shifted, skipped = [], 0
    for (offset, score), end in zip(placed, ends, strict=True):
        shifted.append((min(offset + skipped - len(text), 0), score))
        name = _escaped(spelling.bytes_of(score.token))
        # A special token decodes to nothing, though the text may spell it.
        if end == offset and len(name) > 1 and text.startswith(name, end + skipped):
            skipped += len(name)
    return shifted


def _continues(spelt: bytes) -> bool:
    """Whether the first byte is not the first of a character, in UTF-8."""
    return b"\x80" <= spelt[:1] < b"\xc0"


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

    def own(score: Logprobs) -> float | None:
        return None if math.isnan(score.logprob) else max(score.logprob, _LEAST)

    def top(score: Logprobs) -> dict[str, float] | None:
        if own(score) is None:
            return None
        pairs = [*score.top, (score.token, score.logprob)]
        return {name(token): max(logprob, _LEAST) for token, logprob in pairs}

    return {
        "tokens": [name(score.token) for _, score in placed],
        "token_logprobs": [own(score) for _, score in placed],
        "top_logprobs": [top(score) for _, score in placed],
        "text_offset": [prompt_length + offset for offset, _ in placed],
    }


def _escaped(spelt: bytes) -> str:
    return spelt.decode(errors="backslashreplace")
