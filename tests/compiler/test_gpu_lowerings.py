"""The very ONNX files that a GPU is given run the whole loop on the CPU, and match transformers."""

import copy
import json
from itertools import pairwise

import numpy as np
import pytest
import torch

import ssdc
from ssdc.bundle.specification import specify
from ssdc.checkpoint.source import open_source
from ssdc.decoder.shapes import decoder_shapes
from ssdc.networks import read_models
from ssdc.platforms import PLATFORMS
from ssdc.quantisation.quantisers import FP8, HALVED_INT8, INT4, INT8
from ssdc.recipe import read_recipe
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
@pytest.mark.slow_after_first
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
@pytest.mark.slow_after_first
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
    assert windows[-1] == 2048 + 16 + 512  # the context, a tree and a chunk


def test_an_idle_slot_may_hold_more_than_the_window_that_is_read(build, model):
    bundle = build(model, None, "fp16", platform="tensorrt", context=2048, slots=2)
    generator = parity.on_the_cpu(bundle)
    generator.generate(reference.random_prompt(1100), max_tokens=1)
    prompt = reference.random_prompt(5, seed=1)
    tokens = generator.generate(prompt, max_tokens=5).tokens
    rows = reference.logits(model, prompt + tokens)[4:-1]
    assert (rows.max(axis=1) - rows[range(5), tokens]).max() < TOLERANCE


@pytest.mark.parametrize("platform", ["tensorrt", "jetpack6"])
@pytest.mark.slow_after_first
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
    assert widths == [2, 8, 16, 64, 192]  # the last is the whole context


@pytest.mark.parametrize(
    ("context", "most"), [(1800, 1), (2048, 2), (4096, 2), (8192, 3), (131072, 5)]
)
def test_the_narrowest_passes_get_more_windows_from_no_more_shapes(tmp_path, context, most):
    model = checkpoints.random_model(max_position_embeddings=context)
    recipe = checkpoints.write_recipe(tmp_path, model, model, "fp16", context=context)
    recipe = read_recipe(recipe)
    recipe = recipe.model_copy(update={"draft": recipe.draft.model_copy(update={"kind": "model"})})
    sources = {
        role: open_source(part.model, tmp_path, None) for role, part in recipe.models.items()
    }
    spec = specify(recipe, PLATFORMS["tensorrt"], read_models(recipe, sources))
    target, draft = (decoder_shapes(layout) for _, layout in spec.models.values())
    assert len(target) <= 6 * most
    assert len(draft) <= 4 * most
    windows = [shape["window"] for shape in target if shape["width"] == 8]
    assert all(longer <= 2 * shorter for shorter, longer in pairwise(windows[:-1]))
    assert windows[-1] == spec.layout.capacity
    assert spec.layout.chunk == 512 or context > 8192


def test_a_long_prompt_takes_wide_passes_and_a_short_one_narrow_passes(build, model):
    backend, widths = WatchedBackend(), []
    generator = Generator(
        build(model, None, "fp16", platform="tensorrt", context=2048), backend=backend
    )
    backend.before = lambda calls: widths.extend(
        port.shape[0] for port in calls[0].inputs if port.buffer == "target.tokens"
    )
    generator.generate(reference.random_prompt(1124), max_tokens=1)
    assert widths == [512, 512, 64, 64]


@pytest.mark.parametrize("verify", ["coupled", "rejection"])
@pytest.mark.slow_after_first
def test_the_quicker_sampling_graphs_draw_the_same_tokens(build, model, tmp_path, verify):
    draft = checkpoints.blurred(model, amount=0.005)
    bundle = build(model, draft, "fp16", platform="tensorrt", speculation=parity.TREE)
    steps = read_manifest(bundle)["steps"]
    usual = [step for step in steps if not step["name"].endswith((".few", ".unfiltered"))]
    without = Generator(
        checkpoints.edited_bundle(bundle, tmp_path, steps=usual), backend=WatchedBackend()
    )
    generator = Generator(bundle, backend=(backend := WatchedBackend()))
    for options in ({"temperature": 0}, {}, {"top_p": 0.9}, {"presence_penalty": 1}):
        options = {"temperature": 0.8, "seed": 1, "max_tokens": 30, "verify": verify} | options
        ours, theirs = (each.generate([1, 2], **options) for each in (generator, without))
        assert (ours.tokens, ours.stats.accepted) == (theirs.tokens, theirs.stats.accepted)
    assert all(name.endswith(".few") for name in backend.ran if name.startswith("propose"))
    assert ("verify.unfiltered" in backend.ran) == (verify == "coupled")
