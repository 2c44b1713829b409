"""How one tokenizer spells the tokens of another, each by itself.

That is not always how it would split a whole text, which costs a draft a little accuracy. In return
a text's translation only ever grows at its end, and the runtime needs no tokenizer for it.
"""

from dataclasses import dataclass
from itertools import accumulate

from ssdc.checkpoint.source import Source
from ssdc.checkpoint.tokenizer import read_tokenizer, runtime_tokenizer
from ssdc.errors import BuildError
from ssdc_runtime.text.spelling import Spelling, split_greedily

_MOST_PIECES = 64  # of one token, as the runtime reads them


@dataclass(frozen=True)
class Spellings:
    """The lists have an entry for each of the target's ids, and hold the draft's."""

    pieces: list[list[int]]  # never empty
    equals: list[int]  # the token that says the same, or -1
    opening: list[int]  # the draft's start token, if the target has none to stand for it


class _Vocabulary:
    def __init__(self, source: Source, size: int) -> None:
        read = read_tokenizer(source)
        tokenizer = runtime_tokenizer(read.document, {"chat_template": None, "special_tokens": {}})
        self._library, spelling = tokenizer.vocabulary, Spelling(tokenizer)
        self.texts = [spelling.bytes_of(token) for token in range(size)]
        # SentencePiece may have a byte's token and a letter's for one text, and uses the letter's.
        bytes_first = sorted(range(size), key=lambda token: (not spelling.is_byte(token), -token))
        self.ids = {self.texts[token]: token for token in bytes_first if self.texts[token]}
        self.end = read.end_token if (read.end_token or 0) < size else None
        bare, whole = (self._library.encode("a", add_special_tokens=each) for each in (False, True))
        has_start = bare and whole[0] != bare[0] and whole[0] < size
        self.start = whole[0] if has_start else None

    def split(self, text: bytes) -> list[int]:
        """As in the middle of a text, where a word follows."""
        if text in self.ids and not text[-1:].isspace():
            return [self.ids[text]]
        tail = b"a" if text.endswith(b"\n") else b""  # line breaks are split otherwise before one
        for lead in (b"", b"\n"):  # SentencePiece puts a space before a text
            tokens = self._library.encode((lead + text + tail).decode(errors="replace"))
            spelt = [self.texts[n] if n < len(self.texts) else b"\xff" for n in tokens]
            whole, ends = b"".join(spelt), [0, *accumulate(map(len, spelt))]
            stop = len(whole) - len(tail)
            if whole.endswith(text + tail) and stop in ends and stop - len(text) in ends:
                return tokens[ends.index(stop - len(text)) : ends.index(stop)]
        # It is part of a character, or a normaliser changes it. Unknown bytes are left out.
        return [token for token in split_greedily(text, self.ids) if token is not None]


def spell_tokens(target: Source, target_size: int, draft: Source, draft_size: int) -> Spellings:
    theirs, own = _Vocabulary(target, target_size), _Vocabulary(draft, draft_size)
    equals = [own.ids.get(text, -1) if theirs.ids.get(text) == token else -1
              for token, text in enumerate(theirs.texts)]  # fmt: skip
    if max(equals) < 0:
        raise BuildError(
            f"{draft.name} has none of the tokens of {target.name}, so it cannot draft for it"
        )
    blank = own.split(b" ") or [0]
    pieces = [((text and own.split(text)) or blank)[-_MOST_PIECES:] for text in theirs.texts]
    if theirs.end is not None and own.end is not None:
        pieces[theirs.end], equals[theirs.end] = [own.end], own.end
    # A model with no start token has learnt that a text begins after an end token.
    start = own.end if own.start is None else own.start
    if theirs.start not in (None, theirs.end) and start is not None:
        pieces[theirs.start] = [start]
    opening = [own.start] if theirs.start is None and own.start is not None else []
    return Spellings(pieces, equals, opening)
