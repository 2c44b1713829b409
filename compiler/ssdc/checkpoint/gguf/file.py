"""The keys and tensors of a GGUF file, through the gguf library."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from ssdc.checkpoint.tensors import Stored
from ssdc.errors import BuildError, as_build_error

_PLAIN = ("F32", "F16", "BF16")
_NAMES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
}
_IN_LAYER = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}
ROPE_STRETCHES = "rope_freqs.weight"


@dataclass(frozen=True)
class Tensor(Stored):
    """It is decoded a few rows at a time. `stored_as` is a type that holds the result."""

    kind: gguf.GGMLQuantizationType
    size: int  # in bytes
    order: NDArray[np.intp] | None = field(default=None, compare=False)  # where each row lies

    def mapped(self) -> NDArray[Any]:
        return self.floats(0, self.shape[0])

    def floats(self, start: int, stop: int) -> NDArray[np.float32]:
        data = np.asarray(np.memmap(self.file, np.uint8, "r", self.offset, (self.size,)))
        rows = slice(start, stop) if self.order is None else self.order[start:stop]
        if len(self.shape) == 1:
            return np.array(gguf.dequantize(data, self.kind)[rows])
        return np.array(gguf.dequantize(data.reshape(self.shape[0], -1)[rows], self.kind))


class _Reader(gguf.GGUFReader):
    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
        """The library's is slower, and reads on past the end for as long as a count says."""
        dtype = np.dtype(dtype).newbyteorder(override_order or self.byte_order)
        if int(offset) + dtype.itemsize * int(count) > len(self.data):
            raise ValueError("it ends before its contents do")
        return np.frombuffer(self.data, dtype, int(count), int(offset))


def check_magic(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(24)
    if start.startswith(b"version https://git-lfs"):
        raise BuildError(f"{path} is a Git LFS pointer; run `git lfs pull` there")
    if not start.startswith(b"GGUF"):
        raise BuildError(f"{path} is not a GGUF file: it begins with {start[:4]!r}, not b'GGUF'")


class File:
    """It keeps nothing of the library's, whose objects take far more memory than their values."""

    def __init__(self, path: Path) -> None:
        opening = f"{path} is damaged, cut short, or of a kind that the gguf library lacks: "
        with as_build_error(opening, Exception):  # a damaged header can raise anything
            reader = _Reader(path)
            self._keys = {name: entry.contents() for name, entry in reader.fields.items()}
        if reader.byte_order == "S":
            raise BuildError(f"{path} has the other byte order than this machine")
        self.tensors = {tensor.name: _describe(path, tensor) for tensor in reader.tensors}

    def keys(self, prefix: str) -> dict[str, Any]:
        """Those that begin so, without it."""
        return {k.removeprefix(prefix): v for k, v in self._keys.items() if k.startswith(prefix)}


def _describe(path: Path, tensor: gguf.ReaderTensor) -> Tensor:
    kind, shape = tensor.tensor_type, tuple(tensor.shape.tolist()[::-1])
    try:
        gguf.dequantize(np.zeros(gguf.GGML_QUANT_SIZES[kind][1], np.uint8), kind)
    except NotImplementedError as error:
        raise BuildError(
            f"{tensor.name} in {path} is stored as {kind.name}, which gguf cannot decode"
        ) from error
    stored_as = kind.name if kind.name in _PLAIN else "F32"
    return Tensor(tensor.name, path, shape, stored_as, tensor.data_offset, kind, tensor.n_bytes)


def is_quantised(tensor: Tensor) -> bool:
    return tensor.kind.name not in _PLAIN


def usual_name(tensor: str) -> str:
    """What transformers calls it."""
    if found := re.fullmatch(r"(?:blk\.(\d+)\.)?(\w+)\.(weight|bias)", tensor):
        layer, module, part = found.groups()
        if layer and module in _IN_LAYER:
            return f"model.layers.{layer}.{_IN_LAYER[module]}.{part}"
        if not layer and module in _NAMES:
            return f"{_NAMES[module]}.{part}"
    raise ValueError(f"it has the tensor {tensor}, which ssdc does not implement")
