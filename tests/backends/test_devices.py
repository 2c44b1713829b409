"""From a host to a device, against the stand-ins: building, checking, loading and refusing."""

import ctypes
import gc
import inspect
import json
import re
import shutil
import sys
import warnings

import numpy as np
import pytest
from click.testing import CliRunner

import ssdc
from ssdc.cli import main
from ssdc.machine import choose_platform
from ssdc.progress import Progress
from ssdc.recipe import Recipe
from ssdc_runtime import BundleError, DeviceError, Generator
from ssdc_runtime.backends.cuda import CudaDevice
from ssdc_runtime.backends.tensorrt import TensorRtBackend
from ssdc_runtime.bundle import read_manifest
from ssdc_runtime.check import cpu_process
from ssdc_runtime.check.comparisons import open_generator
from ssdc_runtime.cli import main as runtime_command
from ssdc_runtime.engines.tensorrt import EngineBuilder
from toys import checkpoints, parity

real_tensorrt = pytest.importorskip("tensorrt_rtx")

from standins import tensorrt as standin  # noqa: E402
from standins.cuda import StandInDriver  # noqa: E402
from standins.machine import install_gpu, remove_gpus  # noqa: E402
from standins.onnx_runtime import StandInOnnxRuntime  # noqa: E402

# TensorRT-RTX, whose builder the stand-in borrows, accepts a timing cache and does not use it.
pytestmark = pytest.mark.filterwarnings("ignore:.*Timing cache operations are no-ops")

ORIN = {"version": "10.3.0", "name": "Orin", "capability": 87}
H100 = {"version": "11.4.0.106", "name": "H100", "capability": 90}


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def finished(tmp_path_factory, target):
    """A bundle exported on a host, and finished on two GPUs with no checkpoint."""
    folder = tmp_path_factory.mktemp("host")
    recipe = checkpoints.write_recipe(folder, target, target, "fp16", speculation={"depth": 3})
    checkpoints.edit_section(recipe, "target", devices=[0, 1])
    with pytest.MonkeyPatch.context() as patch:
        remove_gpus(patch)
        export = command("build", recipe, "--platform", "tensorrt", "-o", folder / "my bundle")
        for program in ("ssdc", "ssdc-runtime"):
            assert f": {program} build '{folder}/my bundle'\n" in export.stderr
        assert not list(folder.glob("*/*.plan"))
        assert "built on its GPU" in command("build", folder / "my bundle").stderr
        bundle = (folder / "my bundle").rename(tmp_path_factory.mktemp("device") / "bundle")
        shutil.rmtree(folder)

        install_gpu(patch, **H100)
        with pytest.raises(BundleError, match=f"have not been built; run `ssdc build {bundle}`"):
            Generator(bundle)
        assert "The check passed on H100" in command("build", bundle).stderr
    return bundle


@pytest.fixture
def bundle(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "bundle")


@pytest.fixture
def built(monkeypatch, finished):
    """The engines that are asked for. They are copied, since `finished` has built them all."""
    names = []

    def build(self, folder, graph, engine):
        names.append(engine.name)
        shutil.copyfile(finished / engine.name, engine)

    monkeypatch.setattr(EngineBuilder, "build", build)
    return names


@pytest.mark.slow
def test_a_step_is_one_graph_launch_and_contexts_share_their_memory(bundle, monkeypatch, target):
    trt = install_gpu(monkeypatch, **H100)
    generator = Generator(bundle, devices={"target.1": 0})
    monkeypatch.delattr(standin.IExecutionContext, "execute_async_v3")  # no round may need it
    first = generator.generate("Hello", max_tokens=30, deterministic=True)
    launches = trt.driver.launches
    assert generator.generate("Hello", max_tokens=30, deterministic=True).tokens == first.tokens
    # The prompt and its token; then for each round three levels of the draft, and the target.
    assert trt.driver.launches - launches == 3 + first.stats.rounds * 2 + first.stats.drafted * 2
    assert len({context._memory for context in trt.contexts} - {None}) == 1

    del generator
    gc.collect()
    assert (trt.driver.allocations, trt.driver.streams, trt.driver.graphs) == ({}, {}, {})


