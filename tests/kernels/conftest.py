import itertools

import numpy as np
import onnx
import onnxruntime
import pytest

from ssdc.graphs.builder import FLOAT, INT32, Graph, Tensor
from ssdc.lowering.cpu import CpuLowering
from ssdc_runtime import _core


class Trial:
    """A graph of one operator, to run by its function's body and by each path's kernel."""

    def __init__(self, folder, monkeypatch):
        self.graph = Graph("trial", folder, CpuLowering.opset)
        self.feeds = {}
        self._monkeypatch = monkeypatch

    def input(self, values):
        name, values = f"input.{len(self.feeds)}", np.asarray(values)
        dtype = FLOAT if values.dtype.kind == "f" else INT32
        self.feeds[name] = values.astype(dtype.numpy())
        return self.graph.input(name, dtype, values.shape)

    def run(self, results, ranks=None, fuses=False):
        """The body's outputs, and each path's.

        All paths must give the same bits, but the portable one need not if the kernel `fuses`.
        """
        results = [results] if isinstance(results, Tensor) else results
        for index, (result, rank) in enumerate(zip(results, ranks or itertools.repeat(2))):  # noqa: B905
            self.graph.output(f"output.{index}", result, [f"{index}.{n}" for n in range(rank)])
        path = self.graph.save()
        onnx.checker.check_model(path)
        defined = onnxruntime.InferenceSession(path, _options()).run(None, self.feeds)

        model = onnx.load(path)
        del model.functions[:]  # so that only a kernel can run it
        found = [self._run_kernel(model, name) for name in _core.usable_cpu_paths()]
        for other in found[1 : -1 if fuses else None]:
            assert _bits(other) == _bits(found[0])
        return defined, found

    def _run_kernel(self, model, path):
        self._monkeypatch.setenv("SSDC_CPU", path)
        assert _core.chosen_cpu_path() == path
        options = _options()
        options.register_custom_ops_library(_core.__file__)
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        alone = session.run(None, self.feeds)
        with _core.ThreadPool(3):
            assert _bits(session.run(None, self.feeds)) == _bits(alone)
        return alone


def _options():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return options


def _bits(arrays):
    return [array.tobytes() for array in arrays]


@pytest.fixture
def trial(tmp_path, monkeypatch):
    return Trial(tmp_path, monkeypatch)
