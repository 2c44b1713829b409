"""Settings of toy models whose layers keep more, or less, than a row for every token."""

LOCAL, GLOBAL, LINEAR = "sliding_attention", "full_attention", "linear_attention"
QWEN3_5 = {
    "num_hidden_layers": 3,
    "layer_types": [LINEAR, GLOBAL, LINEAR],
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 32,
}
QWEN3_5_MOE = QWEN3_5 | {
    "num_hidden_layers": 2,
    "layer_types": [LINEAR, GLOBAL],
    "initializer_range": 0.1,
    "num_experts": 12,
    "num_experts_per_tok": 5,
    "moe_intermediate_size": 64,
    "shared_expert_intermediate_size": 128,
}
GEMMA4_UNIFIED = {
    "layer_types": [LOCAL, GLOBAL],
    "sliding_window": 3,
    "head_dim": 16,
    "global_head_dim": 32,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "final_logit_softcapping": 4.0,
}
GEMMA4 = GEMMA4_UNIFIED | {
    "num_hidden_layers": 4,
    "layer_types": [LOCAL, GLOBAL] * 2,
    "sliding_window": 9,
    "attention_k_eq_v": False,
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 64,
    "vocab_size_per_layer_input": 259,
}
GEMMA4_MOE = GEMMA4_UNIFIED | {
    "hidden_size_per_layer_input": 0,
    "enable_moe_block": True,
    "num_experts": 12,
    "top_k_experts": 5,
    "moe_intermediate_size": 64,
    "initializer_range": 0.1,
}
