"""A family's operations in torch, for a batch of sequences that have one length."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch.nn import functional

from ssdc.calibration.live import LiveGraph, data_of
from ssdc.calibration.past import Past
from ssdc.checkpoint.tensors import DTYPES, Stored
from ssdc.checkpoint.weights import Weight
from ssdc.graphs.builder import Tensor
from ssdc.models.family import (
    Activation,
    DeltaWeights,
    Dimensions,
    Experts,
    Operations,
    Routes,
)
from ssdc.models.rope import Rope

Stack = tuple[Weight, ...]  # matrices that are multiplied as one
# Hears of a stack's inputs and outputs, and of the expert if it is a bank.
Watcher = Callable[[Stack, torch.Tensor, torch.Tensor, int], None]

_STORED_TYPES = {"BF16": torch.bfloat16, "F16": torch.float16, "F32": torch.float32}


@dataclass
class TorchOperations(Operations):
    """Activations have each sequence's tokens in turn. Weights are held until `release`."""

    dimensions: Dimensions
    graph: LiveGraph
    products: torch.dtype  # all else is in fp32
    sequences: int = 1
    first: int = 0  # the position of each sequence's first token in this pass
    past: Past | None = None  # if the sequences go on in later passes
    lent: dict[int, torch.Tensor] = field(default_factory=dict)  # keys and values, by their layer
    watcher: Watcher | None = None
    _held: dict[tuple[Stack, torch.dtype], torch.Tensor] = field(default_factory=dict)
    _checked: set[Weight] = field(default_factory=set)

    def values(self, weights: Sequence[Weight], dtype: torch.dtype = torch.float32) -> torch.Tensor:
        if (key := (tuple(weights), dtype)) not in self._held:
            sizes, device = [weight.shape[0] for weight in weights], self.graph.device
            held = torch.empty(sum(sizes), *weights[0].shape[1:], dtype=dtype, device=device)
            for weight, rows in zip(weights, held.split(sizes), strict=True):
                self._read(weight, rows)
            self._held[key] = held
        return self._held[key]

    def release(self) -> None:
        self._held.clear()

    def _read(self, weight: Weight, rows: torch.Tensor) -> None:
        """Writing a token reads every weight, so those that have passed once take a short cut."""
        stored, start = weight.values, 0
        is_plain = (weight.shift, weight.factor, weight.first_column) == (0, 1, None)
        is_plain &= weight in self._checked
        if is_plain and type(stored) is Stored and stored.stored_as in _STORED_TYPES:
            rows.copy_(_mapped(stored)[: len(rows)].to(rows.device))
            return
        for block in weight.blocks():
            rows[start : start + len(block)] = torch.from_numpy(block)
            start += len(block)
        self._checked.add(weight)

    def embedding(self, tokens: Tensor, table: Weight) -> Tensor:
        distinct, places = data_of(tokens).unique(return_inverse=True)
        rows = torch.from_numpy(table.rows(distinct.tolist())).to(self.graph.device)
        return self.graph.wrap(rows[places])

    def stored(self, weights: Sequence[Weight]) -> Tensor:
        return self.graph.wrap(self.values(weights))

    def linear(self, x: Tensor, weights: Sequence[Weight], biases: Sequence[Weight] = ()) -> Tensor:
        product = self._multiply(data_of(x), tuple(weights))
        return self.graph.wrap(product + self.values(biases) if biases else product)

    def _multiply(self, x: torch.Tensor, stack: Stack, expert: int = 0) -> torch.Tensor:
        dtype = torch.float32 if stack[0].spared else self.products
        matrices = self.values(stack, dtype).view(stack[0].experts or 1, -1, x.shape[-1])
        product = functional.linear(x.to(dtype), matrices[expert]).float()
        if self.watcher:
            self.watcher(stack, x, product, expert)
        return product

    def experts(self, x: Tensor, routes: Routes, experts: Experts) -> Tensor:
        inputs, shares, choices = map(data_of, (x, *routes))
        mixed = torch.zeros_like(inputs)
        for expert in choices.unique().tolist():
            tokens, ranks = (choices == expert).nonzero(as_tuple=True)
            both = self.graph.wrap(self._multiply(inputs[tokens], (experts.gate_up,), expert))
            inner = data_of(self.gate(both, experts.mixture.size, experts.activation))
            result = self._multiply(inner, (experts.down,), expert)
            mixed.index_add_(0, tokens, result * shares[tokens, ranks, None])
        return self.graph.wrap(mixed)

    def gate(self, x: Tensor, size: int, activation: Activation) -> Tensor:
        if activation != "silu":
            return super().gate(x, size, activation)
        gates, values = data_of(x).split(size, -1)
        return self.graph.wrap(functional.silu(gates) * values)

    def rms_norm(self, x: Tensor, gain: Weight, epsilon: float) -> Tensor:
        gains = self.values([gain])
        return self.graph.wrap(functional.rms_norm(data_of(x), gains.shape, gains, epsilon))

    def positions(self, x: Tensor) -> Tensor:
        count = len(data_of(x)) // self.sequences
        own = torch.arange(self.first, self.first + count, device=self.graph.device)
        return self.graph.wrap(own.repeat(self.sequences))

    def attention(self, layer: int, qkv: Tensor, rope: Rope) -> Tensor:
        own, heads = self.dimensions.attention(layer), self.dimensions.heads
        count = len(data_of(qkv)) // self.sequences
        parts = data_of(qkv).view(self.sequences, count, -1, own.head_dim).transpose(1, 2)
        if own.shares is None:
            key, value = parts[:, heads:].split(own.kv_heads, 1)
            cache = self._extend(layer, torch.stack([self._rotated(key, rope), value]))
        else:
            cache = self._cache(own.shares)
        query = self._rotated(parts[:, :heads], rope) * own.head_dim**-0.5
        scores = query.reshape(self.sequences, own.kv_heads, -1, own.head_dim) @ cache[0].mT
        if own.cap:
            scores = torch.tanh(scores / own.cap) * own.cap
        places = torch.arange(self.first + count, device=scores.device)
        ages = (places[self.first :, None] - places).repeat(heads // own.kv_heads, 1)
        is_hidden = (ages < 0) | (ages >= (own.sliding or len(places)))
        attended = scores.masked_fill(is_hidden, -torch.inf).softmax(-1) @ cache[1]
        by_token = attended.view(self.sequences, heads, count, -1).transpose(1, 2)
        return self.graph.wrap(by_token.reshape(self.sequences * count, -1))

    def _extend(self, layer: int, new: torch.Tensor) -> torch.Tensor:
        """Keys and values, [2, sequences, heads, tokens, size], with the earlier ones."""
        if self.past:
            self.past.write(f"cache.{layer}", new.movedim(3, 0), self.first)
            return self._cache(layer)
        self.lent[layer] = new.detach()
        return new

    def _cache(self, layer: int) -> torch.Tensor:
        rows = self.past.read(f"cache.{layer}") if self.past else None
        return self.lent[layer] if rows is None else rows.movedim(0, 3)

    def _rotated(self, x: torch.Tensor, rope: Rope) -> torch.Tensor:
        tables = rope.tables(self.first + x.shape[2])
        cos, sin = (torch.from_numpy(table[self.first :]).to(x.device) for table in tables)
        pairs = len(rope.frequencies)
        first, second, rest = x.split([pairs, pairs, x.shape[-1] - 2 * pairs], -1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin, rest], -1)

    def gated_delta(self, layer: int, x: Tensor, gates: Tensor, weights: DeltaWeights) -> Tensor:
        size, count = self.dimensions.recurrent[layer], len(data_of(x)) // self.sequences
        inputs = data_of(x).view(self.sequences, count, -1)
        names = f"history.{layer}", f"state.{layer}"
        history, state = map(self.past.read, names) if self.past else (None, None)
        if history is None or state is None:
            history = inputs.new_zeros(self.sequences, size.history, size.channels)
            state = inputs.new_zeros(1, size.value_heads, size.key_size, size.value_size)
        inputs, filters = torch.cat([history, inputs], 1), self.values([weights.filters])[:, 0].T
        mixed = sum(inputs[:, tap : tap + count] * row for tap, row in enumerate(filters))
        *pair, values = functional.silu(mixed).split([size.keys, size.keys, size.values], -1)
        heads = torch.stack(pair).unflatten(-1, (size.key_heads, 1, -1))
        heads = heads * (heads.square().sum(-1, keepdim=True) + 1e-6).rsqrt()
        copies = heads.expand(-1, -1, -1, -1, size.value_heads // size.key_heads, -1)
        queries, keys = copies.flatten(3, 4).transpose(2, 3)
        rates, steps = data_of(gates).view(self.sequences, count, -1).mT.chunk(2, 1)
        factors, biases = (self.values([w])[:, None] for w in (weights.log_rates, weights.biases))
        results, state = _delta_rule(
            queries * size.key_size**-0.5,
            keys,
            values.unflatten(-1, (size.value_heads, -1)).transpose(1, 2),
            rates.sigmoid(),
            -factors.exp() * functional.softplus(steps + biases),
            state,
        )
        if self.past:
            self.past.write(names[0], inputs[:, count:])
            self.past.write(names[1], state)
        by_head = self.graph.wrap(results.transpose(1, 2))
        return self.rms_norm(by_head, weights.gain, weights.epsilon).reshape(-1, size.values)


def _delta_rule(
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    rates: torch.Tensor,
    log_decays: torch.Tensor,
    state: torch.Tensor,
) -> tuple[torch.Tensor, torch.Tensor]:
    """All tokens at once: their updates of the state solve one triangular system for each head."""
    totals, rates = log_decays.cumsum(-1)[..., None], rates[..., None]
    decays = (totals - totals.mT).tril().exp().tril()  # from each earlier token
    wanted = rates * (values - totals.exp() * (keys @ state))
    overlaps = rates * (keys @ keys.mT) * decays
    updates = torch.linalg.solve_triangular(overlaps, wanted, upper=False, unitriangular=True)
    results = totals.exp() * (queries @ state) + (queries @ keys.mT * decays) @ updates
    remaining = decays[..., -1, :, None]
    return results, totals[..., -1:, :].exp() * state + (keys * remaining).mT @ updates


def _mapped(stored: Stored) -> torch.Tensor:
    data = np.memmap(
        stored.file, DTYPES[stored.stored_as], "c", stored.offset, stored.shape or (1,)
    )
    return torch.from_numpy(data.view(np.uint8)).view(_STORED_TYPES[stored.stored_as])
