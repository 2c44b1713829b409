"""The contract of runtime/include/ssdc/backend.h, for every backend.

To add a backend, add a row to BACKENDS. Rows marked `gpu` need real hardware.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest

from ssdc.platforms import PLATFORMS
from ssdc_runtime import BundleError, DeviceError, Generator
from ssdc_runtime._core import Call
from ssdc_runtime.backends.cuda import Driver
from ssdc_runtime.backends.onnx_runtime import OnnxRuntimeBackend
from ssdc_runtime.backends.onnx_runtime_cuda import OnnxRuntimeCudaBackend, import_onnx_runtime
from ssdc_runtime.backends.tensorrt import TensorRtBackend
from ssdc_runtime.backends.tensorrt_library import import_tensorrt
from ssdc_runtime.bundle import read_manifest
from ssdc_runtime.machine import require_gpus
from ssdc_runtime.placements import Placement
from standins.cuda import StandInDriver
from standins.host_engines import Card, give_engines
from standins.machine import remove_gpus
from standins.onnx_runtime import StandInOnnxRuntime
from toys import checkpoints, native, parity, reference
from toys.calls import allocate_buffers, calls_of


@dataclass(frozen=True)
class Subject:
    open: Callable  # gives a new backend
    platform: str = "cpu"
    precision: str = "fp32"
    tolerance: float = 1e-4  # of a logit
    has_host_engines: bool = False


def tensorrt_stand_in():
    pytest.importorskip("tensorrt_rtx")
    from standins.tensorrt import StandInTensorRt

    driver = StandInDriver()
    return TensorRtBackend(StandInTensorRt(driver), 1, Driver(driver.library))


def cuda_stand_in():
    return StandInOnnxRuntime(StandInDriver()).open_backend(1)


def on_a_gpu(platform):
    def open_backend():
        try:
            require_gpus({"target": Placement(PLATFORMS[platform], 0)})
        except DeviceError as error:
            pytest.skip(str(error))
        if platform == "cuda":
            return OnnxRuntimeCudaBackend(import_onnx_runtime())
        return TensorRtBackend(import_tensorrt(platform))

    return pytest.param(Subject(open_backend, platform, **FP16), id=platform, marks=pytest.mark.gpu)


def with_host_engines(card, mark):
    subject = Subject(lambda: card().open_backend(), "tensorrt", **FP16, has_host_engines=True)
    return pytest.param(subject, id=f"host engines, {card.__name__} driver", marks=mark)


FP16 = {"precision": "fp16", "tolerance": 0.03}
BACKENDS = [
    pytest.param(Subject(lambda: OnnxRuntimeBackend(threads=1)), id="onnxruntime"),
    pytest.param(Subject(lambda: native.NativeBackend("cpu")), id="onnxruntime under sanitizers"),
    pytest.param(Subject(native.SimulatedTensorRt), id="native-tensorrt-simulated"),
    pytest.param(Subject(tensorrt_stand_in, "rtx", **FP16), id="tensorrt stand-in"),
    pytest.param(Subject(cuda_stand_in, "cuda", **FP16), id="cuda stand-in"),
    with_host_engines(Card.simulated, pytest.mark.slow),
    with_host_engines(Card.real, pytest.mark.gpu),
    *map(on_a_gpu, ("rtx", "tensorrt", "jetpack6", "cuda")),
]


@pytest.fixture(params=BACKENDS)
def subject(request):
    return request.param


@pytest.fixture
def backend(subject):
    return subject.open()


@pytest.fixture(scope="module")
def bundles(build, target):
    draft = checkpoints.blurred(target, amount=0.005)

    def make(platform, precision, has_host_engines):
        settings = {"platform": platform, "precision": precision, "speculation": parity.TREE}
        if not has_host_engines:
            return build(target, draft, **settings)
        with pytest.MonkeyPatch.context() as patch:
            remove_gpus(patch)
            return give_engines(build(target, draft, **settings))

    return cache(make)


@pytest.fixture
def bundle(subject, bundles):
    return bundles(subject.platform, subject.precision, subject.has_host_engines)


def noise(size, seed=0):
    return np.random.default_rng(seed).bytes(size)


def integers(*values):
    return np.array(values, np.int32).tobytes()


def test_a_new_buffer_is_zeros(backend):
    backend.allocate("a", 1001)
    assert backend.read("a", 0, 1001) == bytes(1001)


def test_a_write_changes_only_its_range(backend):
    backend.allocate("a", 16)
    backend.allocate("b", 16)
    backend.write("a", 3, b"hello")
    assert backend.read("a", 0, 16) == bytes(3) + b"hello" + bytes(8)
    assert backend.read("a", 4, 3) == b"ell"
    assert backend.read("b", 0, 16) == bytes(16)


def test_copy_and_zero_take_effect_in_order(backend):
    backend.allocate("a", 8)
    backend.allocate("b", 8)
    backend.write("a", 0, b"abcdefgh")
    backend.copy("b", 1, "a", 2, 4)
    backend.zero("a")
    backend.write("a", 7, b"z")
    assert backend.read("b", 0, 8) == b"\0cdef\0\0\0"
    assert backend.read("a", 0, 8) == bytes(7) + b"z"


@pytest.mark.parametrize("piece", [100_003, 20_000_600])
def test_more_is_written_between_reads_than_any_staging_holds(backend, piece):
    data = noise(20_000_600)
    backend.allocate("a", len(data))
    for offset in range(0, len(data), piece):
        backend.write("a", offset, data[offset : offset + piece])
    assert backend.read("a", 0, len(data)) == data


def test_each_run_of_a_step_sees_the_newest_inputs(backend, bundle):
    allocate_buffers(backend, bundle)
    step = backend.prepare(calls_of(bundle, "verify.greedy"))
    for token in (5, 200, 17, 5):
        logits = np.zeros(checkpoints.VOCABULARY, np.float32)
        logits[token] = 1
        backend.write("target.logits", 0, logits.tobytes())
        backend.run(step)
        assert backend.read("verify.result", 0, 8) == integers(0, token)


def test_a_step_runs_exactly_once_and_updates_caches_in_place(backend, bundle):
    """Compacting by one row shifts the rows, so a second execution would show."""
    manifest = read_manifest(bundle)
    name, depth = manifest["models"]["target"]["caches"][0], manifest["tree"]["depth"]
    if f"{name}.new" in manifest["buffers"]:
        pytest.skip("these graphs leave the cache to the loop")
    allocate_buffers(backend, bundle)
    step = backend.prepare(calls_of(bundle, "compact.target"))
    buffer = manifest["buffers"][name]
    dtype = {"fp32": np.float32, "fp16": np.float16}[buffer["dtype"]]
    expected = np.random.default_rng(0).normal(size=buffer["shape"]).astype(dtype)
    backend.write(name, 0, expected.tobytes())
    backend.write("target.sources", 0, integers(*range(3, 3 + depth)))
    backend.write("target.destination", 0, integers(2))
    for _ in range(3):
        backend.run(step)
        expected[:, :, 2 : 2 + depth] = expected[:, :, 3 : 3 + depth].copy()
        assert backend.read(name, 0, expected.nbytes) == expected.tobytes()


def test_a_steps_buffers_keep_the_order_of_their_operations(backend, bundle):
    """A backend may hold a step's small inputs and outputs together, on the host."""
    allocate_buffers(backend, bundle)
    step = backend.prepare(calls_of(bundle, "verify.greedy"))
    backend.prepare(calls_of(bundle, "target"))
    names = ["target.positions", "target.prefix", "target.tokens", "verify.result", "target.paths"]
    held, chance = {name: bytearray(8) for name in names}, np.random.default_rng(0)
    for seed in range(900):
        (one, other), action = chance.permutation(names)[:2].tolist(), chance.integers(20)
        if action < 10:
            offset = 4 * (seed % 2)
            held[one][offset : offset + 4] = noise(4, seed)
            backend.write(one, offset, noise(4, seed))
        elif action == 10 and seed > 100:
            start, end = [(0, 8), (0, 4), (4, 8)][seed % 3]
            held[one][start:end] = held[other][start:end]
            backend.copy(one, start, other, start, end - start)
        elif action == 11:
            held[one][:] = bytes(8)
            backend.zero(one)
        elif action < 14:
            held["verify.result"][:] = bytes(8)  # all is well, and the first token is the best
            backend.run(step)
        assert backend.read(other, 0, 8) == held[other]


