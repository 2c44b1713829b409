"""The config.json and generation_config.json that a GGUF file's keys amount to."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ssdc.checkpoint.gguf.file import ROPE_STRETCHES, File

ARCHITECTURES = ("llama", "qwen2", "qwen3")  # each is also the model_type

_REQUIRED = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "block_count": "num_hidden_layers",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
}
_OPTIONAL = (  # any other must be off
    *("vocab_size", "attention.head_count_kv", "attention.key_length", "attention.value_length"),
    *("rope.freq_base", "rope.dimension_count", "rope.scaling.type", "rope.scaling.factor"),
    *("rope.scaling.original_context_length", "rope.scaling.finetuned"),
)
_LLAMA3 = {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
_LLAMA3_CONTEXT = 8192
_SAMPLING = {"temp": "temperature", "penalty_repeat": "repetition_penalty"}


def read_config(file: File) -> dict[str, Any]:
    general = file.keys("general.")
    if (kind := general.get("type", "model")) != "model":
        raise ValueError(f"its general.type is {kind!r:.40}, and not a model")
    if (parts := file.keys("split.").get("count", 1)) > 1:
        raise ValueError(f"it is one of {parts} parts; join them with `llama-gguf-split --merge`")
    if (name := general.get("architecture")) not in ARCHITECTURES:
        raise ValueError(
            f"its architecture is {name!r:.40}, and from GGUF ssdc reads {', '.join(ARCHITECTURES)}"
        )
    keys = file.keys(f"{name}.")
    if missing := [f"{name}.{key}" for key in _REQUIRED if not keys.get(key)]:
        raise ValueError(f"it lacks {', '.join(missing)}")
    known = {*_REQUIRED, *_OPTIONAL}
    if others := [f"{name}.{key}" for key, value in keys.items() if value and key not in known]:
        raise ValueError(f"it sets {', '.join(others)}, which ssdc does not read from GGUF")
    if "token_embd.weight" not in file.tensors:
        raise ValueError("it has no token_embd.weight")
    heads = keys["attention.head_count"]
    size = keys.get("attention.key_length") or keys["embedding_length"] // heads
    for key in ("attention.value_length", "rope.dimension_count"):
        if keys.get(key, size) != size:
            raise ValueError(f"{name}.{key} is {keys[key]}, and must be a head's size, {size}")
    return {ours: keys[theirs] for theirs, ours in _REQUIRED.items()} | {
        "model_type": name,
        "vocab_size": file.tensors["token_embd.weight"].shape[0],
        "num_key_value_heads": keys.get("attention.head_count_kv", heads),
        "head_dim": size,
        "tie_word_embeddings": "output.weight" not in file.tensors,
        "attention_bias": _is_biased(file, "attn"),
        "mlp_bias": _is_biased(file, "ffn"),
        "rope_parameters": _rope(file, keys, size),
    }


def read_sampling(file: File) -> dict[str, Any]:
    given = {_SAMPLING.get(key, key): v for key, v in file.keys("general.sampling.").items()}
    return given | {"do_sample": bool(given.keys() & {"temperature", "top_k", "top_p", "min_p"})}


def _is_biased(file: File, block: str) -> bool:
    """By any of its matrices, so that a file with only some biases is refused, and none is lost."""
    return any(f".{block}_" in name and name.endswith(".bias") for name in file.tensors)


def _rope(file: File, keys: Mapping[str, Any], size: int) -> dict[str, Any]:
    theta, factor = keys.get("rope.freq_base", 1e4), keys.get("rope.scaling.factor")
    kind = keys.get("rope.scaling.type", "linear") if factor else "none"
    rope = {"rope_theta": theta, "rope_type": "default"}
    if tensor := file.tensors.get(ROPE_STRETCHES):
        # All that is kept of Llama 3's settings is how far they stretch each pair.
        stretches = tensor.expect(["F32"], (size // 2,)).mapped()
        turns = theta ** (-np.arange(0, size, 2) / size) * _LLAMA3_CONTEXT / (2 * np.pi)
        kept = np.interp(turns, [*_LLAMA3.values()], [0, 1])
        most = float(stretches.max())
        if kind != "none" or not np.allclose(stretches * (kept + (1 - kept) / most), 1, rtol=1e-4):
            raise ValueError(f"its {ROPE_STRETCHES} is not Llama 3's scaling, which ssdc reads")
        own = {"factor": most, "original_max_position_embeddings": _LLAMA3_CONTEXT}
        return rope | _LLAMA3 | own | {"rope_type": "llama3"}
    if kind == "none":
        return rope
    if kind not in ("linear", "yarn"):
        raise ValueError(f"its rope.scaling.type is {kind!r:.40}, and not linear or yarn")
    if kind == "yarn":
        original = keys.get("rope.scaling.original_context_length", keys["context_length"])
        rope["original_max_position_embeddings"] = original
    return rope | {"rope_type": kind, "factor": factor}
