"""What the runtime needs from the target besides weights: end tokens, sampling, chat template."""

from dataclasses import dataclass
from typing import Any

from ssdc.checkpoint.source import Source
from ssdc.errors import BuildError

_SPECIAL_TOKENS = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")


@dataclass(frozen=True)
class TextSettings:
    end_tokens: list[int]
    sampling: dict[str, float]  # defaults for `Generator.generate`
    chat_template: str | None
    special_tokens: dict[str, str]  # the template's variables, such as bos_token


def read_text_settings(source: Source) -> TextSettings:
    generation = source.read_json("generation_config.json", optional=True)
    tokenizer = source.read_json("tokenizer_config.json", optional=True)
    special = source.read_json("special_tokens_map.json", optional=True) | {
        key: value for key, value in tokenizer.items() if value is not None
    }
    return TextSettings(
        end_tokens=_end_tokens(source, generation),
        sampling=_sampling_defaults(generation),
        chat_template=_chat_template(source, tokenizer),
        special_tokens={
            name: token["content"] if isinstance(token, dict) else token
            for name in (f"{kind}_token" for kind in _SPECIAL_TOKENS)
            if (token := special.get(name))
        },
    )


def _end_tokens(source: Source, generation: dict[str, Any]) -> list[int]:
    named = generation.get("eos_token_id")
    if named is None:
        named = source.read_json("config.json").get("eos_token_id")
    tokens = [] if named is None else named if isinstance(named, list) else [named]
    if not all(type(token) is int for token in tokens):
        raise BuildError(f"eos_token_id of {source.name} must be token ids, but is {named!r}")
    return tokens


def _sampling_defaults(generation: dict[str, Any]) -> dict[str, float]:
    keys = ["repetition_penalty"]
    defaults = {}
    if generation.get("do_sample"):
        keys += ["temperature", "top_k", "top_p", "min_p"]
        defaults["temperature"] = 1.0
    return defaults | {key: generation[key] for key in keys if generation.get(key) is not None}


def _chat_template(source: Source, tokenizer: dict[str, Any]) -> str | None:
    if path := source.find("chat_template.jinja"):
        return path.read_text(encoding="utf-8")
    template = tokenizer.get("chat_template")
    if isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}.get("default")
    return template if isinstance(template, str) else None
