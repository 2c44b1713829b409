"""In a child process: one matrix product on a platform's backend, by an engine if it has them."""

import json
import random
from array import array
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ssdc_runtime import DeviceError
from ssdc_runtime.backends import Backend
from ssdc_runtime.backends.calls import call_of
from ssdc_runtime.backends.onnx_runtime import OnnxRuntimeBackend
from ssdc_runtime.backends.onnx_runtime_cuda import OnnxRuntimeCudaBackend, import_onnx_runtime
from ssdc_runtime.backends.tensorrt import TensorRtBackend
from ssdc_runtime.backends.tensorrt_library import LIBRARIES, import_tensorrt
from ssdc_runtime.bundle import MANIFEST, buffer_bytes
from ssdc_runtime.doctor.product import INPUTS, OUTPUT, multiplied, product_graph
from ssdc_runtime.doctor.report import Trial
from ssdc_runtime.engines.builders import open_builders
from ssdc_runtime.machine import require_gpus
from ssdc_runtime.placements import PLATFORMS, Placement

_SIZE = 16


def find_obstacle(platform: str) -> Trial | None:
    """The trial's result, if this machine cannot even begin it."""
    try:
        require_gpus({platform: Placement(PLATFORMS[platform], 0)})
    except DeviceError as error:
        cause, absent = error.__cause__, {library.module for library in LIBRARIES.values()}
        is_broken = isinstance(cause, ImportError) and cause.name not in absent
        return Trial(platform, "failed" if is_broken else "skipped", str(error))
    return None


def try_platform(platform: str, folder: str) -> dict[str, Any]:
    """An `Attempt`. Its values are small whole numbers, so any device's sums are exact."""
    if obstacle := find_obstacle(platform):
        return asdict(obstacle)
    backend, step = _load(platform, Path(folder))
    chance = random.Random(0)
    left, right = (array("f", chance.choices(range(-8, 9), k=_SIZE**2)) for _ in INPUTS)
    for name, values in zip(INPUTS, (left, right), strict=True):
        backend.write(name, 0, values.tobytes())
    backend.run(step)
    found = array("f", backend.read(OUTPUT, 0, 4 * _SIZE**2))
    same = sum(a == b for a, b in zip(found, multiplied(left, right, _SIZE), strict=True))
    summary = f"{same} of {len(found)} values of a matrix product are right"
    return asdict(Trial(platform, "passed" if same == len(found) else "failed", summary))


def _load(platform: str, folder: Path) -> tuple[Backend, int]:
    buffer = {"dtype": "fp32", "shape": [_SIZE, _SIZE]}
    ports = {name: {"buffer": name, "shape": buffer["shape"]} for name in (*INPUTS, OUTPUT)}
    graph: dict[str, Any] = {
        "onnx": "product.onnx",
        "inputs": {name: ports[name] for name in INPUTS},
        "outputs": {OUTPUT: ports[OUTPUT]},
        "profiles": [{}],
    }
    (folder / graph["onnx"]).write_bytes(product_graph(_SIZE))
    placements = {platform: Placement(PLATFORMS[platform], 0)}
    backend: Backend
    if builders := open_builders(placements, require_gpus(placements)):
        graph["engine"] = "product.plan"
        builders[platform].build(folder, graph, folder / graph["engine"])
        backend = TensorRtBackend(import_tensorrt(platform))
    elif PLATFORMS[platform].gpu:
        backend = OnnxRuntimeCudaBackend(import_onnx_runtime())
    else:
        backend = OnnxRuntimeBackend()
    for name in ports:
        backend.allocate(name, buffer_bytes(buffer))
    manifest = {"graphs": {OUTPUT: graph}, "buffers": dict.fromkeys(ports, buffer)}
    (folder / MANIFEST).write_text(json.dumps(manifest))
    return backend, backend.prepare([call_of(folder, manifest, OUTPUT, {})])
