"""A DFlash head in plain torch, with the members of those in heads.py.

benchmarks/blocks.py holds ssdc to the authors' own code, which pins too much to be installed here.
"""

import torch
import transformers
from torch import nn
from transformers.models.qwen3 import modeling_qwen3 as qwen3

from toys.heads import hidden_states

MASK = 258


class DFlash(nn.Module):
    def __init__(self, target, block=4, taps=(1, 0), scored=None, layers=None, **keys):
        """`taps` are layers whose outputs it reads. `keys` go into its `dflash_config`."""
        super().__init__()
        size, vocabulary = target.config.hidden_size, target.config.vocab_size
        sizes = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
        self.config = config = transformers.Qwen3Config(
            vocab_size=vocabulary,
            hidden_size=size,
            intermediate_size=128,
            head_dim=16,
            **sizes | (layers or {}),
        )
        self.block, self.taps, self.keys, self.target = block, taps, keys, [target]
        self.settings = config.to_dict() | {
            "architectures": ["DFlashDraftModel"],
            "block_size": block,
            "num_target_layers": target.config.num_hidden_layers,
            "dflash_config": {"mask_token_id": MASK, "target_layer_ids": list(taps), **keys},
        }
        count = range(config.num_hidden_layers)
        self.layers = nn.ModuleList(qwen3.Qwen3DecoderLayer(config, n) for n in count)
        self.fc = nn.Linear(len(taps) * size, size, bias=False)
        self.hidden_norm, self.norm = qwen3.Qwen3RMSNorm(size), qwen3.Qwen3RMSNorm(size)
        self.rotary, self.scored = qwen3.Qwen3RotaryEmbedding(config), scored
        if scored:
            self.lm_head = nn.Linear(size, len(scored), bias=False)
            self.register_buffer("d2t", torch.tensor(scored) - torch.arange(len(scored)))
        for parameter in self.parameters():
            if parameter.ndim == 1:
                parameter.data += 0.2 * torch.randn_like(parameter)

    def forward(self, states, tokens, roots, target):
        """[texts, roots, levels, vocabulary], with a block at each of the places `roots`."""
        settled = self.hidden_norm(self.fc(torch.cat([states[n + 1] for n in self.taps], -1)))
        ids = torch.full((len(tokens), len(roots), self.block), MASK)
        ids[..., 0] = tokens[:, roots]
        hidden = target.get_input_embeddings().weight[ids.flatten(1)]  # not scaled as in Gemma
        hidden = hidden * self.keys.get("input_embedding_scale", 1)
        owners, count = roots.repeat_interleave(self.block), settled.shape[1]
        own = owners + torch.arange(self.block).repeat(len(roots))
        places = torch.cat([torch.arange(count), own])
        cos, sin = self.rotary(hidden, places[None])
        seen = torch.cat([places[:count] < owners[:, None], owners == owners[:, None]], 1)
        for layer, kind in zip(self.layers, self.config.layer_types, strict=True):
            visible, back, slides = seen, own[:, None] - places, kind == "sliding_attention"
            if slides:
                visible = visible & (back < self.config.sliding_window)
            if getattr(self.config, "is_causal", slides):
                visible = visible & (back >= 0)
            x = torch.cat([settled, layer.input_layernorm(hidden)], 1)
            hidden = hidden + _attend(layer.self_attn, x, cos, sin, visible)
            hidden = hidden + layer.mlp(layer.post_attention_layernorm(hidden))
        hidden = self.norm(hidden).unflatten(1, (len(roots), -1))
        return self._scores(hidden[:, :, 0 if self.keys.get("sample_from_anchor") else 1 :], target)

    def _scores(self, hidden, target):
        logits = (self.lm_head if self.scored else target.lm_head)(hidden)
        logits = logits * self.keys.get("output_multiplier", 1)
        if cap := self.keys.get("final_logit_softcapping"):
            logits = (logits / cap).tanh() * cap
        if not self.scored:
            return logits
        unscored = torch.full((*hidden.shape[:-1], self.config.vocab_size), -1e4)
        return unscored.index_copy(-1, torch.tensor(self.scored), logits)

    def logits(self, target, prompt, path):
        roots, states = torch.tensor([len(prompt) - 1]), hidden_states(target, [prompt])
        return self(states, torch.tensor([prompt]), roots, target)[0, 0, len(path)]

    def loss(self, states, tokens, _table):
        roots = torch.arange(1, tokens.shape[1] - self.block)
        following = tokens[:, roots[:, None] + torch.arange(1, self.block)]
        logits = self(states, tokens, roots, self.target[0])
        return nn.functional.cross_entropy(logits.flatten(0, 2), following.flatten())


def _attend(attention, x, cos, sin, visible):
    """The last of `x` are the queries, one for each row of `visible`."""
    query, key, value = (
        part(x).unflatten(-1, (-1, 16)).transpose(1, 2)
        for part in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    query, key = qwen3.apply_rotary_pos_emb(
        attention.q_norm(query), attention.k_norm(key), cos, sin
    )
    attended = nn.functional.scaled_dot_product_attention(
        query[:, :, -len(visible) :], key, value, visible, enable_gqa=True
    )
    return attention.o_proj(attended.transpose(1, 2).flatten(2))
