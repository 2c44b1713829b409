"""The `verify` graphs: the target's logits for a tree, to the accepted path and one more token.

Row 0 is the root. Every row judges its own children at once, and then a short walk follows the
winners down from the root. docs/architecture.md says why each rule is exact.
"""

import numpy as np

from ssdc.graphs import scores as processing
from ssdc.graphs.builder import FLOAT, INT32, Graph, Tensor, concatenate, where
from ssdc.graphs.limits import TreeLimits
from ssdc.graphs.sampler import STANDARD, Sampler
from ssdc_runtime import names

_TINY = 1e-30  # keeps an emptied distribution from dividing by zero
SCORES, STATUS = names.VERIFY_SCORES, names.VERIFY_STATUS  # from `write_scores` to either rule
_LOGITS = names.LOGITS.format(names.TARGET)


def write_greedy(graph: Graph, vocabulary: int, tree: TreeLimits, sampler: Sampler) -> None:
    """Greedy with no penalties needs no logit processing."""
    logits = graph.input(_LOGITS, FLOAT, ["rows", vocabulary])
    _match(sampler.argmax(logits), processing.finite_status(logits), tree)


def write_scores(
    graph: Graph, vocabulary: int, tree: TreeLimits, sampler: Sampler = STANDARD, *, wide: bool
) -> None:
    """Logit processing, which runs before either rule of sampling."""
    rows = processing.read_rows(graph, names.TARGET, names.VERIFY, vocabulary, tree.depth)
    scores, too_wide = sampler.scores(rows, wide=wide)
    status = processing.finite_status(rows.logits)
    if too_wide:
        status = status.apply("Max", too_wide.cast(INT32) * names.STATUS_TOO_WIDE)
    graph.output(SCORES, scores, ["rows", vocabulary])
    graph.output(STATUS, status, ["rows", 1])


def write_coupled(graph: Graph, vocabulary: int, tree: TreeLimits, sampler: Sampler) -> None:
    """Each row draws its token by itself, and a child that guessed it is accepted."""
    scores, status, keys = _processed(graph, vocabulary)
    noise = processing.read_settings(graph, names.VERIFY).column(names.SETTING_NOISE)
    _match(sampler.argmax(sampler.perturb(scores, keys, noise, vocabulary)), status, tree)


def write_unfiltered(graph: Graph, vocabulary: int, tree: TreeLimits, sampler: Sampler) -> None:
    """The same draw in one graph, which ranks nothing."""
    logits, noisy = processing.read_unfiltered(graph, names.TARGET, names.VERIFY, vocabulary)
    _match(sampler.argmax(noisy), processing.finite_status(logits), tree)


def write_rejection(graph: Graph, vocabulary: int, tree: TreeLimits, sampler: Sampler) -> None:
    """Multi-candidate rejection sampling. A row's children are tried in the order drawn."""
    scores, status, keys = _processed(graph, vocabulary)
    children, tokens = _children(graph, tree)
    trials = ("rows", tree.branching)
    # 1 for a child drawn from its parent's row of `verify.draft`, and 0 for a point mass.
    drawn = graph.input(names.VERIFY_DRAWN, INT32, trials) > 0
    uniforms = graph.input(names.VERIFY_UNIFORMS, FLOAT, trials)
    draft = graph.input(names.VERIFY_DRAFT, FLOAT, ["rows", vocabulary])

    target = scores.apply("Softmax")
    accepted = []
    for trial in range(tree.branching):
        token, is_drawn = tokens.column(trial), drawn.column(trial)
        exists = children.column(trial) > 0
        # The draft loses each token that it has offered, so it is renormalised as it is used.
        scale = is_drawn.cast(FLOAT) / draft.reduce("Sum").apply("Max", _TINY)
        offered = where(is_drawn, draft.pick(token) * scale, 1.0)
        accepted.append(exists & (uniforms.column(trial) * offered < target.pick(token)))

        # If the two distributions differ only by rounding, the positive part can be empty. The
        # trace of the target added here then decides, and otherwise it is too small to count.
        residual = (target - draft * scale).apply("Max", target * 1e-12)
        residual = _without(residual, token, exists)
        target = residual / residual.reduce("Sum").apply("Max", _TINY)
        draft = _without(draft, token, is_drawn)

    path = _walk(children, concatenate([flag.cast(INT32) for flag in accepted]), tree)
    # The last row accepted no child, so its residual is what every one of its trials left.
    last = path[-1]
    noisy = sampler.perturb(target.take(last).apply("Log"), keys.take(last), None, vocabulary)
    _write_result(path, sampler.argmax(noisy), status, tree)


def write_logprobs(graph: Graph, vocabulary: int, tree: TreeLimits, sampler: Sampler) -> None:
    """For each row, of the token that was chosen after it and then of the likeliest."""
    logprobs = graph.input(_LOGITS, FLOAT, ["rows", vocabulary]).apply("LogSoftmax")
    chosen = graph.input(names.VERIFY_CHOSEN, INT32, ["rows", 1])
    count = min(names.MOST_LOGPROBS, vocabulary)
    best, tokens = sampler.top(logprobs, count)
    shape = ("rows", 1 + count)
    graph.output(names.VERIFY_RANKED, concatenate([chosen, tokens]), shape)
    graph.output(names.VERIFY_LOGPROBS, concatenate([logprobs.pick(chosen), best]), shape)


def _without(distribution: Tensor, token: Tensor, condition: Tensor) -> Tensor:
    kept = where(condition, distribution.like(0.0), distribution.pick(token))
    return distribution.put(token, kept)


def _processed(graph: Graph, vocabulary: int) -> tuple[Tensor, Tensor, Tensor]:
    return (
        graph.input(SCORES, FLOAT, ["rows", vocabulary]),
        graph.input(STATUS, INT32, ["rows", 1]),
        graph.input(names.KEYS.format(names.VERIFY), INT32, ["rows", names.KEY_WORDS]),
    )


def _children(graph: Graph, tree: TreeLimits) -> tuple[Tensor, Tensor]:
    """Each row's children as rows, with 0 for none, and their tokens."""
    shape = ("rows", tree.branching)
    children = graph.input(names.VERIFY_CHILDREN, INT32, shape)
    return children, graph.input(names.VERIFY_TOKENS, INT32, shape)


def _match(chosen: Tensor, status: Tensor, tree: TreeLimits) -> None:
    children, tokens = _children(chosen.graph, tree)
    path = _walk(children, (tokens.equals(chosen) & (children > 0)).cast(INT32), tree)
    _write_result(path, chosen.take(path[-1]), status, tree)


def _walk(children: Tensor, accepted: Tensor, tree: TreeLimits) -> list[Tensor]:
    """The rows from the root down, each [1]. The last accepted row repeats to the full depth."""
    graph = children.graph
    earliest = graph.constant([np.arange(tree.branching, 0, -1)], FLOAT)
    first = (accepted.cast(FLOAT) * earliest).argmax()
    winners = (children.pick(first) * accepted.pick(first)).reshape(-1)
    path = [graph.constant([0], INT32)]
    for _ in range(tree.depth):
        path.append(winners.take(path[-1]).apply("Max", path[-1]))  # children follow their parent
    return path


def _write_result(path: list[Tensor], token: Tensor, status: Tensor, tree: TreeLimits) -> None:
    rows = concatenate(path)
    worst = status.take(rows).reduce("Max", axis=0)
    result = concatenate([worst.reshape(1), token.reshape(1), rows])
    token.graph.output(names.VERIFY_RESULT, result, [tree.depth + 3])
