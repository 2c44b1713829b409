"""Choosing a form of attention by trying each on the GPU.

TensorRT may crash while it builds a form, or build one that gives wrong values. So each is tried on
one layer's attention, in a child process, and compared with numpy at the longest window.
"""

import json
import math
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ssdc.bundle.program import Program
from ssdc.bundle.specification import Specification
from ssdc.decoder.layout import Layout
from ssdc.errors import BuildError, listing
from ssdc.graphs.builder import FLOAT, Graph
from ssdc.graphs.limits import TreeLimits
from ssdc.models.family import Dimensions
from ssdc.models.rope import read_rope
from ssdc.platforms import PLATFORMS, Platform
from ssdc.progress import Progress
from ssdc_runtime import names
from ssdc_runtime.backends import Backend
from ssdc_runtime.backends.calls import call_of
from ssdc_runtime.backends.cuda import Gpu
from ssdc_runtime.backends.kernel_cache import KernelCacheFile
from ssdc_runtime.backends.onnx_runtime_cuda import OnnxRuntimeCudaBackend, import_onnx_runtime
from ssdc_runtime.backends.tensorrt import TensorRtBackend
from ssdc_runtime.backends.tensorrt_library import import_tensorrt
from ssdc_runtime.bundle import MANIFEST, buffer_bytes
from ssdc_runtime.child import ChildError, call_in_child
from ssdc_runtime.engines.tensorrt import EngineBuilder
from ssdc_runtime.placements import bundle_placements
from ssdc_runtime.store.cache import key_of

Verdict = float | str  # a right form's seconds, or what is wrong with it
NOTE = "Attention of the"  # how the note of a choice begins

_GRAPH, _QKV, _ATTENDED = "attention", "attention.qkv", "attention.output"
_TREE, _PASSES_A_CHUNK = 8, 32  # the width of a usual pass, and how many come to each prompt chunk
_MARGINS = {"FLOAT16": 0.02, "BFLOAT16": 0.1}  # of an error's deviation over the values'
_INT8_MARGIN = 0.03  # more for such a cache, since the expected values are from unrounded rows
_LARGE = 500  # as some models' biases are; their scores overflow fp16
_MOST_SECONDS = 900
_PLAIN_FIELDS = ("role", "precision", "context", "chunk", "attention", "cache")  # of a layout


def choose_attention(
    spec: Specification, gpus: dict[int, Gpu], check: bool, progress: Progress
) -> Specification:
    """If its GPU is here, give each model the fastest right form of those that the recipe allows.

    With `check`, a model that has no right form stops the build.
    """
    models, is_open = dict(spec.models), spec.recipe.attention == "auto"
    for role, (model, layout) in spec.models.items():
        gpu = gpus.get(spec.placements[role].device)
        if gpu and layout.attention and model.has_caches and (is_open or check):
            forms = layout.platform.attention if is_open else (layout.attention,)
            form = _fastest_right(layout, forms, gpu, check, progress)
            models[role] = model, replace(layout, attention=form)
    return replace(spec, models=models)


def describe_trials(spec: Specification) -> dict[str, Any]:
    """What `try_exported` needs in a manifest, as `built.trials`."""
    return {
        role: _describe(layout)
        for role, (model, layout) in spec.models.items()
        if layout.attention and model.has_caches
    }


def try_exported(manifest: dict[str, Any], gpus: dict[int, Gpu], progress: Progress) -> None:
    """Stop unless an exported bundle's forms are right here. Another form needs the checkpoints."""
    placements = bundle_placements(manifest)
    for role, fields in manifest["built"].get("trials", {}).items():
        gpu = gpus[placements[role].device]
        _fastest_right(_restore(fields), [fields["attention"]], gpu, True, progress)


def _describe(layout: Layout) -> dict[str, Any]:
    """All that a trial depends on, as JSON."""
    fields = {name: getattr(layout, name) for name in _PLAIN_FIELDS}
    sizes = {name: size for name, size in vars(layout.dimensions).items() if name != "mixers"}
    parts = {"dimensions": sizes, "tree": asdict(layout.tree)}
    return fields | parts | {"platform": layout.platform.name}


def _restore(fields: dict[str, Any]) -> Layout:
    return Layout(
        **{name: fields[name] for name in _PLAIN_FIELDS if name in fields},
        dimensions=Dimensions(**fields["dimensions"]),
        tree=TreeLimits(**fields["tree"]),
        platform=PLATFORMS[fields["platform"]],
        placements=[fields["role"]],
        engine_size=math.inf,
        outputs=0,
        slots=1,
        taps={},
    )


def _fastest_right(
    layout: Layout, forms: Sequence[str], gpu: Gpu, check: bool, progress: Progress
) -> str:
    verdicts = {form: _remembered(replace(layout, attention=form), gpu) for form in forms}
    right = {form: time for form, time in verdicts.items() if not isinstance(time, str)}
    faults = [f"{form} {why}" for form, why in verdicts.items() if form not in right]
    if check and not right:
        untried = " or ".join(form for form in layout.platform.attention if form not in forms)
        advice = (
            f"Set `attention: {untried}` in the recipe, and build the bundle from it again"
            if untried
            else f"The recipe's `attention` has no other form on {layout.platform.name}; "
            "`ssdc doctor` shows which platforms work here"
        )
        if layout.cache:  # which only one form can read
            advice = f"Remove `cache: {layout.cache}` from the recipe, and build the bundle again"
        problem = listing(f"the {layout.role}'s attention does not work on {gpu.name}:", faults)
        raise BuildError(f"{problem}\n{advice}. `--no-check` goes on regardless.")
    chosen = min(right, key=right.__getitem__, default=forms[0])
    progress.note("; ".join([f"{NOTE} {layout.role}: {chosen}", *faults]))
    return chosen


def _remembered(layout: Layout, gpu: Gpu) -> Verdict:
    """A right form's time is kept, so that a later or resumed build makes the same choice."""
    layout = _restore(_describe(layout))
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
    try:
        verdict: Verdict = call_in_child(
            _try_described, _describe(layout), asdict(gpu), seconds=_MOST_SECONDS
        )
    except ChildError as error:
        # A crash's log ends with a stack, and an exception's with its message.
        ending = [line for line in error.log[-1:] if not line.startswith(" ")]
        return ": ".join([f"failed, because {error}", *ending])
    return verdict


def _try_described(fields: dict[str, Any], gpu: dict[str, Any]) -> Verdict:
    return try_here(_restore(fields), Gpu(**gpu))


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
        if not error <= _MARGINS[layout.format.dtype.name] + _INT8_MARGIN * bool(layout.cache):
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
        attended = layout.attending(graph).attention(0, qkv, rope).cast(FLOAT)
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
    for name, rows in zip(caches.buffers(0), caches.stored(*old), strict=True):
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
