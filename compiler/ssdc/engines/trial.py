"""Choosing a form of attention by trying each on the GPU.

TensorRT may crash while it builds a form, or build one that gives wrong values. So each is tried on
one layer's attention, in a child process, and compared with numpy at the longest window.
"""

import json
import math
import pickle
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ssdc.bundle.cache import key_of
from ssdc.bundle.calls import call_of
from ssdc.bundle.program import Program, buffer_bytes
from ssdc.bundle.specification import Specification
from ssdc.decoder.layout import Layout
from ssdc.engines.tensorrt import EngineBuilder
from ssdc.graphs.builder import FLOAT, Graph
from ssdc.models.rope import read_rope
from ssdc.platforms import PLATFORMS, Platform
from ssdc.progress import Progress
from ssdc_runtime import names
from ssdc_runtime.backends import Backend
from ssdc_runtime.backends.cuda import Gpu
from ssdc_runtime.backends.kernel_cache import KernelCacheFile
from ssdc_runtime.backends.onnx_runtime_cuda import OnnxRuntimeCudaBackend, import_onnx_runtime
from ssdc_runtime.backends.tensorrt import TensorRtBackend
from ssdc_runtime.backends.tensorrt_library import import_tensorrt
from ssdc_runtime.bundle import MANIFEST

Verdict = float | str  # a right form's seconds, or what is wrong with it

_GRAPH, _QKV, _ATTENDED = "attention", "attention.qkv", "attention.output"
_TREE, _PASSES_A_CHUNK = 8, 32  # the width of a usual pass, and how many come to each prompt chunk
_MARGINS = {"FLOAT16": 0.02, "BFLOAT16": 0.1}  # of an error's deviation over the values'
_LARGE = 500  # as some models' biases are; their scores overflow fp16
_MOST_SECONDS = 900


def choose_attention(
    spec: Specification, gpus: dict[int, Gpu], progress: Progress
) -> Specification:
    """Give each model its fastest right form, if the recipe leaves it open and the GPU is here."""
    models = dict(spec.models)
    for role, (model, layout) in spec.models.items():
        forms, gpu = layout.platform.attention, gpus.get(spec.placements[role].device)
        if spec.recipe.attention != "auto" or len(forms) < 2 or not gpu or not model.has_caches:
            continue
        verdicts = {form: _remembered(replace(layout, attention=form), gpu) for form in forms}
        right = {form: time for form, time in verdicts.items() if not isinstance(time, str)}
        chosen = min(right, key=right.__getitem__, default=forms[0])
        others = "".join(f"; {form} {why}" for form, why in verdicts.items() if form not in right)
        progress.note(f"Attention of the {role}: {chosen}{others}")
        models[role] = model, replace(layout, attention=chosen)
    return replace(spec, models=models)


def _remembered(layout: Layout, gpu: Gpu) -> Verdict:
    """A right form's time is kept, so that a later or resumed build makes the same choice."""
    layout = replace(layout, role=names.TARGET, slots=1, taps={})
    program = _program(layout)
    key = key_of(program.sketches[_GRAPH].digest, program.graphs[_GRAPH]["profiles"])
    file = KernelCacheFile(f"{key[:16]}.trial", _library(layout.platform).__version__, gpu.name)
    try:
        return float(file.read())
    except ValueError:
        verdict = try_in_child(layout, gpu)
    if not isinstance(verdict, str):
        file.write(repr(verdict).encode())
    return verdict


def try_in_child(layout: Layout, gpu: Gpu) -> Verdict:
    job = pickle.dumps((vars(layout) | {"platform": layout.platform.name}, gpu))
    command = [sys.executable, "-m", __name__]
    try:
        child = subprocess.run(command, input=job, capture_output=True, timeout=_MOST_SECONDS)
    except subprocess.TimeoutExpired:
        return f"did not end in {_MOST_SECONDS} seconds"
    if child.returncode:
        last = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return f"failed with status {child.returncode}: {last}"
    verdict: Verdict = json.loads(child.stdout.splitlines()[-1])
    return verdict


