"""A tokenizer.json's way from text to ids, as runtime/src/text/encoder.h reads it."""

import json
from collections.abc import Iterator
from enum import IntEnum
from typing import Any

import numpy as np

from ssdc.text import pattern, unicode
from ssdc.text.packing import UnsupportedError
from ssdc_runtime.text.library import Library
from ssdc_runtime.text.spelling import _byte_alphabet

Json = dict[str, Any]

# The pre-tokenizer ByteLevel has GPT-2's built in.
_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_BEHAVIOURS = ("Isolated", "Removed", "MergedWithPrevious", "MergedWithNext")


class _Step(IntEnum):
    COMPOSE, REPLACE, PREPEND, ENSURE, ENSURE_FIRST, SPLIT = range(6)


def parsed(document: str) -> Json:
    """With merges as rows of ids (left, right, result), which take far less memory than strings."""
    whole: Json = json.loads(document)
    model = whole["model"]
    if model["type"] == "BPE" and not model.get("continuing_subword_prefix"):  # which is refused
        ids = model["vocab"]
        rows = (
            ids[part] for left, right in model["merges"] for part in (left, right, left + right)
        )
        model["merges"] = np.fromiter(rows, np.uint32).reshape(-1, 3)
    return whole


def encoder(document: Json, library: Library) -> tuple[object, ...]:
    splitting = flattened(document.get("pre_tokenizer"), "pretokenizers")
    kinds = [step["type"] for step in splitting]
    if "ByteLevel" in kinds[:-1]:
        raise UnsupportedError("a pre-tokenizer after ByteLevel")
    if any(token.single_word for token in library.added.values()):
        raise UnsupportedError("an added token with single_word")
    model = _model(document["model"], is_byte_level="ByteLevel" in kinds)
    return (
        [_normalising(step) for step in flattened(document.get("normalizer"), "normalizers")],
        [part for step in splitting for part in _splitting(step)],
        model,
        [
            (n, token.content, token.special, token.normalized, token.lstrip, token.rstrip)
            for n, token in sorted(library.added.items())
        ],
    )


def flattened(step: Json | None, key: str) -> list[Json]:
    """`key` is where a Sequence lists its steps."""
    if step and step["type"] == "Sequence":
        return [part for each in step[key] for part in flattened(each, key)]
    return [step] if step else []


def _normalising(step: Json) -> tuple[object, ...]:
    match step:
        case {"type": "NFC"}:
            return _Step.COMPOSE, *unicode.composition()
        case {"type": "Replace", "pattern": {"String": old}, "content": fresh}:
            return _Step.REPLACE, old, fresh
        case {"type": "Prepend", "prepend": fresh}:
            return _Step.PREPEND, fresh
    raise UnsupportedError(f"the normaliser {step['type']}")


def _splitting(step: Json) -> Iterator[tuple[object, ...]]:
    match step:
        case {"type": "ByteLevel"}:
            if step["add_prefix_space"]:
                yield _Step.ENSURE, " "
            if step.get("use_regex", True):
                yield _split(pattern.regular(_WORDS))
        case {"type": "Metaspace", "replacement": space}:
            yield _Step.REPLACE, " ", space
            if step["prepend_scheme"] != "never":
                yield (
                    _Step.ENSURE_FIRST if step["prepend_scheme"] == "first" else _Step.ENSURE,
                    space,
                )
            if step["split"]:
                yield _split(pattern.literal(space), "MergedWithNext")
        case {"type": "Digits", "individual_digits": singly}:
            yield _split(pattern.digits(singly=singly))
        case {"type": "Split", "pattern": {"String": text}}:
            yield _split(pattern.literal(text), step["behavior"], step["invert"])
        case {"type": "Split", "pattern": {"Regex": source}}:
            yield _split(pattern.regular(source), step["behavior"], step["invert"])
        case _:
            raise UnsupportedError(f"the pre-tokenizer {step['type']}")


def _split(
    program: pattern.Pattern, behaviour: str = "Isolated", inverts: bool = False
) -> tuple[object, ...]:
    if behaviour not in _BEHAVIOURS:
        raise UnsupportedError(f"a Split with the behaviour {behaviour}")
    return _Step.SPLIT, _BEHAVIOURS.index(behaviour), inverts, program


def _model(model: Json, is_byte_level: bool) -> tuple[object, ...]:
    if model["type"] != "BPE":
        raise UnsupportedError(f"the model {model['type']}")
    for key in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
        if model.get(key):
            raise UnsupportedError(f"a model with {key}")
    ids: dict[str, int] = model["vocab"]
    words = [b""] * (max(ids.values()) + 1)
    for piece, token in ids.items():
        words[token] = (as_bytes(piece) or b"") if is_byte_level else piece.encode()
    # With their ranks, and sorted by pair. Of two merges of the same pair, the later counts.
    merges = np.column_stack([model["merges"], np.arange(len(model["merges"]))])[::-1]
    merges = merges[np.unique(merges[:, 0] << 32 | merges[:, 1], return_index=True)[1]]
    fallbacks = ids if model.get("byte_fallback") and not is_byte_level else {}
    return (  # an id that may be absent is one more than its value, or else 0
        is_byte_level,
        model.get("ignore_merges", False),
        model.get("fuse_unk", False),
        ids.get(model.get("unk_token", ""), -1) + 1,
        tuple(fallbacks.get(f"<0x{byte:02X}>", -1) + 1 for byte in range(256)),
        words,
        np.searchsorted(merges[:, 0], np.arange(len(words) + 1)),
        merges[:, 1:],
    )


def as_bytes(piece: str) -> bytes | None:
    """A token of a byte-level vocabulary, unless it is not written in that alphabet."""
    try:
        return b"".join(map(_byte_alphabet().__getitem__, piece))
    except KeyError:
        return None