def test_loading_ends_with_every_buffer_as_it_was(backend, bundle):
    allocate_buffers(backend, bundle)
    backend.prepare(calls_of(bundle, "target"))
    assert backend.finish_loading() == []
    assert backend.read("target.logits", 0, 64) == bytes(64)
    backend.write("target.logits", 0, noise(64))
    backend.finish_loading()
    assert backend.read("target.logits", 0, 64) == noise(64)


def test_a_file_that_is_no_graph_is_named(backend, bundle, tmp_path):
    allocate_buffers(backend, bundle)
    (call,) = calls_of(bundle, "verify.greedy")
    broken = tmp_path / "broken.bin"
    broken.write_bytes(noise(5000))
    with pytest.raises(BundleError, match=r"broken\.bin"):
        backend.prepare([Call("broken", broken, broken, 0, call.inputs, call.outputs)])


def test_logits_match_transformers_at_every_shape(subject, backend, bundle, target):
    generator = Generator(bundle, backend=backend)
    for length in (1, 7, 150, 7):
        ours, theirs = parity.tree_logits(
            generator, target, reference.random_prompt(length, length)
        )
        np.testing.assert_allclose(ours, theirs, atol=subject.tolerance)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 1.0, "top_k": 1, "verify": "coupled"},
        {"temperature": 1.0, "top_k": 1, "verify": "rejection"},
    ],
    ids=["greedy", "coupled", "rejection"],
)
def test_the_whole_loop_runs_from_any_thread(subject, backend, bundle, target, options):
    generator, prompt = Generator(bundle, backend=backend), reference.random_prompt(140)
    with ThreadPoolExecutor(1) as other:
        result = other.submit(generator.generate, prompt, **options).result()
    rows = reference.logits(target, prompt + result.tokens)[len(prompt) - 1 : -1]
    assert len(result.tokens) == 192 - 140
    assert result.stats.accepted > 10
    assert (rows.max(axis=1) - rows[range(len(rows)), result.tokens]).max() < subject.tolerance
