"""Checkpoints with the published sizes of Llama 3 and some mixtures, and no real weights.

One MiB in every sixteen is noise and the rest is a hole in the file, so they take little disk. A
build does the same work on them as on real weights, and writes every byte.
"""

import json
import math
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import tokenizers

from ssdc.checkpoint.source import FolderSource
from ssdc.models import read_model

_KEYS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
SIZES = {
    "70b": (8192, 28672, 80, 64),
    "8b": (4096, 14336, 32, 32),
    "3b": (3072, 8192, 28, 24),
    "1b": (2048, 8192, 16, 32),
    "0.6b": (1024, 3072, 28, 16),
    "30b-a3b": (2048, 6144, 48, 32),
    "35b-a3b": (2048, 512, 40, 16),
    "26b-a4b": (2816, 2112, 30, 16),
    "8x7b": (4096, 14336, 32, 32),
    "3b-a800m": (1536, 512, 32, 24),
}
_QWEN3 = {"vocab_size": 151936, "head_dim": 128}
MIXTURES: dict[str, dict[str, Any]] = {
    "30b-a3b": {
        **_QWEN3,
        "model_type": "qwen3_moe",
        "num_key_value_heads": 4,
        "num_experts": 128,
        "moe_intermediate_size": 768,
        "norm_topk_prob": True,
    },
    "35b-a3b": {"model_type": "qwen3_5_moe_text", "vocab_size": 248320, "num_key_value_heads": 2},
    "26b-a4b": {
        "model_type": "gemma4_text",
        "vocab_size": 262144,
        "hidden_size_per_layer_input": 0,
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 2,
        "enable_moe_block": True,
        "num_experts": 128,
        "top_k_experts": 8,
        "moe_intermediate_size": 704,
    },
    "8x7b": {"model_type": "mixtral", "vocab_size": 32000},
    "3b-a800m": {"model_type": "granitemoe", "num_local_experts": 40, "num_experts_per_tok": 8},
}
_OTHERS = MIXTURES | {"0.6b": _QWEN3 | {"model_type": "qwen3", "tie_word_embeddings": True}}
_VOCABULARY = 128256
_NOISE_VALUES = 1 << 19
_STRIDE_BYTES = 16 << 20


def write_config(folder: Path, size: str, layers: int | None = None, vocabulary: int = 0) -> Path:
    config = dict(zip(_KEYS, SIZES[size], strict=True)) | {
        "model_type": "llama",
        "dtype": "bfloat16",
        "vocab_size": _VOCABULARY,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131072,
        "rope_theta": 500000.0,
        "tie_word_embeddings": size in ("3b", "1b"),
    }
    config |= _OTHERS.get(size, {}) | ({"vocab_size": vocabulary} if vocabulary else {})
    config["num_hidden_layers"] = layers or config["num_hidden_layers"]
    if size == "35b-a3b" and layers:  # so that two layers have one of each kind
        config["full_attention_interval"] = min(layers, 4)
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def write_checkpoint(
    folder: Path, size: str, layers: int | None = None, vocabulary: int = 0
) -> None:
    model = read_model(FolderSource(write_config(folder, size, layers, vocabulary)))
    write_weights(folder, model.tensor_shapes(), model.dimensions.vocabulary)


def write_weights(folder: Path, shapes: dict[str, tuple[int, ...]], vocabulary: int) -> None:
    words = tokenizers.models.WordLevel({f"t{n}": n for n in range(vocabulary)}, unk_token="t0")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))

    # safetensors' own writer needs every tensor in memory, and leaves no holes.
    entries: dict[str, dict[str, Any]] = {}
    end = 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        entries[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    random = np.random.default_rng(0)
    noise = random.normal(0, 0.02, 32 * _NOISE_VALUES).astype(ml_dtypes.bfloat16)
    with (folder / "model.safetensors").open("wb") as file:
        base = file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(base + end)
        for start, stop in (entry["data_offsets"] for entry in entries.values()):
            for offset in range(start, stop, _STRIDE_BYTES):
                first = random.integers(len(noise) - _NOISE_VALUES)  # so no two tensors are equal
                file.seek(base + offset)
                file.write(noise[first : first + _NOISE_VALUES].tobytes()[: stop - offset])
