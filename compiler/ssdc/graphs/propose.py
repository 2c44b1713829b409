"""The `propose` graphs: draft logits to candidate children, for each row.

Each candidate comes with a confidence, an estimate of its chance to be accepted. It is 0 past
the draft's support, and NaN if the logits were not finite.
"""

from math import nan

from ssdc.graphs import scores as processing
from ssdc.graphs.builder import FLOAT, INT32, Graph, Tensor, where
from ssdc.graphs.limits import TreeLimits
from ssdc.graphs.sampler import Sampler
from ssdc_runtime import names

_LEAST_SCORE = -80.0  # below it a probability is next to nothing, and noise is lost in rounding


def write_greedy(graph: Graph, vocabulary: int, tree: TreeLimits, sampler: Sampler) -> None:
    logits = graph.input(names.LOGITS.format(names.DRAFT), FLOAT, ["rows", vocabulary])
    confidence, tokens = sampler.top(logits.apply("Softmax"), tree.candidates)
    _write_candidates(logits, tokens, confidence, tree)


def write_coupled(graph: Graph, vocabulary: int, tree: TreeLimits, sampler: Sampler) -> None:
    """Rank tokens under the very noise that the target will use."""
    rows, scores = _read(graph, vocabulary, tree, sampler)
    shares = _perturb(scores, rows, sampler).apply("Softmax")
    confidence, tokens = sampler.top(shares, tree.candidates)
    _write_candidates(rows.logits, tokens, confidence, tree)


def write_unfiltered(graph: Graph, vocabulary: int, tree: TreeLimits, sampler: Sampler) -> None:
    logits, noisy = processing.read_unfiltered(graph, names.DRAFT, names.PROPOSE, vocabulary)
    confidence, tokens = sampler.top(noisy.apply("Softmax"), tree.candidates)
    _write_candidates(logits, tokens, confidence, tree)


def write_rejection(graph: Graph, vocabulary: int, tree: TreeLimits, sampler: Sampler) -> None:
    """Draw without replacement, which is what ranking under Gumbel noise does."""
    rows, scores = _read(graph, vocabulary, tree, sampler)
    scores = _damp(scores, tree, sampler)
    distribution = scores.apply("Softmax")
    _, tokens = sampler.top(_perturb(scores, rows, sampler), tree.candidates)
    # Whether a draw joins the tree must not depend on the token drawn, so the k-th draw gets the
    # k-th largest probability as its confidence, not its own.
    confidence, _ = sampler.top(distribution, tree.candidates)
    _write_candidates(rows.logits, tokens, confidence, tree)
    graph.output(names.PROPOSE_DISTRIBUTION, distribution, ["rows", vocabulary])


def _damp(scores: Tensor, tree: TreeLimits, sampler: Sampler) -> Tensor:
    """Saguaro sampling: scale the likeliest probabilities, unless that would leave no mass."""
    count, log_factor = scores.graph.input(names.PROPOSE_DAMPING, FLOAT, [1, 2]).split([1, 1])
    best, _ = sampler.top(scores, tree.candidates)
    cutoff = best.take((count - 1).cast(INT32).reshape(1), axis=1)
    damped = where(scores >= cutoff, scores + log_factor, scores)
    return where(damped.reduce("Max") > _LEAST_SCORE, damped, scores)


def _read(
    graph: Graph, vocabulary: int, tree: TreeLimits, sampler: Sampler
) -> tuple[processing.Rows, Tensor]:
    rows = processing.read_rows(graph, names.DRAFT, names.PROPOSE, vocabulary, tree.draft_depth)
    # A draft may draw from any distribution, so a filter too wide for this graph can be left out.
    return rows, sampler.scores(rows, wide=False)[0]


def _perturb(scores: Tensor, rows: processing.Rows, sampler: Sampler) -> Tensor:
    keys = scores.graph.input(names.KEYS.format(names.PROPOSE), INT32, ["rows", names.KEY_WORDS])
    return sampler.perturb(scores, keys, rows.settings.column(names.SETTING_NOISE), rows.vocabulary)


def _write_candidates(logits: Tensor, tokens: Tensor, confidence: Tensor, tree: TreeLimits) -> None:
    finite = processing.finite_status(logits).equals(names.STATUS_OK)
    shape = ("rows", tree.candidates)
    # The draft's next pass may read a token before the host has seen it, so it must be an id.
    logits.graph.output(names.PROPOSE_TOKENS, where(finite, tokens, 0), shape)
    logits.graph.output(names.PROPOSE_CONFIDENCE, where(finite, confidence, nan), shape)
