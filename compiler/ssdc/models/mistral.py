"""Mistral, Mistral NeMo and Ministral: Llama with a sliding window."""

from ssdc.models.llama import Llama, sliding_by_layer_type


class Mistral(Llama):
    def sliding(self, index: int) -> int | None:
        if getattr(self.config, "layer_types", None):
            return sliding_by_layer_type(self.config, index)
        window: int | None = self.config.sliding_window
        return window

    def is_biased(self, projection: str) -> bool:
        return False
