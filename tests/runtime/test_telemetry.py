import os
import subprocess
import sys

PROGRAM = """
import os
from ssdc_runtime.backends.onnx_runtime import OnnxRuntimeBackend

assert "onnxruntime" not in open("/proc/self/maps").read()
print(os.environ.get("ORT_DISABLE_TELEMETRY"))
"""


def test_onnx_runtime_is_loaded_with_its_telemetry_off():
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment) == b"1\n"
