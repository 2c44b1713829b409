"""The graph that makes an ensemble one model: its members' logits to those of their mixture."""

import math
from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

from ssdc.graphs.builder import FLOAT, INT32, Graph, Tensor
from ssdc_runtime import names
from ssdc_runtime.bundle import UNSCORED


class Member(NamedTuple):
    weight: float
    rows: int  # of its ring, for all slots
    outputs: int  # which may be fewer than the first target's, if that has more padding


def write_mix(graph: Graph, vocabulary: int, members: Mapping[str, Member]) -> None:
    """The first target has the weight that the further `members` leave."""

    def weighed(logits: Tensor, weight: float) -> Tensor:
        return logits.apply("LogSoftmax") + math.log(weight)

    first = graph.input(names.UNMIXED, FLOAT, ["rows", vocabulary])
    parts = [weighed(first, 1 - math.fsum(member.weight for member in members.values()))]
    for role, (weight, rows, outputs) in members.items():
        ring = graph.input(names.RING.format(role), FLOAT, [rows, outputs])
        part = weighed(ring.take(graph.input(names.PICKED.format(role), INT32, ["rows"])), weight)
        if outputs < vocabulary:
            part = part.apply("Pad", graph.constant([0, 0, 0, vocabulary - outputs]), UNSCORED)
        parts.append(part)
    # In logarithms throughout, since a mask or a temperature can make the least likely count.
    most = reduce(lambda a, b: a.apply("Max", b), parts)
    total = reduce(Tensor.__add__, [(part - most).apply("Exp") for part in parts])
    graph.output(names.MIXED, most + total.apply("Log"), ["rows", vocabulary])
