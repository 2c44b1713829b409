"""The graphs that begin `propose` and `verify` for a request with token masks or a logit bias."""

import numpy as np

from ssdc.graphs.builder import FLOAT, INT32, INT64, Graph
from ssdc.graphs.limits import TreeLimits
from ssdc.graphs.sampler import Sampler
from ssdc_runtime import names

# No penalty or temperature that we accept lifts this to any probability. It is finite, as is the
# sum of a row of it, and it is added, so that logits that were not finite still show.
_BARRED = -1e30


def write_mask(
    graph: Graph, vocabulary: int, tree: TreeLimits, sampler: Sampler, *, role: str, scope: str
) -> None:
    """Each row has its own mask, in which bit t allows token t."""
    shape, words = ("rows", vocabulary), -(-vocabulary // 32)
    logits = graph.input(names.UNMASKED.format(scope), FLOAT, shape)
    bias = graph.input(names.BIAS.format(scope), FLOAT, [1, vocabulary])
    mask = graph.input(names.MASK.format(scope), INT32, ["rows", words])
    # TensorRT has no bitwise operators, so each byte is cut out by division, and looked up.
    unsigned = (mask.cast(INT64) + 2**32).unsqueeze(2)
    octets = (unsigned / graph.constant(256 ** np.arange(4)) % 256).cast(INT32)
    bits = np.arange(256)[:, None] >> np.arange(8) & 1
    tolls = graph.constant(np.where(bits, 0, _BARRED), FLOAT).take(octets).reshape(-1, 32 * words)
    if vocabulary % 32:
        tolls = tolls.slice(0, vocabulary)
    graph.output(names.LOGITS.format(role), logits + bias + tolls, shape)
