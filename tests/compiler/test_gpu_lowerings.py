"""The very ONNX files that a GPU is given run the whole loop on the CPU, and match transformers."""

import copy
import json

import numpy as np
import pytest
import torch

import ssdc
from ssdc.platforms import PLATFORMS
from ssdc.quantisation.quantisers import FP8, HALVED_INT8, INT4, INT8
from ssdc_runtime import Generator
from ssdc_runtime.bundle import read_manifest
from standins.machine import remove_gpus
from toys import checkpoints, parity, reference
from toys.backends import WatchedBackend

TOLERANCE = 0.03  # of a logit, with fp16 activations; the logits' spread is about 1.2


@pytest.fixture(autouse=True)
def _export_only(monkeypatch):
    pytest.importorskip("tensorrt_rtx")
    remove_gpus(monkeypatch)


@pytest.fixture(scope="module")
def model():
    return checkpoints.random_model(
        intermediate_size=128, attention_bias=True, max_position_embeddings=4096
    )


def rounded(model, form):
    """transformers' model, with the weights that a format keeps."""
    model = copy.deepcopy(model)
    for name, layer in model.named_modules():
        quantiser = form.head if name == "lm_head" else form.quantiser
        if quantiser and isinstance(layer, torch.nn.Linear):
            inputs = layer.in_features
            sizes = (size or inputs for size in quantiser.blocks)
            block = next(size for size in sizes if inputs % size == 0)
            levels, scales = quantiser.round(layer.weight.numpy(), block, form.dtype)
            restored = levels.astype(np.float32) * scales.astype(np.float32)
            layer.weight.copy_(torch.tensor(restored).reshape(-1, inputs))
    return model


def assert_decodes_like(model, generator, length):
    prompt = reference.random_prompt(length, length)
    np.testing.assert_allclose(*parity.tree_logits(generator, model, prompt), atol=TOLERANCE)
    result = generator.generate(prompt, max_tokens=40)
    rows = reference.logits(model, prompt + result.tokens)[len(prompt) - 1 : -1]
    assert (rows.max(axis=1) - rows[range(40), result.tokens]).max() < TOLERANCE  # near-ties
    assert result.stats.accepted > 5


@pytest.mark.parametrize(
    ("platform", "precision"),
    [
        *(("tensorrt", precision) for precision in ("fp16", "int8", "int4")),
        *(("jetpack6", precision) for precision in ("fp16", "int8", "int4")),
        *(("cuda", precision) for precision in ("int8", "int4", "fp8")),
    ],
)
def test_the_loop_matches_transformers(build, model, platform, precision):
    draft = checkpoints.blurred(model, amount=0.005)
    bundle = build(model, draft, precision, platform=platform, speculation=parity.TREE)
    backend = WatchedBackend()
    for length in (1, 140):
        generator = Generator(bundle, backend=backend)
        assert_decodes_like(
            rounded(model, PLATFORMS[platform].formats[precision]), generator, length
        )
    assert "compact.target" in backend.ran


@pytest.mark.parametrize(
    ("quantiser", "worst"),
    [(INT8, 0.51 / 127), (HALVED_INT8, 0.51 / 119.5), (INT4, 0.51 / 7.5), (FP8, 1 / 16)],
)
def test_rounding_is_within_half_a_level(quantiser, worst):
    rows = np.random.default_rng(0).normal(size=(8, 128)).astype(np.float32)
    rows[0] = 0
    levels, scales = quantiser.round(rows, 64, PLATFORMS["rtx"].formats["fp16"].dtype)
    blocks = rows.reshape(8, 2, 64)
    error = np.abs(levels.astype(np.float32) * scales - blocks)
    # A scale's own rounding to fp16 moves the largest level too.
    assert (error <= (worst + 2**-11) * np.abs(blocks).max(axis=2, keepdims=True)).all()
    assert (scales > 0).all()


@pytest.mark.parametrize("platform", ["tensorrt", "jetpack6"])
def test_attention_reads_a_window_that_follows_the_filled_length(build, model, platform):
    draft = checkpoints.blurred(model, amount=0.005)
    bundle = build(model, draft, "fp16", platform=platform, context=2048, speculation=parity.TREE)
    backend, windows = WatchedBackend(), []
    backend.before = lambda calls: windows.extend(
        port.shape[0] for port in calls[0].inputs if port.buffer == "target.window"
    )
    generator = Generator(bundle, backend=backend)
    assert_decodes_like(model, generator, 20)
    assert set(windows) == {1024}
    assert_decodes_like(model, generator, 1000)  # the answer crosses into the next window
    assert windows[-1] == 2048 + 16 + 128  # the context, a tree and a chunk


@pytest.mark.parametrize("platform", ["tensorrt", "jetpack6"])
def test_groups_of_layers_run_on_two_backends(tmp_path, platform):
    model = checkpoints.random_model(num_hidden_layers=4)
    draft = checkpoints.blurred(model, amount=0.005)
    settings = {"platform": platform, "engine_size": "70KB", "speculation": parity.TREE}
    recipe = checkpoints.write_recipe(tmp_path, model, draft, "fp16", **settings)
    checkpoints.edit_section(recipe, "target", devices=[0, 1])
    bundle = ssdc.build(recipe, tmp_path / "bundle")
    first, second = WatchedBackend(), WatchedBackend()
    generator = Generator(bundle, backend={"target": first, "target.1": second, "draft": first})
    assert_decodes_like(model, generator, 140)

    def layers(backend):
        return {int(name.split(".")[2]) for name in backend.sizes if "target.cache" in name}

    assert (layers(first), layers(second)) == ({0, 1}, {2, 3})
    manifest = read_manifest(bundle)
    assert len(manifest["steps"][0]["graphs"]) == 6  # the embedding, four layers and the head
    assert max(size for name, size in manifest["files"].items() if ".data" in name) < 100_000


def test_an_adaptive_tree_gets_several_widths(build, model):
    manifest = json.loads(
        (build(model, None, "fp16", platform="cuda") / "manifest.json").read_text()
    )
    widths = [step["sizes"]["width"] for step in manifest["steps"] if step["name"] == "target"]
    assert widths == [2, 8, 16, 32, 64, 128]
