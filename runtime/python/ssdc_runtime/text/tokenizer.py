"""Prompts to token ids, and token ids to text, as transformers would do it."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import tokenizers

from ssdc_runtime.bundle import TOKENIZER, BundleError
from ssdc_runtime.errors import ArgumentError
from ssdc_runtime.text.chat import ChatTemplate, Message

Prompt = str | Iterable[int] | Iterable[Message]

_LONG = 10_000  # characters, which take some milliseconds to encode
_ONE_LONG_TEXT = threading.Lock()  # each takes a core, and many times its size in memory


class ChatTokens(list[int]):
    """A chat as ids. Its answer starts afresh, where that of other ids continues their text."""


class Tokenizer:
    def __init__(self, bundle: Path, manifest: Mapping[str, Any]) -> None:
        try:
            self.library = tokenizers.Tokenizer.from_file(str(bundle / TOKENIZER))
        except Exception as error:  # tokenizers raises nothing narrower
            raise BundleError(f"{bundle / TOKENIZER} cannot be read: {error}") from error
        # Some checkpoints were saved with the settings of their training still on.
        self.library.no_truncation()
        self.library.no_padding()
        source = manifest.get("chat_template")
        self._template = ChatTemplate(source, manifest["special_tokens"]) if source else None

    @property
    def has_chat_template(self) -> bool:
        return self._template is not None

    def encode(self, prompt: Prompt) -> list[int]:
        if isinstance(prompt, str):
            if not prompt:
                raise ArgumentError("the prompt is empty")
            return self._encode_text(prompt, add_special_tokens=True)
        if isinstance(prompt, Iterable) and not isinstance(prompt, bytes | Mapping):
            items: list[Any] = list(prompt)
            if all(isinstance(item, Integral) and not isinstance(item, bool) for item in items):
                return [_token_id(int(item)) for item in items]
            if all(isinstance(item, Mapping) for item in items):
                return self._encode_chat(items)
        raise ArgumentError(
            'a prompt must be text, a list of token ids, or a list of {"role", "content"} '
            f"messages, but this is {prompt!r:.60}"
        )

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.library.decode(list(tokens), skip_special_tokens=True))

    def special_ids(self, texts: Sequence[str]) -> list[int]:
        """The special tokens that are spelt like one of `texts`. They decode to nothing."""
        added = self.library.get_added_tokens_decoder() if texts else {}
        return [n for n, token in added.items() if token.special and token.content in texts]

    def _encode_chat(self, messages: Sequence[Message]) -> list[int]:
        if self._template is None:
            raise ArgumentError("this model has no chat template; give the prompt as raw text")
        # A template writes its own start token.
        return self._encode_text(self._template.render(messages), add_special_tokens=False)

    def _encode_text(self, text: str, *, add_special_tokens: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ArgumentError(
                f"the prompt is not valid Unicode at character {error.start}"
            ) from None
        if len(text) < _LONG:
            return list(self.library.encode(text, add_special_tokens=add_special_tokens).ids)
        # `encode` keeps the GIL, which would stall every other request. A batch lets go of it,
        # but starts the library's threads, which most programs are better without.
        with _ONE_LONG_TEXT:
            batch = self.library.encode_batch_fast([text], add_special_tokens=add_special_tokens)
        return list(batch[0].ids)


def _token_id(number: int) -> int:
    if abs(number) >= 2**31:  # the core checks the ids that it can hold
        raise ArgumentError(f"the prompt has the token id {number}, outside the vocabulary")
    return number
