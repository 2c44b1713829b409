"""Chat templates. They come with a checkpoint, so they run in a sandbox."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, ClassVar, NoReturn

import jinja2
from jinja2 import ext, nodes, parser

from ssdc_runtime.errors import ArgumentError
from ssdc_runtime.text.prompts import Message
from ssdc_runtime.text.room import Room
from ssdc_runtime.text.sandbox import Sandbox, TooLargeError, budget

__all__ = ["ChatTemplate", "Message"]

_SECONDS = 1.0  # for a rendering
_SECONDS_A_MESSAGE = 0.001  # on top of that
_SECONDS_TO_COMPILE = 10.0
_MOST_CHARACTERS = 2**26  # in any context, or none


class ChatTemplate:
    def __init__(
        self, source: str, special_tokens: Mapping[str, str], now: datetime | None = None
    ) -> None:
        """With `now`, the template is always told that time."""
        self._source, self._now = source, now
        self._special_tokens = special_tokens

    def render(
        self,
        messages: Sequence[Message],
        room: Room | None = None,
        *,
        variables: Mapping[str, Any] | None = None,
        opens_answer: bool = True,
    ) -> str:
        """The conversation as text, by default ending where the assistant's turn begins."""
        room = room or Room()
        most = min(room.characters, _MOST_CHARACTERS)
        try:
            template, _ = self._compiled
            with budget(_SECONDS + _SECONDS_A_MESSAGE * len(messages), most):
                return template.render(
                    {**self._special_tokens, "tools": None, "documents": None, **(variables or {})},
                    messages=messages,
                    add_generation_prompt=opens_answer,
                )
        except TooLargeError:
            message = f"the model's chat template makes more than its limit of {most} characters"
            raise ArgumentError(message, kind="context_length") from None
        except Exception as error:  # a template can call what raises any kind
            cause = str(error) or type(error).__name__
            raise ArgumentError(f"the model's chat template failed: {cause:.500}") from error

    @property
    def literals(self) -> frozenset[str]:
        """The strings in its expressions, which it may look for in a message."""
        return self._compiled[1]

    @cached_property
    def _compiled(self) -> tuple[jinja2.Template, frozenset[str]]:
        """With the settings and helpers that templates expect from transformers."""
        environment = Sandbox(
            trim_blocks=True, lstrip_blocks=True, extensions=[ext.loopcontrols, _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        environment.globals["raise_exception"] = _refuse
        environment.globals["strftime_now"] = lambda form: (self._now or datetime.now()).strftime(
            form
        )
        tree = environment.parse(self._source)
        values = [node.value for node in tree.find_all(nodes.Const)]
        with budget(_SECONDS_TO_COMPILE, Room(context=0).characters):
            template = environment.compile_bounded(tree)
        return template, frozenset(value for value in values if isinstance(value, str))


class _GenerationTag(ext.Extension):
    """{% generation %} marks the assistant's words for training, and adds nothing to the text."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: parser.Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _to_json(value: object, ensure_ascii: bool = False, **settings: Any) -> str:
    """Jinja's own filter would escape HTML and sort the keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **settings)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
