"""A plan needs only configs, is close to what is then built, and stops what would not fit."""

import json
import re
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

import hybrid_checkpoints
import ssdc
from scale_checkpoints import write_config
from ssdc.bundle.assembly import assemble
from ssdc.bundle.summary import summarise
from ssdc.cli import main
from ssdc.planning import estimate
from ssdc.planning.estimate import builder_peak
from toys import checkpoints

RECIPES = Path(__file__).parents[2] / "recipes"
HYBRIDS = {"orin-nano-qwen3.5-2b-mtp": "qwen3.5-2b", "agx-gemma4-e2b-assistant": "gemma-4-e2b"}
pytestmark = pytest.mark.filterwarnings("ignore:.* has no weights")


def with_configs_only(name, folder):
    """A shipped recipe, for folders that hold nothing but a config with the published sizes."""
    recipe = yaml.safe_load((RECIPES / f"{name}.yaml").read_text())
    for role in ("target", "draft"):
        write_config(
            folder / role, re.search(r"(0\.)?\d+B(-A\dB)?", recipe[role]["model"])[0].lower()
        )
        recipe[role]["model"] = role
    if "qwen3-8b" in name:
        sizes = {"vocab_size": 151936, "intermediate_size": 12288, "head_dim": 128}
        checkpoints.edit_json(
            folder / "target/config.json", model_type="qwen3", num_hidden_layers=36, **sizes
        )
        checkpoints.edit_json(folder / "draft/config.json", **sizes)
    if "eagle3" in name:
        checkpoints.edit_json(
            folder / "draft/config.json", num_hidden_layers=1, draft_vocab_size=32000
        )
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    return folder / "recipe.yaml"


def dry_run(recipe, *flags):
    arguments = ["build", str(recipe), "--dry-run", "-o", str(recipe.parent / "bundle"), *flags]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def with_hybrid_configs(name, folder):
    recipe = yaml.safe_load((RECIPES / f"{name}.yaml").read_text())
    hybrid_checkpoints.write_config(folder / "target", HYBRIDS[name])
    hybrid_checkpoints.write_assistant_config(folder / "draft")
    for role in ("target", "draft"):
        recipe[role] |= {"model": role} if "model" in recipe[role] else {}
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    return folder / "recipe.yaml"


@pytest.mark.parametrize(
    "name", sorted(p.stem for p in RECIPES.glob("*.yaml") if "smol" not in p.stem)
)
@pytest.mark.slow_after_first
def test_a_shipped_recipe_fits_the_device_that_it_names(tmp_path, name):
    write = with_hybrid_configs if name in HYBRIDS else with_configs_only
    result = dry_run(write(name, tmp_path), "--json")
    plan = json.loads(result.stdout)
    assert result.exit_code == 0
    assert sum(plan["memory"].values()) == plan["device_bytes"] < plan["limit_bytes"]
    assert not (tmp_path / "bundle").exists()


@pytest.mark.slow
def test_the_largest_recipe_has_no_more_profiles_or_contexts_than_at_first(tmp_path, monkeypatch):
    """Each profile takes time to build, and each context memory. The limits are 17d28c5's."""
    programs = []
    monkeypatch.setattr(
        estimate, "assemble", lambda *given: programs.append(assemble(*given)) or programs[-1]
    )
    ssdc.plan(with_configs_only("llama70b-8b", tmp_path), tmp_path / "bundle")
    graphs, steps = programs[-1].graphs, programs[-1].steps
    assert sum(len(graph["profiles"]) for graph in graphs.values()) <= 281
    assert sum(len(step["graphs"]) for step in steps) <= 301
    assert sum(len(step["graphs"]) for step in steps if "window" in step["sizes"]) <= 240


@pytest.mark.slow
def test_a_plan_that_does_not_fit_says_what_would(tmp_path):
    recipe = with_configs_only("rtx-llama8b-1b", tmp_path)
    roomy = ssdc.plan(recipe)["device_bytes"]
    narrower = ssdc.plan(recipe, memory=roomy - 1)  # its prompt chunks give way first
    assert narrower["fits"]
    assert narrower["device_bytes"] < roomy
    short = str(narrower["device_bytes"] - (300 << 20))
    result = dry_run(recipe, "--memory", short)
    assert result.exit_code == 1
    assert all(word in result.stdout for word in ("Weights", "Caches", "Scratch", "Disk", "host"))
    for advice in ("precision: int4 for the draft", "context: ", "no draft", "devices: [0, 1]"):
        assert advice in result.stderr
    checkpoints.edit_section(recipe, "draft", precision="int4")
    assert dry_run(recipe, "--memory", short).exit_code == 0


@pytest.mark.slow
def test_heads_stay_on_one_device_when_a_plan_spreads_their_target(tmp_path):
    result = dry_run(with_configs_only("llama8b-eagle3", tmp_path), "--memory", "7GiB")
    assert "devices: [0, 1] for the target (" in result.stderr


def test_each_device_is_held_to_its_own_memory(tmp_path, monkeypatch):
    pytest.importorskip("tensorrt_rtx")
    from standins.machine import install_gpu

    driver = install_gpu(monkeypatch, "11.4.0", memory=46 << 30).driver
    driver.others[1] = {"memory": 16 << 30}
    recipe = with_configs_only("llama70b-1b-ssd", tmp_path)
    result = dry_run(recipe)
    assert result.exit_code == 0
    assert re.search(r"Device 0 .* of 44.70 GiB\nDevice 1 .* of 16.00 GiB", result.stdout)


