"""Drafters that read the target's features, in place of a model of their own."""

from ssdc.checkpoint.source import Source
from ssdc.errors import BuildError
from ssdc.heads import eagle3, medusa
from ssdc.heads.eagle3 import Eagle3
from ssdc.heads.medusa import Medusa
from ssdc.models.family import Family

__all__ = ["Eagle3", "Head", "Medusa", "kind_of", "read_head"]

Head = Eagle3 | Medusa

_HEADS: dict[str, type[Eagle3] | type[Medusa]] = {"eagle3": Eagle3, "medusa": Medusa}


def kind_of(source: Source, stated: str | None) -> str:
    """What a draft checkpoint is. A recipe need not say, but must not contradict it."""
    config = source.read_json("config.json", optional=True)
    algorithm = config.get("speculators_model_type")
    if algorithm not in (None, "eagle3"):
        raise BuildError(
            f"{source.name} is a speculator of the type {algorithm}; ssdc reads only eagle3 in "
            "that layout"
        )
    found = None
    if medusa.is_described_by(config) or (not config and any(map(source.find, medusa.FILES))):
        found = "medusa"
    elif eagle3.is_described_by(config):
        found = "eagle3"
    elif config.get("num_hidden_layers") == 1 and not source.find("tokenizer.json"):
        found = "eagle3" if "fc.weight" in eagle3.list_tensors(source) else None
    if stated and found and stated != found:
        raise BuildError(
            f"draft.kind is {stated}, but {source.name} is of the kind {found}; leave the key out"
        )
    return stated or found or "model"


def read_head(kind: str, source: Source, target: Family, context: int) -> Head:
    try:
        return _HEADS[kind](source, target, context)
    except BuildError:
        raise
    except Exception as error:  # transformers' validators raise many kinds
        raise BuildError(f"{source.name} cannot be used as {kind} heads: {error}") from error
