import json
import re
from pathlib import Path

import pytest
import transformers
from click.testing import CliRunner

import ssdc
from ssdc.cli import main
from ssdc.recipe import json_schema, read_recipe
from ssdc_runtime import Generator
from toys import checkpoints, reference

pytestmark = pytest.mark.filterwarnings("ignore:.* has no weights")


def init(*arguments):
    return CliRunner().invoke(main, ["init", *arguments], catch_exceptions=False)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def describe(name, layers=1, **settings):
    """A checkpoint with no weights."""
    config = transformers.LlamaConfig(vocab_size=259, num_hidden_layers=layers, **settings)
    config.save_pretrained(name)
    checkpoints.byte_tokenizer().save(f"{name}/tokenizer.json")
    return name


def test_the_recipe_builds_from_wherever_it_was_written(target):
    name = "my: modèle #1"
    checkpoints.save(target, Path(name))
    assert init(name, name, "-o", "recipes/new.yaml").stdout == "recipes/new.yaml\n"
    bundle = ssdc.build("recipes/new.yaml", "bundle", platform="cpu")
    result = Generator(bundle, threads=1).generate([5], max_tokens=9)
    assert result.tokens == reference.greedy(target, [5], 9)


def test_every_commented_setting_is_valid():
    awq = {"quant_method": "awq", "bits": 4, "group_size": 128}
    text = init(describe("big", 10, quantization_config=awq), describe("small"), "-o", "-").stdout
    Path("all.yaml").write_text(re.sub(r"(?m)^( *)# (\w+: )", r"\1\2", text))
    recipe = read_recipe(Path("all.yaml"))
    assert (recipe.target.model, recipe.target.precision) == ("./big", "int4")
    assert (recipe.draft.precision, recipe.speculation.nodes, recipe.memory) == ("int8", 8, 24e9)


@pytest.mark.parametrize(("layers", "warning"), [(2, "too large"), (10, ""), (400, "too small")])
def test_a_draft_of_the_wrong_size_gets_a_warning(layers, warning):
    result = init(describe("Big", layers), describe("small"))
    assert (result.exit_code, result.stdout) == (0, "big.yaml\n")
    assert warning in result.stderr if warning else not result.stderr


def test_a_file_is_replaced_only_when_asked():
    Path("toy.yaml").write_text("mine")
    assert "--force" in init(describe("toy")).stderr
    assert Path("toy.yaml").read_text() == "mine"
    init("toy", "--force")
    assert read_recipe(Path("toy.yaml")).draft is None


def test_a_pair_that_cannot_work_gets_no_recipe():
    path = Path(describe("small"), "tokenizer.json")
    path.write_text(path.read_text().replace('"a":', '"aa":'))
    result = init(describe("big", 10), "small")
    assert result.exit_code == 1
    assert "turns 'the cat sat' into 'the ct st'" in result.stderr  # so it cannot be translated
    assert not Path("big.yaml").exists()


def test_the_schema_is_printed():
    assert json.loads(init("--schema").stdout) == json_schema()


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "model.safetensors").unlink(),
        lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"),
        lambda folder: (folder / "model.safetensors").write_bytes(b"short"),
        lambda folder: (folder / "tokenizer.json").unlink(),
        lambda folder: checkpoints.edit_json(folder / "config.json", intermediate_size=32),
        lambda folder: checkpoints.edit_json(folder / "generation_config.json", eos_token_id="x"),
    ],
)
def test_init_and_a_dry_run_give_the_builds_answer(target, damage):
    recipe = str(checkpoints.write_recipe(Path(), target))
    damage(Path("target"))
    commands = (["build", recipe], ["build", recipe, "--dry-run"], ["init", "target"])
    results = [CliRunner().invoke(main, command) for command in commands]
    assert {(result.exit_code, result.stderr) for result in results} == {(1, results[0].stderr)}


def test_a_dry_run_refuses_an_output_that_the_build_would(target):
    with pytest.raises(ssdc.BuildError, match="not part of a bundle"):
        ssdc.plan(checkpoints.write_recipe(Path(), target), "target")


def test_a_folder_that_only_describes_a_model_gets_a_recipe_and_a_warning():
    with pytest.warns(UserWarning, match="has no weights"):
        assert init(describe("toy")).exit_code == 0
