"""`calibration` in a recipe, from the plan to the bundle."""

import shutil

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import ssdc
from ssdc.calibration import job, run
from ssdc.calibration.runner import Runner
from ssdc.cli import main
from ssdc.decoder.probe import TEXT
from ssdc.progress import Progress
from ssdc.recipe import read_recipe
from ssdc_runtime import Generator
from ssdc_runtime.bundle import read_manifest
from standins.machine import remove_gpus
from toys import checkpoints, graphs, parity, reference
from toys.families import smooth_toy_of, toy_of

SAMPLE = job.PROMPTS.read_text(encoding="utf-8")[:3000]
UNSEEN = checkpoints.byte_tokenizer().encode(TEXT[:150]).ids
SLOW = pytest.mark.slow


class Watcher(Progress):
    """It can stop a build before a numbered unit of the work that has a label."""

    def __init__(self, stop=None):
        self.stop, self.notes, self.done = stop, [], []

    def note(self, message):
        self.notes.append(message)

    def track(self, items, label):
        for item in items:
            if (unit := (label.split()[0], item)) == self.stop:
                raise KeyboardInterrupt
            yield item
            self.done.append(unit)

    def rounded(self):
        return [layer for label, layer in self.done if label == "Calibrating"]


@pytest.fixture(autouse=True)
def _small_and_with_no_gpu(monkeypatch):
    remove_gpus(monkeypatch)
    monkeypatch.setattr(run, "SEQUENCES", 8)


@pytest.fixture(scope="module")
def model():
    return checkpoints.random_model(intermediate_size=128, num_hidden_layers=3)


def recipe_for(folder, model, calibration="sample.txt", draft=None, **settings):
    recipe = checkpoints.write_recipe(folder, model, draft, "int4", **settings)
    (folder / "sample.txt").write_text(SAMPLE, encoding="utf-8")
    checkpoints.edit_section(recipe, "target", calibration=calibration)
    return recipe


def kl_of(bundle, model):
    generator, expected = parity.on_the_cpu(bundle), reference.logits(model, UNSEEN)
    rows = [generator.logits(UNSEEN[: n + 1], UNSEEN[n + 1 : n + 5]) for n in range(0, 150, 5)]
    return reference.mean_kl(expected[:150], np.concatenate(rows))


def contents(bundle):
    return read_manifest(bundle)["checksums"]


@pytest.mark.parametrize(
    ("platform", "family"),
    [
        ("cpu", "llama"),
        *(pytest.param(name, "llama", marks=SLOW) for name in ("cuda", "rtx", "jetpack6")),
        *(pytest.param(name, "mixtral", marks=SLOW) for name in ("cpu", "cuda", "tensorrt")),
        *(pytest.param("cpu", f, marks=SLOW) for f in ("phi3", "gemma4_text", "qwen3_5_moe_text")),
    ],
)
def test_it_stays_closer_than_plain_rounding_and_passes_the_check(tmp_path, platform, family):
    model, found = smooth_toy_of(family), {}
    for calibration in ("none", "sample.txt"):
        recipe = recipe_for(tmp_path, model, calibration, platform=platform)
        found[calibration] = kl_of(ssdc.build(recipe, tmp_path / "bundle"), model)
    assert found["sample.txt"] < 0.75 * found["none"]
    if platform != "cpu":  # whose check compares with the unrounded model
        result = CliRunner().invoke(main, ["check", str(tmp_path / "bundle")])
        assert result.exit_code == 0, result.output


@SLOW
def test_tensorrt_rtx_builds_a_mixture_with_both_widths_of_weight(tmp_path):
    pytest.importorskip("tensorrt_rtx")
    bundle = ssdc.build(
        recipe_for(tmp_path, toy_of("mixtral"), platform="rtx"), tmp_path / "bundle"
    )
    graphs.assert_engine_builds(bundle, read_manifest(bundle)["graphs"]["target"], tmp_path)


