"""A checkpoint is read rightly, or refused with its cause before anything is written."""

import json

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch

import ssdc
from ssdc_runtime import Generator
from toys import checkpoints, reference

PROMPT = reference.random_prompt(9)


@pytest.fixture
def recipe(tmp_path, target):
    return checkpoints.write_recipe(tmp_path, target, target)


def assert_refused(recipe, message):
    with pytest.raises(ssdc.BuildError, match=message):
        ssdc.build(recipe, recipe.parent / "out/bundle")
    assert not list(recipe.parent.glob("out/*"))


def edit_weights(folder, edit):
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    edit(tensors)
    safetensors.torch.save_file(
        {k: v.clone() for k, v in tensors.items()}, folder / "new.safetensors"
    )
    (folder / "new.safetensors").replace(folder / "model.safetensors")


def test_swapped_tokens_are_refused_before_the_weights_are_read(recipe):
    path = recipe.parent / "draft/tokenizer.json"
    tokenizer = json.loads(path.read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["a"], vocabulary["q"] = vocabulary["q"], vocabulary["a"]
    path.write_text(json.dumps(tokenizer))
    (recipe.parent / "target/model.safetensors").unlink()
    assert_refused(recipe, f"token id {vocabulary['q']} is 'a' in .*target and 'q' in .*draft")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_shards_of_any_float_type_beside_a_stray_file(tmp_path, dtype):
    model = checkpoints.random_model().to(dtype)
    checkpoints.save(model, tmp_path / "shards", max_shard_size="50KB")
    assert len(list(tmp_path.glob("shards/*.safetensors"))) > 2
    safetensors.torch.save_file(
        {"lm_head.weight": torch.ones(259, 64)}, tmp_path / "shards/z.safetensors"
    )
    (tmp_path / "toy.yaml").write_text("target: {model: shards}")
    ours = Generator(ssdc.build(tmp_path / "toy.yaml", tmp_path / "bundle")).logits(PROMPT)
    exact = checkpoints.random_model()
    exact.load_state_dict(model.state_dict())
    np.testing.assert_allclose(ours[0], reference.logits(exact, PROMPT)[-1], atol=1e-4)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "has no model-00002"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "model-00002.* cut short"),
        (
            lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"),
            "model-00002.*LFS",
        ),
    ],
)
def test_a_bad_shard_is_named(recipe, target, damage, message):
    (recipe.parent / "draft/model.safetensors").unlink()
    checkpoints.save(target, recipe.parent / "draft", max_shard_size="100KB")
    damage(next(recipe.parent.glob("draft/model-00002*")))
    assert_refused(recipe, message)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda tensors: tensors.pop("lm_head.weight"), "lm_head.weight is missing"),
        (
            lambda tensors: tensors.update({"model.norm.weight": torch.ones(3)}),
            r"norm.weight has shape \(3,\)",
        ),
        (lambda tensors: tensors["lm_head.weight"][3].fill_(torch.nan), "lm_head.weight.*NaN"),
    ],
)
def test_a_bad_tensor_is_named(recipe, edit, message):
    edit_weights(recipe.parent / "target", edit)
    assert_refused(recipe, message)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "mamba"}, "'mamba'; ssdc knows llama"),
        ({"hidden_act": "gelu"}, "hidden_act 'gelu'"),
        (
            {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}},
            "dynamic",
        ),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"quantization_config": {"quant_method": "hqq"}}, "quantization_config.*'hqq'.*gptq, awq"),
        ({"auto_map": {"AutoModelForCausalLM": "mine.Model"}}, "its own code"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "not a causal language model"),
        ({"is_causal": False}, "is_causal False"),
        ({"per_layer_config": {"1": {"rms_norm_eps": 1.0}}}, "per_layer_config"),
        ({"num_key_value_heads": 3}, "4 heads cannot share 3"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers.*limit"),
        ({"model_type": "mistral", "sliding_window": 0}, "sliding_window is 0"),
        ({"model_type": "qwen2", "layer_types": ["chunked_attention"] * 2}, "chunked_attention"),
        (
            {"model_type": "gemma3_text", "rope_parameters": None, "attn_logit_softcapping": 50.0},
            "attn_logit_softcapping 50.0",
        ),
        ({"max_position_embeddings": 100}, "context is 192.* only 100"),
        ({"hidden_size": "large"}, "hidden_size"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused(recipe, config, message):
    checkpoints.edit_json(recipe.parent / "target/config.json", **config)
    assert_refused(recipe, message)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_missing_file_is_named(recipe, name):
    (recipe.parent / "draft" / name).unlink()
    assert_refused(recipe, name)


@pytest.mark.parametrize("shard", ["pytorch_model.bin", "../draft/model.safetensors"])
def test_an_index_may_list_only_safetensors_of_its_own(recipe, shard):
    (recipe.parent / "target/model.safetensors").unlink()
    index = recipe.parent / "target/model.safetensors.index.json"
    checkpoints.edit_json(index, weight_map={"lm_head.weight": shard})
    assert_refused(recipe, "not a safetensors file of its own")


def test_what_is_there_and_not_used_is_named(tmp_path, target):
    recipe = checkpoints.write_recipe(tmp_path, target)
    bias = {"model.layers.0.mlp.up_proj.bias": torch.ones(96)}
    edit_weights(tmp_path / "target", lambda tensors: tensors.update(bias))
    checkpoints.edit_json(tmp_path / "target/adapter_config.json", peft_type="LORA")
    with (
        pytest.warns(UserWarning, match="adapter"),
        pytest.warns(UserWarning, match="up_proj.bias"),
    ):
        ssdc.build(recipe, tmp_path / "bundle")


def test_weights_past_4_gib_are_read_and_stay_outside_the_graph(tmp_path, target):
    recipe, hole = checkpoints.write_recipe(tmp_path, target), 5 << 30
    path = tmp_path / "target/model.safetensors"
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = {"vision_tower.w": {"dtype": "I8", "shape": [hole], "data_offsets": [0, hole]}}
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__":
            header[name] = entry | {"data_offsets": [hole + n for n in entry["data_offsets"]]}
    text = json.dumps(header).encode()
    with path.open("wb") as file:  # sparse, so it takes no disk
        file.write(len(text).to_bytes(8, "little") + text)
        file.seek(hole, 1)
        file.write(data[start:])
    bundle = ssdc.build(recipe, tmp_path / "bundle")
    path.unlink()
    ours = Generator(bundle).logits(PROMPT)[0]
    np.testing.assert_allclose(ours, reference.logits(target, PROMPT)[-1], atol=1e-4)
    graph = onnx.load(bundle / "target.onnx", load_external_data=False).graph
    matrices = [tensor for tensor in graph.initializer if np.prod(tensor.dims) >= 64 * 64]
    assert len(matrices) >= 10
    assert all(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in matrices)
