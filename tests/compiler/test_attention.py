"""The two forms of attention on a GPU: their values, and how one is chosen."""

import ctypes
import subprocess

import numpy as np
import pytest
import torch

import ssdc
from ssdc.engines import trial
from ssdc.engines.tensorrt import EngineBuilder
from ssdc.progress import Progress
from ssdc_runtime.bundle import read_manifest
from standins.machine import install_gpu, remove_gpus
from toys import checkpoints, parity, reference

pytest.importorskip("tensorrt_rtx")
pytestmark = pytest.mark.filterwarnings("ignore:.*Timing cache operations are no-ops")
in_a_child = trial.try_in_child


def form_of(bundle):
    return read_manifest(bundle)["models"]["target"].get("attention")


@pytest.mark.parametrize(
    ("platform", "asked", "expected"),
    [
        ("tensorrt", "auto", "primitives"),
        ("tensorrt", "Fused", "fused"),
        ("jetpack6", "auto", "primitives"),
        ("cuda", "auto", "fused"),
        ("cuda", "primitives", "primitives"),
    ],
)
def test_every_form_gives_the_same_logits(build, target, monkeypatch, platform, asked, expected):
    remove_gpus(monkeypatch)
    bundle = build(
        target, target, "fp16", platform=platform, attention=asked, speculation=parity.TREE
    )
    assert form_of(bundle) == expected
    generator = parity.on_the_cpu(bundle)
    for length in (1, 150):
        prompt = reference.random_prompt(length, length)
        np.testing.assert_allclose(*parity.tree_logits(generator, target, prompt), atol=0.03)


def test_a_form_that_the_platform_lacks_is_refused_at_the_plan(tmp_path, target):
    recipe = checkpoints.write_recipe(tmp_path, target, None, None, attention="fused")
    with pytest.raises(ssdc.BuildError, match=r"attention is fused.*jetpack6.*choose primitives"):
        ssdc.plan(recipe, platform="jetpack6")
    assert ssdc.plan(recipe, platform="cpu")["fits"]


@pytest.mark.parametrize("platform", ["tensorrt", "jetpack6"])
def test_huge_biases_do_not_overflow_the_scores(build, monkeypatch, platform):
    remove_gpus(monkeypatch)
    model = checkpoints.random_model(attention_bias=True)
    for layer in model.model.layers:
        for projection in (layer.self_attn.q_proj, layer.self_attn.k_proj):
            torch.nn.init.constant_(projection.bias, 500)
    generator = parity.on_the_cpu(build(model, None, "fp16", platform=platform))
    assert np.isfinite(generator.logits(reference.random_prompt(100), [1, 2], [0, 0])).all()


@pytest.fixture
def chosen(tmp_path, target, monkeypatch):
    """Builds on a stand-in GPU, without the bundle's own engines. Gives the form and the note."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("ssdc.pipeline.build_engines", lambda *_: None)
    recipe = checkpoints.write_recipe(tmp_path, target, None, "fp16", platform="tensorrt")

    def chosen():
        progress, notes = Progress(), []
        progress.note = notes.append
        bundle = ssdc.build(recipe, tmp_path / "bundle", check=False, progress=progress)
        return form_of(bundle), next(note for note in notes if note.startswith("Attention"))

    return chosen


def test_the_fastest_right_form_is_kept_and_remembered(chosen, monkeypatch):
    install_gpu(monkeypatch, "11.4.0")
    times = {"fused": 1.0, "primitives": 2.0}
    monkeypatch.setattr(trial, "try_in_child", lambda layout, gpu: times.pop(layout.attention))
    assert chosen() == chosen() == ("fused", "Attention of the target: fused")


def test_a_form_that_gives_wrong_values_is_passed_over(chosen, monkeypatch):
    def spoil(graph, addresses):
        if "target.cache.0.key.window" not in addresses:
            ctypes.memset(addresses["attention.output"], 0, 256)

    install_gpu(monkeypatch, "11.4.0").after = spoil
    monkeypatch.setattr(trial, "try_in_child", trial.try_here)
    monkeypatch.setattr(trial, "_LARGE", 0)  # the CPU that stands in has no fp32 scores for fused
    form, note = chosen()
    assert form == "primitives"
    assert note.startswith("Attention of the target: primitives; fused is off by")


def test_both_forms_pass_their_trial_when_they_are_right(chosen, monkeypatch):
    install_gpu(monkeypatch, "11.4.0")
    monkeypatch.setattr(trial, "try_in_child", trial.try_here)
    monkeypatch.setattr(trial, "_LARGE", 0)
    assert ";" not in chosen()[1]


def test_a_child_that_dies_costs_only_its_form(chosen, monkeypatch):
    """The first child finds no GPU, since the stand-in is in this process. The second is killed."""
    install_gpu(monkeypatch, "11.4.0")
    monkeypatch.setattr(trial, "try_in_child", in_a_child)
    commands, run = [None, ["sh", "-c", "kill -SEGV $$"]], subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda usual, **k: run(commands.pop(0) or usual, **k))
    form, note = chosen()
    assert form == "primitives"
    assert "primitives failed with status 1: ssdc_runtime._core.DeviceError" in note
    assert "fused failed with status -11" in note


@pytest.mark.parametrize("platform", ["tensorrt", "jetpack6"])
def test_no_kernel_copies_a_window_of_the_cache(build, monkeypatch, platform):
    import gpu_kernels

    remove_gpus(monkeypatch)
    model = checkpoints.random_model(head_dim=64, num_hidden_layers=1, max_position_embeddings=2048)
    bundle = build(model, None, "fp16", platform=platform, context=2048)
    graph = read_manifest(bundle)["graphs"]["target"]
    sizes = {"width": 8, "rows": 8, "window": 1024}
    assert sizes in graph["profiles"]
    written = [
        tensor.shape
        for kernel in gpu_kernels.list_kernels(EngineBuilder(), bundle, graph, sizes)
        for tensor in kernel.outputs
    ]
    assert any(1024 in shape for shape in written)  # the scores
    assert not [shape for shape in written if 1024 in shape and 64 in shape]
