"""TensorRT-RTX builds every graph, with no GPU and no warning."""

from collections import Counter
from functools import partial

import onnx
import pytest

from ssdc.bundle.program import Program
from ssdc.graphs.limits import TreeLimits
from ssdc.graphs.verify import write_scores
from ssdc.platforms import PLATFORMS
from ssdc_runtime.bundle import read_manifest
from ssdc_runtime.engines.tensorrt import EngineBuilder
from standins.machine import remove_gpus
from toys import checkpoints

pytest.importorskip("tensorrt_rtx")

# All that the parser of TensorRT 10.1, and so of 10.3, lists as supported and makes no loop of.
OLD_OPERATORS = """Abs Add And ArgMax Cast Concat DequantizeLinear Div Equal Exp Gather
GatherElements Gemm Greater GreaterOrEqual Less LessOrEqual Log LogSoftmax MatMul Max Min Mod Mul
Neg Not Or Pad ReduceMax ReduceMean ReduceMin ReduceSum Reshape ScatterElements Shape Sigmoid Slice
Softmax Split Sqrt Sub TopK Transpose Unsqueeze Where"""
FUSED = [("tensorrt", "bf16"), ("tensorrt", "int8")]


@pytest.fixture
def export(build, monkeypatch):
    """Two windows, and a graph for each layer."""
    remove_gpus(monkeypatch)
    model = checkpoints.random_model(
        head_dim=64, intermediate_size=128, max_position_embeddings=2048
    )
    draft = checkpoints.random_model(head_dim=64, intermediate_size=128, num_hidden_layers=1)
    tree = {"depth": 3, "nodes": 8}
    return partial(build, model, draft, context=2048, engine_size="100KB", speculation=tree)


@pytest.fixture(scope="module")
def already_built():
    """The graphs that hold no weights are the same in most precisions."""
    return set()


@pytest.mark.parametrize(
    ("platform", "precision"),
    [
        pytest.param(name, precision, marks=() if precision == "int4" else pytest.mark.slow)
        for name in ("tensorrt", "jetpack6")
        for precision in PLATFORMS[name].formats
    ],
)
@pytest.mark.slow_after_first
def test_every_graph_becomes_an_engine(export, already_built, tmp_path, platform, precision):
    attention = "fused" if (platform, precision) in FUSED else "primitives"
    bundle = export(platform=platform, precision=precision, attention=attention)
    graphs, builder, total = read_manifest(bundle)["graphs"], EngineBuilder(), Counter()
    kinds = {name.split(".")[0] for name in graphs}
    assert kinds == {"target", "draft", "propose", "verify", "compact"}
    for name, graph in graphs.items():
        if (content := (bundle / graph["onnx"]).read_bytes()) not in already_built:
            builder.build(bundle, graph, tmp_path / "engine.plan")
            assert (tmp_path / "engine.plan").stat().st_size > 1000
            assert builder.messages == [], name
            already_built.add(content)
        updated = [port for port in graph["outputs"].values() if port["buffer"] in graph["inputs"]]
        assert all(isinstance(size, int) for cache in updated for size in cache["shape"])
        network, _parser = builder.parse(bundle / graph["onnx"])
        layers = [network.get_layer(i) for i in range(network.num_layers)]
        total += Counter(layer.type.name for layer in layers)

    # Three layers with two caches, each updated by a pass and by compaction. An attention that
    # may not be decomposed fails the build unless it is fused.
    expected = (12 * (platform == "tensorrt"), 3 * (attention == "fused"))
    assert (total["KV_CACHE_UPDATE"], total["ATTENTION_INPUT"]) == expected
    assert not any(b"TRT_decomposable" in path.read_bytes() for path in bundle.glob("*.onnx"))


@pytest.mark.parametrize("platform", ["tensorrt", "jetpack6"])
@pytest.mark.slow_after_first
def test_a_decoder_with_several_slots_becomes_an_engine(build, monkeypatch, tmp_path, platform):
    remove_gpus(monkeypatch)
    model = checkpoints.random_model(head_dim=64, num_hidden_layers=1)
    bundle = build(model, model, "fp16", platform=platform, slots=2, speculation={"depth": 1})
    graphs, builder = read_manifest(bundle)["graphs"], EngineBuilder()
    for name in ("target", "compact.target-1"):
        builder.build(bundle, graphs[name], tmp_path / "engine.plan")
        assert (tmp_path / "engine.plan").stat().st_size > 1000
    assert builder.messages == []


def test_a_pass_of_two_tokens_builds_with_a_real_models_heads(build, monkeypatch, tmp_path):
    remove_gpus(monkeypatch)
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
    model = checkpoints.random_model(num_hidden_layers=1, max_position_embeddings=2048, **heads)
    bundle = build(model, None, "fp16", platform="tensorrt", context=2048)
    graph = read_manifest(bundle)["graphs"]["target"]
    narrow = [sizes for sizes in graph["profiles"] if sizes["width"] == 2]
    EngineBuilder().build(bundle, graph | {"profiles": narrow}, tmp_path / "engine.plan")
    assert (tmp_path / "engine.plan").stat().st_size > 1000


def test_jetpack6_graphs_use_old_operators_and_never_output_a_cache(export):
    bundle = export(platform="jetpack6", precision="int4")
    manifest = read_manifest(bundle)
    caches = {name for model in manifest["models"].values() for name in model["caches"]}
    for graph in manifest["graphs"].values():
        onnx.checker.check_model(bundle / graph["onnx"], full_check=True)
        model = onnx.load(bundle / graph["onnx"])
        assert {node.op_type for node in model.graph.node} <= set(OLD_OPERATORS.split())
        assert not any(a.name == "reduction" for node in model.graph.node for a in node.attribute)
        ((domain, opset),) = [(entry.domain, entry.version) for entry in model.opset_import]
        assert (domain, opset) == ("", 21 if graph["onnx"].startswith(("target", "draft")) else 20)
        assert not caches & {port["buffer"] for port in graph["outputs"].values()}


@pytest.mark.timeout(120, method="thread")  # a regression here is a builder that never returns
@pytest.mark.parametrize("vocabulary", [32000, 128256])
def test_the_wide_filter_builds_at_real_vocabularies(tmp_path, vocabulary):
    program, builder = Program(), EngineBuilder()
    write = partial(write_scores, vocabulary=vocabulary, tree=TreeLimits(3, 8, 4), wide=True)
    program.add_graph("wide", "target", write)
    program.add_steps("wide", ["wide"], [{"rows": 9}])
    program.sketches["wide"].save(tmp_path)
    builder.build(tmp_path, program.graphs["wide"], tmp_path / "wide.plan")
    assert (tmp_path / "wide.plan").stat().st_size > 1000
    assert builder.messages == []
