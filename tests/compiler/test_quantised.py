"""A checkpoint that is already quantised keeps its values, or the build says what changed."""

import json
from functools import cache

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch

import ssdc
from ssdc.bundle.summary import summarise
from ssdc.checkpoint import weights as reader
from ssdc.checkpoint.source import FolderSource
from ssdc.graphs.builder import Graph
from ssdc.models import read_model
from ssdc.platforms import PLATFORMS
from ssdc_runtime.bundle import read_manifest
from ssdc_runtime.check.comparisons import compare
from standins.machine import remove_gpus
from toys import checkpoints, graphs, parity, quantised, reference

FORMS = {
    "gptq": quantised.gptq(),
    "gptq by activation order": quantised.gptq(sym=False, desc_act=True),
    "gptq v2 in groups of 32": quantised.gptq(size=32, sym=False, version="gptq_v2"),
    "gptq with a short last group": quantised.gptq(size=128),
    "gptq with negative scales": quantised.gptq(negative=True),
    "gptq int8": quantised.gptq(bits=8),
    "gptq int8 by rows": quantised.gptq(bits=8, size=-1, sym=False),
    "awq": quantised.awq(),
    "w4a16": quantised.compressed_int(size=64),
    "w4a16 with zeros, reordered": quantised.compressed_int(
        size=64, symmetric=False, shuffled=True
    ),
    "w4a16 by rows": quantised.compressed_int(size=-1),
    "w8a16": quantised.compressed_int(bits=8, size=-1),
    "fp8": quantised.compressed_fp8(),
    "fp8 by tensor": quantised.compressed_fp8("tensor"),
    "fp8 by block": quantised.compressed_fp8("block"),
}
NOT_KEPT = {
    "gptq v2 in groups of 32": {"tensorrt", "jetpack6"},
    "gptq int8": {"rtx"},
    "fp8 by block": {"cuda"},
}
DOWN = "model.layers.0.mlp.down_proj"


@pytest.fixture(autouse=True)
def _export_only(monkeypatch):
    remove_gpus(monkeypatch)


@cache
def original():
    return checkpoints.random_model(family="qwen2", intermediate_size=192, num_hidden_layers=1)


def write(folder, form, precision=None, spare=(), **settings):
    recipe = checkpoints.write_recipe(folder, original(), None, precision, **settings)
    return recipe, quantised.quantise(folder / "target", original(), FORMS[form], spare)


def open_weights(folder):
    source = FolderSource(folder / "target")
    return reader.open_weights(source, read_model(source).tensor_shapes(), {})


def matrix_in_graph(form, weight, folder):
    """What a lowering really multiplies by, found by giving it the identity."""
    graph, (outputs, inputs) = Graph("linear", folder, form.opset), weight.shape
    caches = form.lowering.cache_layout("target", None, form.dtype, 1)
    ops = form.lowering(graph, caches, form.quantiser, form.prequantised)
    product = ops.linear(graph.input("x", form.dtype, [inputs, inputs]), [weight])
    graph.output("y", product, [inputs, outputs])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.save(), options)
    return session.run(None, {"x": np.eye(inputs, dtype=form.dtype.numpy())})[0].T


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("form", FORMS)
def test_values_are_read_exactly_and_kept_wherever_they_fit(tmp_path, monkeypatch, form):
    monkeypatch.setattr(reader, "_BLOCK_VALUES", 1200)  # blocks of rows begin inside packed words
    _, model = write(tmp_path, form)
    weights = open_weights(tmp_path)
    for name, exact in model.state_dict().items():
        np.testing.assert_array_equal(np.concatenate(list(weights[name].blocks())), exact)

    weight, exact = weights[f"{DOWN}.weight"], model.get_submodule(DOWN).weight.numpy()
    formats = {name: p.formats.get(weight.grid.precision) for name, p in PLATFORMS.items()}
    refusing = {name for name, held in formats.items() if held and not held.keeps(weight)}
    assert refusing == NOT_KEPT.get(form, set())
    for held in {held for name, held in formats.items() if held and name not in refusing}:
        error = np.abs(matrix_in_graph(held, weight, tmp_path) - exact).max()
        assert error < np.abs(exact).max() * 2**-9  # a few roundings to fp16


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("form", "platform", "precision"),
    [
        ("gptq by activation order", "tensorrt", "int4"),
        ("awq", "cpu", "int4"),
        ("awq", "jetpack6", "int4"),
        ("w8a16", "cuda", "int8"),
        ("fp8", "cuda", "fp8"),
        ("w8a16", "tensorrt", "int8"),
        ("fp8 by block", "cpu", "fp32"),
    ],
)
@pytest.mark.slow_after_first
def test_a_bundle_takes_the_checkpoints_precision(tmp_path, form, platform, precision):
    recipe, model = write(tmp_path, form, platform=platform, spare=("v_proj",))
    bundle = ssdc.build(recipe, tmp_path / "bundle")
    manifest, generator = read_manifest(bundle), parity.on_the_cpu(bundle)
    conversion = manifest["built"]["conversions"]["target"]
    assert manifest["models"]["target"]["precision"] == precision
    assert (conversion["kept"] + conversion["expanded"], conversion["rounded"]) == (6, 0)
    assert "1 matrices that it left unquantised" in conversion["text"]
    ours, theirs = parity.tree_logits(generator, model, reference.random_prompt(40))
    assert reference.mean_kl(theirs, ours) < 0.002  # the head is rounded to 8 bits
    if platform == "tensorrt":
        assert compare(bundle, generator, "the CPU").passed


