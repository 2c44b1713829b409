"""Linear layers in rotated int8, with which an x86 CPU writes answers faster."""

import torch

from ssdc.lowering.rotated_int8 import hadamard

_BLOCK = 64
# Inputs get 7 bits: without VNNI, a pair of products is summed in 16, and would saturate.
_INPUT_LEVELS, _WEIGHT_LEVELS = 63, 127
_ZERO = _INPUT_LEVELS + 1  # inputs are unsigned


def is_fast(device: torch.device) -> bool:
    return bool(
        device.type == "cpu"
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    )


def quantise(layers: torch.nn.Module) -> None:
    for parent in list(layers.modules()):
        for name, child in list(parent.named_children()):
            if type(child) is torch.nn.Linear and child.in_features % _BLOCK == 0:
                setattr(parent, name, _Linear(child))


class _Linear(torch.nn.Module):  # type: ignore[misc]
    """Both sides are rotated by a Hadamard matrix, which spreads outliers and keeps products."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self.rotation = torch.from_numpy(hadamard(_BLOCK))
        levels, scales = self._round(linear.weight, _WEIGHT_LEVELS)
        packed = torch.ops.onednn.qlinear_prepack(levels.to(torch.int8), None)
        self.weights = (packed, scales[:, 0], torch.zeros(len(scales), dtype=torch.long))
        self.bias = linear.bias

    def _round(self, x: torch.Tensor, levels: int) -> tuple[torch.Tensor, torch.Tensor]:
        rows = (x.reshape(-1, _BLOCK) @ self.rotation).view(-1, x.shape[-1])
        scales = rows.abs().amax(1, keepdim=True).clamp_(min=1e-30) / levels
        return rows.div_(scales).round_(), scales

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        levels, scales = self._round(x, _INPUT_LEVELS)
        inputs = (levels.add_(_ZERO).to(torch.uint8), 1.0, _ZERO)
        plain = (None, 1.0, 0, torch.float32, "none", (), "")  # no bias, output scale or activation
        y = torch.ops.onednn.qlinear_pointwise(*inputs, *self.weights, *plain).mul_(scales)
        return (y if self.bias is None else y.add_(self.bias)).view(*x.shape[:-1], -1)
