"""A bundle with an adapter computes what peft does, from files that peft wrote."""

import copy
import shutil
import threading

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from click.testing import CliRunner

import ssdc
from ssdc.check.reference import compare_with_transformers
from ssdc.checkpoint import weights as reader
from ssdc.checkpoint.opening import open_model
from ssdc.checkpoint.text import read_chat_template
from ssdc.cli import main
from ssdc.decoder.language_model import LanguageModel
from ssdc.decoder.probe import TEXT
from ssdc_runtime import Generator
from standins.machine import remove_gpus
from toys import checkpoints, ggufs, parity, reference
from toys.hub import Hub

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning:peft")]

PROMPT = reference.random_prompt(9)
QUERY = "base_model.model.model.layers.0.self_attn.q_proj"
TABLES = ["embed_tokens", "lm_head"]


def train(base, folder, seed=1, saving=None, **settings):
    """Save an adapter whose every trained tensor has moved, and return peft's model."""
    import peft  # slow to import

    defaults = {"r": 4, "lora_alpha": 6, "target_modules": "all-linear", "task_type": "CAUSAL_LM"}
    torch.manual_seed(seed)
    model = peft.get_peft_model(copy.deepcopy(base), peft.LoraConfig(**defaults | settings))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder, **saving or {})
    return model.eval().requires_grad_(False)


def write_recipe(folder, base, draft=None):
    recipe = checkpoints.write_recipe(folder, base, draft)
    checkpoints.edit_section(recipe, "target", adapter="lora")
    return recipe


def assert_computes(recipe, model, role="target"):
    generator = Generator(ssdc.build(recipe, recipe.parent / "bundle"))
    expected = model(torch.tensor([PROMPT])).logits[0, -1]
    np.testing.assert_allclose(generator.logits(PROMPT, role=role)[0], expected, atol=1e-4)
    return generator


def assert_same_weights(source, merged):
    weights, expected = LanguageModel(source).open_weights({}), merged.state_dict()
    assert weights.keys() == expected.keys()
    for name, weight in weights.items():
        np.testing.assert_allclose(np.concatenate([*weight.blocks()]), expected[name], atol=1e-6)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {"use_rslora": True, "layers_to_transform": [1], "target_modules": ["up_proj"]}),
        ("llama", {"rank_pattern": {"q_proj": 2}, "alpha_pattern": {r"^model.layers.1.*": 20}}),
        ("llama", {"modules_to_save": [*TABLES, "input_layernorm"]}),
        ("llama", {"target_modules": [*TABLES, "v_proj"]}),
        ("llama", {"modules_to_save": TABLES, "saving": {"save_embedding_layers": True}}),
        ("llama", {"use_dora": True, "saving": {"safe_serialization": False}}),
        ("qwen2", {"use_dora": True, "use_rslora": True, "bias": "all"}),
        ("phi3", {}),
    ],
)
def test_weights_are_pefts_merged_ones(tmp_path, monkeypatch, family, settings):
    monkeypatch.setattr(reader, "_BLOCK_VALUES", 640)
    checkpoints.save(base := checkpoints.random_model(family=family), tmp_path / "base")
    merged = train(base, tmp_path / "lora", **settings).merge_and_unload()
    assert_same_weights(open_model("base", tmp_path, adapter="lora"), merged)


def test_a_bundle_follows_its_adapter_and_its_draft_has_its_own(tmp_path, target):
    recipe = write_recipe(tmp_path, target, target)
    checkpoints.edit_section(recipe, "draft", adapter="small")
    draft = train(target, tmp_path / "small", seed=3).merge_and_unload()
    for seed in (1, 2):
        model = train(target, tmp_path / "lora", seed, use_dora=True).merge_and_unload()
        generator = assert_computes(recipe, model)
    assert_computes(recipe, draft, "draft")
    assert compare_with_transformers(tmp_path / "bundle", generator)["target"].kl < 1e-8


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("platform", "settings", "most_kl"),
    [
        ("tensorrt", {"precision": "fp16"}, 1e-4),
        ("cuda", {"precision": "int8"}, 0.01),
        ("cpu", {"precision": "int4", "calibration": "sample.txt"}, 0.25),
    ],
)
def test_an_adapter_is_merged_in_other_precisions(
    tmp_path, monkeypatch, platform, settings, most_kl
):
    remove_gpus(monkeypatch)
    recipe = write_recipe(tmp_path, base := checkpoints.random_model(intermediate_size=128))
    checkpoints.edit_section(recipe, "target", **settings)
    (tmp_path / "sample.txt").write_text(TEXT * 3)
    model = train(base, tmp_path / "lora", use_dora=True).merge_and_unload()
    generator = parity.on_the_cpu(ssdc.build(recipe, tmp_path / "bundle", platform=platform))
    ours, theirs = parity.tree_logits(generator, model, PROMPT)
    assert reference.mean_kl(theirs, ours) < most_kl


