"""Tiny random checkpoints with a byte-level tokenizer, written by transformers itself."""

import copy
import json
import shutil

import tokenizers
import torch
import transformers
import yaml

SPECIAL_TOKENS = ["<s>", "</s>", "<pad>"]  # ids 256 to 258
VOCABULARY = 259
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}] {{ m.content }}{{ eos_token }}\n"
    "{% endfor %}{% if add_generation_prompt %}[assistant] {% endif %}"
)


def byte_tokenizer():
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, [])
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 256)]
    )
    return tokenizer


def random_model(seed=0, family="llama", **settings):
    """It has no end token unless given one. Norms and biases are random too, so they matter."""
    defaults = {
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 512,
        "initializer_range": 0.15,
        "bos_token_id": None,
        "eos_token_id": None,
        "pad_token_id": None,
    }
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(defaults | settings))
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    model.requires_grad_(False)
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter += 0.2 * torch.randn_like(parameter)
    for name, values in model.state_dict().items():
        if name.endswith("layer_scalar"):
            values.uniform_(0.5, 1)
        elif name.endswith("A_log"):  # from heads that remember all, to heads that forget at once
            values.copy_(torch.linspace(-6, 2, len(values)))
        elif family.startswith("gemma4") and name.endswith("k_norm.weight"):
            values *= len(values) ** -0.5  # as in the real ones, since the scores are not divided
    return model


def blurred(model, amount=0.02, seed=1):
    """A copy that agrees with the model only some of the time."""
    torch.manual_seed(seed)
    model = copy.deepcopy(model)
    for parameter in model.parameters():
        parameter += amount * torch.randn_like(parameter)
    return model


def save(model, folder, **settings):
    model.save_pretrained(folder, **settings)
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    edit_json(
        folder / "tokenizer_config.json",
        tokenizer_class="PreTrainedTokenizerFast",
        bos_token="<s>",
        eos_token="</s>",
        chat_template=CHAT_TEMPLATE,
    )
    return folder


def edit_json(path, **changes):
    document = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(document | changes))


def write_recipe(folder, target, draft=None, precision="fp32", **settings):
    """Save the models into `folder`, with a recipe that names them."""
    recipe = {"context": 192, "platform": "cpu"} | settings
    for role, model in (("target", target), ("draft", draft)):
        if model is not None:
            save(model, folder / role)
            recipe[role] = {"model": role, "precision": precision}
    path = folder / "toy.yaml"
    path.write_text(yaml.safe_dump(recipe))
    return path


def edited_bundle(bundle, folder, **changes):
    """A copy with other entries in its manifest, which is quicker than a build."""
    shutil.copytree(bundle, folder, dirs_exist_ok=True)
    edit_json(folder / "manifest.json", **changes)
    return folder


def edit_section(recipe, role, **changes):
    document = yaml.safe_load(recipe.read_text())
    recipe.write_text(yaml.safe_dump(document | {role: document[role] | changes}))
