"""A checkpoint's tensors, and their usual names."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ssdc.checkpoint.source import Source

GPTQ_CONFIG = "quantize_config.json"
FLOATS = ("F32", "F16", "BF16", "F64")
DTYPES: dict[str, np.dtype[Any]] = {
    "F64": np.dtype(np.float64),
    "F32": np.dtype(np.float32),
    "F16": np.dtype(np.float16),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "U8": np.dtype(np.uint8),
    "I8": np.dtype(np.int8),
    "I32": np.dtype(np.int32),
    "I64": np.dtype(np.int64),
}
# transformers adds or removes `model.` as a name needs, and a model that also reads images keeps
# its language model under `language_model.` or `text_model.`, on either side of that.
_WRAPPERS = re.compile(r"(?:(?:(language|text)_)?model\.)*")
_BODY = ("layers.", "norm.", "embed_tokens.", "rotary_emb.")
_OF_EXPERTS = (  # Mixtral's and Granite's names, and those of banks, to Qwen's
    (r"\.block_sparse_moe\.router(\.layer)?\.", ".mlp.gate."),
    (r"\.block_sparse_moe\.input_linear\.", ".mlp.experts.gate_up_proj."),
    (r"\.block_sparse_moe\.output_linear\.", ".mlp.experts.down_proj."),
    (r"\.block_sparse_moe\.", ".mlp."),
    (r"(\.experts\.\d+)\.w1\.", r"\1.gate_proj."),
    (r"(\.experts\.\d+)\.w2\.", r"\1.down_proj."),
    (r"(\.experts\.\d+)\.w3\.", r"\1.up_proj."),
    (r"\.experts\.(gate_up|down)_proj$", r"\g<0>.weight"),
)
INDEX = "model.safetensors.index.json"


@dataclass(frozen=True)
class Stored:
    name: str
    file: Path
    shape: tuple[int, ...]
    stored_as: str
    offset: int  # bytes into the file

    def mapped(self) -> NDArray[Any]:
        """Only the part that is used is read, and it is released along with the array."""
        # safetensors' own reader cannot give fp8 to numpy.
        flat = np.memmap(self.file, DTYPES[self.stored_as], "r", self.offset, self.shape or (1,))
        return np.asarray(flat).reshape(self.shape)

    def floats(self, start: int, stop: int) -> NDArray[np.float32]:
        return self.mapped()[start:stop].astype(np.float32)

    def part(self, index: int) -> "Stored":
        """What has this index on the first axis."""
        size = math.prod(self.shape[1:]) * DTYPES[self.stored_as].itemsize
        return replace(self, shape=self.shape[1:], offset=self.offset + index * size)

    def expect(self, kinds: Collection[str], *shapes: tuple[int, ...]) -> "Stored":
        if self.stored_as not in kinds:
            raise ValueError(f"{self.name} is stored as {self.stored_as}, not {' or '.join(kinds)}")
        if shapes and self.shape not in shapes:
            raise ValueError(
                f"{self.name} has shape {self.shape}, not {' or '.join(map(str, shapes))}"
            )
        return self


def usual_name(tensor: str) -> str:
    """What a Llama with its output head calls it."""
    for theirs, usual in _OF_EXPERTS:
        tensor = re.sub(theirs, usual, tensor)
    wrappers = _WRAPPERS.match(tensor)
    assert wrappers
    if (rest := tensor[wrappers.end() :]).startswith("lm_head."):
        return rest
    return f"model.{rest}" if wrappers[1] or rest.startswith(_BODY) else tensor


def module_of(tensor: str) -> str:
    return tensor.rpartition(".")[0]


def is_extended(source: Source) -> bool:
    """Whether an index lists model.safetensors among its shards, so that neither is a leftover.

    llm-compressor saves an MTP head so, in a file of its own which transformers never opens.
    """
    index = source.read_json(INDEX, optional=True).get("weight_map")
    return isinstance(index, dict) and "model.safetensors" in index.values()
