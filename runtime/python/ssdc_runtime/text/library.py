"""The `tokenizers` library, behind one interface for its versions before and after 1.0.

From 1.0 on, a `Tokenizer` only describes the steps, and what it compiles to does the work.
"""

import threading
from collections.abc import Sequence
from typing import Any

import tokenizers

_COMPILES = hasattr(tokenizers.Tokenizer, "compile")
_LONG = 10_000  # characters, which take some milliseconds to encode
_ONE_LONG_TEXT = threading.Lock()  # each takes a core, and many times its size in memory


class Library:
    def __init__(self, steps: tokenizers.Tokenizer) -> None:
        # Some checkpoints were saved with the settings of their training still on.
        if _COMPILES:
            steps.truncation = steps.padding = None
        else:
            steps.no_truncation()
            steps.no_padding()
        self._steps = steps
        self.engine: Any = steps.compile() if _COMPILES else steps
        self.added: dict[int, tokenizers.AddedToken] = (
            self.engine.added_tokens if _COMPILES else steps.get_added_tokens_decoder()
        )
        self.is_byte_level = "ByteLevel" in str(steps.decoder)
        # SentencePiece's tokens for text outside its vocabulary, each with its byte.
        named = {self.id_of(f"<0x{byte:02X}>"): byte for byte in range(256)}
        self.byte_tokens: dict[int, int] = {
            token: byte
            for token, byte in named.items()
            if token is not None and len(self.decode([token])) <= 1
        }

    def id_of(self, piece: str) -> int | None:
        token: int | None = self.engine.token_to_id(piece)
        return token

    def encode(self, text: str, *, add_special_tokens: bool = False) -> list[int]:
        if len(text) < _LONG:
            return list(self.engine.encode(text, add_special_tokens=add_special_tokens).ids)
        # `encode` keeps the GIL, which would stall every other request. A batch lets go of it,
        # but starts the library's threads, which most programs are better without.
        batch = self.engine.encode_batch if _COMPILES else self.engine.encode_batch_fast
        with _ONE_LONG_TEXT:
            return list(batch([text], add_special_tokens=add_special_tokens)[0].ids)

    def decode(self, tokens: Sequence[int], *, skip_special: bool = True) -> str:
        return str(self.engine.decode(list(tokens), skip_special_tokens=skip_special))

    def with_added(self, added: Sequence[tokenizers.AddedToken]) -> "Library":
        """An encoder with the same model and splitting, but these added tokens and no others."""
        steps = tokenizers.Tokenizer(self._steps.model)
        for name in ("normalizer", "piece_normalizer", "pre_tokenizer"):
            if (step := getattr(self._steps, name, None)) is not None:
                setattr(steps, name, step)
        steps.add_tokens(list(added))
        return Library(steps)
