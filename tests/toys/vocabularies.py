"""Tokenizers as JSON, which every version of `tokenizers` reads. None needs transformers."""

import json
import string
import tarfile
from pathlib import Path

from ssdc_runtime.text.tokenizer import Tokenizer

SPECIAL = ("<s>", "</s>", "<|user|>", "<|assistant|>")
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}] {{ m.content }}{{ eos_token }}\n"
    "{% endfor %}{% if add_generation_prompt %}[assistant] {% endif %}"
)
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_OTHERS = [byte for byte in range(256) if byte not in _VISIBLE]
_LETTERS = {b: chr(b) for b in _VISIBLE} | {b: chr(0x100 + n) for n, b in enumerate(_OTHERS)}
_METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}


def _bpe(pieces, merges, **settings):
    pieces = [*pieces, *map("".join, merges)]
    vocabulary = {piece: n for n, piece in enumerate(pieces)}
    return {"type": "BPE", "vocab": vocabulary, "merges": merges, **settings}


def byte_level():
    """Some of its tokens begin or end within a character."""
    pairs = [(b" ", b"a"), (b"a", b"\xf0"), (b"\x82", b"."), (b"\x9e", b"\xe8"), (b" ", b" ")]
    pairs += [(b" " * n, b" " * n) for n in (2, 4, 8, 16, 32)]
    merges = [["".join(_LETTERS[byte] for byte in side) for side in pair] for pair in pairs]
    step = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    step["use_regex"] = False
    return {"model": _bpe(_LETTERS.values(), merges), "pre_tokenizer": step, "decoder": step}


def byte_fallback():
    """Like Llama 2's: a space belongs to the next word, and rare characters fall back to bytes."""
    pieces = [*(f"<0x{byte:02X}>" for byte in range(256)), "▁", *string.ascii_letters, *".<>/|[]"]
    steps = [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]
    return {
        "model": _bpe(pieces, [["▁", "a"], ["▁", "b"], ["a", "b"]], byte_fallback=True),
        "pre_tokenizer": _METASPACE,
        "decoder": {"type": "Sequence", "decoders": steps},
    }


def unigram():
    """It normalises, fuses unknown characters, and has its special tokens among its words."""
    pieces = ["<unk>", *SPECIAL, "▁", "\n", *string.ascii_letters, *string.punctuation]
    return {
        "model": {"type": "Unigram", "unk_id": 0, "vocab": [[piece, -1.0] for piece in pieces]},
        "normalizer": {"type": "NFKC"},
        "pre_tokenizer": _METASPACE,
        "decoder": _METASPACE,
    }


def load(folder, document, template=TEMPLATE, special=SPECIAL, plain=(), **flags):
    """With added tokens, which are `special` or `plain`."""
    known = document["model"]["vocab"]
    pieces = list(known) if isinstance(known, dict) else [piece for piece, _ in known]
    pieces += [name for name in (*special, *plain) if name not in pieces]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | flags
    added = [
        {"id": pieces.index(name), "content": name, "special": name in special, **flags}
        for name in (*special, *plain)
    ]
    document = {"version": "1.0", "added_tokens": added} | document
    (folder / "tokenizer.json").write_text(json.dumps(document))
    names = {"bos_token": "<s>", "eos_token": "</s>"}
    return Tokenizer(folder, {"chat_template": template, "special_tokens": names})


def released_bundle(folder):
    """A tiny bundle that needs no build."""
    path = min(Path(__file__).parents[1].glob("releases/*/bundles.tar.xz"))
    with tarfile.open(path) as archive:
        members = [each for each in archive if each.name.startswith("bundles/fp32-tree/")]
        archive.extractall(folder, members, filter="data")
    return folder / "bundles/fp32-tree"
