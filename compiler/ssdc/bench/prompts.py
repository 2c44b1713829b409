"""Prompts to measure with: ours, or a file of the user's."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from ssdc_runtime.text.tokenizer import Tokenizer
from ssdc_runtime.textfile import read_text

BUILT_IN = (
    "Explain speculative decoding to a programmer who has not heard of it.",
    "Write a Python function that merges two sorted lists, with a docstring and an example.",
    "A train leaves at 9:40 and travels 210 km at 84 km/h. Work out when it arrives, step by step.",
    "Write the opening of a story about a lighthouse keeper who receives a letter.",
    "What should I think about before adopting a dog?",
    "Rewrite this notice so that it is more polite:\n\nThe library closes at four on Sundays. "
    "Bring books back before then or pay a fine. Do not leave them at the door, and do not ask "
    "the staff to wait for you. Computers are switched off fifteen minutes before closing.",
)
_TABLES = (".csv", ".tsv", ".xlsx", ".parquet")
_LOOKS_LIKE_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')
_NEXT_VALUE = re.compile(r"[^\s,]")


def read_prompts(path: Path) -> list[str]:
    """One prompt a line of text, or JSON records, whose first turns are used.

    Records are as in Spec-Bench: one a line, or spread over lines, or in one list.
    """
    if path.suffix.lower() in _TABLES:
        raise ValueError(
            f"{path} is a table; save the prompts one to a line as .txt, or as JSON Lines"
        )
    text = read_text(path)
    if path.suffix.lower() in (".jsonl", ".json", ".ndjson") or _LOOKS_LIKE_JSON.match(text):
        prompts = list(_first_turns(text, path))
    else:  # not splitlines, which would also cut at separators that a prompt may hold
        prompts = [line.strip() for line in text.split("\n") if line.strip()]
    if not prompts:
        raise ValueError(f"{path} holds no prompts")
    return prompts


def encode_prompt(tokenizer: Tokenizer, text: str) -> list[int]:
    """A user's turn, or text to continue if the model has no chat template."""
    chat = [{"role": "user", "content": text}]
    return tokenizer.encode(chat if tokenizer.has_chat_template else text)


def _first_turns(text: str, path: Path) -> Iterator[str]:
    end, line = 0, 1
    while found := _NEXT_VALUE.search(text, end):
        line += text.count("\n", end, found.start())
        try:
            value, end = json.JSONDecoder().raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path}, line {line} is not one JSON object: {error}") from None
        if isinstance(value, list):
            yield from (_first_turn(item, f"{path}, item {n}") for n, item in enumerate(value, 1))
        else:
            yield _first_turn(value, f"{path}, line {line}")
        line += text.count("\n", found.start(), end)


def _first_turn(record: object, place: str) -> str:
    turns = record.get("turns") if isinstance(record, dict) else None
    if not (isinstance(turns, list) and turns and isinstance(turns[0], str) and turns[0]):
        raise ValueError(f'{place} needs "turns", a list whose first item is the prompt')
    return turns[0]