@pytest.mark.parametrize(
    ("options", "uploads", "waits"),
    [
        ({}, 3 + 2, 1 + 1),  # the draft's three levels, and then the target
        ({"temperature": 1, "verify": "rejection"}, 2 * 3 + 2, 1 + 1),
        ({"temperature": 1e-9, "min_tokens": 30}, 2 * 3 + 2, 3 + 1),  # a mask needs the tokens
    ],
)
def test_a_step_takes_one_upload_and_a_model_one_wait(bundle, monkeypatch, options, uploads, waits):
    driver = install_gpu(monkeypatch, **H100).driver
    stream = Generator(bundle, devices={"target.1": 0}).stream("Hello", max_tokens=30, **options)
    session = stream._session
    session.step(), session.step()
    driver.uploads = driver.waits = 0
    assert len(session.step()) == 4
    assert (driver.uploads, driver.waits) == (uploads, waits)


@pytest.mark.parametrize(("draft_device", "streams"), [(None, 1), (0, 2), ("cuda:1", 2)])
def test_ssd_runs_with_the_draft_on_any_gpu(bundle, monkeypatch, draft_device, streams):
    trt = install_gpu(monkeypatch, **H100)
    generator = Generator(bundle, devices={"target.1": 0}, draft_device=draft_device)
    options = {"max_tokens": 30, "mode": "ssd", "deterministic": True, "fallback": "redraft"}
    result = generator.generate("Hello", **options)
    assert result.tokens == parity.on_the_cpu(bundle).generate("Hello", **options).tokens
    assert (len(trt.driver.streams), result.stats.cache_hits > 0) == (streams, True)
    with pytest.raises(ValueError, match=r"built for the platform tensorrt; set `draft\.platform`"):
        Generator(bundle, draft_device="cpu")


@pytest.mark.slow
def test_the_draft_may_be_built_for_the_cpu_beside_a_gpu(monkeypatch, tmp_path, target):
    trt = install_gpu(monkeypatch, **H100)
    recipe = checkpoints.write_recipe(
        tmp_path, target, target, "fp16", platform="tensorrt", speculation={"depth": 3}
    )
    checkpoints.edit_section(recipe, "draft", platform="cpu", precision="fp32")
    assert list(ssdc.plan(recipe)["devices"]) == ["cpu", "0"]
    bundle = ssdc.build(recipe, tmp_path / "bundle")
    kinds = {path.name.split(".")[0] for path in bundle.glob("*.plan")}
    assert kinds == {"target", "verify", "compact"}
    options = {"temperature": 0.5, "verify": "rejection", "seed": 0, "fallback": "redraft"}
    result = Generator(bundle).generate("Hello", max_tokens=30, mode="ssd", **options)
    assert result.acceptance > 0.9
    assert trt.driver.launches > 0


def test_the_calling_thread_stays_on_its_own_gpu(bundle, monkeypatch):
    driver = install_gpu(monkeypatch, **H100 | {"count": 3}).driver
    driver.contexts.append(2)
    generator = Generator(bundle, draft_device=1)
    generator.generate("Hello", max_tokens=9)
    assert driver.contexts == [2]
    del generator
    gc.collect()
    assert (driver.contexts, driver.streams) == ([2], {})


def test_a_draft_moved_to_another_kind_of_gpu_is_sent_to_the_recipe(bundle, monkeypatch):
    driver = install_gpu(monkeypatch, **H100 | {"count": 3}).driver
    driver.others[2] = {"name": "L4", "capability": 89}
    with pytest.raises(BundleError, match=r"H100.*L4.*GPU 2 in the recipe's `draft\.devices`"):
        Generator(bundle, draft_device=2)


