"""What an ensemble's target should give, from what its members do."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ssdc_runtime import names
from ssdc_runtime.bundle import UNSCORED


def ensemble_weights(manifest: Mapping[str, Any]) -> dict[str, float]:
    """By role, with the target first. Empty if the bundle has one target."""
    further = {role: own["weight"] for role, own in manifest["models"].items() if "weight" in own}
    return {names.TARGET: 1 - sum(further.values())} | further if further else {}


def mixture(members: Sequence[tuple[float, NDArray[Any]]]) -> NDArray[np.float32]:
    """Its log-probabilities, from each one's weight and logits. The first has the most tokens."""
    parts = np.full((len(members), *members[0][1].shape), UNSCORED, np.float64)
    for part, (weight, logits) in zip(parts, members, strict=True):
        total = np.logaddexp.reduce(logits, axis=-1, keepdims=True, dtype=np.float64)
        part[..., : logits.shape[-1]] = logits - total + np.log(weight)
    return np.asarray(np.logaddexp.reduce(parts), np.float32)
