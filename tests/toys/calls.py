"""Driving a backend from a manifest, with no loop in between."""

from ssdc_runtime.backends.calls import call_of
from ssdc_runtime.bundle import buffer_bytes, read_manifest


def allocate_buffers(backend, bundle):
    for name, buffer in read_manifest(bundle)["buffers"].items():
        backend.allocate(name, buffer_bytes(buffer))


def calls_of(bundle, name):
    """The calls of a step, at its first shape."""
    manifest = read_manifest(bundle)
    step = next(step for step in manifest["steps"] if step["name"] == name)
    return [call_of(bundle, manifest, graph, step["sizes"]) for graph in step["graphs"]]
