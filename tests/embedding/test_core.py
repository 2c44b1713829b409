"""The C++ library on its own: under sanitizers, and for another processor."""

import os

from toys import native


def test_the_cpp_tests_pass_under_sanitizers(toy_bundle):
    programs = native.sanitized_programs()
    bundle = toy_bundle("partial", "tree")
    printed = native.run(
        programs / "ssdc-tests", env=os.environ | {"SSDC_TEST_BUNDLE": str(bundle)}
    )
    assert "Status: SUCCESS" in printed


def test_an_application_cross_compiles_the_core_as_a_subdirectory():
    folder, printed = native.build_library(
        "aarch64",
        native.CHECKOUT / "tests/embedding/application",
        SSDC_SOURCE=native.CHECKOUT / "runtime",
        CMAKE_SYSTEM_NAME="Linux",
        CMAKE_SYSTEM_PROCESSOR="aarch64",
        CMAKE_CXX_COMPILER="aarch64-linux-gnu-g++",
        CMAKE_CUDA_ARCHITECTURES=87,
        **{f"SSDC_WITH_{sdk}": "OFF" for sdk in ("ONNXRUNTIME", "CUDA", "TENSORRT")},
    )
    assert "ssdc has no ONNX Runtime backend" in printed
    assert "AArch64" in native.run("readelf", "--file-header", folder / "application")