@pytest.mark.parametrize(
    ("form", "platform", "precision"),
    [
        ("gptq v2 in groups of 32", "tensorrt", "int4"),
        ("fp8", "cpu", "int8"),
        ("gptq int8", "cpu", "int4"),
    ],
)
def test_a_second_rounding_is_announced_with_its_true_error(tmp_path, form, platform, precision):
    recipe, model = write(tmp_path, form, precision, platform=platform)
    with pytest.warns(UserWarning, match=r"7 matrices are rounded again.* by \d+\.\d%"):
        bundle = ssdc.build(recipe, tmp_path / "bundle")
    weight, exact = open_weights(tmp_path)[f"{DOWN}.weight"], model.get_submodule(DOWN).weight
    held = matrix_in_graph(PLATFORMS[platform].formats[precision], weight, tmp_path)
    true = float((torch.tensor(held) - exact).norm() / exact.norm())
    stated = read_manifest(bundle)["built"]["conversions"]["target"]["error"]
    assert stated == pytest.approx(true, rel=0.2)


@pytest.mark.timeout(120, method="thread")
@pytest.mark.parametrize("form", ["gptq by activation order", "gptq int8 by rows"])
def test_tensorrt_rtx_builds_zeros_and_reordered_inputs(tmp_path, form):
    recipe, _ = write(tmp_path, form, platform="tensorrt")
    bundle = ssdc.build(recipe, tmp_path / "bundle")
    graph = read_manifest(bundle)["graphs"]["target"]
    graphs.assert_engine_builds(bundle, graph | {"profiles": graph["profiles"][:1]}, tmp_path)


def test_the_plan_counts_a_quantised_checkpoint_from_its_config(tmp_path):
    model = checkpoints.random_model(hidden_size=256, intermediate_size=1024)
    recipe = checkpoints.write_recipe(tmp_path, model, None, None, platform="tensorrt")
    quantised.quantise(tmp_path / "target", model, quantised.awq(128))
    plan = ssdc.plan(recipe, platform="cuda")
    real = summarise(ssdc.build(recipe, tmp_path / "bundle", platform="cuda"))
    assert plan["models"]["target"]["precision"] == "int4"
    assert plan["memory"]["weights"] == pytest.approx(real["memory"]["weights"], rel=0.01)


def test_autoawqs_older_file_is_read(tmp_path):
    _, model = write(tmp_path, "awq")
    checkpoints.edit_json(tmp_path / "target/config.json", quantization_config=None)
    settings = {"zero_point": True, "q_group_size": 64, "w_bit": 4, "version": "GEMM"}
    checkpoints.edit_json(tmp_path / "target/quant_config.json", **settings)
    (found,) = open_weights(tmp_path)[f"{DOWN}.weight"].blocks()
    np.testing.assert_array_equal(found, model.get_submodule(DOWN).weight)


