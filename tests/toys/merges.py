"""A vocabulary that gives a text many spellings, so that a random model seldom picks the usual."""

import itertools
import json
import string

import tokenizers

from ssdc_runtime.bundle import checksum
from toys import checkpoints


def merging_tokenizer():
    """As large as the byte tokenizer, with the same special tokens, but ASCII only."""
    letters = [*string.ascii_letters, *string.digits, *string.punctuation, "Ġ", "Ċ"]
    merges = list(itertools.product("abcdefghijklm", repeat=2))[: 256 - len(letters)]
    vocabulary = {piece: n for n, piece in enumerate([*letters, *map("".join, merges)])}
    tokenizer = checkpoints.byte_tokenizer()
    tokenizer.model = tokenizers.models.BPE(vocabulary, merges)
    return tokenizer


def with_merges(bundle, folder):
    """A copy of a toy bundle. Any special token ends an answer, since none shows in its text."""
    checkpoints.edited_bundle(bundle, folder, end_tokens=[256, 257, 258])
    return with_tokenizer(folder, merging_tokenizer())


def with_tokenizer(folder, tokenizer):
    """Replaces a bundle's own."""
    path = folder / "tokenizer.json"
    tokenizer.save(str(path))
    manifest = json.loads((folder / "manifest.json").read_text())
    checkpoints.edit_json(
        folder / "manifest.json",
        files=manifest["files"] | {path.name: path.stat().st_size},
        checksums=manifest["checksums"] | {path.name: checksum(path)},
    )
    return folder
