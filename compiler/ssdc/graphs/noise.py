"""Gumbel noise as a function of a key and a token id, so that randomness is an input.

TensorRT's random operators ignore their seed and it has no bitwise operators, so the hash is
made of int64 squares modulo a prime. A linear hash is cheaper, but it biases the draw badly.
"""

import numpy as np

from ssdc.graphs.builder import FLOAT, INT64, Tensor
from ssdc_runtime import names

_PRIME = 2**31 - 1


def gumbel(keys: Tensor, vocabulary: int) -> Tensor:
    """[rows, KEY_WORDS] keys to [rows, vocabulary] noise."""
    keys = keys.cast(INT64)
    x = keys.graph.constant([np.arange(vocabulary)]) + keys.column(0)  # below 2^31.5, so x * x fits
    for word in range(1, names.KEY_WORDS):
        x = (x * x + keys.column(word)) % _PRIME
    # 23 bits and a half are exact in fp32, so the result is never rounded to 0 or 1.
    uniform = ((x / 256).cast(FLOAT) + 0.5) * 2.0**-23
    # Near 1 a GPU's quick logarithm may give 0 or more. No exact one gives less than this.
    return -(-uniform.apply("Log")).apply("Max", 2.0**-24).apply("Log")
