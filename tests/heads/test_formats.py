"""Heads as they are published give the logits of a plain torch statement, or a clear error."""

import json
import shutil
import sys

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import ssdc
from ssdc import BuildError
from ssdc.checkpoint.heads import list_head_tensors
from ssdc.checkpoint.source import FolderSource
from ssdc.cli import main
from ssdc_runtime import Generator
from ssdc_runtime.bundle import read_manifest
from toys import blocks, checkpoints, heads

HEADS = {"medusa": heads.Medusa, "eagle3": heads.Eagle3, "dflash": blocks.DFlash}

TREE = {"speculation": {"depth": 3, "nodes": 10}}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def assert_matches(recipe, head, target):
    generator = Generator(ssdc.build(recipe, recipe.parent / "bundle"), threads=1)
    np.testing.assert_allclose(*heads.tree_logits(generator, head, target), atol=2e-4)


@pytest.mark.parametrize(("blocks", "pickled"), [(1, True), (2, False)])
def test_medusa(tmp_path, base, blocks, pickled):
    head = heads.Medusa(base, 4, blocks).bfloat16()
    recipe = checkpoints.write_recipe(tmp_path, base, **TREE)
    heads.save(head, tmp_path / "heads", pickled)
    recipe.write_text(recipe.read_text() + "draft: heads")
    assert_matches(recipe, head.float(), base)
    assert read_manifest(tmp_path / "bundle")["models"]["draft"]["levels"] == 4


def test_medusa_heads_with_no_output_matrix_take_the_targets(tmp_path, base):
    head = heads.Medusa(base)
    recipe = heads.write_recipe(tmp_path, base, head, **TREE)
    own = {name: tensor for name, tensor in head.state_dict().items() if "linear" in name}
    heads.save(head, tmp_path / "draft", tensors=own)
    for one in head:
        one[-1] = base.lm_head
    assert_matches(recipe, head, base)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"scored": [3, 4, 90, 200, 258], "norm_before_residual": True},
        {"hidden": 32, "taps": [1, 2]},
    ],
)
def test_eagle3(tmp_path, base, settings):
    head = heads.Eagle3(base, **settings)
    recipe = heads.write_recipe(tmp_path, base, head, engine_size="100KB", **TREE)
    assert_matches(recipe, head, base)


@pytest.mark.parametrize("tied", [False, True])
def test_eagle3_with_no_output_matrix_takes_the_targets(tmp_path, tied):
    target = checkpoints.random_model(num_hidden_layers=3, tie_word_embeddings=tied)
    head = heads.Eagle3(target)
    recipe = heads.write_recipe(tmp_path, target, head, **TREE)
    absent = ("lm_head.weight", "d2t", "t2d")
    own = {name: tensor for name, tensor in head.state_dict().items() if name not in absent}
    heads.save(head, tmp_path / "draft", tensors=own)
    head.lm_head = target.lm_head
    assert_matches(recipe, head, target)


def test_eagle3_as_its_authors_save_it(tmp_path):
    target = checkpoints.random_model(num_hidden_layers=8, hidden_size=32)
    head = heads.Eagle3(target, list(range(0, 259, 2)), taps=[2, 4, 5]).half()
    recipe = checkpoints.write_recipe(tmp_path, target, **TREE)
    del head.settings["eagle_aux_hidden_state_layer_ids"], head.settings["target_hidden_size"]
    heads.save(head, tmp_path / "eagle", pickled=True)
    recipe.write_text(recipe.read_text() + "draft: {model: eagle, kind: eagle3}")
    head.float().rotary = type(head.rotary)(head.rotary.config)  # its table is not stored
    assert_matches(recipe, head, target)


def test_eagle3_in_the_layout_of_speculators(tmp_path, base):
    head = heads.Eagle3(base, list(range(100)))
    recipe, flat = heads.write_recipe(tmp_path, base, head, **TREE), head.settings
    head.settings = {
        "speculators_model_type": "eagle3",
        "transformer_layer_config": flat,
        "draft_vocab_size": flat.pop("draft_vocab_size"),
        "eagle_aux_hidden_state_layer_ids": flat.pop("eagle_aux_hidden_state_layer_ids"),
    }
    renamed = {name.replace("midlayer", "layers.0"): x for name, x in head.state_dict().items()}
    heads.save(head, tmp_path / "draft", tensors=renamed)
    assert_matches(recipe, head, base)


