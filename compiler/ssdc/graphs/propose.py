"""The `propose` graphs: draft logits to candidate children, for each row.

Each candidate comes with a confidence, an estimate of its chance to be accepted. It is 0 past
the draft's support, and NaN if the logits were not finite.
"""

from math import nan

from ssdc.graphs import scores as processing
from ssdc.graphs.builder import FLOAT, INT32, Graph, Tensor, where
from ssdc.graphs.limits import TreeLimits
from ssdc.graphs.noise import KEY_WORDS, gumbel


def write_greedy(graph: Graph, vocabulary: int, tree: TreeLimits) -> None:
    logits = graph.input("draft.logits", FLOAT, ["rows", vocabulary])
    confidence, tokens = logits.apply("Softmax").top(tree.branching)
    _write_candidates(logits, tokens, confidence, tree)


def write_coupled(graph: Graph, vocabulary: int, tree: TreeLimits) -> None:
    """Rank tokens under the very noise that the target will use."""
    logits, _, perturbed = _perturb(graph, vocabulary, tree)
    confidence, tokens = perturbed.apply("Softmax").top(tree.branching)
    _write_candidates(logits, tokens, confidence, tree)


def write_rejection(graph: Graph, vocabulary: int, tree: TreeLimits) -> None:
    """Draw without replacement, which is what ranking under Gumbel noise does."""
    logits, scores, perturbed = _perturb(graph, vocabulary, tree)
    distribution = scores.apply("Softmax")
    _, tokens = perturbed.top(tree.branching)
    # Whether a draw joins the tree must not depend on the token drawn, so the k-th draw gets the
    # k-th largest probability as its confidence, not its own.
    confidence, _ = distribution.top(tree.branching)
    _write_candidates(logits, tokens, confidence, tree)
    graph.output("propose.distribution", distribution, ["rows", vocabulary])


def _perturb(graph: Graph, vocabulary: int, tree: TreeLimits) -> tuple[Tensor, Tensor, Tensor]:
    logits = graph.input("draft.logits", FLOAT, ["rows", vocabulary])
    keys = graph.input("propose.keys", INT32, ["rows", KEY_WORDS])
    settings = processing.read_settings(graph, "propose")
    scores = processing.penalised_scores(logits, "propose", settings, vocabulary, tree.depth)
    # A draft may draw from any distribution, so a filter too wide for this graph can be left out.
    scores, _ = processing.filter_narrow(scores, settings, vocabulary)
    return logits, scores, scores + gumbel(keys, vocabulary) * settings.noise


def _write_candidates(logits: Tensor, tokens: Tensor, confidence: Tensor, tree: TreeLimits) -> None:
    finite = processing.finite_status(logits).equals(processing.Status.OK)
    shape = ("rows", tree.branching)
    logits.graph.output("propose.tokens", tokens, shape)
    logits.graph.output("propose.confidence", where(finite, confidence, nan), shape)
