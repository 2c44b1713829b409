"""The passes over the sample text: forwards through the layers, and then backwards to round them.

Both hold one layer and a few sequences at a time. All else lies in the store.
"""

from collections.abc import Iterator
from functools import partial

import torch

from ssdc.calibration.forms import Form
from ssdc.calibration.operations import Stack
from ssdc.calibration.rounding import round_matrix
from ssdc.calibration.runner import Batch, Runner
from ssdc.calibration.statistics import Statistics
from ssdc.calibration.store import Store
from ssdc.checkpoint.calibrated import pack
from ssdc.errors import as_build_error
from ssdc.models.family import Attention

_BATCH_TOKENS = 1024
_HEAD_TOKENS = 256

HIDDEN, GRADIENTS, ROUNDED = "hidden.{}", "gradients.{}", "rounded.{}"  # each by its layer


class Passes:
    """`hidden` is a layer's input, and `gradients` are with respect to that."""

    def __init__(
        self, runner: Runner, store: Store, tokens: torch.Tensor, scored: torch.Tensor, form: Form
    ) -> None:
        self._runner, self._store, self._form = runner, store, form
        count = max(1, _BATCH_TOKENS // tokens.shape[1])
        self._tokens, self._scored = tokens.split(count), scored.split(count)
        mixers = runner.family.dimensions.mixers
        self._lenders = {n: m.shares for n, m in enumerate(mixers) if isinstance(m, Attention)}

    def forward(self, layer: int) -> None:
        """Writes the input of `layer`, which past the last is that of the head."""
        ops, is_lent = self._runner.ops, layer - 1 in self._lenders.values()
        with self._store.writing(HIDDEN.format(layer)) as write:
            for n, tokens in enumerate(self._tokens if layer == 0 else ()):
                batch, hidden = self._runner.embed(tokens)
                write(f"{n}", hidden.bfloat16())
                if batch.side is not None:
                    write(f"side.{n}", batch.side)
            for n, batch, hidden in self._batches(layer - 1) if layer else ():
                write(f"{n}", self._runner.layer(layer - 1, batch, hidden).bfloat16())
                if is_lent:
                    write(f"cache.{n}", ops.lent[layer - 1])
        ops.release()

    def probe_head(self) -> None:
        """Random gradients, whose mean square gives the KL that a small change would cause."""
        layers, noise = self._runner.family.dimensions.layers, torch.Generator().manual_seed(0)
        with self._store.writing(GRADIENTS.format(layers)) as write, torch.enable_grad():
            for n, _, hidden in self._batches(layers):
                hidden.requires_grad_().grad = torch.zeros_like(hidden)
                places = self._scored[n].flatten().nonzero()[:, 0].to(hidden.device)
                for rows in places.split(_HEAD_TOKENS):
                    roots = (self._runner.logits(hidden[rows]).log_softmax(1) / 2).exp()
                    signs = torch.randint(2, roots.shape, generator=noise, dtype=torch.int8)
                    roots.backward((signs * 4 - 2).to(roots))
                write(f"{n}", hidden.grad.bfloat16())
        self._runner.ops.release()

    def backward(self, layer: int) -> None:
        """Rounds a layer. Its inputs and gradients are those of the unrounded model."""
        ops, found = self._runner.ops, dict[Stack, Statistics]()

        def watch(stack: Stack, x: torch.Tensor, product: torch.Tensor, expert: int) -> None:
            if all(map(self._form.fits, stack)) and product.requires_grad:
                if stack not in found:
                    found[stack] = Statistics(stack, x.device)
                product.register_hook(partial(found[stack].add, x.detach(), expert=expert))

        ops.watcher = watch
        with self._store.writing(GRADIENTS.format(layer)) as write, torch.enable_grad():
            for n, batch, hidden in self._batches(layer):
                result = self._runner.layer(layer, batch, hidden.requires_grad_())
                result.backward(self._read(GRADIENTS.format(layer + 1), f"{n}"))
                write(f"{n}", hidden.grad.bfloat16())
        ops.watcher = None
        ops.release()
        with self._store.writing(ROUNDED.format(layer)) as write:
            for stack in [*found]:
                for name, values in self._round(stack, found.pop(stack)):
                    write(name, values)
                ops.release()

    def _round(self, stack: Stack, statistics: Statistics) -> Iterator[tuple[str, torch.Tensor]]:
        with as_build_error(f"could not calibrate {stack[0].name}: ", ArithmeticError):
            rounded = round_matrix(self._runner.ops.values(stack), statistics, self._form)
        scale, start = statistics.input_size / 2 / int(torch.cat(self._scored).sum()), 0
        for weight in stack:
            rows = slice(start, start := start + weight.shape[0])
            yield (
                f"{weight.name}.levels",
                torch.from_numpy(pack(rounded.levels[rows].cpu().numpy())),
            )
            yield f"{weight.name}.scales", rounded.scales[rows]
            yield f"{weight.name}.gains", rounded.gains
            if not weight.experts:
                loss = statistics.sensitivity[rows] @ rounded.errors[rows] * scale
                yield f"{weight.name}.loss", loss[None]

    def _batches(self, layer: int) -> Iterator[tuple[int, Batch, torch.Tensor]]:
        runner, lender = self._runner, self._lenders.get(layer)
        for n, tokens in enumerate(self._tokens):
            runner.ops.lent = {}
            if lender is not None:  # no gradient goes back through a shared cache
                runner.ops.lent[lender] = self._read(HIDDEN.format(lender + 1), f"cache.{n}")
            side = self._read(HIDDEN.format(0), f"side.{n}") if runner.family.side else None
            hidden = self._read(HIDDEN.format(layer), f"{n}")
            yield n, Batch(tokens.to(runner.device), side), hidden

    def _read(self, piece: str, name: str) -> torch.Tensor:
        return self._store.read(piece, name).to(self._runner.device)
