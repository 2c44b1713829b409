"""GGUF files that the gguf library writes, laid out as llama.cpp's converter does."""

import json

import gguf
import numpy as np

from toys import checkpoints

Kind = gguf.GGMLQuantizationType


def tokenizer_keys(tokenizer, rows=0, **keys):
    """The keys under `tokenizer.ggml.` for a BPE of `tokenizers`, padded to that many rows."""
    tokens = [tokenizer.id_to_token(n) for n in range(tokenizer.get_vocab_size())]
    kinds = [gguf.TokenType.NORMAL] * len(tokens)
    for n, added in tokenizer.get_added_tokens_decoder().items():
        kinds[n] = gguf.TokenType.CONTROL if added.special else gguf.TokenType.USER_DEFINED
    padding = [f"[PAD{n}]" for n in range(len(tokens), rows)]
    return {
        "model": "gpt2",
        "tokens": tokens + padding,
        "token_type": [*map(int, kinds + [gguf.TokenType.UNUSED] * len(padding))],
        "merges": [" ".join(pair) for pair in json.loads(tokenizer.to_str())["model"]["merges"]],
    } | keys


def write(path, model, kind=Kind.F32, keys=None, tensors=None):
    """`keys` and `tensors` add to the model's own. A key of None is left out.

    Returns the library's values of each tensor, under transformers' name and in its order.
    """
    config, values = model.config, {}
    name, size = config.model_type, model.model.layers[0].self_attn.head_dim
    own = {
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "block_count": config.num_hidden_layers,
        "feed_forward_length": config.intermediate_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.key_length": size,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "rope.freq_base": float(config.rope_parameters["rope_theta"]),
    }
    text = tokenizer_keys(checkpoints.byte_tokenizer(), config.vocab_size, pre="gpt-2")
    text |= {"bos_token_id": 256, "eos_token_id": 257, "add_bos_token": True}
    keys = {
        **{f"{name}.{key}": value for key, value in own.items()},
        **{f"tokenizer.ggml.{key}": value for key, value in text.items()},
        "tokenizer.chat_template": checkpoints.CHAT_TEMPLATE,
    } | (keys or {})
    writer = gguf.GGUFWriter(path, keys.pop("general.architecture", name))
    for key, value in keys.items():
        if value not in (None, []):
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[name.upper()], config.num_hidden_layers)
    for usual, tensor in model.named_parameters():
        stored_as = kind if tensor.ndim == 2 else Kind.F32
        data = _encode(tensor.numpy(), stored_as)
        values[usual] = gguf.dequantize(data, stored_as)
        if name == "llama" and ("q_proj" in usual or "k_proj" in usual):
            data = (
                data.reshape(-1, 2, size // 2, *data.shape[1:]).swapaxes(1, 2).reshape(data.shape)
            )
        writer.add_tensor(names.get_name(usual, (".weight", ".bias")), data, raw_dtype=stored_as)
    for extra, data in (tensors or {}).items():
        writer.add_tensor(extra, data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return values


def _encode(values, kind):
    try:
        return gguf.quantize(values, kind)
    except NotImplementedError:  # any bytes are blocks, and these hold no infinite scale
        shape = gguf.quant_shape_to_byte_shape(values.shape, kind)
        return np.random.default_rng(0).integers(0, 64, shape, np.uint8)
