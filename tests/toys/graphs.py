"""Giving one graph to TensorRT-RTX."""

import pytest

from ssdc_runtime.engines.tensorrt import EngineBuilder


def assert_engine_builds(folder, graph, scratch):
    pytest.importorskip("tensorrt_rtx")
    builder = EngineBuilder()
    builder.build(folder, graph, scratch / "engine.plan")
    assert (scratch / "engine.plan").stat().st_size > 1000
    assert builder.messages == []
