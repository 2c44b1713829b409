"""Each extra installs what the docs promise on each machine, and the runtime asks for the same."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from ssdc_runtime import DeviceError
from ssdc_runtime.backends import onnx_runtime_cuda
from ssdc_runtime.backends.tensorrt_library import LIBRARIES

tomllib = pytest.importorskip("tomllib")

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
MACHINES = {  # the processor, the kernel's release, and Python
    "server": ("x86_64", "6.8.0-60-generic", "3.12"),
    "older server": ("x86_64", "5.15.0-91-generic", "3.10"),
    "GH200": ("aarch64", "6.8.0-1029-nvidia-64k", "3.12"),
    "older GH200": ("aarch64", "6.2.0-1015-nvidia-64k", "3.10"),
    "JetPack 6": ("aarch64", "5.15.148-tegra", "3.10"),
    "JetPack 7": ("aarch64", "6.8.12-tegra", "3.12"),
}


def requirements(extra):
    return [*map(Requirement, PROJECT["optional-dependencies"][extra])]


@pytest.mark.parametrize(
    ("extra", "left_out"),
    [
        ("tensorrt", {"JetPack 6", "JetPack 7"}),
        ("rtx", set()),
        ("jetpack6", set(MACHINES)),
        ("cuda", {"older server", "older GH200", "JetPack 6"}),
    ],
)
def test_an_extra_installs_its_library_wherever_there_is_a_wheel_for_it(extra, left_out):
    for name, values in MACHINES.items():
        keys = ("platform_machine", "platform_release", "python_version")
        machine = dict(zip(keys, values, strict=True))
        wanted = [r for r in requirements(extra) if not r.marker or r.marker.evaluate(machine)]
        assert bool(wanted) == (name not in left_out), name


def test_the_runtime_asks_for_the_versions_that_the_extras_install():
    oldest = {name: LIBRARIES[name].oldest for name in ("tensorrt", "rtx")}
    for extra, version in (oldest | {"cuda": onnx_runtime_cuda.OLDEST}).items():
        assert [str(r.specifier) for r in requirements(extra)] == [">={}.{}".format(*version)]
    assert '>= "{}.{}"'.format(*onnx_runtime_cuda.OLDEST_PYTHON) in str(requirements("cuda")[0])


def test_python_3_10_can_install_onnx_runtime():
    (wanted,) = (r for r in map(Requirement, PROJECT["dependencies"]) if r.name == "onnxruntime")
    assert "1.23.2" in wanted.specifier  # its last wheel for that Python


@pytest.mark.parametrize(
    ("python", "version", "message"),
    [
        ((3, 10), "1.23.2", "1.32 or later, which needs Python 3.11"),
        ((3, 12), "1.30.0", r"found 1\.30\.0; run .*onnxruntime-gpu\[cuda,cudnn\]>=1\.32"),
        ((3, 12), "1.32.0", None),
    ],
)
def test_an_old_cuda_provider_is_refused_with_advice(monkeypatch, python, version, message):
    providers = ["CUDAExecutionProvider"]
    ort = SimpleNamespace(__version__=version, get_available_providers=lambda: providers)
    monkeypatch.setitem(sys.modules, "onnxruntime", ort)
    monkeypatch.setattr(onnx_runtime_cuda, "_has_provider_library", lambda: True)
    monkeypatch.setattr(onnx_runtime_cuda, "sys", SimpleNamespace(version_info=python))
    if message:
        with pytest.raises(DeviceError, match=message):
            onnx_runtime_cuda.import_onnx_runtime()
    else:
        assert onnx_runtime_cuda.import_onnx_runtime() is ort
