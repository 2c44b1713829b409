"""The norm, the gated activations and the soft cap."""

from ssdc.graphs.builder import Tensor
from ssdc.graphs.functions import call
from ssdc.models.family import ACTIVATIONS, Activation


def rms_norm(x: Tensor, gain: Tensor, epsilon: float) -> Tensor:
    def define(x: Tensor, gain: Tensor, epsilon: Tensor) -> Tensor:
        return x / ((x * x).reduce("Mean") + epsilon).apply("Sqrt") * gain

    return call("RmsNorm", define, x, gain, epsilon=float(epsilon))[0]


def gate(x: Tensor, activation: Activation) -> Tensor:
    def define(x: Tensor) -> Tensor:
        gates, values = x.graph.node("Split", [x], [x.dtype] * 2, axis=1, num_outputs=2)
        return ACTIVATIONS[activation](gates) * values

    return call(f"{activation.title()}Gate", define, x)[0]


def soft_cap(x: Tensor, limit: float) -> Tensor:
    def define(x: Tensor, limit: Tensor) -> Tensor:
        return (x / limit).apply("Tanh") * limit

    return call("SoftCap", define, x, limit=float(limit))[0]
