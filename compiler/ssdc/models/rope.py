"""Rotary position tables, for each kind of scaling."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Frequencies = NDArray[np.floating[Any]]

_KNOWN_KEYS = {
    *("rope_type", "type", "rope_theta", "partial_rotary_factor"),
    *("factor", "original_max_position_embeddings", "low_freq_factor", "high_freq_factor"),
    *("attention_factor", "beta_fast", "beta_slow", "truncate", "mscale", "mscale_all_dim"),
    *("short_factor", "long_factor", "long"),
}


@dataclass(frozen=True)
class Rope:
    frequencies: tuple[float, ...]  # radians a position, for each leading pair of a head
    gain: float = 1.0

    def tables(self, positions: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Cosines and sines, [positions, pairs]. Angles round to fp32, as they did in training."""
        angles = np.outer(
            np.arange(positions, dtype=np.float32), np.array(self.frequencies, np.float32)
        )
        gain = np.float32(self.gain)
        return np.cos(angles) * gain, np.sin(angles) * gain


def read_rope(parameters: Mapping[str, Any], features: int) -> Rope:
    """The rotation for a transformers config's `rope_parameters`."""
    kind = parameters.get("rope_type", "default")
    if kind not in _SCALINGS:
        raise ValueError(f"RoPE type {kind!r} is not supported; ssdc knows {', '.join(_SCALINGS)}")
    if features < 2 or features % 2:
        raise ValueError(f"partial_rotary_factor leaves {features} features, which are not pairs")
    if unknown := sorted(parameters.keys() - _KNOWN_KEYS):
        warnings.warn(
            f"the config's RoPE settings have {', '.join(unknown)}, which neither ssdc nor "
            "transformers applies",
            stacklevel=1,
        )
    exponents = np.arange(0, features, 2, dtype=np.float32) / np.float32(features)
    base = 1 / (float(parameters["rope_theta"]) ** exponents.astype(np.float64)).astype(np.float32)
    frequencies, gain = _SCALINGS[kind](base, parameters)
    return Rope(tuple(frequencies.tolist()), gain)


def stretched_positions(config: Any) -> int:
    """How far YaRN reaches. Qwen's users add it and leave max_position_embeddings as it was."""
    parameters = config.rope_parameters
    if parameters.get("rope_type") != "yarn":
        return 0
    return int(parameters["factor"] * parameters["original_max_position_embeddings"])


def _llama3(base: Frequencies, parameters: Mapping[str, Any]) -> tuple[Frequencies, float]:
    """Pairs that turn often within the original context stay, and the slow ones are stretched."""
    turns = base * parameters["original_max_position_embeddings"] / (2 * math.pi)
    low, high = parameters["low_freq_factor"], parameters["high_freq_factor"]
    kept = np.clip((turns - low) / (high - low), 0, 1)
    return base * (kept + (1 - kept) / parameters["factor"]), 1.0


def _yarn(base: Frequencies, parameters: Mapping[str, Any]) -> tuple[Frequencies, float]:
    """As llama3, but blended by the pair's index, and with a gain that sharpens attention."""
    factor, pairs = parameters["factor"], len(base)

    def pair_that_turns(times: float) -> float:
        period = parameters["original_max_position_embeddings"] / times
        return pairs * math.log(period / (2 * math.pi), parameters["rope_theta"])

    def sharpening(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    first = pair_that_turns(parameters.get("beta_fast") or 32)
    last = pair_that_turns(parameters.get("beta_slow") or 1)
    if parameters.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    stretched = np.clip((np.arange(pairs) - first) / ((last - first) or 0.001), 0, 1)

    gain = parameters.get("attention_factor")
    if gain is None:
        above, below = parameters.get("mscale"), parameters.get("mscale_all_dim")
        gain = sharpening(above) / sharpening(below) if above and below else sharpening(1)
    return base * (1 - stretched + stretched / factor), gain


def _longrope(base: Frequencies, parameters: Mapping[str, Any]) -> tuple[Frequencies, float]:
    """Each pair has its own stretch, from one of two lists. The family says which, as `long`."""
    if "long" not in parameters:
        raise ValueError("RoPE type 'longrope' is not supported in this family")
    stretches = parameters["long_factor" if parameters["long"] else "short_factor"]
    growth = math.log(max(parameters["factor"], 1), parameters["original_max_position_embeddings"])
    gain = parameters.get("attention_factor") or math.sqrt(1 + growth)
    return (base / np.array(stretches, np.float32)).astype(np.float32), gain


def _proportional(base: Frequencies, parameters: Mapping[str, Any]) -> tuple[Frequencies, float]:
    """Only the fastest pairs turn, at the rates that they have when all do."""
    turns = np.arange(len(base)) < int(parameters.get("partial_rotary_factor", 1) * len(base))
    return base * turns / np.float32(parameters.get("factor", 1)), 1.0


_SCALINGS: dict[str, Callable[[Frequencies, Mapping[str, Any]], tuple[Frequencies, float]]] = {
    "default": lambda base, parameters: (base, 1.0),
    "linear": lambda base, parameters: (base / parameters["factor"], 1.0),
    "llama3": _llama3,
    "yarn": _yarn,
    "longrope": _longrope,
    "proportional": _proportional,
}
