"""Converting for OpenVINO. Its exporter caps transformers, so it has an environment to itself."""

import sys
from importlib.metadata import version
from pathlib import Path

from peers.peer import checkpoint, run_logged

_EXPORTER = "optimum-intel==2.2.0"
# What that requires, less torchvision, which is for images and has no build for every torch.
_REQUIRED = ("optimum~=2.3.0", "transformers<5.6", "huggingface-hub<1.22", "nncf>=3.3", "requests")
_AS_OURS = ("torch", "openvino", "openvino-tokenizers")


def export(work: Path, name: str, flags: str, output: Path) -> None:
    if output.exists():
        return
    part = output.with_suffix(".part")
    command = (_install(work), "export", "openvino", "--task", "text-generation-with-past")
    run_logged(work, *command, "--model", checkpoint(name), *flags.split(), part)
    part.rename(output)


def _install(work: Path) -> Path:
    programs = work / "openvino-exporter/bin"
    if not (done := programs.parent / _EXPORTER).exists():
        run_logged(work, sys.executable, "-m", "venv", programs.parent)
        pins = (f"{name}=={version(name).partition('+')[0]}" for name in _AS_OURS)
        run_logged(work, programs / "pip", "install", *pins, *_REQUIRED)
        run_logged(work, programs / "pip", "install", "--no-deps", _EXPORTER)
        done.touch()
    return programs / "optimum-cli"
