"""What drafters that read the target's features share: checks, and the input of those features."""

from collections.abc import Collection, Mapping

from ssdc.checkpoint.source import Source
from ssdc.checkpoint.tensors import DTYPES, FLOATS, Stored
from ssdc.checkpoint.weights import Shapes, Weight
from ssdc.decoder.layout import Layout
from ssdc.errors import BuildError, listing
from ssdc.graphs.builder import FLOAT, INT32, Graph, Tensor
from ssdc.models.family import Family
from ssdc_runtime import names


def read_features(graph: Graph, layout: Layout, size: int) -> Tensor:
    """For each token, the row that it follows in a table that the loop fills."""
    shape = (layout.slots * layout.capacity, size)
    table = graph.input(names.DRAFT_FEATURES, FLOAT, shape)
    return table.take(graph.input(names.DRAFT_FOLLOWS, INT32, ["width"])).cast(layout.format.dtype)


def check_target(source: Source, hidden: int, vocabulary: int, target: Family) -> None:
    size = target.dimensions
    if (hidden, vocabulary) != (size.hidden, size.vocabulary):
        raise BuildError(
            f"{source.name} was made for another target: one with a hidden size of {hidden} and "
            f"{vocabulary} tokens, where this one has a hidden size of {size.hidden} and "
            f"{size.vocabulary} tokens"
        )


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
