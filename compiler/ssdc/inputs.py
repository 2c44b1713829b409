"""Reading and checking checkpoints, alike for a build, its plan and `ssdc init`."""

import warnings
from collections.abc import Mapping

from ssdc.checkpoint.adapter import AdaptedSource
from ssdc.checkpoint.files import PackedSource
from ssdc.checkpoint.source import FolderSource, Source
from ssdc.checkpoint.text import TextSettings, read_text_settings
from ssdc.checkpoint.tokenizer import read_tokenizer
from ssdc.checkpoint.weights import absent_weights
from ssdc.decoder.language_model import LanguageModel
from ssdc.drafters import shared_tokens
from ssdc.drafters.drafter import Drafter
from ssdc.models.family import Weights
from ssdc_runtime import names


def read_target_text(target: LanguageModel, tokenizer_eos: bool) -> tuple[str, TextSettings]:
    """The bundle's tokenizer.json, and the settings that go with it."""
    tokenizer = read_tokenizer(target.source)
    end_token = tokenizer.end_token if tokenizer_eos else None
    return tokenizer.document, read_text_settings(
        target.source, tokenizer.special_tokens, end_token, target.dimensions.vocabulary
    )


def open_all_weights(target: LanguageModel, drafter: Drafter | None) -> Mapping[str, Weights]:
    """By role. Both checkpoints are fetched and checked before the slow work starts on either."""
    weights = {names.TARGET: target.open_weights({})}
    if drafter:
        weights[names.DRAFT] = drafter.open_weights(weights[names.TARGET])
    return weights


def check_folders(target: LanguageModel, drafter: Drafter | None) -> None:
    """Refuse what a build would, of all that can be seen with no download and no weight's value."""
    has_target = _is_checkpoint(target.source)
    has_draft = drafter is not None and _is_checkpoint(drafter.source)
    if has_target:
        shared_tokens(target.source, drafter if has_draft else None)
        read_target_text(target, tokenizer_eos=True)
    lent = (
        target.open_weights({})
        if has_target
        else absent_weights(target.source, target.tensor_shapes())
    )
    if drafter and has_draft:
        if drafter.has_tokenizer and not has_target:
            shared_tokens(drafter.source, None)
        drafter.open_weights(lent)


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
