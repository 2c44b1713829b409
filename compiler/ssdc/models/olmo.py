"""OLMo 2 and 3: norms follow each block, and one spans all the queries, and one all the keys."""

from ssdc.graphs.builder import Tensor
from ssdc.models.family import Layer, Operations, Weights
from ssdc.models.llama import Llama, Shapes, SlidingLlama
from ssdc.models.rope import Rope


class Olmo2(Llama):
    norms = ("post_attention_layernorm", "post_feedforward_layernorm")
    head_norms = ("self_attn.q_norm", "self_attn.k_norm")
    may_be_biased = ("self_attn",)

    def attention_shapes(self, index: int) -> Shapes:
        spans = zip(self.head_norms, self._qkv_sizes, strict=False)
        return super().attention_shapes(index) | {f"{name}.weight": (n,) for name, n in spans}

    def layer(self, ops: Operations, weights: Weights, index: int, hidden: Tensor) -> Tensor:
        layer = Layer(ops, weights, index)
        hidden = hidden + self.layer_norm(layer, self.attend(layer, hidden), self.norms[0])
        return hidden + self.layer_norm(layer, self.feed_forward(layer, hidden), self.norms[1])


class Olmo3(Olmo2, SlidingLlama):
    def rope(self, index: int) -> Rope:
        """Only the layers that see the whole text are stretched."""
        parameters, kind = self.config.rope_parameters, self.config.layer_types[index]
        if kind not in parameters and self.sliding(index):  # transformers 5.0 has one set for all
            return self.rope_from({"rope_theta": parameters["rope_theta"]})
        return self.rope_from(parameters.get(kind, parameters))
