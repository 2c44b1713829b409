"""What drafters that read the target's features share: checks, and the input of those features."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ssdc.checkpoint.source import Source
from ssdc.checkpoint.tensors import DTYPES, FLOATS, Stored
from ssdc.checkpoint.weights import EMBEDDING, HEAD, Shapes, Weight
from ssdc.decoder.layout import Layout
from ssdc.decoder.network import Stage
from ssdc.errors import BuildError, listing
from ssdc.graphs.builder import FLOAT, INT32, Graph, Tensor, concatenate
from ssdc.models.family import Family, Operations, Weights
from ssdc_runtime import names
from ssdc_runtime.bundle import UNSCORED


def read_features(graph: Graph, layout: Layout, size: int) -> Tensor:
    """For each token, the row that it follows in a table that the loop fills."""
    table, follows = read_table(graph, layout, size)
    return table.take(follows).cast(layout.format.dtype)


def read_table(graph: Graph, layout: Layout, size: int) -> tuple[Tensor, Tensor]:
    """That table, and each token's row in it."""
    table = graph.input(names.DRAFT_FEATURES, FLOAT, (layout.slots * layout.capacity, size))
    return table, graph.input(names.DRAFT_FOLLOWS, INT32, ["width"])


def projection_stage(
    taps: Mapping[int, str],
    tapped: int,
    size: int,
    project: Callable[[Operations, Weights, Sequence[Tensor]], Tensor],
) -> Stage:
    """Ends the target's pass: taps of `tapped` values each, to features of `size`."""

    def write(graph: Graph, layout: Layout, weights: Weights) -> None:
        shape, dtype = ("width", tapped), layout.format.dtype
        inputs = [graph.input(name, FLOAT, shape).cast(dtype) for name in taps.values()]
        # A few of the taps' values are huge, so this matrix gets the output head's finer precision.
        features = project(layout.operations(graph, head=True), weights, inputs)
        graph.output(names.TARGET_FEATURES, features.cast(FLOAT), ["width", size])

    return Stage(f"{names.DRAFT}.projection", write, step=names.TARGET)


def count_parameters(shapes: Shapes) -> int:
    """Without the embedding, which is the target's."""
    return sum(math.prod(shapes[name]) for name in shapes.keys() - {EMBEDDING, "d2t"})


def check_target(source: Source, hidden: int, vocabulary: int, target: Family) -> None:
    size = target.dimensions
    if (hidden, vocabulary) != (size.hidden, size.vocabulary):
        raise BuildError(
            f"{source.name} was made for another target: one with a hidden size of {hidden} and "
            f"{vocabulary} tokens, where this one has a hidden size of {size.hidden} and "
            f"{size.vocabulary} tokens"
        )


def spread(logits: Tensor, columns: Iterable[NDArray[np.int32]], vocabulary: int) -> Tensor:
    """A drafter's own logits in the target's order. A column past the last means no such token."""
    logits, table = logits.cast(FLOAT), logits.graph.weight("columns", INT32, [vocabulary], columns)
    return concatenate([logits, logits.column(0) * 0 + UNSCORED]).take(table, axis=1)


def own_columns(source: Source, d2t: Weight, vocabulary: int) -> Iterator[NDArray[np.int32]]:
    """For `spread`. `d2t` has how far each of a head's own ids is from the target's."""
    own = np.arange(d2t.shape[0])
    tokens = own + np.concatenate(list(d2t.blocks())).astype(np.int64)
    columns = np.full(vocabulary, len(own), np.int32)
    if tokens.min() < 0 or tokens.max() >= vocabulary or len({*tokens}) < len(tokens):
        raise BuildError(
            f"d2t in {source.name} does not give each of its tokens its own id below {vocabulary}"
        )
    columns[tokens] = own
    yield columns


def match_or_borrow(
    source: Source, tensors: Mapping[str, Stored], shapes: Shapes, family: Family, target: Weights
) -> dict[str, Weight]:
    """For a head that may have its own embedding and output matrix, or use the target's."""
    tensors = {name: tensor for name, tensor in tensors.items() if name != "t2d"}
    lent = {EMBEDDING: target[EMBEDDING], HEAD: family.head_weight(target)}
    borrowed = {n: w for n, w in lent.items() if n not in tensors and w.shape == shapes[n]}
    if "d2t" in tensors and "d2t" not in shapes and not tensors["d2t"].mapped().any():
        del tensors["d2t"]
    own = {name: shape for name, shape in shapes.items() if name not in borrowed}
    return match_tensors(source, tensors, own, ids=["d2t"]) | borrowed


def match_tensors(
    source: Source, tensors: Mapping[str, Stored], shapes: Shapes, ids: Collection[str] = ()
) -> dict[str, Weight]:
    """`ids` hold integers. A tensor too many is refused, since it means an unknown variant."""
    problems = [f"{tensors[n].name} is not expected" for n in tensors.keys() - shapes.keys()]
    weights = {}
    for name, shape in shapes.items():
        try:
            stored = tensors[name].expect(("I32", "I64") if name in ids else FLOATS, shape)
            weights[name] = Weight(name, shape, DTYPES[stored.stored_as], stored)
        except KeyError:
            problems.append(f"{name.removeprefix('model.')} is missing")
        except ValueError as error:
            problems.append(str(error))
    if problems:
        heading = f"the weights of {source.name} do not fit its config and its target:"
        raise BuildError(listing(heading, sorted(problems)))
    return weights
