"""A GPU's `verify` and `propose` graphs against the CPU's, at every shape, on made-up inputs.

A fault in their noise or their distributions gives fluent text that is not the target's, which no
comparison of logits can see. Randomness is among their inputs, so the two devices should agree.
"""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ssdc_runtime import BundleError, DeviceError, names
from ssdc_runtime._core import Binding, Call, DType
from ssdc_runtime.backends import Backend
from ssdc_runtime.backends.calls import call_of
from ssdc_runtime.bundle import buffer_bytes, platform_of
from ssdc_runtime.check.cpu_process import CpuProcess, cpu_backend
from ssdc_runtime.check.report import Comparison
from ssdc_runtime.progress import Progress

Arrays = dict[str, NDArray[Any]]

_LEAST_ROWS = 16  # of an output, at each shape
_MARGIN = 0.25  # the share of those that may differ, since a near-tie can go either way
_TOLERANCE = 0.05  # how much of a row of probabilities may lie elsewhere
_LOGARITHMS = (
    names.VERIFY_SCORES,
    names.VERIFY_LOGPROBS,
    *map(names.LOGITS.format, (names.TARGET, names.DRAFT)),
)
_SETTINGS = {  # all turned on
    names.SETTING_TEMPERATURE: 0.8,
    names.SETTING_NOISE: 1,
    names.SETTING_TOP_K: 50,
    names.SETTING_TOP_P: 0.95,
    names.SETTING_LOG_MIN_P: math.log(1e-4),
    names.SETTING_REPETITION_PENALTY: 1.2,
    names.SETTING_PRESENCE_PENALTY: 0.3,
    names.SETTING_FREQUENCY_PENALTY: 0.2,
}


def compare_sampling(
    bundle: Path, manifest: Mapping[str, Any], backends: Mapping[str, Backend], progress: Progress
) -> Iterator[Comparison]:
    """`backends` must be new. Only these graphs are loaded on them."""
    graphs = [
        (name, graph)
        for name, graph in manifest["graphs"].items()
        if name.partition(".")[0] in (names.VERIFY, names.PROPOSE)
        and platform_of(manifest, graph["placement"]) != "cpu"
    ]
    allocated: dict[int, set[str]] = defaultdict(set)  # placements may share a backend
    process = CpuProcess()
    for name, graph in progress.track(graphs, "Checking the sampling"):
        device, ports = backends[graph["placement"]], graph["inputs"] | graph["outputs"]
        buffers = {port["buffer"] for port in ports.values()}
        sizes = {buffer: buffer_bytes(manifest["buffers"][buffer]) for buffer in buffers}
        for buffer in buffers - allocated[id(device)]:
            device.allocate(buffer, sizes[buffer])
        allocated[id(device)] |= buffers
        calls = [call_of(bundle, manifest, name, profile) for profile in graph["profiles"]]
        try:
            with _on_the_cpu():
                cpu = cpu_backend(manifest, process)
                for buffer, size in sizes.items():
                    cpu.allocate(buffer, size)
                references = [cpu.prepare([call]) for call in calls]
            errors = [
                _share_that_differs(call, (device, device.prepare([call])), (cpu, reference))
                for call, reference in zip(calls, references, strict=True)
            ]
        except _CpuError as error:
            warnings.warn(f"{name} is not compared with the CPU: {error}", stacklevel=1)
        else:
            yield Comparison(f"{name} against the CPU", max(errors), _MARGIN)


class _CpuError(Exception):
    """ONNX Runtime is missing, has crashed, or is older than the graph's opset."""


@contextmanager
def _on_the_cpu() -> Iterator[None]:
    """What goes wrong here says nothing of the GPU, whose own errors must still end the check."""
    try:
        yield
    except (BundleError, DeviceError) as error:
        raise _CpuError(error) from error


