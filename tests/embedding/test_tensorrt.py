"""The native TensorRT backend's own logic, on a simulated GPU. See also the conformance suite."""

import re

import pytest

from ssdc_runtime import BundleError
from ssdc_runtime._core import Binding, Call, DType
from toys import native
from toys.calls import allocate_buffers, calls_of


@pytest.fixture
def bundle(toy_bundle):
    return toy_bundle("partial", "tree")


@pytest.fixture
def backend(bundle):
    backend = native.SimulatedTensorRt()
    allocate_buffers(backend, bundle)
    return backend


@pytest.mark.parametrize(
    ("engine", "message"),
    [
        ("", "verify.greedy has no engine"),
        (
            "tokenizer.json",
            r"TensorRT 10\.15\.0\.1 on Simulated GPU \(SM 8\.7\).*by the test: the plan",
        ),
    ],
)
def test_an_unfit_engine_gives_the_command_that_rebuilds(bundle, engine, message):
    (call,) = calls_of(bundle, "verify.greedy")
    unfit = Call(call.graph, call.onnx, engine and bundle / engine, 0, call.inputs, call.outputs)
    with pytest.raises(BundleError, match=f"{message}.*`ssdc build {re.escape(str(bundle))}`"):
        native.NativeBackend("simulated").prepare([unfit])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tensor": "other"}, "has no buffer"),
        ({"dtype": DType.fp16}, "has another type"),
        ({"shape": [1]}, "has another shape"),
        ({"buffer": "target.logits"}, "does not update target.logits in place"),
    ],
)
def test_a_binding_that_the_engine_would_overrun_is_refused(backend, bundle, change, message):
    (call,) = calls_of(bundle, "verify.greedy")
    (output,) = call.outputs
    fields = {name: getattr(output, name) for name in ("tensor", "buffer", "dtype", "shape")}
    with pytest.raises(BundleError, match=message):
        backend.prepare(
            [Call(call.graph, call.onnx, "", 0, call.inputs, [Binding(**fields | change)])]
        )
