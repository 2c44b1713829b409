"""SmolLM3: Llama, but some layers have no rotary positions."""

from ssdc.models.llama import Llama, sliding_by_layer_type
from ssdc.models.rope import Rope


class SmolLM3(Llama):
    def rope(self, index: int) -> Rope:
        if self.config.no_rope_layers[index]:  # despite its name, 1 is a layer that rotates
            return super().rope(index)
        return Rope((0.0,) * (self.dimensions.head_dim // 2))

    def sliding(self, index: int) -> int | None:
        return sliding_by_layer_type(self.config, index)
