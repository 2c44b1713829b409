"""Tokens as bytes, and one text in two spellings."""

import pytest
import tokenizers

from ssdc_runtime.text.spelling import Spelling
from ssdc_runtime.text.tokenizer import Tokenizer
from toys import checkpoints, merges


def spelling_of(tokenizer, folder):
    tokenizer.save(str(folder / "tokenizer.json"))
    return Spelling(Tokenizer(folder, {}))


def sentencepiece_tokenizer():
    pieces = ["▁", "a", "é", "▁a", *(f"<0x{byte:02X}>" for byte in range(256))]
    vocabulary = {piece: n for n, piece in enumerate(pieces)}
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE(vocabulary, [("▁", "a")], byte_fallback=True)
    )
    tokenizer.normalizer = tokenizers.normalizers.Replace(" ", "▁")
    tokenizer.decoder = tokenizers.decoders.Sequence(
        [tokenizers.decoders.Replace("▁", " "), tokenizers.decoders.ByteFallback()]
    )
    return tokenizer


@pytest.mark.parametrize("make", [checkpoints.byte_tokenizer, sentencepiece_tokenizer])
def test_the_bytes_of_tokens_join_to_their_text(make, tmp_path):
    tokenizer, text = make(), "".join(map(chr, range(1, 400))) + " a 日本 🙂 <è>"
    tokenizer.add_tokens(["<è>"])
    spelling, tokens = (
        spelling_of(tokenizer, tmp_path),
        tokenizer.encode(text, add_special_tokens=False).ids,
    )
    assert b"".join(map(spelling.bytes_of, tokens)) == text.encode()
    assert spelling.bytes_of(9999) == b""


@pytest.mark.parametrize(
    ("tokens", "earlier", "expected"),
    [
        ("ab cd </s> X", "a bc d", "a bc d </s> X"),
        ("ab cd </s> X", "a bc d </s>", "a bc d </s> X"),
        ("ab </s> X", "a b Ċ </s>", "a b </s> X"),  # the template trimmed the answer
        ("ab cd ef", "a b c de", "a b cd ef"),  # back to the last boundary that they share
        ("ab </s>", "a b < / s >", "a b </s>"),
        ("ab cd", "a b <pad> c d", "a b cd"),
        ("ab", "a b c", "a b"),
        ("ab cd", "X", "ab cd"),
        ("ab cd", "", "ab cd"),
    ],
)
def test_a_text_keeps_its_earlier_ids_for_as_long_as_they_agree(
    tmp_path, tokens, earlier, expected
):
    tokenizer = merges.merging_tokenizer()
    tokens, earlier, expected = (
        [tokenizer.token_to_id(piece) for piece in pieces.split()]
        for pieces in (tokens, earlier, expected)
    )
    assert spelling_of(tokenizer, tmp_path).respell(tokens, earlier) == expected
