"""A tokenizer.json's way from ids to text, as runtime/src/text/decoder.h reads it."""

from ssdc.text.encoder import Json, as_bytes, flattened
from ssdc.text.packing import UnsupportedError
from ssdc_runtime.text.library import Library


def decoder(document: Json, library: Library) -> tuple[int, list[bytes], list[int]]:
    """The spaces that a text's start loses, each token's bytes, and the tokens of byte fallback."""
    pieces = [""] * (max([*document["model"]["vocab"].values(), *library.added]) + 1)
    for piece, token in document["model"]["vocab"].items():
        pieces[token] = piece
    for token in library.added:  # a special one is skipped, unless a normaliser has renamed it
        pieces[token] = library.decode([token, token]) and library.engine.id_to_token(token)

    steps = flattened(document.get("decoder"), "decoders")
    match steps:
        case [{"type": "ByteLevel"}]:
            return 0, [as_bytes(piece) or piece.encode() for piece in pieces], []
        case [
            {"type": "Replace", "pattern": {"String": space}, "content": " "},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
            *rest,
        ] if rest in ([], [{"type": "Strip", "content": " ", "start": 1, "stop": 0}]):
            spellings = [piece.replace(space, " ").encode() for piece in pieces]
            singles = {token: byte for token, byte in library.byte_tokens.items() if pieces[token]}
            for token, byte in singles.items():
                spellings[token] = bytes([byte])
            return len(rest), spellings, list(singles)
    names = ", ".join(step["type"] for step in steps)
    raise UnsupportedError(f"the decoder {names}" if steps else "no decoder")
