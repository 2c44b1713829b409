"""What the runtime needs from the target besides weights: end tokens, sampling, chat template."""

import warnings
from dataclasses import dataclass
from typing import Any

from ssdc.checkpoint.generation import MOST_TOKENS, Generation
from ssdc.checkpoint.source import TEMPLATE_FILES, Source
from ssdc.errors import as_build_error
from ssdc_runtime.text.chat import ChatTemplate
from ssdc_runtime.textfile import read_json, read_text


@dataclass(frozen=True)
class TextSettings:
    end_tokens: list[int]
    sampling: dict[str, float]  # defaults for `Generator.generate`
    chat_template: str | None
    special_tokens: dict[str, str]  # the template's variables, such as bos_token


def read_text_settings(
    source: Source,
    special_tokens: dict[str, str],
    end_token: int | None = None,
    vocabulary: int = MOST_TOKENS,
) -> TextSettings:
    """`end_token` is the tokenizer's, and `vocabulary` counts the ids that the model can give."""
    generation, template = Generation(source), read_chat_template(source)
    if template is not None:
        _check_template(template, source)
    return TextSettings(
        end_tokens=generation.end_tokens(end_token, vocabulary),
        sampling=generation.sampling(),
        chat_template=template,
        special_tokens=special_tokens,
    )


def _check_template(template: str, source: Source) -> None:
    with as_build_error(f"the chat template of {source.name} is not text: ", UnicodeError):
        template.encode()
    try:
        ChatTemplate(template, {}).literals  # noqa: B018 (it compiles the template)
    except Exception as error:  # compiling evaluates its constants, which can raise any kind
        warnings.warn(
            f"the chat template of {source.name} does not compile, so its bundle takes only raw "
            f"prompts: {error}",
            stacklevel=1,
        )


def read_chat_template(source: Source) -> str | None:
    others: list[str] = []
    for path in filter(None, map(source.find, TEMPLATE_FILES)):
        if path.suffix == ".jinja":
            return read_text(path)
        opening = f"chat_template in {path} must list a name and a template for each entry: "
        with as_build_error(opening, KeyError, TypeError):
            templates = _by_name(read_json(path).get("chat_template"))
        if isinstance(template := templates.get("default"), str):
            return template
        others += map(str, templates.keys() - {"default"})
    if others:
        warnings.warn(
            f"{source.name} has chat templates named {', '.join(sorted(others))} and none named "
            "default, so its bundle takes only raw prompts",
            stacklevel=1,
        )
    return None


def _by_name(templates: Any) -> dict[str, Any]:
    if isinstance(templates, list):
        return {entry["name"]: entry["template"] for entry in templates}
    return templates if isinstance(templates, dict) else {"default": templates}
