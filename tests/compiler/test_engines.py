"""TensorRT-RTX builds every graph, with no GPU and no warning."""

import json
from collections import Counter
from functools import partial

import pytest

import ssdc
from ssdc.bundle.program import Program
from ssdc.engines.tensorrt import EngineBuilder
from ssdc.graphs.limits import TreeLimits
from ssdc.graphs.verify import write_scores
from ssdc.progress import Progress
from toys import checkpoints

pytest.importorskip("tensorrt_rtx")


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_every_graph_becomes_an_engine_with_static_caches(tmp_path, precision):
    model = checkpoints.random_model(head_dim=64)
    recipe = checkpoints.write_recipe(
        tmp_path, model, model, precision, speculation={"depth": 3, "nodes": 8}
    )
    progress, notes = Progress(), []
    progress.note = notes.append
    bundle = ssdc.build(recipe, tmp_path / "bundle", platform="rtx", progress=progress)
    assert notes == []

    graphs = json.loads((bundle / "manifest.json").read_text())["graphs"]
    assert {name.split(".")[0] for name in graphs} == {
        "target",
        "draft",
        "propose",
        "verify",
        "compact",
    }
    for name, graph in graphs.items():
        assert (bundle / graph["engine"]).stat().st_size > 1000
        network, _parser = EngineBuilder().parse(bundle / graph["onnx"])
        layers = Counter(network.get_layer(i).type.name for i in range(network.num_layers))
        caches = [port for port in graph["inputs"].values() if ".cache." in port["buffer"]]
        assert all(isinstance(size, int) for cache in caches for size in cache["shape"])
        assert layers["KV_CACHE_UPDATE"] == len(caches)
        assert layers["ATTENTION_INPUT"] == (2 if name in ("target", "draft") else 0)


@pytest.mark.timeout(120, method="thread")  # a regression here is a builder that never returns
@pytest.mark.parametrize("vocabulary", [32000, 128256])
def test_the_wide_filter_builds_at_real_vocabularies(tmp_path, vocabulary):
    program, builder = Program(tmp_path), EngineBuilder()
    write = partial(write_scores, vocabulary=vocabulary, tree=TreeLimits(3, 8, 4), wide=True)
    program.add_graph("wide", "target", write)
    program.add_steps("wide", ["wide"], [{"rows": 9}])
    builder.build(tmp_path, program.graphs["wide"], tmp_path / "wide.plan")
    assert (tmp_path / "wide.plan").stat().st_size > 1000
    assert builder.messages == []
