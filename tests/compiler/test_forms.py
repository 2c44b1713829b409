"""A TensorRT graph holds only the quantised forms that its TensorRT documents."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_ir import DataType

import ssdc
from ssdc.checkpoint.layouts import Levels
from ssdc.checkpoint.weights import Weight
from ssdc.graphs.builder import Graph
from ssdc.platforms import PLATFORMS
from ssdc.quantisation import products
from ssdc.quantisation.halves import TOP_LEVEL, by_halves, by_lowered_halves
from ssdc.quantisation.quantisers import HALVED_INT8
from ssdc_runtime import Generator
from ssdc_runtime.bundle import read_manifest
from standins.machine import install_gpu, remove_gpus
from toys import checkpoints, graphs

INT4_BLOCKS = {("INT4", 64), ("INT4", 128)}


@pytest.mark.parametrize(
    ("product", "top"), [(by_halves, TOP_LEVEL), (by_lowered_halves, 127)], ids=["own", "kept"]
)
@pytest.mark.parametrize(("inputs", "block"), [(384, 128), (192, 64), (384, 384), (96, 96)])
def test_two_halves_give_every_int8_level_exactly(
    tmp_path, monkeypatch, product, top, inputs, block
):
    monkeypatch.setattr(products, "_HELD_BYTES", 100)  # so that it goes through a file
    levels = np.resize(np.arange(-128, top + 1), (9, inputs)).astype(np.int8)
    scales = np.exp2(np.arange(9 * inputs // block) % 5).reshape(9, -1).astype(np.float32)
    parts = [Levels(levels[rows], scales[rows]) for rows in np.split(np.arange(9), [3, 4, 6])]
    matrix = products.Matrix([Weight("w", levels.shape, levels.dtype)], DataType.INT8, block, parts)
    graph = Graph("halves", tmp_path, 21)
    x = graph.input("x", DataType.FLOAT, [inputs, inputs])
    graph.output("y", product(x, matrix), [inputs, 9])
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(graph.save(), options)
    (held,) = session.run(None, {"x": np.eye(inputs, dtype=np.float32)})
    np.testing.assert_allclose(held.T, levels * scales.repeat(block, axis=1), atol=1e-3)


def test_a_scale_that_fp16_rounds_down_leaves_the_levels_within_two_halves():
    rows = np.full((1, 64), 1.4 * TOP_LEVEL * 2.0**-24, np.float32)
    assert HALVED_INT8.round(rows, 64, DataType.FLOAT16)[0].max() == TOP_LEVEL


@pytest.mark.parametrize("platform", ["tensorrt", "jetpack6"])
@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_tensorrt_dequantises_only_int4_blocks(build, monkeypatch, platform, precision):
    remove_gpus(monkeypatch)
    model = checkpoints.random_model(intermediate_size=128, num_hidden_layers=1)
    bundle = build(model, None, precision, platform=platform, speculation=None)
    graph = onnx.load(bundle / "target.onnx").graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    nodes = [node for node in graph.node if node.op_type == "DequantizeLinear"]
    assert len(nodes) == 5  # a layer's four products, and the head
    for node in nodes:
        levels, scales = (stored[name] for name in node.input)
        attributes = {attribute.name: attribute.i for attribute in node.attribute}
        assert (DataType(levels.data_type).name, attributes["block_size"]) in INT4_BLOCKS
        assert (onnx.numpy_helper.to_array(scales) > 0).all()
        assert [n.op_type for n in graph.node if node.output[0] in n.input] == ["MatMul"]


@pytest.mark.parametrize("platform", [name for name, p in PLATFORMS.items() if p.engines])
def test_fp8_is_refused_at_the_plan_with_the_nearest_precision(tmp_path, target, platform):
    recipe = checkpoints.write_recipe(tmp_path, target, None, "fp8", platform=platform)
    with pytest.raises(ssdc.BuildError, match=f"fp8.*{platform}.*The nearest is int8"):
        ssdc.plan(recipe)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*Timing cache operations are no-ops")
def test_an_fp8_export_of_the_first_release_is_still_finished(build, monkeypatch):
    pytest.importorskip("tensorrt_rtx")
    with pytest.MonkeyPatch.context() as released:
        remove_gpus(released)
        released.setitem(PLATFORMS["tensorrt"].formats, "fp8", PLATFORMS["cuda"].formats["fp8"])
        released.setattr("ssdc.pipeline.describe_trials", lambda spec: {})
        model = checkpoints.random_model(num_hidden_layers=1)
        bundle = build(model, None, "fp8", platform="tensorrt", attention="fused")
    install_gpu(monkeypatch, "11.4.0")
    assert len(Generator(ssdc.build(bundle)).generate([1], max_tokens=3).tokens) == 3


def test_tensorrt_rtx_builds_its_own_int8(build, monkeypatch, tmp_path):
    """Exported for another platform, since a build for `rtx` makes every engine."""
    remove_gpus(monkeypatch)
    monkeypatch.setitem(PLATFORMS["tensorrt"].formats, "int8", PLATFORMS["rtx"].formats["int8"])
    bundle = build(checkpoints.random_model(num_hidden_layers=1), None, "int8", platform="tensorrt")
    graph = read_manifest(bundle)["graphs"]["target"]
    graphs.assert_engine_builds(bundle, graph | {"profiles": graph["profiles"][:1]}, tmp_path)
