"""Checkpoints with the published widths of Qwen3.5, Gemma 4 and others, and no real weights."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from scale_checkpoints import write_weights
from ssdc.checkpoint.source import FolderSource
from ssdc.drafters.assistant import Assistant
from ssdc.drafters.mtp import Mtp
from ssdc.models import DEFAULT_CONTEXT, read_model

_LOCAL, _GLOBAL, _LINEAR = "sliding_attention", "full_attention", "linear_attention"
_KEYS = ("hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads")
_QWEN = {"model_type": "qwen3_5_text", "vocab_size": 248320, "mtp_num_hidden_layers": 1}
_GEMMA = {"model_type": "gemma4_text", "vocab_size": 262144, "sliding_window": 512}
_GRANITE = {
    "model_type": "granite",
    "attention_multiplier": 1 / 128,
    "max_position_embeddings": 131072,
}
_OLMO = {"model_type": "olmo2", "max_position_embeddings": 4096}
_E2B = _GEMMA | {"use_double_wide_mlp": True, "final_logit_softcapping": 30.0}

# The sizes of `_KEYS`, the layers, a few of them, and the rest of the config. The few have one of
# each kind, and for Qwen3.5 the model's own proportions.
MODELS: dict[str, tuple[tuple[int, ...], list[str], list[str], dict[str, Any]]] = {
    "qwen3.5-2b": (
        (2048, 6144, 8, 2),
        [*[_LINEAR] * 3, _GLOBAL] * 6,
        [*[_LINEAR] * 3, _GLOBAL],
        _QWEN | {"linear_num_value_heads": 16},
    ),
    "qwen3.5-4b": (
        (2560, 9216, 16, 4),
        [*[_LINEAR] * 3, _GLOBAL] * 8,
        [*[_LINEAR] * 3, _GLOBAL],
        _QWEN,
    ),
    "gemma-4-e2b": ((1536, 6144, 8, 1), [*[_LOCAL] * 4, _GLOBAL] * 7, [_LOCAL, _GLOBAL] * 2, _E2B),
    "gemma-2-2b": (
        (2304, 9216, 8, 4),
        [_LOCAL, _GLOBAL] * 13,
        [_LOCAL, _GLOBAL],
        {"model_type": "gemma2", "vocab_size": 256000},
    ),
    "granite-3.3-8b": ((4096, 12800, 32, 8), [_GLOBAL] * 40, [_GLOBAL], _GRANITE),
    "olmo-2-7b": ((4096, 11008, 32, 32), [_GLOBAL] * 32, [_GLOBAL], _OLMO),
    "olmo-3-7b": (
        (4096, 11008, 32, 32),
        [*[_LOCAL] * 3, _GLOBAL] * 8,
        [_LOCAL, _GLOBAL],
        _OLMO | {"model_type": "olmo3"},
    ),
    "ministral-3-8b": (
        (4096, 14336, 32, 8),
        [_GLOBAL] * 34,
        [_GLOBAL],
        {"model_type": "ministral3"},
    ),
}


def write_config(folder: Path, model: str, *, whole: bool = True, vocabulary: int = 0) -> Path:
    sizes, layers, few, rest = MODELS[model]
    layers = layers if whole else few
    config = _config(sizes, layers) | rest | ({"vocab_size": vocabulary} if vocabulary else {})
    if rest["model_type"] == _GEMMA["model_type"]:
        config["num_kv_shared_layers"] = 20 if whole else 2
        config["vocab_size_per_layer_input"] = config["vocab_size"]
    return _write(folder, config)


def write_assistant_config(folder: Path, vocabulary: int = 0) -> Path:
    """That of Gemma 4 E2B."""
    text = _config((256, 2048, 4, 1), [*[_LOCAL] * 3, _GLOBAL]) | _GEMMA
    text |= {"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0}
    text |= {"vocab_size": vocabulary} if vocabulary else {}
    own = {"model_type": "gemma4_assistant", "use_ordered_embeddings": True}
    return _write(folder, own | {"text_config": text})


def write_pair(folder: Path, model: str, vocabulary: int) -> dict[str, str] | None:
    """A few layers in `target`, with the model's own drafter. Returns a recipe's `draft`."""
    source = FolderSource(
        write_config(folder / "target", model, whole=False, vocabulary=vocabulary)
    )
    target, draft = read_model(source), None
    shapes = target.tensor_shapes()
    if model.startswith("qwen"):
        head, draft = Mtp(source, target, DEFAULT_CONTEXT).tensor_shapes(), {"kind": Mtp.kind}
        own = (name for name in head if not name.endswith(("embed_tokens.weight", "head.weight")))
        shapes |= {name.replace("model.", "mtp.", 1): head[name] for name in own}
    write_weights(folder / "target", shapes, target.dimensions.vocabulary)
    if target.side:
        source = FolderSource(write_assistant_config(folder / "draft", vocabulary))
        noise, draft = np.random.default_rng(0), {"model": "draft"}
        tensors = {
            name: noise.normal(0, 0.02, shape).astype(np.float16)
            if "ordering" not in name
            else noise.permutation(*shape)
            for name, shape in Assistant(source, target, DEFAULT_CONTEXT).tensor_shapes().items()
            if not name.startswith("target.")
        }
        safetensors.numpy.save_file(tensors, folder / "draft/model.safetensors")
    return draft


def _config(sizes: tuple[int, ...], layers: list[str]) -> dict[str, Any]:
    return dict(zip(_KEYS, sizes, strict=True)) | {
        "dtype": "bfloat16",
        "tie_word_embeddings": True,
        "layer_types": layers,
        "num_hidden_layers": len(layers),
    }


def _write(folder: Path, config: dict[str, Any]) -> Path:
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    return folder
