"""The two forms of attention on a GPU: their values, and how one is chosen."""

import ctypes
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import ssdc
from ssdc.engines import trial
from ssdc.progress import Progress
from ssdc_runtime import Generator, child
from ssdc_runtime.bundle import read_manifest
from ssdc_runtime.engines.tensorrt import EngineBuilder
from standins.machine import install_gpu, remove_gpus
from toys import checkpoints, parity, reference
from toys.backends import WatchedBackend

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
        ("cuda", "auto", "primitives"),
        ("cuda", "fused", "fused"),
    ],
)
@pytest.mark.slow_after_first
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


@pytest.mark.parametrize("platform", ["tensorrt", "jetpack6", "cuda"])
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
    monkeypatch.setattr("ssdc_runtime.engines.finishing.build_engines", lambda *_: None)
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
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    commands, run = [None, ["sh", "-c", "kill -SEGV $$"]], subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda usual, **k: run(commands.pop(0) or usual, **k))
    form, note = chosen()
    assert form == "primitives"
    assert "primitives failed, because it ended with status 1: ssdc_runtime._core.DeviceE" in note
    assert note.endswith("fused failed, because it crashed: Segmentation fault (signal 11)")


@pytest.mark.slow
@pytest.mark.parametrize(("platform", "version"), [("jetpack6", "10.3.0"), ("rtx", "1.7.1")])
def test_the_safe_form_passes_in_a_child_that_prints(
    tmp_path, target, monkeypatch, platform, version
):
    """A library's own output may come last, when its process ends."""
    machine = f"""
import atexit, pytest, standins.machine
standins.machine.install_gpu(pytest.MonkeyPatch(), "{version}")
atexit.register(print, "goodbye")
from """
    monkeypatch.setattr(child, "_PROGRAM", child._PROGRAM.replace("; from ", machine))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    remove_gpus(monkeypatch)
    monkeypatch.setattr("ssdc_runtime.engines.finishing.build_engines", lambda *_: None)
    recipe = checkpoints.write_recipe(tmp_path, target, target, "fp16", platform=platform)
    bundle, progress, notes = ssdc.build(recipe, tmp_path / "bundle"), Progress(), []
    install_gpu(monkeypatch, version)
    monkeypatch.setattr(trial, "try_in_child", in_a_child)
    monkeypatch.setattr("ssdc_runtime.engines.finishing._check", lambda *_: None)
    progress.note = notes.append
    ssdc.build(bundle, progress=progress)
    assert notes == [f"Attention of the {role}: primitives" for role in ("target", "draft")]


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"attention": "fused"}, "Set `attention: primitives` in the recipe"),
        ({}, "`attention` has no other form on tensorrt"),
        ({"platform": "jetpack6"}, "`attention` has no other form on jetpack6"),
    ],
)
def test_a_build_with_no_right_form_stops(tmp_path, target, monkeypatch, settings, advice):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    install_gpu(monkeypatch, "11.4.0")
    monkeypatch.setattr(trial, "try_in_child", lambda layout, gpu: "is off by 1")
    settings = {"platform": "tensorrt"} | settings
    recipe = checkpoints.write_recipe(tmp_path, target, None, "fp16", **settings)
    with pytest.raises(ssdc.BuildError, match=f"(?s)is off by 1.*{advice}"):
        ssdc.build(recipe, tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists()


@pytest.mark.parametrize("has_engines", [False, True])
def test_an_exported_form_is_tried_on_the_device(build, target, monkeypatch, tmp_path, has_engines):
    """An `rtx` bundle arrives with its engines, whose kernels are compiled only on the device."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    remove_gpus(monkeypatch)
    bundle = build(target, None, "fp16", platform="tensorrt", attention="fused", slots=2)
    before, tried = (bundle / "manifest.json").read_bytes(), []

    def crash(layout, gpu):
        tried.append((layout.attention, layout.capacity, layout.dimensions.head_dim))
        return "failed with status -11"

    install_gpu(monkeypatch, "11.4.0")
    monkeypatch.setattr(trial, "try_in_child", crash)
    monkeypatch.setattr("ssdc_runtime.engines.finishing.has_engines", lambda *_: has_engines)
    monkeypatch.setattr("ssdc_runtime.engines.finishing.build_engines", lambda *_: None)
    with pytest.raises(ssdc.BuildError, match=r"(?s)fused failed.*-11.*`attention: primitives`"):
        ssdc.build(bundle)
    assert (bundle / "manifest.json").read_bytes() == before
    ssdc.build(bundle, check=False)
    assert tried == [("fused", read_manifest(bundle)["models"]["target"]["capacity"], 16)]


def test_onnx_runtime_multiplies_a_window_where_it_lies(build, target, monkeypatch, tmp_path):
    """It folds the transpositions into the products. On a CPU it does so only in fp32."""
    remove_gpus(monkeypatch)
    path = build(target, None, "bf16", platform="cuda") / "target.onnx"
    parity.widen_bf16(path)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    nodes = onnx.load(options.optimized_model_filepath).graph.node
    readers = [
        node.op_type
        for node in nodes
        if node.op_type != "Shape" and any(".cache." in name for name in node.input)
    ]
    assert sorted(readers) == ["FusedMatMul"] * 4 + ["TensorScatter"] * 4

    # Its CUDA provider leaves arithmetic on sizes to the CPU, and uploads each result.
    shapes = {node.output[0] for node in nodes if node.op_type == "Shape"}
    sizes = {node.output[0] for node in nodes if node.input[0] in shapes}
    assert {node.op_type for node in nodes if sizes & set(node.input)} == {"Slice"}


def test_jetpack6_copies_only_a_passes_own_rows(build, target, monkeypatch):
    remove_gpus(monkeypatch)
    backend, copies = WatchedBackend(), []
    generator = Generator(build(target, None, "fp16", platform="jetpack6"), backend=backend)
    monkeypatch.setattr(backend, "copy", lambda *given: copies.append(given[::2]))
    generator.generate([1], max_tokens=1, mode="plain")
    caches = [f"target.cache.{layer}.{kind}" for layer in (0, 1) for kind in ("key", "value")]
    row = 2 * 16 * 2  # heads, features and bytes
    assert copies == [(cache, f"{cache}.new", row) for cache in caches]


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