@pytest.mark.parametrize(
    "settings",
    [
        {"modules_to_save": ["embed_tokens"]},
        {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
        {"target_modules": ["lm_head"]},
        {"target_modules": ["embed_tokens"], "ensure_weight_tying": True},
    ],
)
def test_tied_tables_are_as_they_were_in_training(tmp_path, settings):
    base = checkpoints.random_model(tie_word_embeddings=True)
    assert_computes(write_recipe(tmp_path, base), train(base, tmp_path / "lora", **settings))


def test_an_adapter_alone_finds_its_base_and_brings_its_tokens(tmp_path, target, monkeypatch):
    base = transformers.AutoModelForCausalLM.from_pretrained(
        checkpoints.save(target, tmp_path / "base")
    )
    (tmp_path / "base/chat_template.jinja").write_text("the base's")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "base")
    tokenizer.add_tokens(["<new>"])
    tokenizer.chat_template = None
    base.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    model = train(base, tmp_path / "lora", modules_to_save=TABLES)
    tokenizer.save_pretrained(tmp_path / "lora")
    checkpoints.edit_json(tmp_path / "lora/tokenizer_config.json", chat_template="its own")
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["init", "lora"])
    assert result.stdout == "lora.yaml\n", result.stderr
    generator = assert_computes(tmp_path / "lora.yaml", model.merge_and_unload())
    assert "<new>" in (tmp_path / "bundle/tokenizer.json").read_text()
    assert read_chat_template(open_model("lora", tmp_path)) == "its own"
    assert compare_with_transformers(tmp_path / "bundle", generator)["target"].kl < 1e-8
    shutil.rmtree(tmp_path / "base")
    with pytest.raises(ssdc.BuildError, match=r"its base cannot be used.*as `adapter`"):
        open_model("lora", tmp_path)


def test_an_adapter_beside_whole_weights_applies_only_if_named(tmp_path, target):
    recipe, model = checkpoints.write_recipe(tmp_path, target), train(target, tmp_path / "target")
    with pytest.warns(UserWarning, match="does not apply"):
        generator = assert_computes(recipe, target)
    assert compare_with_transformers(tmp_path / "bundle", generator)["target"].kl < 1e-8
    checkpoints.edit_section(recipe, "target", adapter="target")
    generator = assert_computes(recipe, model)
    assert compare_with_transformers(tmp_path / "bundle", generator)["target"].kl < 1e-8


def test_an_adapter_and_its_base_come_from_the_hub_or_its_cache(tmp_path, target, monkeypatch):
    merged = train(target, tmp_path / "lora").merge_and_unload()
    base = {"base_model_name_or_path": "toy/open", "revision": "base"}
    checkpoints.edit_json(tmp_path / "lora/adapter_config.json", **base)
    with Hub({"main": tmp_path / "lora", "base": checkpoints.save(target, tmp_path / "b")}) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        hub.stand_in(monkeypatch, tmp_path / "cache")
        try:
            for is_offline in (False, True):
                monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", is_offline)
                assert_same_weights(open_model("toy/open", tmp_path), merged)
                assert_same_weights(open_model("b", tmp_path, adapter="toy/open"), merged)
        finally:
            hub.shutdown()


def test_a_gguf_file_takes_an_adapter(tmp_path, target):
    ggufs.write(tmp_path / "m.gguf", target)
    merged = train(target, tmp_path / "lora").merge_and_unload()
    assert_same_weights(open_model("m.gguf", tmp_path, adapter="lora"), merged)


def test_a_mixture_takes_an_adapter_anywhere_but_in_its_experts(tmp_path):
    base = checkpoints.random_model(family="mixtral", num_local_experts=3)
    recipe = write_recipe(tmp_path, base)
    assert_computes(recipe, train(base, tmp_path / "lora", target_modules=["q_proj"]))
    tensors = {"model.layers.0.block_sparse_moe.experts.0.w1.lora_A.weight": torch.ones(4, 64)}
    safetensors.torch.save_file(tensors, tmp_path / "lora/adapter_model.safetensors")
    with pytest.raises(ssdc.BuildError, match="is an expert's"):
        ssdc.plan(recipe)


def test_what_cannot_be_merged_is_named(tmp_path, target):
    recipe, folder = write_recipe(tmp_path, target), tmp_path / "lora"
    train(target, tmp_path / "whole")

    def refused(message, config=None, edit=None):
        shutil.copytree(tmp_path / "whole", folder, dirs_exist_ok=True)
        checkpoints.edit_json(folder / "adapter_config.json", **config or {})
        if edit:
            edit(folder / "adapter_model.safetensors")
        with pytest.raises(ssdc.BuildError, match=message):
            ssdc.build(recipe, tmp_path / "bundle")

    def holding(tensors):
        return lambda path: safetensors.torch.save_file(tensors, path)

    refused("peft_type is 'IA3'", {"peft_type": "IA3"})
    refused("task_type is 'SEQ_CLS'", {"task_type": "SEQ_CLS"})
    refused("init_lora_weights 'pissa'", {"init_lora_weights": "pissa"})
    for key in ("layer_replication", "lora_bias", "target_parameters", "alora_invocation_tokens"):
        refused(f"sets {key}", {key: [1]})
    refused("'x', which is not a number", {"lora_alpha": "x"})
    refused("rank_pattern has '\\('", {"rank_pattern": {"(": 2}})
    refused(r"has shape \(4, 96\), not \(5, 96\)", {"r": 5})
    refused("asks for lora_A, lora_B, lora_magnitude_vector", {"use_dora": True})
    refused("has no adapter_model.safetensors", edit=lambda path: path.unlink())
    refused("damaged or cut short", edit=lambda path: path.write_bytes(path.read_bytes()[:-9]))
    refused("holds no tensors", edit=holding({}))
    refused("the model has no score.weight", edit=holding({"score.weight": torch.ones(2, 64)}))
    refused("lacks lm_head", edit=holding({"model.embed_tokens.weight": torch.ones(300, 64)}))
    broken = {"lora_A": torch.ones(4, 64), "lora_B": torch.full((64, 4), torch.nan)}
    refused("NaN", edit=holding({f"{QUERY}.{k}.weight": v for k, v in broken.items()}))
    scheme = {"quant_method": "gptq", "bits": 4, "group_size": 32}
    checkpoints.edit_json(tmp_path / "target/config.json", quantization_config=scheme)
    refused("is a gptq checkpoint")
    checkpoints.edit_section(recipe, "target", adapter="./nowhere")
    refused("the adapter cannot be opened: ./nowhere is not a folder")
