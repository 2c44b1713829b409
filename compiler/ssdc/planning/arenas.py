"""What ONNX Runtime's arenas hold on a GPU, where each graph has its own and none shrinks."""

import math
import re
from collections.abc import Mapping
from typing import Any

from ssdc.bundle.specification import Specification
from ssdc.checkpoint.experts import is_bank
from ssdc.checkpoint.weights import EMBEDDING, HEAD
from ssdc.decoder.layout import Layout
from ssdc.decoder.network import Network
from ssdc_runtime import names

LIVE_LOGITS = 6  # tensors of the logits' size that sampling holds at once
# A block that is too small for a later shape stays in the arena, and shapes grow by doubling.
_GROWTH = 2
_LATER_LAYER = re.compile(r"\.layers\.[1-9]")


def arena_bytes(spec: Specification, name: str, graph: Mapping[str, Any]) -> int:
    """A bound for one graph of the program. Every value counts as fp32."""
    model, layout = spec.models[graph["placement"].partition(".")[0]]
    sizes = {
        key: max((profile.get(key, 1) for profile in graph["profiles"]), default=1)
        for key in ("width", "rows")
    }
    logits = sizes["rows"] * layout.outputs
    scope = name.partition(".")[0]
    if scope in (names.VERIFY, names.PROPOSE) or name == names.MIX:
        return _GROWTH * 4 * LIVE_LOGITS * logits
    size = model.dimensions
    if scope not in spec.models:  # compaction gathers the accepted rows of every cache
        return _GROWTH * 4 * 2 * size.layers * size.kv_heads * size.head_dim * layout.tree.depth
    matrices = _matrices(model)
    layer = sum(sum(shape) for key, shape in matrices.items() if key not in (EMBEDDING, HEAD))
    scores = 2 * size.heads * layout.capacity * model.has_caches
    values = sizes["width"] * (scores + layer) + 2 * logits
    return _GROWTH * 4 * values + _expanded_bytes(matrices, layout)


def _matrices(model: Network) -> dict[str, tuple[int, ...]]:
    """Those of one layer, since the next uses the same blocks, and those outside the layers."""
    shapes = model.tensor_shapes()
    return {
        name: (math.prod(shape[:-1]), shape[-1])
        for name, shape in shapes.items()
        if (len(shape) == 2 or is_bank(name)) and not _LATER_LAYER.search(name)
        if name != EMBEDDING or HEAD not in shapes
    }


def _expanded_bytes(matrices: Mapping[str, tuple[int, ...]], layout: Layout) -> int:
    """For a pass of many tokens, the provider turns a whole quantised matrix into 16-bit floats."""
    return 2 * sum(map(math.prod, matrices.values())) if layout.format.quantiser else 0
