"""A GGUF file as a source of the files that a checkpoint has."""

import json
import re
import shutil
import tempfile
import weakref
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ssdc.checkpoint.files import PackedSource
from ssdc.checkpoint.gguf import tokenizer
from ssdc.checkpoint.gguf.config import read_config, read_sampling
from ssdc.checkpoint.gguf.file import ROPE_STRETCHES, File, check_magic, is_quantised, usual_name
from ssdc.checkpoint.tensors import Stored
from ssdc.errors import as_build_error

_FILES = ("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json")


class GgufSource(PackedSource):
    def __init__(self, path: Path, hub_name: str | None = None) -> None:
        check_magic(path)
        self.name, self.is_path, self._path = hub_name or str(path), not hub_name, path
        self._folder = Path(tempfile.mkdtemp(prefix="ssdc-gguf-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)

    def identity(self) -> str:
        status = self._path.stat()  # the path of a hub's file has its commit
        return f"{self._path}:{status.st_size}:{status.st_mtime_ns}"

    def quantised_types(self) -> list[str]:
        return sorted({x.kind.name for x in self._file.tensors.values() if is_quantised(x)})

    def tensors(self) -> dict[str, Stored]:
        config, tensors = self.read_json("config.json"), dict(self._file.tensors)
        tensors.pop(ROPE_STRETCHES, None)
        size = config["head_dim"]
        for name, tensor in tensors.items():
            # For this architecture, the converter puts the two rows of each rotary pair together.
            is_paired = config["model_type"] == "llama" and re.search(r"\.attn_[qk]\.", name)
            if is_paired and tensor.shape and tensor.shape[0] % size == 0:
                order = np.arange(tensor.shape[0]).reshape(-1, size // 2, 2).swapaxes(1, 2)
                tensors[name] = replace(tensor, order=order.ravel())
        with self._reading():
            return {usual_name(name): tensor for name, tensor in tensors.items()}

    def _locate(self, filename: str) -> Path | None:
        if filename not in _FILES:
            return None
        if not (path := self._folder / filename).exists():
            file = self._file
            with self._reading():
                path.write_text(_compose(file, filename), encoding="utf-8")
        return path

    @cached_property
    def _file(self) -> File:
        return File(self._path)

    def _reading(self) -> AbstractContextManager[Any]:
        # A key may hold any type, and tokenizers raises nothing narrower.
        return as_build_error(f"the GGUF file {self.name} cannot be used: ", Exception)


def _compose(file: File, filename: str) -> str:
    keys = file.keys("tokenizer.ggml.")
    if filename == "config.json":
        return json.dumps(read_config(file))
    if filename == "generation_config.json":
        return json.dumps(read_sampling(file) | {"eos_token_id": tokenizer.end_tokens(keys)})
    if filename == "tokenizer.json":
        return str(tokenizer.read_tokenizer(keys).to_str())
    template = file.keys("tokenizer.").get("chat_template")
    return json.dumps(tokenizer.special_tokens(keys) | {"chat_template": template})