@pytest.mark.slow
def test_tensorrt_rtx_compiles_a_kernel_once_on_a_machine(bundle, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def compiled_by_a_process():
        trt = install_gpu(monkeypatch)
        Generator(bundle, backend=TensorRtBackend(trt))
        gc.collect()
        return sorted(trt.compiled)

    graphs = sorted(read_manifest(bundle)["graphs"])
    assert compiled_by_a_process() == graphs
    assert compiled_by_a_process() == []
    (saved,) = tmp_path.glob("ssdc/*.kernels")
    saved.write_bytes(b"damaged")
    assert compiled_by_a_process() == graphs
    monkeypatch.setenv("XDG_CACHE_HOME", str(saved))  # where nothing can be written
    assert compiled_by_a_process() == graphs


def test_a_step_that_cannot_be_captured_still_runs_and_says_so(bundle, monkeypatch):
    install_gpu(monkeypatch, **H100).capturable = False
    with pytest.warns(UserWarning, match="without a CUDA graph"):
        tokens = Generator(bundle).generate("Hello", max_tokens=20).tokens
    assert tokens == parity.on_the_cpu(bundle).generate("Hello", max_tokens=20).tokens


@pytest.mark.parametrize(
    ("machine", "error", "message"),
    [
        ({"version": "10.16.1"}, BundleError, r"11\.4\.0\.106, and this is 10\.16\.1.*ssdc build"),
        ({"name": "Thor", "capability": 110}, BundleError, r"H100 \(SM 9.0\).*Thor.*ssdc build"),
        ({"version": "10.13.2"}, DeviceError, r"10\.15 or later, and found 10\.13\.2.*jetpack6"),
        ({"count": 1}, DeviceError, "no GPU 1; this machine has 1"),
        ({"count": 0}, DeviceError, "needs a GPU.*--platform cpu"),
        ({"memory": 1000}, MemoryError, "out of memory"),
    ],
)
def test_the_wrong_machine_is_refused(bundle, monkeypatch, machine, error, message):
    install_gpu(monkeypatch, **H100 | machine)
    with pytest.raises(error, match=message):
        Generator(bundle)


def test_only_missing_or_foreign_engines_are_built_again(bundle, monkeypatch, built):
    install_gpu(monkeypatch, **H100)
    assert re.search(r"(?s)up to date\n.*The check passed", command("build", bundle).stderr)
    (bundle / "draft.plan").write_bytes(b"short")
    ssdc.build(bundle, check=False)
    assert built == ["draft.plan"]
    install_gpu(monkeypatch, **H100 | {"version": "10.16.1"})
    Generator(ssdc.build(bundle, check=False))
    assert len(built) == 1 + len(read_manifest(bundle)["graphs"])


@pytest.mark.slow
def test_the_runtime_alone_finishes_and_checks_a_bundle(bundle, monkeypatch, built):
    install_gpu(monkeypatch, **H100 | {"version": "10.16.1"})
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "numpy", None)
        refusal = CliRunner().invoke(runtime_command, ["build", str(bundle)])
    assert ("pip install numpy" in refusal.stderr, built) == (True, [])
    result = CliRunner().invoke(runtime_command, ["build", str(bundle)], catch_exceptions=False)
    assert (result.stdout, "The check passed on H100" in result.stderr) == (f"{bundle}\n", True)
    assert len(built) == len(read_manifest(bundle)["graphs"])


def test_an_interrupted_engine_build_resumes(bundle, monkeypatch, built):
    install_gpu(monkeypatch, **H100 | {"version": "10.16.1"})

    def three_then_stop(items, label):
        yield from items[:3]
        raise KeyboardInterrupt

    progress = Progress()
    progress.track = three_then_stop
    with pytest.raises(KeyboardInterrupt):
        ssdc.build(bundle, progress=progress)
    Generator(ssdc.build(bundle, check=False))
    assert sorted(built) == sorted(path.name for path in bundle.glob("*.plan"))


def test_a_device_too_small_is_refused_before_any_engine(bundle, monkeypatch, built):
    install_gpu(monkeypatch, **H100 | {"version": "10.16.1", "memory": 1024})
    with pytest.raises(ssdc.BuildError, match=r"needs \d+ KiB, and H100 has 1 KiB"):
        ssdc.build(bundle)
    assert built == []