def test_the_losses_that_choose_int8_add_up_to_about_the_kl(tmp_path, model, monkeypatch):
    losses = {}
    monkeypatch.setattr(run, "choose_finer", lambda found, *_: losses.update(found) or set())
    bundle = ssdc.build(recipe_for(tmp_path, model), tmp_path / "bundle")
    assert len(losses) == 3 * 7
    assert 0.5 < sum(losses.values()) / kl_of(bundle, model) < 2


def test_a_calibrated_pair_has_one_text_in_every_mode(tmp_path, model):
    draft = checkpoints.blurred(model, 0.005)
    recipe = recipe_for(tmp_path, model, draft=draft, speculation=parity.TREE)
    checkpoints.edit_section(recipe, "draft", calibration="sample.txt")
    generator = Generator(ssdc.build(recipe, tmp_path / "bundle", progress=(seen := Watcher())))
    assert seen.rounded() == [2, 1, 0] * 2
    plain, *others = (
        generator.generate(UNSEEN[:20], max_tokens=40, mode=mode) for mode in ("plain", "sd", "ssd")
    )
    for other in others:
        assert other.tokens == plain.tokens
        assert other.stats.accepted > 5


@SLOW
def test_a_build_that_is_stopped_in_each_stage_goes_on_to_the_same_bundle(tmp_path, model):
    recipe, seen = recipe_for(tmp_path, model, "auto"), Watcher()
    for stop in (("Answering", 100), ("Running", 2), ("Calibrating", 1)):
        seen.stop = stop
        with pytest.raises(KeyboardInterrupt):
            ssdc.build(recipe, tmp_path / "bundle", progress=seen)
    seen.stop = None
    bundle = ssdc.build(recipe, tmp_path / "bundle", progress=seen)
    assert contents(bundle) == contents(ssdc.build(recipe, tmp_path / "whole"))
    assert seen.rounded() == [2, 1, 0]
    assert seen.done.count(("Answering", 100)) == 1


def test_it_is_done_again_only_if_its_text_or_its_files_have_changed(tmp_path, model):
    recipe, bundle = recipe_for(tmp_path, model), tmp_path / "bundle"

    def rounded(**options):
        ssdc.build(recipe, bundle, progress=(seen := Watcher()), **options)
        return seen.rounded()

    assert rounded()
    recipe.write_text(recipe.read_text().replace("context: 192", "context: 128"))
    assert not rounded()
    first, (kept,) = contents(bundle), job.folder_of(bundle).iterdir()
    assert {path.name for path in kept.iterdir()} == {f"rounded.{n}" for n in range(3)}

    damaged = next(kept.glob("rounded.1/*.levels.npy"))
    damaged.write_bytes(damaged.read_bytes()[:-50] + bytes(50))
    shutil.rmtree(bundle)
    assert rounded()
    assert contents(bundle) == first
    assert rounded(force=True)

    (tmp_path / "sample.txt").write_text(SAMPLE.replace("\n", "\r\n"), encoding="utf-16")
    assert not rounded()
    (tmp_path / "sample.txt").write_text(SAMPLE[::-1], encoding="utf-8")
    assert rounded()
    assert contents(bundle) != first
    assert not kept.exists()


def test_a_template_is_told_one_date_on_every_day(tmp_path, model):
    recipe = recipe_for(tmp_path, model, "auto")
    template = "{{ strftime_now('%Y-%m-%d') }} {{ messages[0].content }}"
    checkpoints.edit_json(tmp_path / "target/tokenizer_config.json", chat_template=template)
    with pytest.raises(KeyboardInterrupt):
        ssdc.build(recipe, tmp_path / "bundle", progress=Watcher(("Running", 0)))
    tokens = np.load(next(job.folder_of(tmp_path / "bundle").glob("*/answers/tokens.npy")))
    assert checkpoints.byte_tokenizer().decode(tokens[0]).startswith("2026-01-15 Why does")


