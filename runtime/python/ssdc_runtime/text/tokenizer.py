"""Prompts to token ids, and token ids to text, as transformers would do it."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import tokenizers

from ssdc_runtime.bundle import TOKENIZER, BundleError
from ssdc_runtime.errors import ArgumentError, shown
from ssdc_runtime.text.answer import Answer
from ssdc_runtime.text.chat import ChatTemplate
from ssdc_runtime.text.disguise import Disguise
from ssdc_runtime.text.library import Library
from ssdc_runtime.text.markers import Markers
from ssdc_runtime.text.prompts import Message, Prompt, read_items
from ssdc_runtime.text.room import Room

__all__ = ["ChatTokens", "Prompt", "Tokenizer"]


class ChatTokens(list[int]):
    """A chat as ids. Its answer starts afresh, where that of other ids continues their text."""


class Tokenizer:
    def __init__(self, bundle: Path, manifest: Mapping[str, Any]) -> None:
        try:
            self.vocabulary = Library(tokenizers.Tokenizer.from_file(str(bundle / TOKENIZER)))
        except Exception as error:  # tokenizers raises nothing narrower
            raise BundleError(f"{bundle / TOKENIZER} cannot be read: {error}") from error
        self.library = self.vocabulary.engine
        self._longest_token = max(map(len, self.library.get_vocab()), default=1)
        source = manifest.get("chat_template")
        self._template = ChatTemplate(source, manifest["special_tokens"]) if source else None

    @property
    def has_chat_template(self) -> bool:
        return self._template is not None

    @cached_property
    def markers(self) -> Markers:
        return Markers(self.vocabulary, self._template)

    def encode(
        self,
        prompt: Prompt,
        *,
        parse_special: bool = False,
        tools: object = None,
        template_kwargs: object = None,
        continue_final_message: bool = False,
    ) -> list[int]:
        """The ids of a prompt of any length.

        Raw text may spell special tokens. In messages that is plain text, unless `parse_special`.
        """
        return list(self._encode(prompt, Room(), parse_special))

    def fit(
        self,
        prompt: Prompt,
        context: int,
        *,
        parse_special: bool = False,
        tools: object = None,
        template_kwargs: object = None,
        continue_final_message: bool = False,
    ) -> list[int]:
        """As `encode`, but reads no further than it takes to refuse a prompt that fills `context`.

        A chat gives ChatTokens.
        """
        return self._encode(prompt, Room(context, self._longest_token), parse_special)

    def decode(self, tokens: Sequence[int]) -> str:
        try:
            return self.vocabulary.decode(tokens)
        except OverflowError:
            message = f"tokens is {shown(tokens)}, and must be ids from 0 to {2**32 - 1}"
            raise ArgumentError(message, "tokens") from None

    def answer(self, prompt: Sequence[int], stops: Collection[str] = ()) -> Answer:
        """An empty answer to these ids."""
        before = () if isinstance(prompt, ChatTokens) else prompt
        return Answer(self.vocabulary.decode, stops, before, self.vocabulary.byte_tokens)

    def special_ids(self, texts: Sequence[str]) -> list[int]:
        """The special tokens that are spelt like one of `texts`. They decode to nothing."""
        added, wanted = self.vocabulary.added if texts else {}, set(texts)
        return [n for n, token in added.items() if token.special and token.content in wanted]

    def _encode(self, prompt: Prompt, room: Room, parse_special: bool) -> list[int]:
        if isinstance(prompt, str):
            if not prompt:
                raise ArgumentError("the prompt is empty")
            return room.encode(prompt, partial(self._encode_text, add_special_tokens=True))
        tokens, messages = read_items(prompt, room)
        if messages:
            return ChatTokens(self._encode_chat(messages, room, parse_special))
        return ChatTokens(tokens) if isinstance(prompt, ChatTokens) else tokens

    def _encode_chat(self, messages: list[Message], room: Room, parse_special: bool) -> list[int]:
        if self._template is None:
            raise ArgumentError("this model has no chat template; give the prompt as raw text")
        text = self._template.render(messages, room)
        tokens = room.encode(text, self._encode_text)  # a template writes its own start token
        if parse_special:
            return tokens
        pieces = self._disguise.split(messages, text, room)
        is_plain = pieces == self.markers.pattern.split(text)
        if is_plain and not self.markers.exceed(tokens, pieces[1::2]):
            return tokens
        _check_unicode("".join(pieces))
        return room.check_tokens(self.markers.encode(pieces))

    @cached_property
    def _disguise(self) -> Disguise:
        assert self._template
        return Disguise(self._template, self.markers)

    def _encode_text(self, text: str, *, add_special_tokens: bool = False) -> list[int]:
        _check_unicode(text)
        return self.vocabulary.encode(text, add_special_tokens=add_special_tokens)


def _check_unicode(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ArgumentError(f"the prompt is not valid Unicode at character {error.start}") from None
