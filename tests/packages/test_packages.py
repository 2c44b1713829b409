"""What scripts/package has built, as its users get it. `scripts/package --test` runs these."""

import json
import os
import platform
import re
import shutil
import subprocess
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import httpx2
import pytest

from ssdc_runtime import Generator
from ssdc_runtime.installation import installed_version
from toys import checkpoints, native

if "SSDC_PACKAGE_BUILD" not in os.environ:
    pytest.skip("scripts/package --test runs these", allow_module_level=True)

BUILD = Path(os.environ["SSDC_PACKAGE_BUILD"])
DIST = BUILD.parents[2] / "dist"
PYTHON = BUILD / "tools/bin/python"
PIP = (PYTHON, "-m", "pip", "--quiet", "--disable-pip-version-check")
PROCESSORS = os.environ["SSDC_PACKAGE_PROCESSORS"].split()
TEXT = "Once upon a time"
# qemu shows a program the host's description of its cores, and ONNX Runtime 1.32 for Arm crashes
# on an x86's as it loads. These files describe one Cortex-A76 in its place.
ARM_CORE = {
    "proc/cpuinfo": "processor\t: 0\nFeatures\t: fp asimd asimddp\nCPU implementer\t: 0x41\n"
    "CPU architecture: 8\nCPU variant\t: 0x4\nCPU part\t: 0xd0b\nCPU revision\t: 1\n\n",
    "sys/devices/system/cpu/possible": "0\n",
    "sys/devices/system/cpu/present": "0\n",
    "sys/devices/system/cpu/cpu0/topology/cluster_cpus_list": "0\n",
    "sys/devices/system/cpu/cpu0/cache/index2/shared_cpu_list": "0\n",
}


@dataclass(frozen=True)
class Machine:
    processor: str

    @property
    def is_emulated(self):
        return self.processor != platform.machine()

    @property
    def compiler(self):
        return f"{self.processor}-linux-gnu-g++" if self.is_emulated else "g++"

    def run(self, *command, **settings):
        if not self.is_emulated:
            return native.run(*command, **settings)
        with tempfile.TemporaryDirectory() as root:  # whose files qemu prefers to the host's
            emulator = [f"qemu-{self.processor}", "-L", root]
            for folder in Path(f"/usr/{self.processor}-linux-gnu").glob("lib*"):
                Path(root, folder.name).symlink_to(folder)
            if self.processor == "aarch64":
                emulator += ["-cpu", "cortex-a76"]  # the nearest to an Orin's
                for name, content in ARM_CORE.items():
                    Path(root, name).parent.mkdir(parents=True, exist_ok=True)
                    Path(root, name).write_text(content)
            return native.run(*emulator, *command, **settings)

    def wheel(self, name):
        tag = BUILD.name.replace("python", "cp").replace(".", "")
        return DIST / f"{name}-{installed_version()}-{tag}-{tag}-linux_{self.processor}.whl"


@pytest.fixture(scope="module", params=PROCESSORS)
def machine(request):
    return Machine(request.param)


@pytest.fixture(scope="module")
def bundle(build, target):
    speculation = {"depth": 4, "nodes": 12}
    return build(target, checkpoints.blurred(target), slots=2, speculation=speculation)


@pytest.fixture(scope="module")
def expected(bundle):
    return Generator(bundle).generate(TEXT, max_tokens=20)


@pytest.fixture(scope="module")
def prefix(machine, tmp_path_factory):
    name = f"ssdc-{installed_version()}-linux-{machine.processor}"
    shutil.unpack_archive(DIST / f"{name}.tar.gz", folder := tmp_path_factory.mktemp("unpacked"))
    return folder / name


def answers_alike(machine, program, bundle, expected):
    flags = "--prompt", TEXT, "--max-tokens", 20
    return machine.run(program, bundle, *flags).splitlines() == f"{expected.text}\n".splitlines()


def test_the_example_needs_nothing_but_the_package(machine, prefix, bundle, expected):
    assert answers_alike(machine, prefix / "bin/ssdc-generate", bundle, expected)
    assert (prefix / "lib/libssdc.so").stat().st_size < 4_000_000
    assert (prefix / "lib/ssdc/ThirdPartyNotices.txt").exists()


@pytest.mark.parametrize("tool", ["cmake", "pkg-config"])
def test_a_project_builds_against_the_package(machine, prefix, bundle, expected, tmp_path, tool):
    shutil.copy(native.CHECKOUT / "runtime/examples/generate.cpp", tmp_path / "main.cpp")
    if tool == "cmake":
        (tmp_path / "CMakeLists.txt").write_text(native.documented("cmake"))
        native.cmake(
            tmp_path, tmp_path, CMAKE_PREFIX_PATH=prefix, CMAKE_CXX_COMPILER=machine.compiler
        )
    else:
        flags = native.pkg_config(prefix)
        native.run(machine.compiler, "-std=c++17", "main.cpp", *flags, "-o", "app", cwd=tmp_path)
    assert answers_alike(machine, tmp_path / "app", bundle, expected)


