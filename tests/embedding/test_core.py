"""The C++ library on its own: under sanitizers, and for another processor."""

import os
import platform
import re

import pytest

from toys import checkpoints, native, text


@pytest.fixture(scope="module")
def environment(build, target):
    bundle = build(
        target, checkpoints.blurred(target), slots=2, speculation={"depth": 4, "nodes": 12}
    )
    return os.environ | {"SSDC_TEST_BUNDLE": str(bundle)}


def test_the_cpp_tests_pass_under_address_and_behaviour_sanitizers(environment):
    printed = native.run(native.sanitized_programs() / "ssdc-tests", env=environment)
    assert "Status: SUCCESS" in printed


@pytest.mark.parametrize("kind", ["llama3", "qwen", "llama2", "unknowns"])
def test_damaged_text_tables_and_any_bytes_are_clean_under_the_sanitizers(kind, tmp_path):
    program = native.sanitized_programs() / "ssdc-text-fuzz"
    (tmp_path / "tables").write_bytes(text.compiled(tmp_path, text.KINDS[kind]())[1])
    printed = native.run(program, 200, 0, tmp_path / "tables")
    assert min(map(int, re.findall(r"\d+", printed))) > 10  # the damage left something to run


def test_the_threads_are_clean_under_thread_sanitizer(environment):
    program = native.sanitized_programs("thread", "ssdc-thread-tests") / "ssdc-thread-tests"
    # GCC 12's ThreadSanitizer cannot start where addresses are randomised with many bits.
    printed = native.run("setarch", platform.machine(), "-R", program, env=environment)
    assert "Status: SUCCESS" in printed


@pytest.fixture(scope="module")
def for_arm():
    return native.build_library(
        "aarch64",
        native.CHECKOUT / "tests/embedding/application",
        SSDC_SOURCE=native.CHECKOUT / "runtime",
        CMAKE_SYSTEM_NAME="Linux",
        CMAKE_SYSTEM_PROCESSOR="aarch64",
        CMAKE_CXX_COMPILER="aarch64-linux-gnu-g++",
        CMAKE_CUDA_ARCHITECTURES=87,
        **{f"SSDC_WITH_{sdk}": "OFF" for sdk in ("ONNXRUNTIME", "CUDA", "TENSORRT")},
    )


def test_an_application_cross_compiles_the_core_as_a_subdirectory(for_arm):
    folder, printed = for_arm
    assert "ssdc will look for ONNX Runtime when it runs" in printed
    assert "AArch64" in native.run("readelf", "--file-header", folder / "application")


# An Orin's cores are Cortex-A78, of which the A76 is the nearest that qemu has.
@pytest.mark.parametrize(("core", "path"), [("cortex-a76", "dotprod"), ("cortex-a57", "portable")])
def test_the_kernels_pass_on_emulated_arm_cores(for_arm, core, path):
    printed = native.run("qemu-aarch64", "-cpu", core, for_arm[0] / "kernel-tests")
    assert f"path: {path}" in printed
    assert "Status: SUCCESS" in printed
