"""Cross-entropy against the target's distribution, at a small share of the vocabulary's cost."""

import torch

from ssdc.train.store import Answers

_SHARED = 1024  # tokens that a step scores for every row, at most, on average


class SampledLoss:
    """Estimates the softmax's denominator without bias.

    A row's own tokens are scored exactly. Any other token is scored if a draw includes it, which
    is certain for frequent ones, and then stands for 1 / (its chance of that) tokens.
    """

    def __init__(self, answers: Answers, rows: torch.Tensor, output_head: torch.Tensor) -> None:
        self._answers, self._output_head = answers, output_head
        counts = answers.choices[rows].flatten().bincount(minlength=len(output_head))
        share = 0.8 * counts / counts.sum() + 0.2 / len(counts)
        self._inclusion = (_SHARED * share).clamp(max=1)
        if len(counts) <= _SHARED:
            self._inclusion.fill_(1)

    def __call__(
        self, features: torch.Tensor, rows: torch.Tensor, noise: torch.Generator
    ) -> torch.Tensor:
        """The mean loss of `features`, [heads, rows, hidden], which come from those rows."""
        answers, device = self._answers, features.device
        ahead = torch.arange(1, len(features) + 1)[:, None]
        valid = (answers.remaining[rows] >= ahead).to(device)
        later = rows + ahead.minimum(answers.remaining[rows])  # [heads, rows]
        labels = answers.choices[later]
        # An untrained head repeats the target's own prediction, so that is always a rival.
        rival = answers.choices[rows, :1].expand(len(features), -1, -1)
        own = torch.cat([labels, rival], dim=2).to(device)
        exact = (features[:, :, None] @ self._output_head[own].mT)[:, :, 0]
        repeated = (labels == rival).any(2, keepdim=True).to(device)

        drawn = torch.rand(len(self._inclusion), generator=noise) < self._inclusion
        shared = drawn.nonzero()[:, 0]
        columns = torch.where(drawn, drawn.cumsum(0) - 1, len(shared)).to(device)
        weights = torch.cat([-self._inclusion[shared].log(), torch.zeros(1)]).to(device)
        weights = weights.repeat(*own.shape[:2], 1).scatter_(2, columns[own], -torch.inf)
        others = features @ self._output_head[shared.to(device)].T + weights[:, :, :-1]

        last = exact[:, :, -1:].masked_fill(repeated, -torch.inf)
        logs = torch.cat([exact[:, :, :-1], last, others], dim=2).log_softmax(2)
        losses = -(answers.chances[later].to(device) * logs[:, :, : labels.shape[2]]).sum(2)
        return (losses * valid).sum() / valid.sum().clamp(min=1)
