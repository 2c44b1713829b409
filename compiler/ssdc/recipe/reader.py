"""From a file to a `Recipe`, or to a list of its mistakes with their lines."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pydantic

from ssdc.errors import BuildError, listing
from ssdc.recipe.document import Document, Place
from ssdc.recipe.schema import DraftSection, Member, ModelSection, Recipe, Section, Speculation

_SECTIONS: dict[Place, type[Section]] = {
    (): Recipe,
    ("target",): ModelSection,
    ("draft",): DraftSection,
    ("ensemble",): Member,
    ("speculation",): Speculation,
}
_ELSEWHERE_CALLED = {  # by other tools
    "precision": ("dtype", "torch_dtype", "quantization", "quantisation"),
    "context": ("max_model_len", "max_length", "max_seq_len", "n_ctx", "ctx", "context_length"),
    "model": ("path", "name", "id", "repo", "repo_id", "checkpoint"),
    "revision": ("branch", "commit", "tag"),
    "adapter": ("lora", "peft", "lora_path", "adapters"),
    "cache": ("kv_cache", "kv_cache_dtype", "cache_type"),
    "platform": ("backend",),
    "vocabulary": ("vocab", "tokenizer"),
    "slots": ("batch", "batch_size", "max_num_seqs"),
    "depth": ("k", "gamma", "num_speculative_tokens"),
}
_MOST_SHOWN = 10


def read_recipe(path: Path) -> Recipe:
    document = Document(path)
    if not isinstance(document.data, dict):
        raise BuildError(f"{path} is not a recipe: it needs at least `target: some/model`")
    try:
        return Recipe.model_validate(_without_blanks(document.data, ()))
    except pydantic.ValidationError as error:
        problems = sorted(error.errors(), key=lambda problem: document.line(problem["loc"]) or 0)
        lines = []
        for problem in problems:
            line, key = document.line(problem["loc"]), ".".join(map(str, problem["loc"]))
            parts = (line and f"line {line}", key[:80], _describe(problem))
            lines.append(": ".join(part for part in parts if part))
        raise BuildError(listing(f"{path} is not a valid recipe:", lines, _MOST_SHOWN)) from error


def _without_blanks(data: Any, place: Place) -> Any:
    """A key with no value takes its default."""
    if place == ("ensemble",) and isinstance(data, list):
        return [_without_blanks(member, place) for member in data]
    if not isinstance(data, dict) or place not in _SECTIONS:
        return data
    return {
        key: _without_blanks(value, (*place, key))
        for key, value in data.items()
        if value is not None or key not in _SECTIONS[place].model_fields
    }


def _describe(problem: Mapping[str, Any]) -> str:
    place = tuple(part for part in problem["loc"] if isinstance(part, str))  # less a list's index
    if problem["type"] == "extra_forbidden":
        return f"unknown key; {_suggest(place[:-1], place[-1])}"
    if problem["type"] == "missing":
        return "this key is required"
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    expected = problem["msg"]
    if problem["type"] == "model_type":
        expected = f"must be a section with {', '.join(_SECTIONS[place].model_fields)}"
    if problem["type"] == "tuple_type" and place == ("ensemble",):
        expected = "must be a list, with `- ` before each member"
    return f"{expected}, but found {problem['input']!r:.80}"


def _suggest(place: Place, key: str) -> str:
    word, valid = key[:80].lower().replace("-", "_"), list(_SECTIONS[place].model_fields)
    word = next((ours for ours, theirs in _ELSEWHERE_CALLED.items() if word in theirs), word)
    homes = [home for home, section in _SECTIONS.items() if word in section.model_fields]
    if homes and place not in homes:
        where = " or ".join(f"under `{home[0]}`" if home else "at the top level" for home in homes)
        return f"`{word}` belongs {where}"
    if close := difflib.get_close_matches(word, valid, n=1):
        return f"did you mean `{close[0]}`?"
    (nearest,) = difflib.get_close_matches(word, valid, n=1, cutoff=0)
    return f"the nearest is `{nearest}`, of {', '.join(valid)}"
