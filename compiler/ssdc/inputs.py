"""Reading and checking checkpoints, alike for a build, its plan and `ssdc init`."""

import warnings
from collections.abc import Collection

from ssdc.checkpoint.adapter import AdaptedSource
from ssdc.checkpoint.files import PackedSource
from ssdc.checkpoint.source import FolderSource, Source
from ssdc.checkpoint.text import TextSettings, read_text_settings
from ssdc.checkpoint.tokenizer import read_tokenizer
from ssdc.checkpoint.vocabulary import count_shared_tokens
from ssdc.checkpoint.weights import absent_weights
from ssdc.decoder.network import Network
from ssdc.drafters import shared_tokens
from ssdc.models.family import Weights
from ssdc.networks import Networks
from ssdc_runtime import names


def read_target_text(target: Network, tokenizer_eos: bool) -> tuple[str, TextSettings]:
    """The bundle's tokenizer.json, and the settings that go with it."""
    tokenizer = read_tokenizer(target.source)
    end_token = tokenizer.end_token if tokenizer_eos else None
    return tokenizer.document, read_text_settings(
        target.source, tokenizer.special_tokens, end_token, target.dimensions.vocabulary
    )


def check_tokenizers(networks: Networks, members: Collection[str]) -> int | None:
    """`members` has the roles of an ensemble's. Returns what `shared_tokens` does."""
    for role in members:
        count_shared_tokens(networks.target.source, networks.by_role[role].source, member=True)
    return shared_tokens(networks.target.source, networks.drafter)


def open_all_weights(networks: Networks) -> dict[str, Weights]:
    """By role. All checkpoints are fetched and checked before the slow work starts on any."""
    weights: dict[str, Weights] = {}
    for role, model in networks.by_role.items():
        weights[role] = model.open_weights(weights.get(names.TARGET, {}))
    return weights


def check_folders(networks: Networks, members: Collection[str] = ()) -> None:
    """Refuse what a build would, of all that can be seen with no download and no weight's value."""
    target, drafter = networks.target, networks.drafter
    here = {role: m for role, m in networks.by_role.items() if _is_checkpoint(m.source)}
    if here.pop(names.TARGET, None):
        present = networks if names.DRAFT in here else networks._replace(drafter=None)
        check_tokenizers(present, [role for role in members if role in here])
        read_target_text(target, tokenizer_eos=True)
        lent = target.open_weights({})
    else:
        lent = absent_weights(target.source, target.tensor_shapes())
        if drafter and drafter.has_tokenizer and names.DRAFT in here:
            shared_tokens(drafter.source, None)
    for model in here.values():
        model.open_weights(lent)


def _is_checkpoint(source: Source) -> bool:
    """Whether it is all here, and more than the description of a model that a plan can take."""
    if isinstance(source, AdaptedSource):
        return _is_checkpoint(source.base)
    if not isinstance(source, FolderSource):
        return isinstance(source, PackedSource)
    if source.is_description():
        warnings.warn(f"{source.name} has no weights, so it cannot be built yet", stacklevel=1)
        return False
    return True
