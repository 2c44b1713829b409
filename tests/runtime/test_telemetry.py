import os
import subprocess
import sys

PROGRAM = """
import os, sys

def watch(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)

sys.addaudithook(watch)
import ssdc_runtime.backends.onnx_runtime
"""


def test_onnx_runtime_is_loaded_with_its_telemetry_off():
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment) == b"1\n"
