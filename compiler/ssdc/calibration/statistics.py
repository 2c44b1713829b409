"""What a matrix's inputs are like, and how much the model's output depends on its own."""

import torch

from ssdc.calibration.needs import is_by_expert, moments_shape
from ssdc.calibration.operations import Stack

_BANDS = 4  # of the moments, of which only the lower triangle is summed


class Statistics:
    """Of one stack. Its inputs are cut into parts, whose errors do not make up for one another.

    The last matrices of a mixture have a part for each expert.
    """

    def __init__(self, stack: Stack, device: torch.device) -> None:
        weight = stack[0]
        self.by_expert = is_by_expert(weight)
        self._moments = torch.zeros(moments_shape(weight), device=device)
        parts = len(self._moments)
        self._cuts = 1 if self.by_expert else parts
        self._shares = torch.zeros(parts, 2, device=device)  # the sum of tokens', and of squares
        self._energy = torch.zeros((), device=device)
        self._is_bank = bool(weight.experts)
        outputs = 0 if self._is_bank else sum(weight.shape[0] for weight in stack)
        self.sensitivity = torch.zeros(outputs, device=device)  # each output's squared gradients

    def add(self, x: torch.Tensor, gradients: torch.Tensor, expert: int) -> None:
        """A token counts by the size of its gradient. Its square would leave too few that count."""
        squares = gradients.square()
        sizes = squares.sum(1)
        shares = sizes.sqrt()
        own = slice(expert, expert + 1) if self.by_expert else slice(None)
        weighted = (x * shares.sqrt()[:, None]).view(len(x), self._cuts, -1).transpose(0, 1)
        step = -(-weighted.shape[2] // _BANDS)
        for moments, part in zip(self._moments[own], weighted, strict=True):
            for start in range(0, len(moments), step):
                stop = start + step
                moments[start:stop, :stop].addmm_(part[:, start:stop].T, part[:, :stop])
        self._shares[own] += torch.stack([shares.sum(), shares.square().sum()])
        if not self._is_bank:
            self.sensitivity += squares.sum(0)
            self._energy += sizes @ x.square().sum(1)

    @property
    def tokens(self) -> torch.Tensor:
        """[parts]: how many tokens that count alike would be as good a sample."""
        return (self._shares[:, 0].square() / self._shares[:, 1]).nan_to_num(1, 1).clamp(min=1)

    @property
    def input_size(self) -> float:
        """The mean squared length of an input, where the output matters."""
        return float((self._energy / self.sensitivity.sum()).nan_to_num(0, 0))

    def take_moments(self) -> torch.Tensor:
        """[parts, size, size]: the inputs' second moments, up to a factor."""
        moments = self._moments.tril_()
        del self._moments
        for part in moments:
            part += part.tril(-1).T
        return moments
