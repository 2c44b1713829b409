"""The largest tree that a bundle's graphs have room for."""

from dataclasses import dataclass

from ssdc.recipe import Speculation

_USUAL_BRANCHING = 4  # a draft's fifth choice is seldom right, and each child is a trial to run


@dataclass(frozen=True)
class TreeLimits:
    depth: int
    nodes: int  # drafted tokens; the root is one more row
    branching: int  # children of one node

    @property
    def frontier(self) -> int:
        """The most nodes that the draft expands at once. Each of them gets a child."""
        return max(1, min(self.nodes // 2, self.nodes - self.depth + 1))


def limits_for(speculation: Speculation, vocabulary: int) -> TreeLimits:
    depth, nodes = speculation.depth, speculation.nodes or speculation.depth
    branching = min(_USUAL_BRANCHING, nodes - depth + 1)
    while sum(branching**level for level in range(1, depth + 1)) < nodes:
        branching += 1
    return TreeLimits(depth, nodes, min(branching, vocabulary))
