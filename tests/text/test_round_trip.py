"""Finishing a bundle checks its tokenizer, with whichever `tokenizers` the device has."""

import json

import pytest

from ssdc_runtime.errors import BuildError
from ssdc_runtime.text.round_trip import check_tokenizer


def write_tokenizer(folder, letters):
    step = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    vocabulary = {letter: n for n, letter in enumerate(letters)}
    model = {"type": "BPE", "vocab": vocabulary, "merges": []}
    document = {"version": "1.0", "added_tokens": [], "model": model}
    (folder / "tokenizer.json").write_text(
        json.dumps(document | {"pre_tokenizer": step, "decoder": step})
    )


def test_a_sound_tokenizer_passes_and_a_damaged_one_does_not(tmp_path):
    write_tokenizer(tmp_path, map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)]))
    check_tokenizer(tmp_path)
    (tmp_path / "tokenizer.json").write_text("{}")
    with pytest.raises(BuildError, match="is damaged"):
        check_tokenizer(tmp_path)
