"""Drafters. Each is one file that implements `Drafter`, and a row in `DRAFTERS`."""

from ssdc.checkpoint.source import Source
from ssdc.checkpoint.vocabulary import read_vocabulary
from ssdc.decoder.network import DEFAULT_KIND
from ssdc.drafters.assistant import Assistant
from ssdc.drafters.dflash import DFlash
from ssdc.drafters.drafter import Drafter
from ssdc.drafters.eagle3 import Eagle3
from ssdc.drafters.medusa import Medusa
from ssdc.drafters.model import DraftModel
from ssdc.drafters.mtp import Mtp
from ssdc.errors import BuildError, as_build_error
from ssdc.models.family import Family

# The first to detect a checkpoint wins.
_ROWS: list[type[Drafter]] = [DraftModel, Assistant, Medusa, DFlash, Eagle3, Mtp]
DRAFTERS = {drafter.kind: drafter for drafter in _ROWS}  # by a recipe's `draft.kind`


def kind_of(source: Source, stated: str | None = None) -> str:
    """What a draft checkpoint is. A recipe need not say, but must not contradict it."""
    config = source.read_json("config.json", optional=True)
    found = next((kind for kind, row in DRAFTERS.items() if row.detect(source, config)), None)
    if stated and found and stated != found:
        raise BuildError(
            f"draft.kind is {stated}, but {source.name} is of the kind {found}; leave the key out"
        )
    return stated or found or DEFAULT_KIND


def read_drafter(kind: str, source: Source, target: Family, context: int) -> Drafter:
    # transformers' validators raise many kinds
    with as_build_error(f"{source.name} cannot be used as {kind} heads: ", Exception):
        return DRAFTERS[kind](source, target, context)


def shared_tokens(target: Source, drafter: Drafter | None) -> int | None:
    """Check the tokenizers. If there are two, count the leading ids that they share."""
    if drafter and drafter.has_tokenizer:
        return drafter.check_tokenizers(target)
    read_vocabulary(target)
    return None
