"""A bundle's tokens, as llguidance needs them."""

from functools import cached_property

import llguidance

from ssdc_runtime.text.spelling import Spelling, split_greedily
from ssdc_runtime.text.tokenizer import Tokenizer

_SPECIAL = b"\xff"  # llguidance's prefix for a token that no text matches


class Vocabulary:
    """The model's `size` tokens, and one more, which is llguidance's end token and never ours."""

    def __init__(self, tokenizer: Tokenizer, size: int) -> None:
        spelling, silent = Spelling(tokenizer), tokenizer.silent_ids
        self.size = size
        self.tokens = [
            _SPECIAL + spelt if token in silent else spelt
            for token, spelt in enumerate(map(spelling.bytes_of, range(size)))
        ]
        self.special = tuple(str(tokenizer.vocabulary.added[n].content) for n in sorted(silent))
        encoder = _Encoder(tokenizer, [*self.tokens, _SPECIAL + b"<[end]>"])
        self.compiled = llguidance.LLTokenizer(llguidance.TokenizerWrapper(encoder))


class _Encoder:
    """Splits the text that a grammar forces as the tokenizer would, so the model knows it."""

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer, tokens: list[bytes]) -> None:
        self._library, self.tokens, self.eos_token_id = (
            tokenizer.vocabulary,
            tokens,
            len(tokens) - 1,
        )

    def __call__(self, text: bytes) -> list[int]:
        # SentencePiece puts a space before a text, so it is given one that begins earlier.
        for lead in (b"", b"\n"):
            tokens = self._library.encode((lead + text).decode())
            pieces = [self.tokens[n] if n < self.eos_token_id else _SPECIAL for n in tokens]
            spelt = b"".join(pieces)
            for start, piece in enumerate(pieces[:3]):
                if spelt == text:
                    return tokens[start:]
                spelt = spelt[len(piece) :]
        return self._greedily(text)  # it spells a special token, or a normaliser changes it

    def _greedily(self, text: bytes) -> list[int]:
        """Up to the first unknown byte."""
        tokens = []
        for token in split_greedily(text, self._ids):
            if token is None:
                break
            tokens.append(token)
        return tokens

    @cached_property
    def _ids(self) -> dict[bytes, int]:
        return {spelt: token for token, spelt in enumerate(self.tokens)}
