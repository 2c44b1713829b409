"""What the runtime needs from the target besides weights: end tokens, sampling, chat template."""

import warnings
from dataclasses import dataclass
from typing import Any, cast

from ssdc.checkpoint.source import Source
from ssdc.errors import BuildError, as_build_error
from ssdc.textfile import read_text
from ssdc_runtime.options import Options, check_options

# Settings that would change what transformers generates, and the value at which each does not.
_NOT_APPLIED = {
    "num_beams": 1,
    "min_length": 0,
    "min_new_tokens": 0,
    "no_repeat_ngram_size": 0,
    "typical_p": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "suppress_tokens": [],
    "begin_suppress_tokens": [],
    "bad_words_ids": [],
    "sequence_bias": [],
    "stop_strings": [],
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
}


@dataclass(frozen=True)
class TextSettings:
    end_tokens: list[int]
    sampling: dict[str, float]  # defaults for `Generator.generate`
    chat_template: str | None
    special_tokens: dict[str, str]  # the template's variables, such as bos_token


def read_text_settings(source: Source, special_tokens: dict[str, str]) -> TextSettings:
    # Older checkpoints have their generation settings in the model's config.
    filename = "generation_config.json" if source.find("generation_config.json") else "config.json"
    generation = source.read_json(filename)
    tokenizer = source.read_json("tokenizer_config.json", optional=True)
    return TextSettings(
        end_tokens=_end_tokens(source, generation),
        sampling=_sampling_defaults(f"{filename} of {source.name}", generation),
        chat_template=_chat_template(source, tokenizer),
        special_tokens=special_tokens,
    )


def _end_tokens(source: Source, generation: dict[str, Any]) -> list[int]:
    named = generation.get("eos_token_id")
    if named is None:
        config = source.read_json("config.json")
        named = config.get("eos_token_id", config.get("text_config", {}).get("eos_token_id"))
    tokens = [] if named is None else named if isinstance(named, list) else [named]
    if not all(type(token) is int for token in tokens):
        raise BuildError(f"eos_token_id of {source.name} must be token ids, but is {named!r}")
    return tokens


def _sampling_defaults(place: str, generation: dict[str, Any]) -> dict[str, float]:
    if unused := [
        key for key, off in _NOT_APPLIED.items() if generation.get(key) not in (None, off)
    ]:
        warnings.warn(f"{place} sets {', '.join(unused)}, which ssdc does not apply", stacklevel=1)
    keys = ["repetition_penalty"]
    defaults = {}
    if generation.get("do_sample"):
        keys += ["temperature", "top_k", "top_p", "min_p"]
        defaults["temperature"] = 1.0
    defaults |= {key: generation[key] for key in keys if generation.get(key) is not None}
    if defaults.get("top_k") == -1:  # vLLM's way to say off
        del defaults["top_k"]
    with as_build_error(f"{place}: ", ValueError):
        check_options(cast(Options, defaults))
    return defaults


def _chat_template(source: Source, tokenizer: dict[str, Any]) -> str | None:
    if path := source.find("chat_template.jinja"):
        return read_text(path)
    template = tokenizer.get("chat_template")
    if isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}
    if isinstance(template, dict):
        template = template.get("default")
    return template if isinstance(template, str) else None
