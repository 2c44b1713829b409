"""A toy of every family, with the settings that set it apart."""

from functools import cache

import numpy as np

from toys import checkpoints, layers

LOCAL, GLOBAL = "sliding_attention", "full_attention"
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "short_factor": np.linspace(1, 2, 8).tolist(),
    "long_factor": np.linspace(2, 9, 8).tolist(),
}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 1e4,
    "factor": 16.0,
    "original_max_position_embeddings": 32,
}
MULTIPLIERS = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.125,
    "residual_multiplier": 0.6,
    "logits_scaling": 2.0,
    "attention_bias": True,
}
# A window of 3 is shorter than a tree is deep, so it also cuts a node off from its ancestors.
MODELS = {
    "llama": {},
    "mistral": {"sliding_window": 3},
    "ministral": {"sliding_window": 20, "layer_types": [GLOBAL, LOCAL], "head_dim": 16},
    "qwen2": {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1},
    "qwen3": {"head_dim": 32, "attention_bias": True},
    "smollm3": {"no_rope_layer_interval": 2},
    "phi3": {
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "sliding_window": 70,
        "original_max_position_embeddings": 256,
        "rope_parameters": LONGROPE | {"partial_rotary_factor": 0.5},
    },
    "gemma3_text": {
        "head_dim": 32,
        "query_pre_attn_scalar": 50,
        "sliding_window": 3,
        "layer_types": [LOCAL, GLOBAL],
        "rope_parameters": {
            LOCAL: {"rope_type": "default", "rope_theta": 100.0},
            GLOBAL: {"rope_type": "linear", "rope_theta": 1e5, "factor": 8.0},
        },
    },
    "gemma2": {
        "head_dim": 16,
        "query_pre_attn_scalar": 10,
        "sliding_window": 3,
        "attn_logit_softcapping": 2.0,
        "final_logit_softcapping": 4.0,
        "attn_implementation": "eager",  # the others ignore the cap
    },
    "gemma4_text": layers.GEMMA4,
    "gemma4_unified_text": layers.GEMMA4_UNIFIED,
    "qwen3_5_text": layers.QWEN3_5,
    "granite": MULTIPLIERS | {"mlp_bias": True, "tie_word_embeddings": True},
    "granitemoe": MULTIPLIERS | {"num_local_experts": 8, "num_experts_per_tok": 3},
    "mixtral": {"num_local_experts": 6, "sliding_window": 3},
    "qwen3_moe": {
        "num_experts": 24,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 64,
        "mlp_only_layers": [0],
        "use_sliding_window": True,
        "sliding_window": 9,
    },
    "qwen3_5_moe_text": layers.QWEN3_5_MOE,
    "gemma4_text with experts": layers.GEMMA4_MOE,
    "olmo2": {"attention_bias": True},
    "olmo3": {
        "sliding_window": 3,
        "layer_types": [LOCAL, GLOBAL],
        "rope_parameters": {LOCAL: {"rope_type": "default", "rope_theta": 100.0}, GLOBAL: YARN},
    },
    "ministral3": {
        "head_dim": 16,
        "sliding_window": 40,
        "rope_parameters": YARN | {"llama_4_scaling_beta": 0.2, "mscale": 1, "mscale_all_dim": 1},
    },
}


@cache
def toy_of(family):
    return checkpoints.random_model(
        family=family.split()[0], intermediate_size=128, **MODELS[family]
    )


@cache
def smooth_toy_of(family):
    """Rounding can decide a near-tie between experts either way, so here tokens choose them all."""
    settings = {"intermediate_size": 128} | MODELS[family]
    if experts := settings.get("num_experts") or settings.get("num_local_experts"):
        settings["top_k_experts" if "gemma" in family else "num_experts_per_tok"] = experts
    return checkpoints.random_model(family=family.split()[0], **settings)
