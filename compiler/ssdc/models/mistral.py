"""Mistral, Mistral NeMo and Ministral: Llama with a sliding window."""

from ssdc.models.llama import Llama, sliding_by_layer_type


class Mistral(Llama):
    may_be_biased = ()

    def sliding(self, index: int) -> int | None:
        if getattr(self.config, "layer_types", None):
            return sliding_by_layer_type(self.config, index)
        window: int | None = self.config.sliding_window
        return window