def _share_that_differs(call: Call, device: tuple[Backend, int], cpu: tuple[Backend, int]) -> float:
    """Of the rows of the worst output. An output of ids counts by its worst column."""
    chance = np.random.default_rng(call.profile)
    rows = min(math.prod(port.shape[:-1]) for port in call.outputs)
    differences: dict[str, list[NDArray[np.bool_]]] = {port.buffer: [] for port in call.outputs}
    for _ in range(math.ceil(_LEAST_ROWS / rows)):
        inputs = _make_up(call, chance)
        ours = _run(*device, call, inputs)
        with _on_the_cpu():
            expected = _run(*cpu, call, inputs)
        for buffer, seen in differences.items():
            seen.append(_differs(buffer, ours[buffer], expected[buffer]))
    return max(float(np.concatenate(seen).mean(axis=0).max()) for seen in differences.values())


def _run(backend: Backend, step: int, call: Call, inputs: Arrays) -> Arrays:
    for buffer, values in inputs.items():
        backend.write(buffer, 0, values.tobytes())
    backend.run(step)
    return {
        port.buffer: np.frombuffer(
            backend.read(port.buffer, 0, 4 * math.prod(port.shape)), _type_of(port)
        ).reshape(-1, port.shape[-1])
        for port in call.outputs
    }


def _differs(buffer: str, ours: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.bool_]:
    if ours.dtype == np.int32:
        return np.asarray(ours != expected)
    with np.errstate(all="ignore"):
        if buffer in _LOGARITHMS:
            ours, expected = np.exp(ours), np.exp(expected)
        distance = np.abs(ours - expected).sum(axis=1, keepdims=True)
        return np.asarray(~(distance <= _TOLERANCE * expected.sum(axis=1, keepdims=True)))


def _make_up(call: Call, chance: np.random.Generator) -> Arrays:
    """A full tree. A few tokens share each row's probability, and its children are among them."""
    ports, scope = {port.buffer: port for port in call.inputs}, call.graph.partition(".")[0]
    scored = names.LOGITS.format(names.TARGET if scope == names.VERIFY else names.DRAFT)
    unmasked = names.UNMASKED.format(scope)
    rows, vocabulary = (
        ports.get(scored) or ports.get(unmasked) or ports[names.VERIFY_SCORES]
    ).shape
    branching = ports[names.VERIFY_CHILDREN].shape[1] if names.VERIFY_CHILDREN in ports else 1
    likely = chance.integers(vocabulary, size=(rows, branching + 3))
    logits = chance.standard_normal((rows, vocabulary), np.float32)
    children = 1 + np.arange(rows * branching).reshape(rows, branching)
    children[children >= rows] = 0
    leads = np.pad(1.5 * (children > 0), [(0, 0), (0, 3)])  # so that most rows accept a child
    logits[np.arange(rows)[:, None], likely] += math.log(vocabulary) + leads

    def draft() -> NDArray[Any]:
        weights = np.exp(logits + chance.standard_normal(logits.shape, np.float32))
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    ranked = {port.buffer: port.shape[-1] for port in call.outputs}.get(names.PROPOSE_TOKENS, 1)
    known = {
        scored: logits,
        unmasked: logits,
        names.BIAS.format(scope): chance.standard_normal(vocabulary),
        names.MASK.format(scope): chance.integers(-(2**31), 2**31, (rows, -(-vocabulary // 32))),
        names.VERIFY_SCORES: logits,
        names.VERIFY_STATUS: names.STATUS_OK,
        names.SETTINGS.format(scope): [_SETTINGS[place] for place in range(names.SETTINGS_SIZE)],
        names.PROPOSE_DAMPING: [min(2, ranked), math.log(0.5)],
        names.KEYS.format(scope): chance.integers(2**31, size=(rows, names.KEY_WORDS)),
        names.COUNTS.format(scope): chance.integers(6, size=vocabulary),
        names.DRAFTED.format(scope): likely[:, :1],
        names.VERIFY_CHOSEN: likely[:, :1],
        names.VERIFY_CHILDREN: children,
        names.VERIFY_TOKENS: likely[:, :branching],
        names.VERIFY_DRAWN: chance.integers(2, size=children.shape),
        names.VERIFY_UNIFORMS: chance.random(children.shape),
        names.VERIFY_DRAFT: draft() if names.VERIFY_DRAFT in ports else 0,
    }
    return {
        name: np.broadcast_to(np.asarray(known[name], _type_of(port)), port.shape)
        for name, port in ports.items()
    }


def _type_of(port: Binding) -> type[np.generic]:
    return np.int32 if port.dtype == DType.int32 else np.float32