def test_a_draft_on_the_cpu_counts_for_neither_the_gpu_nor_the_builder(tmp_path):
    recipe = with_configs_only("rtx-llama8b-1b", tmp_path)
    beside = ssdc.plan(recipe)["host_peak_bytes"]
    write_config(tmp_path / "larger", "3b")
    checkpoints.edit_section(recipe, "draft", model="larger", platform="cpu", precision="fp32")
    plan = ssdc.plan(recipe)
    assert plan["devices"]["cpu"] > plan["limits"]["0"]
    assert (plan["fits"], plan["host_peak_bytes"]) == (True, pytest.approx(beside, rel=0.01))


@pytest.mark.timeout(60)  # a search over billions of devices would fill the memory
@pytest.mark.parametrize(
    ("memory", "message"),
    [
        ("1B", "Choose a smaller target"),
        ("1MiB", "Choose a smaller target"),
        ("80", "80 needs a unit"),
        ("81559", "81559 needs a unit"),
        ("0GB", "'0GB' is too small"),
        ("much", "'much' is not a size"),
    ],
)
def test_an_absurd_memory_is_answered_plainly(tmp_path, target, memory, message):
    recipe = checkpoints.write_recipe(tmp_path, target, target, "fp16", platform="tensorrt")
    result = dry_run(recipe, "--memory", memory)
    assert result.exit_code == 1
    assert message in result.stderr


@pytest.mark.parametrize(("platform", "precision"), [("cpu", "int8"), ("cuda", "int4")])
@pytest.mark.slow_after_first
def test_the_plan_counts_what_is_built(tmp_path, platform, precision):
    model = checkpoints.random_model(hidden_size=512, intermediate_size=2048)
    recipe = checkpoints.write_recipe(tmp_path, model, model, precision, platform=platform)
    plan, real = ssdc.plan(recipe), summarise(ssdc.build(recipe, tmp_path / "bundle"))
    assert plan["memory"]["caches"] == real["memory"]["caches"]
    assert plan["memory"]["weights"] == pytest.approx(real["memory"]["weights"], rel=0.01)
    assert plan["device_bytes"] == pytest.approx(real["device_bytes"], rel=0.01)
    assert plan["disk_bytes"] == pytest.approx(real["disk_bytes"], rel=0.1)


@pytest.mark.parametrize(
    ("shortage", "message"),
    [
        ("memory", r"needs [\d.]+ MiB on a device that has 1 MiB"),
        ("host_memory", r"needs about \d+ MiB of memory, and this machine has 1 KiB"),
        ("free_disk", r"needs \d+ KiB of disk, and has 1 KiB free"),
    ],
)
def test_a_build_too_large_is_refused_before_it_needs_weights(
    tmp_path, target, monkeypatch, shortage, message
):
    recipe = checkpoints.write_recipe(tmp_path, target, None, "fp16", platform="cuda")
    (tmp_path / "target/model.safetensors").unlink()
    if shortage != "memory":
        monkeypatch.setattr(f"ssdc_runtime.engines.room.{shortage}", lambda *folder: 1024)
    with pytest.raises(ssdc.BuildError, match=message):
        ssdc.build(recipe, tmp_path / "bundle", memory="1MiB" if shortage == "memory" else "1GiB")


@pytest.mark.slow
def test_a_jetson_is_never_told_to_use_more_devices(tmp_path):
    recipe = with_configs_only("orin-nano-llama3b-1b", tmp_path)
    checkpoints.edit_section(recipe, "target", precision="fp16")
    problem = ssdc.plan(recipe, memory="4GiB")["problem"]
    assert "devices" not in problem
    assert "precision: int4 and no draft" in problem


@pytest.mark.slow
def test_a_long_context_is_offered_int4_with_an_int8_cache(tmp_path):
    write_config(tmp_path / "target", "8b")
    (recipe := tmp_path / "toy.yaml").write_text("{target: target, context: 32k}")
    problem = ssdc.plan(recipe, platform="jetpack6", memory="9.8GiB")["problem"]
    assert "precision: int4 and cache: int8" in problem


def test_each_graph_on_cuda_has_an_arena_of_its_own(tmp_path):
    write_config(tmp_path / "target", "1b", layers=2)
    (recipe := tmp_path / "toy.yaml").write_text("target: {model: target, precision: int4}")
    shared, own = (ssdc.plan(recipe, platform=p)["memory"]["scratch"] for p in ("tensorrt", "cuda"))
    assert own > 2 * shared + 128256 * 2048 * 2  # which is the output matrix in fp16


@pytest.mark.parametrize(("graph", "measured"), [(0.245, 1.47), (2.04, 5.8)])
def test_the_builders_peak_is_above_those_measured(graph, measured):
    assert measured < builder_peak(int(graph * 2**30)) / 2**30 < 1.2 * measured


def test_the_time_of_a_calibration_counts_the_cores_that_it_may_use(tmp_path, monkeypatch):
    write_config(tmp_path / "model", "0.6b")
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text("target: {model: model, precision: int4, calibration: auto}\nplatform: cpu")

    def seconds(cores):
        monkeypatch.setattr("os.sched_getaffinity", lambda process: set(range(cores)))
        return ssdc.plan(recipe)["calibration"]["target"]["seconds"]

    assert seconds(1) == pytest.approx(4 * seconds(4), abs=4)
    assert seconds(64) == seconds(16)
