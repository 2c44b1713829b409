"""Medusa and EAGLE-3 heads in plain torch, fitted to a toy target and saved as their authors do."""

import json

import safetensors.torch
import torch
import transformers
import yaml
from torch import nn
from transformers.models.llama import modeling_llama as llama

from toys import checkpoints, reference

TAPS = [0, 1, 2]


def hidden_states(target, tokens):
    """The input of each layer, and then the normed output of the last."""
    return target(torch.as_tensor(tokens), output_hidden_states=True).hidden_states


class Residual(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.linear = nn.Linear(size, size)

    def forward(self, x):
        return x + nn.functional.silu(self.linear(x))


class Medusa(nn.ModuleList):
    def __init__(self, target, count=3, blocks=1):
        size, vocabulary = target.config.hidden_size, target.config.vocab_size
        super().__init__(
            nn.Sequential(
                *(Residual(size) for _ in range(blocks)), nn.Linear(size, vocabulary, bias=False)
            )
            for _ in range(count)
        )
        self.settings = {"medusa_num_heads": 2, "medusa_num_layers": blocks}  # miscounted

    def logits(self, target, prompt, path):
        """Its guess at what follows `path`, which follows the prompt."""
        return self[len(path)](hidden_states(target, [prompt[:-1]])[-1][0, -1])

    def loss(self, states, tokens, _table):
        return sum(
            nn.functional.cross_entropy(head(states[-1][:, : -n - 2]).mT, tokens[:, n + 2 :])
            for n, head in enumerate(self)
        )


class Eagle3(nn.Module):
    def __init__(self, target, scored=None, taps=TAPS, hidden=None, **flags):
        """`scored` lists the ids in its vocabulary. With its own `hidden`, it has an embedding."""
        super().__init__()
        tapped, vocabulary = target.config.hidden_size, target.config.vocab_size
        size, self.taps, self.flags = hidden or tapped, taps, flags
        config = transformers.LlamaConfig(
            vocab_size=vocabulary,
            hidden_size=size,
            intermediate_size=128,
            num_hidden_layers=1,
            num_attention_heads=4,
            num_key_value_heads=2,
            head_dim=16,
            attn_implementation="sdpa",
        )
        self.scored = torch.tensor(scored or range(vocabulary))
        self.settings = config.to_dict() | flags | {"draft_vocab_size": len(self.scored)}
        self.settings |= {"eagle_aux_hidden_state_layer_ids": taps, "target_hidden_size": tapped}
        self.midlayer = llama.LlamaDecoderLayer(config, 0)
        self.midlayer.hidden_norm = llama.LlamaRMSNorm(size)
        for name, heads in (("q_proj", 4), ("k_proj", 2), ("v_proj", 2)):
            setattr(self.midlayer.self_attn, name, nn.Linear(2 * size, 16 * heads, bias=False))
        self.fc = nn.Linear(len(taps) * tapped, size, bias=False)
        self.norm = llama.LlamaRMSNorm(size)
        self.lm_head = nn.Linear(size, len(self.scored), bias=False)
        self.embed_tokens = nn.Embedding(vocabulary, size) if hidden else None
        self.rotary = llama.LlamaRotaryEmbedding(config)
        self.register_buffer("d2t", self.scored - torch.arange(len(self.scored)))
        self.register_buffer("t2d", torch.isin(torch.arange(vocabulary), self.scored))
        for parameter in self.parameters():
            if parameter.ndim == 1:
                parameter.data += 0.2 * torch.randn_like(parameter)

    def forward(self, tokens, features, table):
        layer, table = self.midlayer, self.embed_tokens or table
        normed = layer.hidden_norm(features)
        x = torch.cat([layer.input_layernorm(table(tokens)), normed], -1)
        rotation = self.rotary(x, torch.arange(tokens.shape[1])[None])
        hidden = normed if self.flags.get("norm_before_residual") else features
        hidden = hidden + layer.self_attn(x, rotation, None)[0]
        return hidden + layer.mlp(layer.post_attention_layernorm(hidden))

    def scores(self, hidden):
        logits = torch.full((*hidden.shape[:-1], len(self.t2d)), -1e4)
        return logits.index_copy(-1, self.scored, self.lm_head(self.norm(hidden)))

    def project(self, states):
        return self.fc(torch.cat([states[tap] for tap in self.taps], -1))

    def logits(self, target, prompt, path):
        features = self.project(hidden_states(target, [prompt[:-1]]))
        for count in range(len(path) + 1):
            tokens = torch.tensor([prompt[1:] + path[:count]])
            hidden = self(tokens, features, target.get_input_embeddings())[:, -1:]
            features = torch.cat([features, hidden], 1)
        return self.scores(hidden)[0, 0]

    def loss(self, states, tokens, table):
        features, total = self.project(states)[:, :-1], 0
        for _ in range(2):  # the second time, from its own guesses
            hidden = self(tokens[:, 1:], features, table)
            total += nn.functional.cross_entropy(self.scores(hidden[:, :-1]).mT, tokens[:, 2:])
            features = torch.cat([features[:, :1], hidden[:, :-1]], 1)
        return total


def tree_logits(generator, head, target):
    """Ours for each node of a tree under a prompt of two chunks, and the head's own."""
    prompt, paths = reference.random_prompt(140), [[], [7], [8], [8, 9], [7, 5], [7, 6]]
    tokens, parents = [p[-1] for p in paths[1:]], [paths.index(p[:-1]) for p in paths[1:]]
    with torch.no_grad():
        theirs = torch.stack([head.logits(target, prompt, path) for path in paths])
    return generator.logits(prompt, tokens, parents, role="draft"), theirs.numpy()


def fit(head, target, sequences, steps):
    tokens, optimiser = torch.tensor(sequences), torch.optim.Adam(head.parameters(), 5e-3)
    states = hidden_states(target, tokens)
    for _ in range(steps):
        optimiser.zero_grad()
        head.loss(states, tokens, target.get_input_embeddings()).backward()
        optimiser.step()
    return head.requires_grad_(False)


def save(head, folder, pickled=False, tensors=None):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(head.settings))
    tensors = head.state_dict() if tensors is None else tensors
    is_medusa = isinstance(head, Medusa)
    if pickled:
        torch.save(tensors, folder / ("medusa_lm_head.pt" if is_medusa else "pytorch_model.bin"))
    else:
        stem = "medusa_lm_head" if is_medusa else "model"
        safetensors.torch.save_file(tensors, folder / f"{stem}.safetensors")


def write_recipe(folder, target, head, precision="fp32", **settings):
    """It does not say which kind the head is."""
    path = checkpoints.write_recipe(folder, target, None, precision, **settings)
    save(head, folder / "draft")
    recipe = yaml.safe_load(path.read_text())
    path.write_text(yaml.safe_dump(recipe | {"draft": {"model": "draft", "precision": precision}}))
    return path
