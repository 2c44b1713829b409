"""The largest tree that a bundle's graphs have room for."""

from dataclasses import dataclass, replace

from ssdc.recipe import Speculation

_USUAL_BRANCHING = 4  # a draft's fifth choice is seldom right, and each child is a trial to run


@dataclass(frozen=True)
class TreeLimits:
    depth: int
    nodes: int  # drafted tokens; the root is one more row
    branching: int  # children of one node
    frontier: int = 1  # nodes that the draft expands in one pass
    adaptive: bool = False  # whether the runtime chooses a smaller tree, or always uses all


# Depth is for prompt lookup, whose long runs cost nothing to draft. Width is nearly free on a GPU.
CPU_TREE = TreeLimits(depth=15, nodes=15, branching=3, frontier=4, adaptive=True)
GPU_TREE = TreeLimits(depth=15, nodes=63, branching=4, frontier=8, adaptive=True)


def limits_for(
    speculation: Speculation | None, adaptive: TreeLimits, vocabulary: int
) -> TreeLimits:
    """The recipe's fixed tree, or else the platform's room for an adaptive one."""
    if speculation is None:
        return replace(adaptive, branching=min(adaptive.branching, vocabulary))
    depth, nodes = speculation.depth, speculation.nodes or speculation.depth
    branching = min(_USUAL_BRANCHING, nodes - depth + 1)
    while sum(branching**level for level in range(1, depth + 1)) < nodes:
        branching += 1
    frontier = max(1, min(nodes // 2, nodes - depth + 1))  # each of them gets a child
    return TreeLimits(depth, nodes, min(branching, vocabulary), frontier)
