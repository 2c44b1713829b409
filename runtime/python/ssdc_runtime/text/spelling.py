"""The bytes that each token stands for, which need not be whole characters."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from ssdc_runtime.text.tokenizer import Tokenizer

_NOT_TEXT = b"\xff"  # occurs in no UTF-8
_LONGEST_PIECE = 32  # bytes that `split_greedily` tries


class Spelling:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer

    def bytes_of(self, token: int) -> bytes:
        """A special token is spelt by its name, and an id that pads the vocabulary by nothing."""
        vocabulary = self._tokenizer.vocabulary
        if token in vocabulary.byte_tokens:
            return bytes([vocabulary.byte_tokens[token]])
        if token in vocabulary.added:
            return str(vocabulary.added[token].content).encode()
        piece: str = vocabulary.engine.id_to_token(token) or ""
        if vocabulary.is_byte_level:
            return b"".join(_byte_alphabet().get(letter) or letter.encode() for letter in piece)
        return piece.replace("\u2581", " ").encode()

    def is_byte(self, token: int) -> bool:
        """Whether it is one of SentencePiece's tokens for text outside its vocabulary."""
        return token in self._tokenizer.vocabulary.byte_tokens

    def respell(self, tokens: Sequence[int], earlier: Sequence[int]) -> list[int]:
        """The text of `tokens`, in the ids of `earlier` for as long as that says the same.

        A model may split its answer otherwise than the tokenizer would. A cache knows only ids,
        so it would compute the answer again when that comes back in the next prompt.
        """
        new = old = 0
        agreed = 0, 0
        new_text = old_text = b""  # since the last place where both have a token's boundary
        while new_text.startswith(old_text) or old_text.startswith(new_text):
            if new_text == old_text:
                agreed, new_text, old_text = (new, old), b"", b""
            if len(new_text) <= len(old_text) and new < len(tokens):
                new_text += self._symbols(tokens[new])
                new += 1
            elif len(old_text) < len(new_text) and old < len(earlier):
                old_text += self._symbols(earlier[old])
                old += 1
            else:
                break
        return [*earlier[: agreed[1]], *tokens[agreed[0] :]]

    def _symbols(self, token: int) -> bytes:
        """Ordinary tokens that spell a marker's name are not that token."""
        spelt = self.bytes_of(token)
        is_text = spelt and token not in self._tokenizer.markers.names
        return spelt if is_text else _NOT_TEXT + spelt


def split_greedily(text: bytes, ids: Mapping[bytes, int]) -> Iterator[int | None]:
    """The longest token at each place, for what a tokenizer cannot encode as it stands.

    None stands for a byte that begins no token.
    """
    start = 0
    while start < len(text):
        pieces = (text[start : start + length] for length in range(_LONGEST_PIECE, 0, -1))
        piece = next((each for each in pieces if each in ids), b"")
        yield ids[piece] if piece else None
        start += len(piece) or 1


@cache
def _byte_alphabet() -> dict[str, bytes]:
    """A byte-level vocabulary writes visible bytes as themselves, and the others from U+0100 on."""
    visible = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = [byte for byte in range(256) if byte not in visible]
    return {chr(byte): bytes([byte]) for byte in visible} | {
        chr(0x100 + index): bytes([byte]) for index, byte in enumerate(others)
    }
