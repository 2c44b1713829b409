"""How much text a calibration reads, and the time, memory and disk that it takes."""

import math
import os
import sys
from dataclasses import dataclass, replace

from ssdc.calibration.choice import choose_finer
from ssdc.calibration.forms import Form
from ssdc.checkpoint.weights import Weight
from ssdc.models.family import Model, Weights
from ssdc_runtime.store.cache import key_of

SEQUENCES = 96
ANSWER_TOKENS = 112
LENGTH = 160  # of a sequence from a file, and of a usual prompt with its answer

_WIDEST = 8192  # inputs whose errors make up for one another
_PART_MULTIPLE = 64

# Of one core, fitted to benchmarks/calibration.py on an AMD EPYC that has AVX2 and no bf16.
_OPERATIONS_PER_SECOND = 7e10
_READS_PER_SECOND = 1.5e8  # weights
_COMPUTED_PER_SECOND = 2e8  # weights, however many cores there are
_USEFUL_CORES = 16
_LIBRARY_BYTES = 1 << 30


@dataclass(frozen=True)
class Needs:
    tokens: int
    seconds: int  # on this machine's CPU
    peak_bytes: int
    disk_bytes: int


def is_by_expert(weight: Weight) -> bool:
    """Whether each expert of a bank has inputs of its own."""
    return bool(weight.experts) and weight.name.endswith("down_proj.weight")


def moments_shape(weight: Weight) -> tuple[int, int, int]:
    """Wide inputs are cut into equal parts, which bounds the memory and the text that they need."""
    inputs = weight.shape[1]
    if is_by_expert(weight):
        return weight.experts, inputs, inputs
    counts = range(-(-inputs // _WIDEST), inputs // _PART_MULTIPLE + 1)
    parts = next((count for count in counts if inputs % (count * _PART_MULTIPLE) == 0), 1)
    return parts, inputs // parts, inputs // parts


def estimate_needs(
    model: Model, weights: Weights, form: Form, answers: bool, is_computed: bool
) -> Needs:
    """Weights are computed, each time that they are read, from an adapter or a GGUF file."""
    size = model.dimensions
    tokens, matrices = SEQUENCES * LENGTH, [*filter(form.fits, weights.values())]
    values = sum(math.prod(weight.shape) for weight in matrices)
    widths = {weight: moments_shape(weight)[1] for weight in matrices}
    rounding = sum(math.prod(weight.shape) * width for weight, width in widths.items())
    # The layers run forwards twice and backwards once, and the moments cost about one more pass.
    operations = 2 * model.active_parameters * tokens * (4 + answers) + rounding
    reads = model.parameters * (3 + answers * ANSWER_TOKENS)
    shared = operations / _OPERATIONS_PER_SECOND + reads / _READS_PER_SECOND
    seconds = shared / _useful_cores() + is_computed * reads / _COMPUTED_PER_SECOND
    moments = sum(math.prod(moments_shape(weight)) for weight in matrices) // size.layers
    layer = values // size.layers + moments + 3 * max(widths.values(), default=0) ** 2
    return Needs(
        tokens=tokens,
        seconds=math.ceil(seconds),
        peak_bytes=_LIBRARY_BYTES + 4 * max(layer, size.vocabulary * (size.hidden + 1024)),
        disk_bytes=2 * tokens * size.hidden * (size.layers + 3) + values * 5 // 8,
    )


def _useful_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(allowed or 1, _USEFUL_CORES)


def as_if_calibrated(weights: Weights, form: Form) -> dict[str, Weight]:
    """For a plan: as many weights in int8 as a calibration would choose, spread over the layers."""
    losses = {
        name: math.prod(weight.shape) * float(int(key_of(name)[:8], 16))
        for name, weight in weights.items()
        if form.fits(weight) and not weight.experts
    }
    finer = choose_finer(losses, weights, form)
    return {name: replace(weight, finer=name in finer) for name, weight in weights.items()}
