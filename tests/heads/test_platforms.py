"""Heads on every lowering, and through the TensorRT-RTX builder."""

import copy

import numpy as np
import pytest

from ssdc_runtime.bundle import read_manifest
from ssdc_runtime.check.comparisons import check
from ssdc_runtime.engines.tensorrt import EngineBuilder
from standins.machine import remove_gpus
from toys import heads, parity

TREE = {"speculation": {"depth": 3, "nodes": 8}}


@pytest.fixture(autouse=True)
def _export_only(monkeypatch):
    remove_gpus(monkeypatch)


def rounded(model):
    """With the weights that an fp16 bundle keeps."""
    model = copy.deepcopy(model)
    for parameter in model.parameters():
        parameter.copy_(parameter.half())
    return model


@pytest.mark.parametrize(
    ("platform", "precision"),
    [
        ("cpu", "fp32"),
        ("cpu", "int8"),
        ("cpu", "int4"),
        ("tensorrt", "fp16"),
        ("jetpack6", "fp16"),
        ("cuda", "int4"),
    ],
)
@pytest.mark.slow_after_first
def test_the_loop_runs_and_the_check_passes(
    build_head, fitted, base, prompt, kind, platform, precision
):
    bundle = build_head(fitted(kind), precision, platform=platform, **TREE)
    report = check(bundle)
    assert report.passed, [c for c in report.comparisons if not c.passed]
    assert "draft: saved logits" in [comparison.name for comparison in report.comparisons]
    generator = parity.on_the_cpu(bundle)
    assert generator.generate(prompt, max_tokens=40).stats.accepted > 0
    if precision == "fp16":
        logits = heads.tree_logits(generator, rounded(fitted(kind)), rounded(base))
        np.testing.assert_allclose(*logits, atol=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("platform", "precision", "slots"), [("tensorrt", "int4", 2), ("jetpack6", "fp16", 1)]
)
def test_their_graphs_become_engines(
    build_head, fitted, tmp_path, kind, platform, precision, slots
):
    pytest.importorskip("tensorrt_rtx")
    bundle = build_head(
        fitted(kind), precision, platform=platform, slots=slots, speculation={"depth": 1}
    )
    graphs, builder = read_manifest(bundle)["graphs"], EngineBuilder()
    own = {"target", "draft", "propose.greedy"} | ({"draft.projection"} & graphs.keys())
    assert len(own) == 3 + (kind != "medusa")
    for name in own:
        builder.build(bundle, graphs[name], tmp_path / "engine.plan")
        assert (tmp_path / "engine.plan").stat().st_size > 1000
    assert builder.messages == []
