"""Every way of saving one model gives one result, and no generation setting is lost."""

import json
import re

import pytest
import safetensors.torch
import torch
import transformers

import ssdc
from ssdc.checkpoint.source import FolderSource, open_source
from ssdc.checkpoint.tensors import usual_name
from ssdc.decoder.language_model import LanguageModel
from ssdc.drafters import shared_tokens
from ssdc.inputs import read_target_text
from ssdc_runtime.bundle import read_manifest
from ssdc_runtime.check.comparisons import check
from toys import checkpoints

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def folder(tmp_path, target):
    return checkpoints.save(target, tmp_path / "target")


def text_of(folder, tokenizer_eos=True, **generation):
    if generation:
        checkpoints.edit_json(folder / "generation_config.json", **generation)
    return read_target_text(LanguageModel(FolderSource(folder)), tokenizer_eos)[1]


def test_the_tokenizers_end_token_ends_an_answer_too(folder):
    assert text_of(folder).end_tokens == []  # its config has `eos_token_id: null`
    config = json.loads((folder / "config.json").read_text())
    del config["eos_token_id"]
    (folder / "config.json").write_text(json.dumps(config))
    assert text_of(folder).end_tokens == [257]
    assert text_of(folder, eos_token_id=5).end_tokens == [5, 257]
    assert text_of(folder, eos_token_id=[257, 5, 5]).end_tokens == [257, 5]
    assert text_of(folder, False, eos_token_id=5).end_tokens == [5]


@pytest.mark.parametrize("stray", [-1, 259, 10**30])
def test_an_end_token_that_the_model_cannot_give_is_left_out(folder, stray):
    with pytest.warns(UserWarning, match=rf"has \[{stray}\], which is ignored"):
        assert text_of(folder, eos_token_id=[7, stray]).end_tokens == [7, 257]


def test_settings_reach_the_manifest_and_do_not_upset_the_check(tmp_path, target):
    recipe = checkpoints.write_recipe(tmp_path, target, stop_at_tokenizer_eos=False)
    penalties = {"presence_penalty": 1.5, "frequency_penalty": -2}
    checkpoints.edit_json(tmp_path / "target/generation_config.json", eos_token_id=3, **penalties)
    manifest = read_manifest(bundle := ssdc.build(recipe, tmp_path / "bundle"))
    assert (manifest["sampling"], manifest["end_tokens"]) == (penalties, [3])
    assert check(bundle).passed


@pytest.mark.parametrize(
    "setting",
    [
        {"max_new_tokens": 9},
        {"max_length": 99},
        {"temperature": 0.6},  # with no do_sample
        {"top_h": 0.4},
        {"forced_eos_token_id": 0},
        {"a_key_of_tomorrow": [1]},
    ],
)
def test_a_setting_that_is_not_applied_is_named(folder, setting):
    with pytest.warns(UserWarning, match=f"sets {next(iter(setting))}, which"):
        assert text_of(folder, **setting).sampling == {}


def test_settings_that_change_nothing_pass_in_silence(folder):
    defaults = transformers.GenerationConfig._get_default_generation_params()
    assert text_of(folder, **defaults, pad_token_id=0).sampling == {"repetition_penalty": 1}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("chat_template.jinja", "mine"),
        ("additional_chat_templates/default.jinja", "mine"),
        ("chat_template.json", '{"chat_template": "mine"}'),
        ("processor_config.json", '{"chat_template": "mine"}'),
    ],
)
def test_a_template_is_found_wherever_transformers_keeps_one(folder, name, content):
    checkpoints.edit_json(folder / "tokenizer_config.json", chat_template=None)
    before = FolderSource(folder).identity()
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(content)
    assert text_of(folder).chat_template == "mine"
    assert FolderSource(folder).identity() != before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_json_may_be_in_any_unicode_encoding(folder, encoding):
    usual = read_target_text(LanguageModel(FolderSource(folder)), True)
    for path in folder.glob("*.json"):
        path.write_bytes(path.read_text(encoding="utf-8").encode(encoding))
    assert read_target_text(LanguageModel(FolderSource(folder)), True) == usual
    shared_tokens(FolderSource(folder), None)


def test_weights_may_be_doubles_in_a_file_that_the_config_names(folder, target):
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    doubles = {name: x.double() for name, x in tensors.items()}
    safetensors.torch.save_file(doubles, folder / "other.safetensors")
    (folder / "model.safetensors").write_text("not the weights")
    checkpoints.edit_json(folder / "config.json", transformers_weights="other.safetensors")
    for name, weight in LanguageModel(FolderSource(folder)).open_weights({}).items():
        assert torch.equal(torch.tensor(next(weight.blocks())), target.state_dict()[name])


def test_a_broken_chat_template_is_told_of_before_the_export(folder):
    (folder / "chat_template.jinja").write_text("{% for m in messages %}")
    with pytest.warns(UserWarning, match="does not compile"):
        text_of(folder)
    (folder / "chat_template.jinja").unlink()
    checkpoints.edit_json(folder / "tokenizer_config.json", chat_template="\ud800x")
    with pytest.raises(ssdc.BuildError, match=r"chat template .* is not text"):
        text_of(folder)


@pytest.mark.parametrize("prefix", ["", "model.model."])
def test_tensors_may_lack_or_repeat_the_models_prefix(tmp_path, prefix):
    model = checkpoints.random_model(tie_word_embeddings=True)
    path = checkpoints.save(model, tmp_path) / "model.safetensors"
    tensors = safetensors.torch.load(path.read_bytes())
    renamed = {re.sub(r"^model\.", prefix, name): x for name, x in tensors.items()}
    safetensors.torch.save_file(renamed, path, {"format": "pt"})
    checkpoints.edit_json(tmp_path / "config.json", architectures=["LlamaModel"])
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).state_dict()
    for name, weight in LanguageModel(FolderSource(tmp_path)).open_weights({}).items():
        assert torch.equal(torch.tensor(next(weight.blocks())), theirs[name])


@pytest.mark.parametrize(
    "prefix",
    ["language_model.", "language_model.model.", "model.language_model.model.", "model."],
)
def test_a_language_model_may_be_wrapped_in_any_order(prefix):
    assert usual_name(f"{prefix}layers.0.mlp.up_proj.weight") == "model.layers.0.mlp.up_proj.weight"
    assert usual_name(f"{prefix}lm_head.weight") == "lm_head.weight"
    assert usual_name("model.vision_tower.norm.weight") == "model.vision_tower.norm.weight"


@pytest.mark.parametrize(
    ("name", "message"), [("m.Q4_0.gguf", "is a GGUF file"), ("m.safetensors", "name the folder")]
)
def test_a_file_of_weights_is_named_for_what_it_is(tmp_path, name, message):
    (tmp_path / name).write_bytes(b"GGUF\3\0\0\0")
    for use in (lambda: open_source(name, tmp_path), lambda: ssdc.build(tmp_path / name)):
        with pytest.raises(ssdc.BuildError, match=message):
            use()
