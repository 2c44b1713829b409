"""A language model, run one part at a time: its embedding, a layer, or its head."""

from typing import NamedTuple

import torch

from ssdc.calibration.live import LiveGraph, data_of
from ssdc.calibration.operations import TorchOperations
from ssdc.models.family import Family, Layer, Weights


class Batch(NamedTuple):
    """What every layer is told of some sequences, besides the hidden state."""

    tokens: torch.Tensor  # [sequences, count]
    side: torch.Tensor | None


def quickest_type(device: torch.device) -> torch.dtype:
    """For products. The errors of bf16 are far below those of int4, which they help to choose."""
    if device.type == "cuda":
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bf16 = torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if has_bf16 else torch.float32


class Runner:
    def __init__(
        self, family: Family, weights: Weights, device: torch.device, products: torch.dtype
    ) -> None:
        self.family, self.device, self._weights = family, device, weights
        self._graph = LiveGraph(device)
        self.ops = TorchOperations(family.dimensions, self._graph, products)

    def embed(self, tokens: torch.Tensor) -> tuple[Batch, torch.Tensor]:
        family, ops, tokens = self.family, self.ops, tokens.to(self.device)
        hidden = family.embed(ops, self._weights, self._graph.wrap(tokens.flatten()))
        side = data_of(family.embed_side(ops, self._weights, hidden)) if family.side else None
        return Batch(tokens, side), data_of(hidden)

    def layer(self, index: int, batch: Batch, hidden: torch.Tensor) -> torch.Tensor:
        self.ops.sequences, wrap = len(batch.tokens), self._graph.wrap
        result = self.family.layer(self.ops, self._weights, index, wrap(hidden))
        if batch.side is not None:
            layer, tokens = Layer(self.ops, self._weights, index), wrap(batch.tokens.flatten())
            result = self.family.add_side(layer, result, tokens, wrap(batch.side))
        return data_of(result)

    def logits(self, hidden: torch.Tensor) -> torch.Tensor:
        outputs = self.family.dimensions.vocabulary
        return data_of(self.family.head(self.ops, self._weights, self._graph.wrap(hidden), outputs))