@pytest.mark.parametrize(
    ("filename", "settings", "name"),
    [
        ("hf_quant_config.json", {"quantization": {"quant_algo": "W4A8_AWQ"}}, "W4A8_AWQ"),
        ("config.json", {"quantization": {"bits": 4}}, "mlx"),
        ("config.json", {"quantization": {"bits": 4}, "quantization_config": {"bits": 4}}, "mlx"),
        ("config.json", {"quantization_config": {"load_in_8bit": True}}, "bitsandbytes"),
    ],
)
def test_a_method_with_no_quant_method_is_named_from_its_configs(
    tmp_path, filename, settings, name
):
    checkpoints.edit_json(tmp_path / "config.json", model_type="llama")
    checkpoints.edit_json(tmp_path / filename, **settings)
    (tmp_path / "toy.yaml").write_text("target: .\nplatform: cpu")
    with pytest.raises(ssdc.BuildError, match=f"'{name}', and ssdc reads"):
        ssdc.plan(tmp_path / "toy.yaml")


def test_autogptqs_own_files_are_read(tmp_path):
    _, model = write(tmp_path, "gptq")
    folder = tmp_path / "target"
    settings = {"bits": 4, "group_size": 64, "model_file_base_name": "gptq_model-4bit-64g"}
    checkpoints.edit_json(folder / "config.json", quantization_config=None)
    with pytest.raises(ssdc.BuildError, match="is there quantised, but the config has no quanti"):
        open_weights(tmp_path)
    checkpoints.edit_json(folder / "quantize_config.json", **settings)
    (folder / "model.safetensors").rename(folder / "gptq_model-4bit-64g.safetensors")
    (found,) = open_weights(tmp_path)[f"{DOWN}.weight"].blocks()
    np.testing.assert_array_equal(found, model.get_submodule(DOWN).weight)


@pytest.mark.parametrize(
    ("form", "changes", "message"),
    [
        ("gptq", {"bits": 3}, "bits is 3"),
        ("gptq", {"checkpoint_format": "marlin"}, "'marlin'"),
        ("gptq", {"group_size": 16}, "scales has shape.*fits no group size"),
        ("gptq", {"group_size": None}, "missing or damaged"),
        ("awq", {"version": "gemv"}, "version is 'gemv'"),
        ("awq", {"quant_method": "gptq"}, "qweight has shape"),
        ("awq", {"quant_method": "bitsandbytes"}, "'bitsandbytes'"),
        ("w4a16", {"format": "nvfp4-pack-quantized"}, "'nvfp4-pack-quantized'"),
        ("w4a16", {"transform_config": {"config_groups": {"R4": {}}}}, "transform_config"),
        ("fp8", {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24-bitmask"),
    ],
)
def test_a_scheme_that_cannot_be_read_is_named(tmp_path, form, changes, message):
    recipe, _ = write(tmp_path, form)
    path = tmp_path / "target/config.json"
    scheme = json.loads(path.read_text())["quantization_config"]
    checkpoints.edit_json(path, quantization_config=scheme | changes)
    with pytest.raises(ssdc.BuildError, match=message):
        ssdc.build(recipe, tmp_path / "bundle")


@pytest.mark.parametrize(
    ("form", "tensor", "value", "message"),
    [
        ("gptq", "qzeros", None, "qzeros is missing"),
        ("gptq", "g_idx", 9, "g_idx names a group that has no scale"),
        ("awq", "scales", torch.nan, "scales of .*down_proj hold NaN"),
        ("w4a16 with zeros, reordered", "weight_zero_point", None, "zero_point is missing"),
        ("fp8", "weight_scale", None, "weight_scale is missing"),
    ],
)
def test_a_damaged_matrix_is_named(tmp_path, form, tensor, value, message):
    write(tmp_path, form)
    path = tmp_path / "target/model.safetensors"
    tensors = safetensors.torch.load(path.read_bytes())
    if value is None:
        del tensors[f"{DOWN}.{tensor}"]
    else:
        tensors[f"{DOWN}.{tensor}"][0] = value
    safetensors.torch.save_file(tensors, path)
    with pytest.raises(ssdc.BuildError, match=message):
        open_weights(tmp_path)
