"""Medusa heads: head i turns a state x into x + silu(W x + b), for the target's output head."""

import torch

_DROPOUT = 0.1


class Heads(torch.nn.Module):  # type: ignore[misc]
    """W and b are learnt in coordinates that suit gradient descent, and multiplied out at the end.

    A few directions hold most of the states' variance, so the matrix reads them whitened. W also
    has a diagonal of its own, with which a head can cancel the target's own prediction.
    """

    def __init__(self, count: int, sample: torch.Tensor) -> None:
        super().__init__()
        hidden, mean = sample.shape[1], sample.mean(0)
        variances, axes = torch.linalg.eigh((sample - mean).T @ (sample - mean) / len(sample))
        damped = variances.clamp(min=0) + variances.mean().clamp(min=1e-12)
        self.register_buffer("mean", mean)
        self.register_buffer("whitening", (axes * damped.rsqrt()) @ axes.T)
        self.register_buffer("scale", variances.mean().sqrt())
        self.matrix = torch.nn.Parameter(torch.zeros(count, hidden, hidden))
        self.diagonal = torch.nn.Parameter(torch.zeros(count, 1, hidden))
        self.bias = torch.nn.Parameter(torch.zeros(count, 1, hidden))

    def forward(self, states: torch.Tensor, noise: torch.Generator | None = None) -> torch.Tensor:
        """[rows, hidden] to [heads, rows, hidden]. With `noise` there is dropout."""
        centred = states - self.mean
        white = centred @ self.whitening
        if noise is not None:
            kept = torch.rand(white.shape, generator=noise) >= _DROPOUT
            white = white * kept.to(white.device) / (1 - _DROPOUT)
        mixed = (white @ self.matrix.flatten(0, 1).T).unflatten(1, (len(self.matrix), -1))
        inner = (mixed.transpose(0, 1) + self.bias) * self.scale + self.diagonal * centred
        return states + torch.nn.functional.silu(inner)

    def published(self) -> dict[str, torch.Tensor]:
        """The tensors of medusa_lm_head.safetensors."""
        tensors = {}
        for i, matrix in enumerate(self.matrix):
            weight = self.scale * matrix @ self.whitening.T + self.diagonal[i, 0].diag()
            tensors[f"{i}.0.linear.weight"] = weight
            tensors[f"{i}.0.linear.bias"] = self.scale * self.bias[i, 0] - weight @ self.mean
        return {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
