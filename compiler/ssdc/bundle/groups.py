"""Cutting a decoder into groups of layers: among its devices, and then into engines."""

import math
from collections.abc import Sequence

from ssdc.errors import BuildError
from ssdc.graphs.decoder import Group
from ssdc.lowering.format import Format
from ssdc.models.family import Family
from ssdc.sites import placement_names


def cut(model: Family, form: Format, role: str, devices: int, most_bytes: float) -> list[Group]:
    """Devices get equal shares. A group has at most `most_bytes` of weights, or one part."""
    layers = model.dimensions.layers
    if devices > layers:
        raise BuildError(f"{role}.devices names {devices} devices, for only {layers} layers")
    sizes = _part_sizes(model, form)
    groups: list[Group] = []
    start = 0
    for index, placement in enumerate(placement_names(role, devices)):
        stop = _share_end(sizes, start, devices - index)
        while start < stop:
            end = start + 1
            while end < stop and sum(sizes[start : end + 1]) <= most_bytes:
                end += 1
            held = range(max(start - 1, 0), min(end - 1, layers))
            groups.append(Group(len(groups), placement, held, last=end == len(sizes)))
            start = end
    return groups


def _part_sizes(model: Family, form: Format) -> list[float]:
    """Rough bytes of the embedding, each layer, and the head."""
    size = model.dimensions
    table = (size.vocabulary, size.hidden)
    layer = sum(math.prod(shape) for shape in model.tensor_shapes().values() if shape != table)
    layer_type, head_type = (q.storage if q else form.dtype for q in (form.quantiser, form.head))
    return [
        math.prod(table) * form.dtype.itemsize,
        *[layer / size.layers * layer_type.itemsize] * size.layers,
        math.prod(table) * head_type.itemsize,
    ]


def _share_end(sizes: Sequence[float], start: int, devices: int) -> int:
    """Where the first of `devices` equal shares of sizes[start:] ends."""
    if devices == 1:
        return len(sizes)
    share = sum(sizes[start:]) / devices
    ends = range(start + 1, len(sizes) - devices + 2)
    return min(ends, key=lambda end: abs(sum(sizes[start:end]) - share))