def try_here(layout: Layout, gpu: Gpu) -> Verdict:
    program, library = _program(layout), _library(layout.platform)
    manifest: dict[str, Any] = {"graphs": program.graphs, "buffers": program.buffers}
    graph = program.graphs[_GRAPH]
    with tempfile.TemporaryDirectory() as name:
        program.sketches[_GRAPH].save(folder := Path(name))
        backend: Backend
        if layout.platform.engines:
            graph["engine"] = f"{_GRAPH}.plan"
            builder = EngineBuilder(layout.platform.name, None if layout.platform.portable else gpu)
            builder.build(folder, graph, folder / graph["engine"])
            backend = TensorRtBackend(library, gpu.ordinal)
        else:
            backend = OnnxRuntimeCudaBackend(library, gpu.ordinal)
        (folder / MANIFEST).write_text(json.dumps(manifest))
        for buffer, entry in program.buffers.items():
            backend.allocate(buffer, buffer_bytes(entry))
        steps = [
            (backend.prepare([call_of(folder, manifest, _GRAPH, sizes)]), sizes["width"])
            for sizes in graph["profiles"]
        ]
    seconds = []
    for step, width in steps:
        run = partial(_attend, backend, step, layout, width)
        if not np.isfinite(run(bias=_LARGE)[0]).all():
            return "overflows"
        found, expected = run(bias=0)
        error = float((found[: len(expected)] - expected).std() / expected.std())
        if not error <= _MARGINS[layout.format.dtype.name]:
            return f"is off by {error:.3g} for {width} tokens"
        seconds.append(_time(backend, step))
    return seconds[0] + seconds[-1] / _PASSES_A_CHUNK


def _library(platform: Platform) -> Any:
    return import_tensorrt(platform.name) if platform.engines else import_onnx_runtime()


def _program(layout: Layout) -> Program:
    size = layout.dimensions
    rope = read_rope({"rope_type": "default", "rope_theta": 1e4}, size.head_dim)

    def write(graph: Graph) -> None:
        columns = (size.heads + 2 * size.kv_heads) * size.head_dim
        qkv = graph.input(_QKV, FLOAT, ["width", columns]).cast(layout.format.dtype)
        attended = layout.attending(graph).attention(0, qkv, rope, None).cast(FLOAT)
        graph.output(_ATTENDED, attended, ["width", size.heads * size.head_dim])

    program, widths = Program(), sorted({min(_TREE, layout.chunk), layout.chunk})
    program.add_graph(_GRAPH, layout.role, write, layout.format.opset)
    program.add_steps(_GRAPH, [_GRAPH], [{"width": n, "window": layout.capacity} for n in widths])
    return program


def _attend(
    backend: Backend, step: int, layout: Layout, width: int, bias: float
) -> tuple[NDArray[Any], NDArray[Any]]:
    """A pass at the end of a full cache, and what its first few tokens should give.

    Every position is 0, so nothing is rotated. Each token sees the cache and itself.
    """
    size, caches, chance = layout.dimensions, layout.caches[0], np.random.default_rng(width)
    start, dtype = layout.capacity - width, caches.dtype.numpy()
    old = chance.standard_normal((2, layout.capacity, size.kv_heads, size.head_dim), np.float32)
    new = chance.standard_normal((width, size.heads + 2 * size.kv_heads, size.head_dim), np.float32)
    new[:, : size.heads] *= 3  # so that a few rows matter most, as in a real model
    old[0] += bias
    new[:, : -size.kv_heads] += bias
    old, new = old.astype(dtype), new.astype(dtype).astype(np.float32)
    for name, rows in zip(caches.buffers(0), old, strict=True):
        is_by_head = caches.shape[1:3] == (size.kv_heads, layout.capacity)
        backend.write(name, 0, (rows.swapaxes(0, 1) if is_by_head else rows).tobytes())
    own_rows = np.arange(start, start + width).repeat(layout.tree.depth + 1)
    inputs = {names.START: [start], names.PREFIX: [start] * width, names.PATHS: own_rows}
    for name, values in inputs.items():
        backend.write(name.format(layout.role), 0, np.array(values, np.int32).tobytes())
    backend.write(_QKV, 0, new.tobytes())
    backend.run(step)
    shape = (width, size.heads * size.head_dim)
    found = np.frombuffer(backend.read(_ATTENDED, 0, 4 * math.prod(shape)), np.float32)

    expected, cached = [], old[:, :start].astype(np.float32)
    for token in new[:_TREE]:
        own = token[size.heads :].reshape(2, 1, size.kv_heads, -1)
        keys, values = np.concatenate([cached, own], axis=1).swapaxes(1, 2)
        scores = token[: size.heads].reshape(size.kv_heads, -1, size.head_dim) @ keys.swapaxes(1, 2)
        weights = np.exp((scores - scores.max(axis=2, keepdims=True)) / math.sqrt(size.head_dim))
        expected.append((weights / weights.sum(axis=2, keepdims=True) @ values).ravel())
    return found.reshape(shape), np.array(expected)


def _time(backend: Backend, step: int, runs: int = 20) -> float:
    began = time.perf_counter()
    for _ in range(runs):
        backend.run(step)
    backend.read(_ATTENDED, 0, 4)
    return (time.perf_counter() - began) / runs


if __name__ == "__main__":
    fields, card = pickle.load(sys.stdin.buffer)
    tried = Layout(**fields | {"platform": PLATFORMS[fields["platform"]]})
    print(json.dumps(try_here(tried, card)))
