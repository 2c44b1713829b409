from pathlib import Path

import pytest

import ssdc
from ssdc.recipe import read_recipe
from toys import checkpoints

TARGET = "target: {model: toy}\n"
PAIR = TARGET + "draft: {model: toy}\n"


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[2].glob("recipes/*.yaml")), ids=str)
def test_the_shipped_recipes_are_valid(path):
    assert read_recipe(path).target.model


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a recipe"),
        ("target: [", "not valid YAML"),
        ("context: 100", "target: this key is required"),
        (TARGET + "contxt: 100", "contxt: unknown key"),
        (TARGET + "context: -1", "context.*found -1"),
        (TARGET + "platform: tpu", "platform.*'tpu'"),
        ("target: {model: toy, precision: fp64}", "target.precision.*'fp64'"),
        ("target: {model: toy, precision: fp8}\nplatform: cpu", "fp8.*cpu.*fp32 or int8"),
        ("target: {model: toy, cache: int4}", "target.cache.*'int8'.*'int4'"),
        ("target: {model: ./absent}", "not a folder"),
        (PAIR + "speculation: {depth: 4, nodes: 3}", "nodes is 3.*at least depth"),
        (TARGET + "slots: 65", "slots.*64"),
        (TARGET + "draft: {model: toy, platform: auto}", "draft.platform.*'auto'"),
        (TARGET + "memory: lots", "memory.*'lots'"),
        (TARGET + "memory: 80", "memory.*80 needs a unit"),
        ("target: {model: toy, devices: [0, 0]}", "names a device twice"),
        ("target: {model: toy, devices: [0, 1, 2]}", "3 devices, for only 2 layers"),
        ("target: {model: toy, precision: fp8}\nplatform: jetpack6", "fp8.*jetpack6"),
        ("target: {model: toy, precision: int4}\nplatform: tensorrt", "96 inputs.*multiple of 64"),
        (TARGET + "speculation: {depth: 4}", "needs a `draft`"),
    ],
)
def test_a_mistake_is_named(tmp_path, target, text, message):
    checkpoints.save(target, tmp_path / "toy")
    (tmp_path / "recipe.yaml").write_text(text)
    with pytest.raises(ssdc.BuildError, match=message):
        ssdc.build(tmp_path / "recipe.yaml", tmp_path / "bundle")
