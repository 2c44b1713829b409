"""The tokens that only a chat template may write, and text that spells one without being one."""

import re
import secrets
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from os.path import commonprefix

from tokenizers import AddedToken

from ssdc_runtime.errors import ArgumentError
from ssdc_runtime.text.chat import ChatTemplate
from ssdc_runtime.text.library import Library
from ssdc_runtime.text.room import Room

ROLES = ("system", "user", "assistant", "tool", "developer", "function", "ipython", "observation")


class Markers:
    """The special tokens, and any other added token with which the template marks a turn."""

    def __init__(
        self, library: Library, template: ChatTemplate | None, more: Collection[str] = ()
    ) -> None:
        self._library = library
        plain = [token.content for token in library.added.values() if not token.special]
        framing = _framing(template, plain) if template and plain else set()
        self.names = {
            n: str(token.content)
            for n, token in library.added.items()
            if token.special or token.content in framing or token.content in more
        }
        self.pattern = any_of(self.names.values())  # its one group is the whole name

    def exceed(self, tokens: Sequence[int], names: Sequence[str]) -> bool:
        """Whether `tokens` has markers beyond these, as a normaliser can make of other text."""
        found = (self.names[n] for n in tokens if n in self.names and n not in self._unknown)
        return bool(Counter(found) - Counter(names))

    def encode(self, pieces: Sequence[str]) -> list[int]:
        """Pieces of text and names of markers, in turns. No text gives a marker."""
        library, aliases, real_ids = self._renamed
        text = "".join(aliases[piece] if n % 2 else piece for n, piece in enumerate(pieces))
        tokens = []
        for token in library.encode(text):
            if token in real_ids:
                tokens.append(real_ids[token])
            elif token in self.names and token not in self._unknown:
                tokens += self._letter_by_letter(self.names[token])  # the model has it as a word
            else:
                tokens.append(token)
        return tokens

    @cached_property
    def _renamed(self) -> tuple[Library, dict[str, str], dict[int | None, int]]:
        """An encoder that knows the markers only by secret names; those; and its added ids as ours.

        It encodes a chat in one piece, so the spaces around a marker fare as they always do.
        """
        secret = secrets.token_hex(8)
        aliases = {name: f"\0{secret}{n}\0" for n, name in self.names.items()}
        added = {
            n: AddedToken(
                aliases[token.content], lstrip=token.lstrip, rstrip=token.rstrip, normalized=False
            )
            if n in self.names
            else token
            for n, token in self._library.added.items()
        }
        library = self._library.with_added(list(added.values()))
        return library, aliases, {library.id_of(token.content): n for n, token in added.items()}

    @cached_property
    def _unknown(self) -> Collection[int]:
        """What stands for characters outside the vocabulary. It is special, but marks nothing."""
        return self.names.keys() & self._library.encode("\U0002a6d6")

    def _letter_by_letter(self, name: str) -> list[int]:
        by_byte = {byte: token for token, byte in self._library.byte_tokens.items()}
        tokens: list[int] = []
        for letter in name:
            token = self._library.id_of(letter)
            as_bytes = [by_byte[byte] for byte in letter.encode() if byte in by_byte]
            if token is None or token in self.names:
                tokens += as_bytes or self._unknown
            else:
                tokens.append(token)
        return tokens


def any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """Finds the longest of them. As a tree of prefixes, it is as quick for thousands as for one."""

    def tree(endings: list[str]) -> str:
        shared = commonprefix(endings)  # noqa: RUF071 (these are not paths)
        rests = [ending[len(shared) :] for ending in endings if ending != shared]
        branches = "|".join(tree(list(group)) for _, group in groupby(rests, lambda rest: rest[0]))
        optional = "?" if shared in endings else ""
        return re.escape(shared) + (f"(?:{branches}){optional}" if rests else "")

    ordered = sorted(set(texts) - {""})
    return re.compile(f"({tree(ordered) if ordered else '(?!)'})")


def _framing(template: ChatTemplate, names: Sequence[str]) -> set[str]:
    """Those of `names` that the template writes around a turn of any role.

    A model writes tags such as <think> within its turn, and must get them back as it wrote them.
    A template may have them too: in the opening of a new answer and in a default system prompt,
    so neither is rendered here, and as a pair that closes before an earlier answer begins.
    """

    def render(*roles: str) -> str:
        messages = [{"role": role, "content": f"({role} speaks)"} for role in roles]
        with suppress(ArgumentError):  # a template need not know every role
            return template.render(messages, Room(context=0), opens_answer=False)
        return ""

    question = ("system", "user") if render("system", "user") else ("user",)
    chats = [render(*question, "assistant", role) for role in ROLES if role != "assistant"]
    written = {name for name in names if any(name in chat for chat in chats)}
    unanswered = render(*question)
    preambles = [chat.partition("(assistant speaks)")[0] for chat in chats]
    for name in [name for name in written if "/" in name and name not in unanswered]:
        if any(name in preamble for preamble in preambles):
            written -= {name, name.replace("/", "", 1)}
    return {name for name in written if not _is_ordinary(name)}


def _is_ordinary(text: str) -> bool:
    """Some vocabularies add plain words, single signs or runs of spaces, which any text has."""
    return len(text.strip()) <= 1 or text.strip().isalnum()
