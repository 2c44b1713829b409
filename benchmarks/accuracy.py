"""How far each engine's logits are from those of transformers in fp32."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray


def mean_kl(
    reference: Sequence[NDArray[np.float32]], other: Iterable[NDArray[np.float32]]
) -> float:
    """KL(reference || other) in nats, over every row of every example."""
    divergences = []
    for expected, found in zip(map(_log_softmax, reference), map(_log_softmax, other), strict=True):
        divergences.append((np.exp(expected) * (expected - found)).sum(axis=1))
    return float(np.concatenate(divergences).mean())


def _log_softmax(logits: NDArray[np.float32]) -> NDArray[np.float64]:
    shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    result: NDArray[np.float64] = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return result