def test_a_build_whose_engine_computes_wrong_values_replaces_nothing(bundle, monkeypatch, built):
    def spoil(graph, addresses):
        if graph == "target.0":
            ctypes.memset(addresses["target.hidden.0"], 0, 32)

    install_gpu(monkeypatch, **H100 | {"version": "10.16.1"}).after = spoil
    before = (bundle / "manifest.json").read_bytes()
    with pytest.raises(ssdc.BuildError, match=r"wrong values on H100.*\n.*target: saved logits"):
        ssdc.build(bundle)
    assert (bundle / "manifest.json").read_bytes() == before


def test_the_check_on_a_gpu_compares_its_sampling_graphs(bundle, monkeypatch):
    rows, candidates = read_manifest(bundle)["buffers"]["propose.tokens"]["shape"]

    def spoil(graph, addresses):
        for row in range(0, rows, 2) if graph == "propose.coupled" else ():
            ctypes.memset(addresses["propose.tokens"] + 4 * row * candidates, 0, 4)

    install_gpu(monkeypatch, **H100).after = spoil
    wrong = [line for line in command("check", bundle).stdout.splitlines() if "WRONG" in line]
    assert [line.split()[0] for line in wrong] == ["propose.coupled"]


@pytest.fixture
def no_onnx_runtime(monkeypatch):
    """Neither its module nor its library can be found here. The stand-in has its own already."""
    monkeypatch.setitem(sys.modules, "onnxruntime", None)


@pytest.mark.slow
def test_a_tensorrt_bundle_never_loads_onnx_runtime(bundle, monkeypatch, built, no_onnx_runtime):
    install_gpu(monkeypatch, **H100 | {"version": "10.16.1"})
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*not compared with the CPU")
        assert "The check passed on H100" in command("build", bundle).stderr
    assert command("run", bundle, "Hello", "--max-tokens", 3).exit_code == 0
    remove_gpus(monkeypatch)
    generator, device = open_generator(bundle)
    assert device.startswith("the CPU")
    assert len(generator.generate("Hello", max_tokens=3).tokens) == 3


def test_the_check_outlives_onnx_runtime(bundle, monkeypatch, no_onnx_runtime):
    monkeypatch.setattr(cpu_process, "_PROGRAM", "import os; os.kill(os.getpid(), 9)")
    install_gpu(monkeypatch, **H100)
    with pytest.warns(UserWarning, match="not compared with the CPU.*ended with status -9"):
        assert command("check", bundle).exit_code == 0
    remove_gpus(monkeypatch)
    assert "ended with status -9; `ssdc-runtime doctor`" in command("check", bundle).stderr


@pytest.mark.slow
def test_a_jetpack6_bundle_is_built_and_checked_with_what_tensorrt_10_3_has(
    tmp_path, target, monkeypatch
):
    install_gpu(monkeypatch, **ORIN)
    recipe = checkpoints.write_recipe(tmp_path, target, target, "int8", platform="auto")
    recipe.write_text(recipe.read_text() + "speculation: {depth: 2, nodes: 4}\n")
    result = command("build", recipe, "-o", tmp_path / "bundle", "--json")
    assert json.loads(result.stdout)["platform"] == "jetpack6"
    assert "The check passed on Orin" in result.stderr


def test_fp8_is_refused_by_name_on_a_gpu_without_it(tmp_path, target, monkeypatch):
    install_gpu(monkeypatch, **ORIN)
    monkeypatch.setattr("ssdc_runtime.machine.import_onnx_runtime", lambda: None)
    recipe = checkpoints.write_recipe(tmp_path, target, None, "fp8", platform="cuda")
    assert "fp8 needs SM 8.9, and Orin has SM 8.7" in command("build", recipe).stderr


