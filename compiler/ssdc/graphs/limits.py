"""The largest tree that a bundle's graphs have room for."""

from dataclasses import dataclass, replace

from ssdc.recipe import Speculation

_USUAL_BRANCHING = 4  # a draft's fifth choice is seldom right, and each child is a trial to run
_BATCH_NODES = 256  # past this a pass is bound by arithmetic, even on a large GPU


@dataclass(frozen=True)
class TreeLimits:
    depth: int
    nodes: int  # drafted tokens; the root is one more row
    branching: int  # children of one node
    frontier: int = 1  # nodes that the draft expands in one pass
    adaptive: bool = False  # whether the runtime chooses a smaller tree, or always uses all
    chain: int = 0  # the length of SSD's chains
    guesses: int = 1  # outcomes that SSD drafts for in a round
    candidates: int = 1  # tokens that `propose` ranks for each node

    @property
    def draft_depth(self) -> int:
        """Of the deepest node that the draft scores: under SSD, a chain and most of the next."""
        return max(self.depth, 2 * self.chain)

    def rows(self, role: str) -> int:
        """The most nodes that a model scores in one pass."""
        if role == "target":
            return self.nodes + 1
        return max(self.frontier, self.chain + 1, self.guesses)

    def scratch(self, role: str) -> int:
        """The most cache rows that a round's nodes take."""
        speculation = self.chain + 1 + self.chain * self.guesses
        return max(self.nodes + 1, speculation if role == "draft" else 0)


# Depth is for prompt lookup, whose long runs cost nothing to draft. Width is nearly free on a GPU.
CPU_TREE = TreeLimits(
    depth=15, nodes=31, branching=4, frontier=8, adaptive=True, chain=4, guesses=24
)
GPU_TREE = TreeLimits(
    depth=15, nodes=63, branching=4, frontier=8, adaptive=True, chain=4, guesses=32
)


def limits_for(
    speculation: Speculation | None, adaptive: TreeLimits, vocabulary: int, slots: int = 1
) -> TreeLimits:
    """The recipe's fixed tree, or else the platform's room for an adaptive one."""
    if speculation is None:
        nodes = min(adaptive.nodes, max(7, _BATCH_NODES // slots - 1))
        tree = replace(adaptive, depth=min(adaptive.depth, nodes), nodes=nodes)
        tree = replace(tree, frontier=min(tree.frontier, nodes))
    else:
        tree = _fixed(speculation.depth, speculation.nodes or speculation.depth)
    guesses = min(adaptive.guesses, max(8, _BATCH_NODES // slots))
    candidates = max(tree.branching, guesses + 1)  # one of them may be the chain's own token
    return replace(
        tree,
        branching=min(tree.branching, vocabulary),
        guesses=guesses,
        candidates=min(candidates, vocabulary),
    )


def without_ssd(tree: TreeLimits) -> TreeLimits:
    """For heads, which cannot draft before the target has finished."""
    return replace(tree, chain=0, guesses=1, candidates=tree.branching)


def _fixed(depth: int, nodes: int) -> TreeLimits:
    branching = min(_USUAL_BRANCHING, nodes - depth + 1)
    while sum(branching**level for level in range(1, depth + 1)) < nodes:
        branching += 1
    frontier = max(1, min(nodes // 2, nodes - depth + 1))  # each of them gets a child
    return TreeLimits(depth, nodes, branching, frontier, chain=depth)
