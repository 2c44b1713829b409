"""The drafters that come with a model, put together from transformers' own layers."""

import copy

import safetensors.torch
import torch
import transformers
import yaml
from torch import nn

from toys import checkpoints, layers


def _with_random_norms(module):
    for name, parameter in module.requires_grad_(False).named_parameters():
        if parameter.ndim == 1:
            parameter += 0.2 * torch.randn_like(parameter)
        elif not name.startswith("lm_head"):
            parameter.normal_(0, 0.15)
    return module.eval()


class Mtp(nn.Module):
    def __init__(self, target):
        super().__init__()
        config, body = copy.deepcopy(target.config), target.model
        config.layer_types, size = [layers.GLOBAL], config.hidden_size
        self.layers = nn.ModuleList([type(body.layers[0])(config, 0)])
        self.fc = nn.Linear(2 * size, size, bias=False)
        for name in ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"):
            setattr(self, name, type(body.norm)(size))
        _with_random_norms(self)

    def logits(self, target, prompt, path):
        """Its guess at what follows `path`, which follows the prompt."""
        body = target.model
        features = body(torch.tensor([prompt[:-1]])).last_hidden_state
        for count in range(len(path) + 1):
            embedded = body.embed_tokens(torch.tensor([prompt[1:] + path[:count]]))
            parts = [self.pre_fc_norm_embedding(embedded), self.pre_fc_norm_hidden(features)]
            x = self.fc(torch.cat(parts, -1))
            rotation = body.rotary_emb(x, torch.arange(x.shape[1]).expand(3, 1, -1))
            state = self.norm(self.layers[0](x, rotation))[:, -1:]
            features = torch.cat([features, state], 1)
        return target.lm_head(state)[0, 0]

    def add_to(self, recipe, precision):
        file = recipe.parent / "target/model.safetensors"
        own = {f"mtp.{name}": tensor for name, tensor in self.state_dict().items()}
        safetensors.torch.save_file(safetensors.torch.load(file.read_bytes()) | own, file)
        _set_draft(recipe, {"kind": "mtp"})


class Assistant:
    def __init__(self, target, **settings):
        text = layers.GEMMA4 | {
            "model_type": "gemma4_text",
            "vocab_size": target.config.vocab_size,
            "hidden_size": 128,
            "intermediate_size": 64,
            "num_hidden_layers": 2,
            "layer_types": [layers.LOCAL, layers.GLOBAL],
            "num_attention_heads": 2,
            "num_key_value_heads": 2,
            "use_double_wide_mlp": False,
            "hidden_size_per_layer_input": 0,
            "vocab_size_per_layer_input": 0,
        }
        config = transformers.Gemma4AssistantConfig(
            text_config=text, backbone_hidden_size=target.config.hidden_size, **settings
        )
        self.model = _with_random_norms(transformers.Gemma4AssistantForCausalLM(config))
        if self.model.masked_embedding:
            self.model.masked_embedding.token_ordering.copy_(torch.randperm(text["vocab_size"]))

    def logits(self, target, prompt, path):
        settled = target.model(torch.tensor([prompt[:-1]]), return_shared_kv_states=True)
        state = settled.last_hidden_state[:, -1:]
        for token in (prompt[-1], *path):
            embedded = target.get_input_embeddings()(torch.tensor([[token]]))
            output = self.model(
                inputs_embeds=torch.cat([embedded, state], -1),
                position_ids=torch.tensor([[len(prompt) - 1]]),
                shared_kv_states=settled.shared_kv_states,
            )
            state = output.last_hidden_state
        return output.logits[0, 0]

    def add_to(self, recipe, precision):
        self.model.save_pretrained(recipe.parent / "draft")
        _set_draft(recipe, {"model": "draft", "precision": precision})


def _set_draft(recipe, section):
    recipe.write_text(yaml.safe_dump(yaml.safe_load(recipe.read_text()) | {"draft": section}))


def write_recipe(folder, target, head, precision="fp32", **settings):
    recipe = checkpoints.write_recipe(folder, target, None, precision, **settings)
    head.add_to(recipe, precision)
    return recipe
