"""The largest tree that a bundle's graphs have room for."""

from dataclasses import dataclass, replace

from ssdc_runtime import names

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
    draft_is_member: bool = False  # of an ensemble, so that it also scores every node of the tree

    @property
    def draft_depth(self) -> int:
        """Of the deepest node that the draft scores: under SSD, a chain and most of the next."""
        return max(self.depth, 2 * self.chain)

    def rows(self, role: str) -> int:
        """The most nodes that a model scores in one pass."""
        if role != names.DRAFT or self.draft_is_member:
            return self.nodes + 1
        return max(self.frontier, self.chain + 1, self.guesses)

    def scratch(self, role: str) -> int:
        """The most cache rows that a round's nodes take."""
        if role == names.DRAFT and self.draft_is_member:  # those that it expanded, and the rest
            return 2 * self.nodes + 1
        speculation = self.chain + 1 + self.chain * self.guesses
        return max(self.nodes + 1, speculation if role == names.DRAFT else 0)


# Depth is for prompt lookup, whose long runs cost nothing to draft. Width is nearly free on a GPU.
CPU_TREE = TreeLimits(
    depth=15, nodes=31, branching=4, frontier=8, adaptive=True, chain=4, guesses=24
)
GPU_TREE = replace(CPU_TREE, nodes=63, guesses=32)


def limits_for(
    fixed: TreeLimits | None, adaptive: TreeLimits, vocabulary: int, slots: int, *, ssd: bool
) -> TreeLimits:
    """The recipe's fixed tree, or else the platform's room for an adaptive one."""
    nodes = min(adaptive.nodes, max(7, _BATCH_NODES // slots - 1))
    depth, frontier = min(adaptive.depth, nodes), min(adaptive.frontier, nodes)
    tree = fixed or replace(adaptive, depth=depth, nodes=nodes, frontier=frontier)
    branching = min(tree.branching, vocabulary)
    if not ssd:
        return replace(tree, branching=branching, chain=0, guesses=1, candidates=branching)
    guesses = min(adaptive.guesses, max(8, _BATCH_NODES // slots))
    candidates = min(max(branching, guesses + 1), vocabulary)  # one may be the chain's own token
    return replace(tree, branching=branching, guesses=guesses, candidates=candidates)


def fixed_tree(depth: int, nodes: int) -> TreeLimits:
    branching = min(_USUAL_BRANCHING, nodes - depth + 1)
    while sum(branching**level for level in range(1, depth + 1)) < nodes:
        branching += 1
    frontier = max(1, min(nodes // 2, nodes - depth + 1))  # each of them gets a child
    return TreeLimits(depth, nodes, branching, frontier, chain=depth)
