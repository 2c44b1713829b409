"""PyTorch files give the weights that safetensors give, and their code never runs."""

import numpy as np
import pytest
import torch

import ssdc
from ssdc.check.reference import compare_with_transformers
from ssdc.checkpoint.source import FolderSource
from ssdc.decoder.language_model import LanguageModel
from ssdc_runtime import Generator
from toys import checkpoints


def read(folder):
    weights = LanguageModel(FolderSource(folder)).open_weights({})
    return {name: np.concatenate([*weight.blocks()]) for name, weight in weights.items()}


def pickle(folder, tensors, shards=1, **settings):
    (folder / "model.safetensors").unlink(missing_ok=True)
    if shards == 1:
        torch.save(tensors, folder / "pytorch_model.bin", **settings)
        return
    files = {name: f"pytorch_model-{n % shards}.bin" for n, name in enumerate(tensors)}
    for file in {*files.values()}:
        torch.save({k: v for k, v in tensors.items() if files[k] == file}, folder / file)
    checkpoints.edit_json(folder / "pytorch_model.bin.index.json", weight_map=files, metadata={})


@pytest.mark.parametrize(
    ("model", "dtype", "saving"),
    [
        ({"tie_word_embeddings": True}, torch.bfloat16, {}),
        ({}, torch.float16, {"_use_new_zipfile_serialization": False}),
        ({"family": "mixtral", "num_local_experts": 3}, torch.float32, {"shards": 3}),
    ],
)
def test_the_weights_are_those_of_safetensors(tmp_path, model, dtype, saving):
    model = checkpoints.random_model(**model).to(dtype)
    expected, tensors = read(checkpoints.save(model, tmp_path)), model.state_dict()
    name = "model.layers.0.self_attn.k_proj.weight"
    tensors[name] = tensors[name].T.contiguous().T  # which a pickle keeps by columns
    pickle(tmp_path, tensors, **saving)
    np.testing.assert_equal(read(tmp_path), expected)


@pytest.mark.slow
def test_a_bundle_from_shards_agrees_with_transformers(tmp_path, target):
    recipe = checkpoints.write_recipe(tmp_path, target)
    pickle(tmp_path / "target", target.state_dict(), shards=2)
    bundle = ssdc.build(recipe, tmp_path / "bundle")
    assert compare_with_transformers(bundle, Generator(bundle))["target"].kl < 1e-8


def test_code_is_not_run_and_damage_is_named(tmp_path, target):
    class Code:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    folder, tensors = checkpoints.save(target, tmp_path), target.state_dict()
    for content, message in (
        (tensors | {"extra": Code()}, "never runs a checkpoint's code"),
        ({"model": tensors, "step": 3}, "only tensors by name"),
        (tensors | {"lm_head.weight": torch.empty(2, device="meta")}, "without its values"),
    ):
        pickle(folder, content)
        with pytest.raises(ssdc.BuildError, match=message):
            read(folder)
    assert not (tmp_path / "ran").exists()
    pickle(folder, tensors)
    (file := folder / "pytorch_model.bin").write_bytes(file.read_bytes()[:-100])
    with pytest.raises(ssdc.BuildError, match=r"pytorch_model\.bin is damaged"):
        read(folder)
