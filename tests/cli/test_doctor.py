"""`ssdc doctor` reports on a machine whatever its libraries do."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from ssdc.cli import main
from ssdc.doctor import trial
from ssdc_runtime import child
from ssdc_runtime.doctor import examination
from ssdc_runtime.doctor.report import Report, Trial
from standins.machine import remove_gpus


def doctor(*flags):
    return CliRunner().invoke(main, ["doctor", *flags], catch_exceptions=False)


def statuses(report):
    return {entry["platform"]: entry["status"] for entry in report["trials"]}


@pytest.fixture
def in_this_process(monkeypatch):
    """Which is quicker, and has the stand-ins."""
    monkeypatch.setattr(examination, "call_in_child", lambda call, *given, seconds: call(*given))


def in_each_child(monkeypatch, code):
    program = child._PROGRAM.replace("; from ", f"\n{code}\nfrom ")
    monkeypatch.setattr(child, "_PROGRAM", program)


def test_a_machine_with_no_gpu_passes_on_its_cpu(in_this_process, monkeypatch):
    remove_gpus(monkeypatch)
    result = doctor("--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["passed"]) == (0, True)
    assert {"driver", "gpus", "tensorrt", "onnxruntime", "instruction_set"} < {*report["machine"]}
    assert statuses(report) == {"cpu": "passed"} | dict.fromkeys(
        ("cuda", "rtx", "tensorrt", "jetpack6"), "skipped"
    )


@pytest.mark.parametrize(
    ("driver", "gpus", "status", "verdict"),
    [
        ("580.1", "H100", "skipped", "pass; no platform could be tried on the GPU"),
        ("580.1", "none, because cuInit", "skipped", "pass; no platform could be tried on the GPU"),
        ("580.1", "H100", "passed", "pass"),
        ("none", "none", "skipped", "pass"),
    ],
)
def test_a_gpu_that_was_not_tried_does_not_seem_to_pass(driver, gpus, status, verdict):
    trials = [Trial("cpu", "passed", ""), Trial("tensorrt", status, "")]
    report = Report({"driver": driver, "gpus": gpus}, trials)
    assert report.as_text().splitlines()[-1] == verdict


@pytest.mark.slow
def test_tokens_that_are_not_the_cpus_fail(tmp_path, monkeypatch):
    right = trial.cpu_logits
    monkeypatch.setattr(trial, "cpu_logits", lambda *given: -right(*given))
    found = trial.try_platform("cpu", str(tmp_path))
    assert found["status"] == "failed"
    assert "sd decoding: 24 of 24 tokens are not the CPU's" in found["details"]


def test_a_library_that_is_there_and_cannot_be_imported_fails(tmp_path, monkeypatch):
    pytest.importorskip("tensorrt_rtx")
    from standins.machine import install_gpu

    install_gpu(monkeypatch)
    assert trial.try_platform("tensorrt", "")["status"] == "skipped"
    (tmp_path / "tensorrt.py").write_text("raise ImportError('libnvinfer.so.11 is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tensorrt")
    found = trial.try_platform("tensorrt", "")
    assert (found["status"], "libnvinfer" in found["summary"]) == ("failed", True)


def test_every_child_may_crash_and_there_is_still_a_report(monkeypatch):
    last = f"{Path.home()}/lib.so is damaged"
    in_each_child(monkeypatch, f"import os; print({last!r}); os.kill(os.getpid(), 9)")
    result = doctor()
    assert result.exit_code == 1
    assert "onnxruntime      not known, because it crashed" in result.stdout
    assert result.stdout.count("failed  it crashed") == 5
    assert "    ~/lib.so is damaged" in result.stdout


def test_a_child_that_hangs_is_ended(monkeypatch):
    in_each_child(monkeypatch, "import time; time.sleep(60)")
    with pytest.raises(child.ChildError, match=r"did not end within 0\.1 s"):
        child.call_in_child(time.time, seconds=0.1)


@pytest.mark.slow
def test_importing_the_commands_loads_no_onnx_runtime():
    program = "import ssdc.cli; assert 'onnxruntime' not in open('/proc/self/maps').read()"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.slow
def test_a_childs_error_is_in_its_log():
    with pytest.raises(child.ChildError, match="ended with status 1") as caught:
        child.call_in_child(os.listdir, "no such folder", seconds=60)
    assert caught.value.log[-1].startswith("FileNotFoundError")


@pytest.mark.slow
def test_an_orin_is_tried_with_no_torch_and_no_network(monkeypatch):
    pytest.importorskip("tensorrt_rtx")
    machine = """
import pytest, socket, standins.machine
sys.modules["torch"] = socket.socket.connect = socket.getaddrinfo = None
standins.machine.install_gpu(pytest.MonkeyPatch(), "10.3.0", name="Orin", capability=87, count=1)
"""
    in_each_child(monkeypatch, machine)
    result = doctor("--json")
    report = json.loads(result.stdout)
    assert statuses(report) == {"cpu": "passed", "jetpack6": "passed"} | dict.fromkeys(
        ("cuda", "rtx", "tensorrt"), "skipped"
    ), report["trials"]
    assert "Attention of the target: primitives" in report["trials"][-1]["details"]
    assert report["machine"]["gpus"].startswith("Orin (SM 8.7")
    assert (report["machine"]["tensorrt"], result.exit_code) == ("10.3.0", 0)