@SLOW
def test_no_two_layers_are_held_together(tmp_path, model, monkeypatch):
    held, layer = set(), Runner.layer

    def watched(self, *arguments):
        result = layer(self, *arguments)
        held.add(frozenset(stack[0].name[:14] for stack, _ in self.ops._held))
        return result

    monkeypatch.setattr(Runner, "layer", watched)
    ssdc.build(recipe_for(tmp_path, model, "auto"), tmp_path / "bundle")
    assert held == {frozenset([f"model.layers.{n}"]) for n in range(3)}


def test_the_plan_counts_it_and_plain_rounding_gets_a_note(tmp_path, model):
    plans = {choice: ssdc.plan(recipe_for(tmp_path, model, choice)) for choice in ("none", "auto")}
    assert "`calibration: auto`" in plans["none"]["advice"]
    assert not plans["auto"]["advice"]
    assert not plans["none"]["calibration"]
    assert plans["auto"]["calibration"]["target"]["seconds"] > 0
    assert plans["auto"]["memory"]["weights"] > plans["none"]["memory"]["weights"]
    assert plans["auto"]["host_peak_bytes"] > plans["none"]["host_peak_bytes"]
    shown = CliRunner().invoke(main, ["build", "--dry-run", str(tmp_path / "toy.yaml")]).output
    assert "Calibration target, about 1 minute on this machine's CPU" in shown


@pytest.mark.parametrize(
    ("written", "meant"),
    [("Auto", "auto"), ("yes", "auto"), ("true", "auto"), ("None", None), ("off", None)],
)
def test_the_choice_may_be_spelt_in_other_ways(tmp_path, written, meant):
    (path := tmp_path / "recipe.yaml").write_text(f"target: {{model: a/b, calibration: {written}}}")
    target = read_recipe(path).target
    assert (target.calibration if target.is_calibrated else None) == meant


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("atuo", None, "atuo, which is not none or auto, and .* is not a file"),
        ("empty.txt", b"\n\n", "only 0 characters, and needs at least 320 tokens"),
        ("photo.txt", b"\xff\xd8\xff\xe0" * 200, "is not UTF-8"),
        ("rows.Parquet", b"PAR1", "needs plain text"),
    ],
)
def test_a_file_that_cannot_serve_is_refused_at_the_plan(tmp_path, model, name, data, message):
    if data:
        (tmp_path / name).write_bytes(data)
    with pytest.raises(ssdc.BuildError, match=message):
        ssdc.plan(recipe_for(tmp_path, model, name))


def test_what_cannot_be_calibrated_is_refused_at_the_plan(tmp_path, model, monkeypatch):
    recipe = recipe_for(tmp_path, model, "auto")
    with monkeypatch.context() as patch:
        patch.setattr(job, "find_spec", lambda name: None)
        with pytest.raises(ssdc.BuildError, match="needs PyTorch: run `pip install torch`"):
            ssdc.build(recipe, tmp_path / "bundle")
    checkpoints.edit_section(recipe, "target", precision="int8")
    with pytest.raises(ssdc.BuildError, match=r"applies to int4, and target\.precision is int8"):
        ssdc.plan(recipe)
    settings = {"quant_method": "gptq", "bits": 4, "group_size": 32}
    checkpoints.edit_json(tmp_path / "target/config.json", quantization_config=settings)
    with pytest.raises(ssdc.BuildError, match="quantised already, by gptq"):
        ssdc.plan(recipe)


def test_a_weight_that_is_not_a_number_is_named(tmp_path):
    model = checkpoints.random_model(intermediate_size=128)
    model.model.layers[1].mlp.up_proj.weight[3, 4] = torch.nan
    with pytest.raises(ssdc.BuildError, match=r"layers\.1\.mlp\.up_proj\.weight .* holds NaN"):
        ssdc.build(recipe_for(tmp_path, model, "auto"), tmp_path / "bundle")
