"""Whether a head fits its target, and its tensors its config."""

from collections.abc import Collection, Mapping

from ssdc.checkpoint.source import Source
from ssdc.checkpoint.tensors import DTYPES, FLOATS, Stored
from ssdc.checkpoint.weights import Shapes, Weight
from ssdc.errors import BuildError
from ssdc.models.family import Family


def check_target(source: Source, hidden: int, vocabulary: int, target: Family) -> None:
    size = target.dimensions
    if (hidden, vocabulary) != (size.hidden, size.vocabulary):
        raise BuildError(
            f"{source.name} was made for another target: one with a hidden size of {hidden} and "
            f"{vocabulary} tokens, where this one has a hidden size of {size.hidden} and "
            f"{size.vocabulary} tokens"
        )


def match_tensors(
    source: Source, tensors: Mapping[str, Stored], shapes: Shapes, ignored: Collection[str] = ()
) -> dict[str, Weight]:
    """A tensor too many is refused as well, since it belongs to a variant that is not known."""
    problems = [f"{tensors[n].name} is not expected" for n in tensors.keys() - {*shapes, *ignored}]
    weights = {}
    for name, shape in shapes.items():
        try:
            stored = tensors[name].expect(("I32", "I64") if name == "d2t" else FLOATS, shape)
            weights[name] = Weight(name, shape, DTYPES[stored.stored_as], stored)
        except KeyError:
            problems.append(f"{name.removeprefix('model.')} is missing")
        except ValueError as error:
            problems.append(str(error))
    if problems:
        heading = f"the weights of {source.name} do not fit its config and its target:"
        raise BuildError("\n  ".join([heading, *sorted(problems)[:8]]))
    return weights