@pytest.mark.parametrize(
    ("machine", "precision", "note"),
    [
        (H100, None, "tensorrt, because this machine has H100 and tensorrt 11.4"),
        (ORIN, "int4", "jetpack6, because this machine has Orin and tensorrt 10.3"),
        ({"name": "RTX 4090"}, "int8", "rtx, because this machine has RTX 4090 and tensorrt_rtx"),
        (H100 | {"version": None}, None, "cpu, because no platform can use H100"),
        (H100, "fp32", "cpu, because no platform can use H100:\n  target.precision is fp32"),
        (H100 | {"count": 0}, None, "cpu, because there is no usable GPU"),
    ],
)
def test_auto_says_which_platform_and_why(monkeypatch, machine, precision, note):
    install_gpu(monkeypatch, **machine)
    monkeypatch.setattr("onnxruntime.get_available_providers", list)
    progress, notes = Progress(), []
    progress.note = notes.append
    platform = choose_platform(
        "auto", Recipe(target={"model": "m", "precision": precision}), progress
    )
    assert note.startswith(f"{platform.name},")
    assert notes[0].startswith(f"Platform: {note}")


def test_the_cuda_provider_never_falls_back_in_silence(bundle):
    ort = StandInOnnxRuntime(StandInDriver())
    ort.lacks = {"TopK"}
    with pytest.warns(UserWarning, match="TopK will run on the CPU"):
        Generator(bundle, backend=ort.open_backend(0))
    ort.starts = False
    with pytest.raises(DeviceError, match=r"cannot start its CUDA provider.*no libcudnn"):
        Generator(bundle, backend=ort.open_backend(0))


def test_the_stand_ins_keep_to_the_real_signatures():
    for kind in (
        standin.Runtime,
        standin.ICudaEngine,
        standin.IRuntimeCache,
        standin.IRuntimeConfig,
        standin.IExecutionContext,
    ):
        for name, member in vars(kind).items():
            if not name.startswith("_"):
                real = getattr(getattr(real_tensorrt, kind.__name__), name)
                names = list(inspect.signature(member).parameters) if callable(member) else []
                assert all(f"{parameter}: " in real.__doc__ for parameter in names)


@pytest.mark.parametrize(
    ("mistake", "rule"),
    [
        ("unbound", "has no address"),
        ("unaliased", "must be aliased"),
        ("cold", "enqueued once before"),
        ("changed", "after capture"),
    ],
)
def test_the_stand_in_enforces_the_documented_rules(finished, monkeypatch, mistake, rule):
    trt = install_gpu(monkeypatch, **H100)
    device, graph = CudaDevice(), read_manifest(finished)["graphs"]["compact.draft"]
    trt.driver.contexts.append(0)
    engine = trt.Runtime(None).deserialize_cuda_engine(
        np.memmap(finished / graph["engine"], mode="r")
    )
    context = engine.create_execution_context(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
    context.set_device_memory(device.reserve(1 << 16), 1 << 16)
    for name, port in graph["inputs"].items():
        device.allocate(name, 1 << 16)
        context.set_input_shape(name, port["shape"])
        context.set_tensor_address(name, device.address(name))
    for name, port in graph["outputs"].items() if mistake != "unbound" else ():
        apart = mistake == "unaliased"
        context.set_tensor_address(
            name, device.reserve(1 << 16) if apart else device.address(port["buffer"])
        )

    def proceed():
        if mistake != "cold":
            context.execute_async_v3(device.stream)
        device.capture(lambda: context.execute_async_v3(device.stream))
        context.set_tensor_address("draft.sources", device.address("draft.sources"))

    with pytest.raises(AssertionError, match=rule):
        proceed()


def test_a_recipes_memory_does_not_hide_a_smaller_gpu(tmp_path, target, monkeypatch):
    recipe = checkpoints.write_recipe(
        tmp_path, target, None, "fp16", platform="tensorrt", memory="80GB"
    )
    install_gpu(monkeypatch, **H100 | {"memory": 1024})
    with pytest.raises(ssdc.BuildError, match="device that has 1 KiB"):
        ssdc.build(recipe, tmp_path / "bundle")
