"""What a machine has. A function here that loads a driver or a library is for a child process."""

import ctypes
import importlib
import importlib.metadata
import os
import platform
import re
from contextlib import suppress
from itertools import count
from pathlib import Path

from ssdc_runtime import DeviceError, _core
from ssdc_runtime.backends.cuda import Driver
from ssdc_runtime.backends.onnx_runtime import carried_library
from ssdc_runtime.installation import installed_version
from ssdc_runtime.machine import host_memory
from ssdc_runtime.sizes import readable_size

_KERNEL_DRIVER = Path("/proc/driver/nvidia/version")
_JETSON_RELEASE = Path("/etc/nv_tegra_release")


def describe_host() -> dict[str, str]:
    try:
        used = _core.chosen_cpu_path()
    except ValueError as error:  # of SSDC_CPU
        used = f"none, because {error}"
    memory = host_memory()
    return {
        "ssdc": installed_version(),
        "python": platform.python_version(),
        "system": platform.platform(),
        "memory": f"{readable_size(memory)} with swap" if memory else "not known",
        "cpu": f"{platform.machine()}, {os.cpu_count()} cores",
        "instruction_set": f"{used} (it has {', '.join(_core.usable_cpu_paths())})",
    }


def describe_gpus() -> dict[str, str]:
    cards = []
    try:
        driver = Driver()
        with suppress(DeviceError):  # past the last
            for gpu in map(driver.gpu, count()):
                capability = f"SM {gpu.capability / 10:.1f}"
                cards.append(f"{gpu.name} ({capability}, {readable_size(gpu.memory)})")
    except DeviceError as error:
        cards = [f"none, because {error}"]
    return {"driver": _describe_driver(), "gpus": "; ".join(cards) or "none"}


def _describe_driver() -> str:
    parts = []
    with suppress(OSError):
        parts += re.findall(r"\b\d{3,}\.[\d.]+", _KERNEL_DRIVER.read_text())[:1]
    with suppress(OSError):
        version = ctypes.c_int()
        if ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version)) == 0:
            parts.append(f"CUDA {version.value // 1000}.{version.value % 1000 // 10}")
    with suppress(OSError):
        if found := re.search(r"R(\d+).*REVISION: ([\d.]+)", _JETSON_RELEASE.read_text()):
            parts.append(f"Jetson Linux {found[1]}.{found[2]}")
    return ", ".join(parts) or "none"


def describe_library(module: str) -> dict[str, str]:
    try:
        library = importlib.import_module(module)
    except ImportError as error:
        if error.name == module == "onnxruntime" and (carried := carried_library()):
            return {module: f"{carried.name} (CPU only, carried by ssdc-runtime)"}
        return {module: "none" if error.name == module else f"cannot be imported: {error}"}
    if module != "onnxruntime":
        return {module: library.__version__}
    return {module: f"{library.__version__} ({', '.join(library.get_available_providers())})"}
