"""Which matrices stay in 8 bits."""

import math
from collections.abc import Mapping

from ssdc.calibration.forms import Form
from ssdc.models.family import Weights

MOST_BITS = 4.78  # of the layers' matrices on average, which leaves 4.8 room for gains and padding


def choose_finer(losses: Mapping[str, float], weights: Weights, form: Form) -> set[str]:
    """Those that lose most for their size, as far as `MOST_BITS` allows."""
    sizes = {name: math.prod(weights[name].shape) for name in losses}
    room = sum(sizes.values()) * (MOST_BITS - form.bits) / (form.finer_bits - form.bits)
    chosen = set()
    for name in sorted(losses, key=lambda name: (-losses[name] / sizes[name], name)):
        if sizes[name] <= room:
            chosen.add(name)
            room -= sizes[name]
    return chosen
