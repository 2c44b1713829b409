"""Builds of the C++ library, and its backends as Python sees them.

They need ONNX Runtime's C++ SDK at SSDC_ONNXRUNTIME_ROOT. Without that, their tests are skipped.
"""

import json
import os
import re
import shlex
import subprocess
import tempfile
import weakref
from functools import cache
from pathlib import Path

import pytest
from filelock import FileLock

from ssdc_runtime import BundleError
from ssdc_runtime._core import Call

CHECKOUT = Path(__file__).parents[2]
_BUILDS = CHECKOUT / "build" / "native"  # kept between runs, which are then incremental
_SANITIZE = "-O0 -g1 -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS"  # optimising takes minutes


def run(*command, **settings):
    """The standard output of a command that must succeed."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **settings)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def require_sdk():
    if not os.environ.get("SSDC_ONNXRUNTIME_ROOT"):
        pytest.skip("SSDC_ONNXRUNTIME_ROOT is not set")


def cmake(source, folder, target="all", **definitions):
    """Configure and build. Returns what configuring printed."""
    flags = [f"-D{name}={value}" for name, value in definitions.items()]
    printed = run("cmake", "-S", source, "-B", folder, *flags)
    run("cmake", "--build", folder, "--target", target, "--parallel", min(os.cpu_count(), 8))
    return printed


def pkg_config(prefix):
    """The flags that compile and link a program with the installation at `prefix`."""
    environment = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    return shlex.split(run("pkg-config", "--cflags", "--libs", "ssdc", env=environment))


def documented(language, page="embedding"):
    """The first example in that language."""
    text = (CHECKOUT / "docs" / f"{page}.md").read_text()
    return re.search(f"```{language}\n(.*?)```", text, re.DOTALL)[1]


def build_library(name, source=CHECKOUT / "runtime", **definitions):
    """The build folder, and what configuring printed."""
    require_sdk()
    roots = {
        variable: os.environ[variable]
        for variable in ("SSDC_ONNXRUNTIME_ROOT", "SSDC_CUDA_ROOT", "SSDC_TENSORRT_ROOT")
        if variable in os.environ
    }
    roots.setdefault("SSDC_CUDA_ROOT", roots["SSDC_ONNXRUNTIME_ROOT"])  # as .ci/sdks has them
    folder = _BUILDS / name
    with FileLock(_BUILDS / f"{name}.lock"):  # the test processes share the builds
        return folder, cmake(source, folder, SSDC_WARNINGS_AS_ERRORS="ON", **roots, **definitions)


@cache
def sanitized_programs(sanitizers="address,undefined", target="all"):
    """The folder of runtime/tests' programs."""
    folder, _ = build_library(
        sanitizers.replace(",", "-"),
        target=target,
        CMAKE_BUILD_TYPE="None",
        CMAKE_CXX_FLAGS=f"{_SANITIZE} -fsanitize={sanitizers}",
        SSDC_KERNEL_OPTIMISATION="-O1",
        SSDC_BUILD_TESTS="ON",
        SSDC_BUILD_EXAMPLES="OFF",
        SSDC_WITH_TENSORRT="OFF",
    )
    return folder / "tests"


class NativeBackend:
    """Forwards to runtime/tests/backend_pipe.cpp.

    It is another process because Python has loaded an ONNX Runtime and a libstdc++ of its own.
    """

    def __init__(self, platform):
        self._process = subprocess.Popen(
            [sanitized_programs() / "ssdc-backend-pipe", platform],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        weakref.finalize(self, self._process.communicate)

    def allocate(self, buffer, size):
        self._ask("allocate", buffer, size)

    def prepare(self, calls):
        return self._ask("prepare", [_fields(call) for call in calls])

    def finish_loading(self):
        return self._ask("finish_loading")

    def write(self, buffer, offset, data):
        self._ask("write", buffer, offset, len(data), data=data)

    def read(self, buffer, offset, size):
        self._ask("read", buffer, offset, size)
        return self._process.stdout.read(size)

    def copy(self, to, to_offset, source, source_offset, size):
        self._ask("copy", to, to_offset, source, source_offset, size)

    def zero(self, buffer):
        self._ask("zero", buffer)

    def run(self, step):
        self._ask("run", step)

    def _ask(self, *request, data=b""):
        self._process.stdin.write(json.dumps(request).encode() + b"\n" + data)
        self._process.stdin.flush()
        line = self._process.stdout.readline()
        assert line, "the native backend died; its reason is on stderr"
        reply = json.loads(line)
        if "bundle_error" in reply:
            raise BundleError(reply["bundle_error"])
        return reply["result"]


class SimulatedTensorRt(NativeBackend):
    """The TensorRT backend on runtime/tests/simulated_gpu, whose plans name ONNX files."""

    def __init__(self):
        super().__init__("simulated")
        self._plans = tempfile.TemporaryDirectory()

    def prepare(self, calls):
        return super().prepare([self._planned(call) for call in calls])

    def _planned(self, call):
        plan = Path(self._plans.name, f"{call.onnx.name}.plan")
        plan.write_text(str(call.onnx))
        return Call(call.graph, call.onnx, plan, call.profile, call.inputs, call.outputs)


def _fields(call):
    inputs, outputs = (
        [[port.tensor, port.buffer, port.dtype.name, port.shape] for port in ports]
        for ports in (call.inputs, call.outputs)
    )
    files = str(call.onnx), str(call.engine or "")
    return [call.graph, *files, call.profile, inputs, outputs, call.own_kernels]
