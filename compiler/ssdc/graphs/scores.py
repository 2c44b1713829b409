"""Logit processing: penalties, temperature, top-k, top-p and min-p, in transformers' order.

The result is called scores: log-probabilities up to a constant, 0 at the best token and -inf at
a filtered one. Each row is one node of a tree.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

from ssdc.graphs.builder import FLOAT, INT32, Graph, Tensor, where
from ssdc.graphs.noise import gumbel
from ssdc_runtime import names

NARROW = 256  # the most tokens that the quick filters rank
_FLOOR = -128.0  # below this score a probability is 0 in fp32
_BISECTIONS = 31  # down to 2^-24, where two fp32 probabilities no longer differ

Settings = Sequence[Tensor]  # the entries of a settings buffer, each [1, 1]


@dataclass(frozen=True)
class Rows:
    """Logits, and what their processing depends on."""

    logits: Tensor
    settings: Tensor
    counts: Tensor  # for each token: twice its count in the output, plus 1 if it is in the prompt
    drafted: Tensor  # [rows, depth]: the drafted tokens from the root down to each node, then -1
    vocabulary: int
    depth: int


def read_rows(graph: Graph, role: str, scope: str, vocabulary: int, depth: int) -> Rows:
    return Rows(
        graph.input(names.LOGITS.format(role), FLOAT, ["rows", vocabulary]),
        read_settings(graph, scope),
        graph.input(names.COUNTS.format(scope), INT32, [vocabulary]),
        graph.input(names.DRAFTED.format(scope), INT32, ["rows", depth]),
        vocabulary,
        depth,
    )


def read_settings(graph: Graph, scope: str) -> Tensor:
    return graph.input(names.SETTINGS.format(scope), FLOAT, [1, names.SETTINGS_SIZE])


def finite_status(logits: Tensor) -> Tensor:
    """[rows, 1]. A comparison is used because TensorRT may simplify x - x or 0 * x away."""
    finite = logits.reduce("Sum").apply("Abs") < 3e38
    return where(finite, logits.graph.constant(names.STATUS_OK, INT32), names.STATUS_NOT_FINITE)


def tempered_scores(logits: Tensor, temperature: Tensor) -> Tensor:
    return (logits - logits.reduce("Max")) / temperature


def read_unfiltered(graph: Graph, role: str, scope: str, vocabulary: int) -> tuple[Tensor, Tensor]:
    """Logits, and their noisy scores, for a request that samples with no penalty and no filter."""
    logits = graph.input(names.LOGITS.format(role), FLOAT, ["rows", vocabulary])
    temperature = read_settings(graph, scope).column(names.SETTING_TEMPERATURE)
    keys = graph.input(names.KEYS.format(scope), INT32, ["rows", names.KEY_WORDS])
    return logits, tempered_scores(logits, temperature) + gumbel(keys, vocabulary)


def penalised_scores(rows: Rows, settings: Settings) -> Tensor:
    """Apply penalties and temperature. Each row's penalties see that node's own path."""
    logits, counts, drafted = rows.logits, rows.counts, rows.drafted
    # Few tokens differ from row to row, so those are worked out apart and put in afterwards.
    columns = drafted.apply("Max", 0)
    repeats = columns.unsqueeze(2).equals(drafted.unsqueeze(1)).cast(INT32).reduce("Sum")
    own_counts = counts.take(columns) + repeats.reshape(-1, rows.depth) * 2
    own = _penalise(logits.pick(columns), own_counts, settings)
    penalised = _penalise(logits, counts.unsqueeze(0), settings).put(columns, own)
    return tempered_scores(penalised, settings[names.SETTING_TEMPERATURE])


def _penalise(logits: Tensor, counts: Tensor, settings: Settings) -> Tensor:
    generated = (counts / 2).cast(FLOAT)
    factor = where(counts > 0, settings[names.SETTING_REPETITION_PENALTY], 1.0)
    toll = generated * settings[names.SETTING_FREQUENCY_PENALTY]
    toll = toll + generated.apply("Min", 1.0) * settings[names.SETTING_PRESENCE_PENALTY]
    return logits.apply("Max", 0.0) / factor + logits.apply("Min", 0.0) * factor - toll


def filter_narrow(scores: Tensor, settings: Settings, vocabulary: int) -> tuple[Tensor, Tensor]:
    """Filter by ranking the best NARROW tokens. Also gives [rows, 1]: was that too few?

    A filter that reaches past those tokens is left out.
    """
    top_k, top_p = settings[names.SETTING_TOP_K], settings[names.SETTING_TOP_P]
    ranked = min(NARROW, vocabulary)
    best, _ = scores.top(ranked)

    k_too_wide = top_k > ranked
    index = (top_k.apply("Min", ranked).apply("Max", 1.0) - 1).cast(INT32).reshape(1)
    k_applies = (top_k > 0) & k_too_wide.apply("Not")
    k_cutoff = where(k_applies, best.take(index, axis=1), -inf)

    goal = _weights(scores, k_cutoff).reduce("Sum") * top_p
    weights = _weights(best, k_cutoff)
    before = weights.sum_before(ranked)
    p_is_set = top_p < 1
    reached = weights.reduce("Sum") >= goal
    p_cutoff = where(p_is_set & reached, where(before < goal, best, 0.0).reduce("Min"), -inf)

    too_wide = k_too_wide | (p_is_set & reached.apply("Not"))
    return _cut(scores, k_cutoff.apply("Max", p_cutoff), settings), too_wide


def filter_wide(scores: Tensor, settings: Settings, vocabulary: int) -> Tensor:
    """Filter however many tokens are kept. It bisects, because TensorRT's TopK stops at 3840."""
    top_k, top_p = settings[names.SETTING_TOP_K], settings[names.SETTING_TOP_P]
    k_cutoff = where(top_k > 0, _bisect(scores, None, -top_k + vocabulary), -inf)
    weights = _weights(scores, k_cutoff)
    tail = weights.reduce("Sum") * (-top_p + 1)
    p_cutoff = where(top_p < 1, _bisect(scores, weights, tail), -inf)
    return _cut(scores, k_cutoff.apply("Max", p_cutoff), settings)


def _bisect(scores: Tensor, weights: Tensor | None, tail: Tensor) -> Tensor:
    """The highest cutoff that drops at most `tail` of the weight; with no weights, of the tokens.

    It sums what is dropped, because that is the smaller side and so the more exact in fp32.
    """
    cutoff = scores.graph.constant([[_FLOOR]], FLOAT)
    for halving in range(1, _BISECTIONS + 1):
        trial = cutoff + -_FLOOR / 2**halving
        dropped = (scores < trial).cast(FLOAT)
        dropped = (dropped if weights is None else dropped * weights).reduce("Sum")
        cutoff = where(tail >= dropped, trial, cutoff)
        if halving % 4 == 0:
            # This changes nothing, but it cannot be fused. TensorRT-RTX 1.7 otherwise fuses the
            # whole search for vocabularies up to about 32,000, in time exponential in its length.
            cutoff, _ = cutoff.top(1)
    return cutoff


def _weights(scores: Tensor, cutoff: Tensor) -> Tensor:
    return scores.apply("Exp") * (scores >= cutoff).cast(FLOAT)


def _cut(scores: Tensor, cutoff: Tensor, settings: Settings) -> Tensor:
    return where(scores >= cutoff.apply("Max", settings[names.SETTING_LOG_MIN_P]), scores, -inf)
