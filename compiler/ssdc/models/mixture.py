"""A feed-forward block that is a mixture of experts, for any family to use."""

from dataclasses import replace

from ssdc.graphs.builder import Tensor, concatenate
from ssdc.models.family import Experts, Layer, Mixture
from ssdc.models.llama import Llama, Shapes

_ROUTER, _SHARED, _SHARED_GATE = "mlp.gate", "mlp.shared_expert", "mlp.shared_expert_gate"
_GATE_UP, _DOWN = "mlp.experts.gate_up_proj", "mlp.experts.down_proj"


class MixtureLlama(Llama):
    """A router gives each token to a few experts, and their results are added by its shares.

    In a family's bases it comes after one that wraps `feed_forward`, and before any other.
    """

    mixture: Mixture
    shared_size = 0  # of a further expert, which every token uses through a gate

    def has_experts(self, index: int) -> bool:
        return True

    def feed_forward_shapes(self, index: int) -> Shapes:
        if not self.has_experts(index):
            return super().feed_forward_shapes(index)
        hidden, experts, size = self.dimensions.hidden, self.mixture.experts, self.mixture.size
        shapes: Shapes = {
            _ROUTER: (experts, hidden),
            _GATE_UP: (experts, 2 * size, hidden),
            _DOWN: (experts, hidden, size),
        }
        if shared := self.shared_size:
            shapes |= {f"{_SHARED}.{name}_proj": (shared, hidden) for name in ("gate", "up")}
            shapes |= {f"{_SHARED}.down_proj": (hidden, shared), _SHARED_GATE: (1, hidden)}
        return {f"{name}.weight": shape for name, shape in shapes.items()}

    def feed_forward(self, layer: Layer, x: Tensor) -> Tensor:
        if not self.has_experts(layer.index):
            return super().feed_forward(layer, x)
        ops, mixture = layer.ops, self.mixture
        routes = ops.route(unrounded(layer, x, _ROUTER), mixture)
        banks = Experts(mixture, layer.weight(_GATE_UP), layer.weight(_DOWN), self.activation)
        mixed = ops.experts(x, routes, banks)
        if not self.shared_size:
            return mixed
        both = layer.project(x, f"{_SHARED}.gate_proj", f"{_SHARED}.up_proj")
        inner = ops.gate(both, self.shared_size, self.activation)
        shared = layer.project(inner, f"{_SHARED}.down_proj")
        hidden = self.dimensions.hidden
        gates = unrounded(layer, x, _SHARED_GATE).apply("Expand", x.graph.constant([1, hidden]))
        return mixed + ops.gate(concatenate([gates, shared]), hidden, "sigmoid")


def unrounded(layer: Layer, x: Tensor, name: str) -> Tensor:
    """Such a matrix is small, and an error in it would choose other experts."""
    return layer.ops.linear(x, [replace(layer.weight(name), grid=None, spared=True)])