@pytest.mark.parametrize(
    "copied",
    [
        {"num_hidden_layers": 3},
        {"num_hidden_layers": 80, "intermediate_size": 7, "num_key_value_heads": 4},
        {"model_type": "qwen2", "num_hidden_layers": 5, "layer_types": ["full_attention"] * 5},
        pytest.param(
            {"model_type": "qwen3", "attention_bias": True, "quantization_config": {}},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_eagle3s_tensors_outrank_what_its_config_copied(tmp_path, base, copied):
    head = heads.Eagle3(base, list(range(100)))
    del head.settings["draft_vocab_size"]
    head.settings |= copied
    assert_matches(heads.write_recipe(tmp_path, base, head, **TREE), head, base)


@pytest.mark.parametrize("layout", ["pickled", "sharded"])
def test_eagle3_with_no_mark_and_its_targets_tokenizer(tmp_path, base, layout):
    head = heads.Eagle3(base, list(range(100)))
    head.settings = base.config.to_dict() | {"num_hidden_layers": 1, "vocab_size": 100}
    tensors = head.state_dict() | {"t2d": torch.arange(base.config.vocab_size) < 100}
    recipe, folder = checkpoints.write_recipe(tmp_path, base, **TREE), tmp_path / "head"
    heads.save(head, folder, layout == "pickled", tensors)
    shutil.copy(tmp_path / "target/tokenizer.json", folder)
    if layout == "sharded":
        (folder / "model.safetensors").rename(folder / "first.safetensors")
        index = {"weight_map": dict.fromkeys(tensors, "first.safetensors")}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    recipe.write_text(recipe.read_text() + "draft: head")
    assert_matches(recipe, head, base)


@pytest.mark.parametrize("pickled", [False, True])
def test_an_eagle1_head_is_named(tmp_path, base, pickled):
    head = heads.Eagle3(base)
    head.settings = base.config.to_dict() | {"num_hidden_layers": 1}
    layer = {f"layers.0.{n}": x for n, x in base.model.layers[0].state_dict().items()}
    recipe = checkpoints.write_recipe(tmp_path, base)
    heads.save(head, tmp_path / "eagle", pickled, layer | {"fc.weight": torch.ones(64, 128)})
    recipe.write_text(recipe.read_text() + "draft: eagle")
    with pytest.raises(BuildError, match="is an EAGLE-1 or EAGLE-2 head"):
        ssdc.build(recipe, tmp_path / "bundle")


def test_heads_get_gemmas_features_at_their_true_size(tmp_path, kind):
    target = checkpoints.random_model(family="gemma3_text", num_hidden_layers=3, head_dim=16)
    head = heads.Eagle3(target, hidden=64) if kind == "eagle3" else HEADS[kind](target)
    assert_matches(heads.write_recipe(tmp_path, target, head, **TREE), head, target)


def test_a_target_without_heads_has_no_more_outputs(toy_bundle):
    outputs = read_manifest(toy_bundle("partial", "tree"))["graphs"]["target"]["outputs"]
    assert [name for name in outputs if ".cache." not in name] == ["target.logits"]


def test_a_head_for_another_target_is_refused_with_both_sizes(tmp_path, base, kind):
    other = checkpoints.random_model(num_hidden_layers=3, hidden_size=32, vocab_size=300)
    head = HEADS[kind](other)
    with pytest.raises(BuildError, match=r"size of 32 and 300 tokens, .* size of 64 and 259"):
        ssdc.plan(heads.write_recipe(tmp_path, base, head))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"eagle_aux_hidden_state_layer_ids": [1, 2, 9]}, r"\[1, 2, 9\], and the target has 3"),
        ({"eagle_aux_hidden_state_layer_ids": [1, 2]}, r"fc.weight has shape \(64, 192\)"),
        ({"norm_before_fc": True}, "input_norm.weight is missing"),
        ({"speculators_model_type": "peagle"}, "of the type peagle"),
        ({"model_type": "gpt2"}, "its layers are 'gpt2'"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(tmp_path, base, change, message):
    recipe = heads.write_recipe(tmp_path, base, heads.Eagle3(base))
    checkpoints.edit_json(tmp_path / "draft/config.json", **change)
    with pytest.raises(BuildError, match=message):
        ssdc.build(recipe, tmp_path / "bundle")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"d2t": torch.tensor([1, 0, 0])}, "does not give each of its tokens its own id"),
        ({"d2t": torch.tensor([0, 0, 500])}, "does not give each of its tokens its own id"),
        ({"fc.bias": torch.ones(64)}, "fc.bias is not expected"),
    ],
)
def test_tensors_that_do_not_fit_are_refused(tmp_path, base, change, message):
    head = heads.Eagle3(base, [1, 2, 3])
    recipe = heads.write_recipe(tmp_path, base, head)
    heads.save(head, tmp_path / "draft", tensors=head.state_dict() | change)
    with pytest.raises(BuildError, match=message):
        ssdc.build(recipe, tmp_path / "bundle")


def test_a_recipe_must_not_contradict_its_heads(tmp_path, base):
    recipe = heads.write_recipe(tmp_path, base, heads.Medusa(base), speculation={"depth": 4})
    with pytest.raises(BuildError, match="depth is 4, but draft has only 3 heads"):
        ssdc.plan(recipe)
    checkpoints.edit_section(recipe, "draft", kind="eagle3")
    with pytest.raises(BuildError, match=r"draft\.kind is eagle3, but .* is of the kind medusa"):
        ssdc.plan(recipe)


def test_init_takes_heads_as_a_draft(tmp_path, base, kind):
    heads.write_recipe(tmp_path, base, HEADS[kind](base))
    paths = (tmp_path / "target", tmp_path / "draft", "-o", tmp_path / "new.yaml")
    assert CliRunner().invoke(main, ["init", *map(str, paths)]).exit_code == 0
    assert ssdc.plan(tmp_path / "new.yaml")["models"]["draft"]["kind"] == kind


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return type(self.path).touch, (self.path,)


def test_a_pytorch_file_never_runs_code_and_says_that_it_needs_torch(tmp_path, base, monkeypatch):
    head, recipe = heads.Medusa(base), checkpoints.write_recipe(tmp_path, base)
    heads.save(head, tmp_path / "heads", True, {"0.0.linear.weight": Trap(tmp_path / "sprung")})
    recipe.write_text(recipe.read_text() + "draft: heads")
    with pytest.raises(BuildError, match="never runs a checkpoint's code"):
        ssdc.plan(recipe)
    assert not (tmp_path / "sprung").exists()
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(BuildError, match="pip install torch"):
        list_head_tensors(FolderSource(tmp_path / "heads"), "medusa_lm_head.pt")
