"""A tiny Llama with random weights, and the logits that numpy computes for it.

Its layers are stored in int4, in groups that every platform keeps. So they have the same values in
every precision, and one set of logits serves them all.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray
from safetensors.numpy import save_file

from ssdc.checkpoint.source import FolderSource
from ssdc.decoder.language_model import LanguageModel
from ssdc.graphs.builder import INT64
from ssdc.lowering.eager import EagerOperations, eager, values_of
from ssdc.platforms import PLATFORMS

VOCABULARY, CONTEXT = 256, 256
_GROUP = 64
_CONFIG = {
    "model_type": "llama",
    "vocab_size": VOCABULARY,
    "max_position_embeddings": CONTEXT,
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 128,  # as in large models, since attention kernels are chosen by it
    "tie_word_embeddings": False,
    "quantization_config": {"quant_method": "gptq", "bits": 4, "group_size": _GROUP, "sym": True},
}


def write_tiny_model(folder: Path) -> None:
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(_CONFIG))
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    model = tokenizers.models.BPE({letter: n for n, letter in enumerate(alphabet)}, [])
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel()
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))

    chance, tensors = np.random.default_rng(0), {}
    for name, shape in LanguageModel(FolderSource(folder)).tensor_shapes().items():
        if len(shape) == 1:
            tensors[name] = chance.uniform(0.8, 1.2, shape).astype(np.float16)
        elif ".layers." in name:
            parts = _gptq_matrix(chance, *shape)
            tensors |= {name.removesuffix("weight") + part: parts[part] for part in parts}
        else:
            tensors[name] = chance.normal(0, 0.1, shape).astype(np.float16)
    save_file(tensors, folder / "model.safetensors")


def _gptq_matrix(chance: np.random.Generator, outputs: int, inputs: int) -> dict[str, NDArray[Any]]:
    """Eight levels to a word. They are from 1 to 15, around a zero of 8 that is stored as 7."""
    levels = chance.integers(1, 16, (inputs // 8, outputs, 8))
    scales = chance.uniform(0.15, 0.3, (inputs // _GROUP, outputs)) / inputs**0.5
    return {
        "qweight": (levels << np.arange(0, 32, 4)).sum(axis=2).astype(np.uint32).view(np.int32),
        "qzeros": np.full((inputs // _GROUP, outputs // 8), 0x77777777, np.int32),
        "scales": scales.astype(np.float16),
        "g_idx": np.arange(inputs, dtype=np.int32) // _GROUP,
    }


def cpu_logits(folder: Path, tokens: list[int]) -> NDArray[np.float32]:
    """After each token, in fp32. It needs no backend, so it works where ONNX Runtime does not."""
    model = LanguageModel(FolderSource(folder))
    family, weights = model.family, model.open_weights({})
    ops = EagerOperations(model.dimensions, PLATFORMS["cpu"].formats["fp32"], None)
    hidden = family.embed(ops, weights, eager(np.array(tokens), INT64))
    for layer in range(model.dimensions.layers):
        hidden = family.layer(ops, weights, layer, hidden)
    return values_of(family.head(ops, weights, hidden, VOCABULARY))
