"""Prompts to token ids, and token ids to text, as transformers would do it."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import tokenizers

from ssdc_runtime.bundle import TOKENIZER, BundleError
from ssdc_runtime.errors import ArgumentError, flag, shown
from ssdc_runtime.text.answer import Answer
from ssdc_runtime.text.chat import ChatTemplate
from ssdc_runtime.text.disguise import Disguise
from ssdc_runtime.text.formats import call_format, reasoning_format
from ssdc_runtime.text.library import Library
from ssdc_runtime.text.markers import Markers
from ssdc_runtime.text.prompts import Prompt, check_size, read_items
from ssdc_runtime.text.room import Room
from ssdc_runtime.text.tools import read_calls, read_tools
from ssdc_runtime.text.transcript import RESULT_TAGS, Chat, Transcript

__all__ = ["ChatTokens", "Prompt", "Tokenizer"]

_OUR_VARIABLES = {"messages", "tools", "add_generation_prompt"}


class ChatTokens(list[int]):
    """A chat as ids. Its answer starts afresh, where that of other ids continues their text."""


class OpenChatTokens(ChatTokens):
    """A chat whose last message is left open, for the answer to continue."""


class Tokenizer:
    def __init__(
        self, bundle: Path, manifest: Mapping[str, Any], now: datetime | None = None
    ) -> None:
        try:
            self.vocabulary = Library(tokenizers.Tokenizer.from_file(str(bundle / TOKENIZER)))
        except Exception as error:  # tokenizers raises nothing narrower
            raise BundleError(f"{bundle / TOKENIZER} cannot be read: {error}") from error
        self.library = self.vocabulary.engine
        self._longest_token = max(map(len, self.library.get_vocab()), default=1)
        source = manifest.get("chat_template")
        self._template = ChatTemplate(source, manifest["special_tokens"], now) if source else None
        added = {n: str(token.content) for n, token in self.vocabulary.added.items()}
        self.call_format = call_format(source or "")
        self.reasoning_format = thinks = reasoning_format(source or "", added.values())
        tags = (*self.call_format.tags, *((thinks.opening, thinks.closing) if thinks else ()))
        self.tag_ids = {n for n, name in added.items() if name in tags}
        self.call_tag_ids = {n for n in self.tag_ids if added[n] in self.call_format.tags}
        # The special tokens that are not tags, and so are never part of an answer's text.
        self.silent_ids = {n for n in added if self.vocabulary.added[n].special} - self.tag_ids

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
        continue_final_message: bool | None = False,
    ) -> list[int]:
        """The ids of a prompt of any length.

        Raw text may spell special tokens. In messages that is plain text, unless `parse_special`.
        """
        extras = tools, template_kwargs, continue_final_message
        return list(self._encode(prompt, Room(), parse_special, *extras))

    def fit(
        self,
        prompt: Prompt,
        context: int,
        *,
        parse_special: bool = False,
        tools: object = None,
        template_kwargs: object = None,
        continue_final_message: bool | None = False,
    ) -> list[int]:
        """As `encode`, but reads no further than it takes to refuse a prompt that fills `context`.

        A chat gives ChatTokens.
        """
        extras = tools, template_kwargs, continue_final_message
        return self._encode(prompt, Room(context, self._longest_token), parse_special, *extras)

    def decode(self, tokens: Sequence[int]) -> str:
        try:
            return self.vocabulary.decode(tokens)
        except OverflowError:
            message = f"tokens is {shown(tokens)}, and must be ids from 0 to {2**32 - 1}"
            raise ArgumentError(message, "tokens") from None

    def decode_with_tags(self, tokens: Sequence[int]) -> str:
        """As `decode`, but the tags of calls and reasoning are kept even if they are special."""
        kept = [token for token in tokens if token not in self.silent_ids]
        return self.vocabulary.decode(kept, skip_special=False)

    def answer(
        self,
        prompt: Sequence[int],
        stops: Collection[str] = (),
        *,
        min_tokens: int = 0,
        with_tags: bool = False,
    ) -> Answer:
        """An empty answer to these ids."""
        before = () if type(prompt) is ChatTokens else prompt
        decode = self.decode_with_tags if with_tags else self.vocabulary.decode
        return Answer(decode, stops, before, self.vocabulary.byte_tokens, min_tokens)

    def special_ids(self, texts: Sequence[str]) -> list[int]:
        """The special tokens that are spelt like one of `texts`. They decode to nothing."""
        added, wanted = self.vocabulary.added if texts else {}, set(texts)
        return [n for n, token in added.items() if token.special and token.content in wanted]

    def _encode(
        self,
        prompt: Prompt,
        room: Room,
        parse_special: bool,
        tools: object,
        variables: object,
        continues: object,
    ) -> list[int]:
        variables, continues = _read_variables(variables), flag("continue_final_message", continues)
        tokens, messages = ([], []) if isinstance(prompt, str) else read_items(prompt, room)
        if messages:
            messages = [read_calls(message, self.call_format.id_length) for message in messages]
            chat = Chat(messages, read_tools(tools), variables, continues)
            check_size(chat.tools, room, "tools")
            check_size(variables, room, "template_kwargs")
            check_size([message.get("tool_calls") for message in messages], room)
            kind = OpenChatTokens if continues else ChatTokens
            return kind(self._encode_chat(chat, room, parse_special))
        if isinstance(prompt, ChatTokens):
            return type(prompt)(tokens)
        if variables or continues:
            name = "template_kwargs" if variables else "continue_final_message"
            raise ArgumentError(f"{name} needs a prompt that is a list of messages", name)
        if not isinstance(prompt, str):
            return tokens
        if not prompt:
            raise ArgumentError("the prompt is empty")
        return room.encode(prompt, partial(self._encode_text, add_special_tokens=True))

    def _encode_chat(self, chat: Chat, room: Room, parse_special: bool) -> list[int]:
        text = self._transcript.render(chat, room)
        tokens = room.encode(text, self._encode_text)  # a template writes its own start token
        if parse_special:
            return tokens
        disguise = self._disguise_with_tools if chat.has_tools else self._disguise
        pieces, markers = disguise.split(chat, text, room), disguise.markers
        is_plain = pieces == markers.pattern.split(text)
        if is_plain and not markers.exceed(tokens, pieces[1::2]):
            return tokens
        _check_unicode("".join(pieces))
        return room.check_tokens(markers.encode(pieces))

    @cached_property
    def _transcript(self) -> Transcript:
        if self._template is None:
            raise ArgumentError("this model has no chat template; give the prompt as raw text")
        return Transcript(self._template, self.call_format)

    @cached_property
    def _disguise(self) -> Disguise:
        return Disguise(self._transcript, self.markers)

    @cached_property
    def _disguise_with_tools(self) -> Disguise:
        """No argument or result may open or close a call or a result."""
        markers = Markers(self.vocabulary, self._template, (*self.call_format.tags, *RESULT_TAGS))
        return Disguise(self._transcript, markers)

    def _encode_text(self, text: str, *, add_special_tokens: bool = False) -> list[int]:
        _check_unicode(text)
        return self.vocabulary.encode(text, add_special_tokens=add_special_tokens)


def _read_variables(variables: object) -> Mapping[str, Any]:
    name, variables = "template_kwargs", {} if variables is None else variables
    if not isinstance(variables, Mapping) or not all(isinstance(key, str) for key in variables):
        raise ArgumentError(f"{name} is {shown(variables)}, and must map names to values", name)
    if ours := _OUR_VARIABLES.intersection(variables):
        raise ArgumentError(f"{name} may not set {min(ours)}, which comes from the request", name)
    return variables


def _check_unicode(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ArgumentError(f"the prompt is not valid Unicode at character {error.start}") from None
