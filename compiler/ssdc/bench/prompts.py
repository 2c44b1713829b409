"""Prompts to measure with: ours, or a file of the user's."""

import codecs
import json
from pathlib import Path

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


def read_prompts(path: Path) -> list[str]:
    """One prompt a line: plain text, or Spec-Bench's JSON Lines, whose first turns are used."""
    # Not splitlines, which would also cut at separators that are legal inside a JSON string.
    text = _decode(path).replace("\r\n", "\n").replace("\r", "\n")
    lines = [(n, line.strip()) for n, line in enumerate(text.split("\n"), start=1) if line.strip()]
    if not lines:
        raise ValueError(f"{path} holds no prompts")
    if path.suffix.lower() in (".jsonl", ".json", ".ndjson") or lines[0][1].startswith('{"'):
        return [_first_turn(line, f"{path}, line {number}") for number, line in lines]
    return [line for _, line in lines]


def _decode(path: Path) -> str:
    data = path.read_bytes()
    encoding = (
        "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    )
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path} is not UTF-8 or UTF-16 (byte {error.start}); save it as UTF-8"
        ) from None
    if "\0" in text:
        raise ValueError(f"{path} holds NUL bytes, so it is not UTF-8 text; save it as UTF-8")
    return text


def _first_turn(line: str, place: str) -> str:
    try:
        record = json.loads(line)
    except ValueError as error:
        raise ValueError(f"{place} is not one JSON object: {error}") from None
    turns = record.get("turns") if isinstance(record, dict) else None
    if not (isinstance(turns, list) and turns and isinstance(turns[0], str) and turns[0]):
        raise ValueError(f'{place} needs "turns", a list whose first item is the prompt')
    return turns[0]