@pytest.mark.skipif("aarch64" not in PROCESSORS, reason="scripts/test runs them on x86-64")
def test_the_cpp_tests_pass_on_aarch64(bundle):
    (library,) = (BUILD / "aarch64/carried").glob("onnxruntime/capi/libonnxruntime.*")
    names = {"SSDC_TEST_BUNDLE": str(bundle), "SSDC_ONNXRUNTIME_LIBRARY": str(library)}
    program = BUILD / "aarch64/library/tests/ssdc-tests"
    slow = "--test-case-exclude=any field may hold anything"  # minutes under an emulator
    printed = Machine("aarch64").run(program, slow, env=os.environ | names)
    assert "Status: SUCCESS" in printed


def test_the_wheels_hold_the_same_runtime_and_nothing_stray(machine):
    def files(name):
        with zipfile.ZipFile(machine.wheel(name)) as wheel:
            return {f.filename: f.CRC for f in wheel.infolist() if ".dist-info/" not in f.filename}

    whole, alone = files("ssdc"), files("ssdc_runtime")
    assert {name.split("/")[0] for name in whole} == {"ssdc", "ssdc_runtime"}
    shared = {name: crc for name, crc in whole.items() if name.startswith("ssdc_runtime/")}
    assert shared == {name: crc for name, crc in alone.items() if "/onnxruntime/" not in name}
    (core,) = (name for name in alone if name.endswith(".so"))
    assert machine.processor in core


def test_the_runtimes_wheel_runs_under_emulation(machine, bundle, expected, tmp_path):
    if not machine.is_emulated:
        pytest.skip("it runs in an environment of its own, below")
    tags = [
        f"--platform={kind}_{machine.processor}"
        for kind in ("linux", "manylinux2014", "manylinux_2_28", "manylinux_2_31")
    ]
    wheel = machine.wheel("ssdc_runtime")
    native.run(*PIP, "install", "--only-binary=:all:", *tags, "--target", tmp_path, wheel)
    python = BUILD / machine.processor / "python/bin/python"
    flags = "--raw", "--max-tokens", 20, "--json"
    printed = machine.run(python, "-m", "ssdc_runtime", "run", bundle, TEXT, *flags, cwd=tmp_path)
    assert json.loads(printed)["tokens"] == expected.tokens


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """A new environment with the runtime alone."""
    if platform.machine() not in PROCESSORS:
        pytest.skip("no wheel was built for this machine")
    native.run(PYTHON, "-m", "venv", folder := tmp_path_factory.mktemp("alone"))
    native.run(folder / "bin/pip", "install", Machine(platform.machine()).wheel("ssdc_runtime"))
    return folder


def test_the_runtime_alone_is_under_150_mb(alone):
    assert int(native.run("du", "--summarize", "--block-size=1", alone).split()[0]) < 150_000_000
    listed = json.loads(native.run(alone / "bin/pip", "list", "--format=json"))
    assert not {"ssdc", "onnx", "transformers", "matplotlib"} & {entry["name"] for entry in listed}


def test_the_runtime_alone_runs_and_serves_once_it_has_its_extra(alone, bundle, expected):
    command = alone / "bin/ssdc-runtime"
    run = command, "run", bundle, TEXT, "--raw", "--max-tokens", 20, "--json"
    assert json.loads(native.run(*run))["tokens"] == expected.tokens
    held = native.run(*run, "--regex", "[ab]{5}", "--stop-token-ids", 0)
    assert re.fullmatch("[ab]{5}", json.loads(held)["text"])
    report = json.loads(native.run(command, "doctor", "--json"))
    assert "carried" in report["machine"]["onnxruntime"]
    assert report["trials"][0]["status"] == "passed"
    assert native.run(command, "build", bundle) == f"{bundle}\n"

    refused = subprocess.run([command, "serve", bundle], capture_output=True, text=True)
    assert 'pip install "./runtime[serve]"' in refused.stderr
    native.run(
        alone / "bin/pip", "install", f"{Machine(platform.machine()).wheel('ssdc_runtime')}[serve]"
    )
    serve = [command, "serve", bundle, "--port", "0"]
    with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stderr.readline().split()[-1]
            body = {"prompt": TEXT, "max_tokens": 20, "temperature": 0}
            reply = httpx2.post(f"{url}/completions", json=body, timeout=60).json()
        finally:
            server.terminate()
    assert reply["choices"][0]["text"] == expected.text
