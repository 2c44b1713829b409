"""SmolLM3: Llama, but some layers have no rotary positions."""

from ssdc.models.llama import SlidingLlama
from ssdc.models.rope import Rope


class SmolLM3(SlidingLlama):
    def rope(self, index: int) -> Rope:
        if self.config.no_rope_layers[index]:  # despite its name, 1 is a layer that rotates
            return super().rope(index)
        return Rope((0.0,) * (self.dimensions.head_dim // 2))
