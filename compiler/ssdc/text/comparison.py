"""Whether the C++ library, given these tables, does as Python does."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from ssdc.text import samples
from ssdc_runtime._core import TextTables
from ssdc_runtime.errors import ArgumentError
from ssdc_runtime.text.tokenizer import Tokenizer

_TEXTS, _CHATS = 200, 40
_RUN = 100  # tokens of the vocabulary that are decoded together
_RUNS_ENCODED = 100


def text_difference(tables: TextTables, tokenizer: Tokenizer, vocabulary: int) -> str:
    """The first that is found, or else nothing."""
    runs = [list(range(start, start + _RUN)) for start in range(0, vocabulary, _RUN)]
    words = [*filter(None, map(tokenizer.decode, runs[:: len(runs) // _RUNS_ENCODED + 1]))]
    for text in [*islice(samples.texts(added_names(tokenizer)), _TEXTS), *words]:
        runs.append(tokenizer.encode(text))
        if attempt(tables.encode, text) != runs[-1]:
            return f"the C++ library gives other ids than Python for the text {text!a:.80}"
    for tokens in runs:
        if tables.decode(tokens) != tokenizer.decode(tokens):
            return f"the C++ library gives other text than Python for the ids {tokens!a:.80}"
    return ""


def chat_difference(tables: TextTables, tokenizer: Tokenizer, sought: Iterable[str]) -> str:
    """`sought` is what the template may look for in a message.

    C++ may refuse a chat that Python takes, since it then says why, but not the simplest one.
    """
    simplest = [{"role": "user", "content": "Hi"}]
    names = added_names(tokenizer) + sorted(text for text in sought if len(text) < 30)
    for chat in [simplest, *islice(samples.chats(names), _CHATS)]:
        before = attempt(tokenizer.encode, chat)
        ours = attempt(tables.encode_chat, [(each["role"], each["content"]) for each in chat])
        if isinstance(ours, str):
            if chat is simplest and not isinstance(before, str):
                return ours
        elif ours != before and ours != attempt(tokenizer.encode, chat):  # it may tell the time
            return f"the C++ library gives other ids than Python for the chat {chat!a:.200}"
    return ""


def added_names(tokenizer: Tokenizer) -> list[str]:
    return [token.content for _, token in sorted(tokenizer.vocabulary.added.items())]


def attempt(encode: Callable[[Any], list[int]], prompt: object) -> list[int] | str:
    try:
        return encode(prompt)
    except ArgumentError as error:
        return str(error)
