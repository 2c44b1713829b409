"""The models of a recipe, read from their configs and checked against one another."""

from collections.abc import Mapping
from typing import NamedTuple

from ssdc.checkpoint.source import Source
from ssdc.decoder.language_model import LanguageModel
from ssdc.decoder.network import Network
from ssdc.drafters import read_drafter
from ssdc.drafters.drafter import Drafter
from ssdc.drafters.translated import TRANSLATE, TranslatedModel
from ssdc.errors import BuildError
from ssdc.models import DEFAULT_CONTEXT
from ssdc.recipe import Recipe
from ssdc_runtime import names


class Networks(NamedTuple):
    target: LanguageModel
    drafter: Drafter | None
    members: Mapping[str, LanguageModel] = {}  # of an ensemble, by role, but for those two

    @property
    def by_role(self) -> dict[str, Network]:
        draft = {names.DRAFT: self.drafter} if self.drafter else {}
        return {names.TARGET: self.target, **draft, **self.members}


def read_models(recipe: Recipe, sources: Mapping[str, Source]) -> Networks:
    """The recipe must state its draft's kind."""
    target = LanguageModel(sources[names.TARGET], recipe.context)
    context = context_of(recipe, target)
    further = [role for role in recipe.members if role != names.DRAFT]
    members = {role: LanguageModel(sources[role], context) for role in further}
    for role, model in {names.TARGET: target, **members}.items():
        if len(recipe.models[role].devices) > 1 and not model.is_divisible:
            raise BuildError(
                f"{role}.devices names several devices, and the layers of "
                f"{recipe.models[role].model} share their caches, so it takes one"
            )
    networks = Networks(target, _read_draft(recipe, sources, target, context), members)
    for role, member in recipe.members.items():
        _check_member(member.model, networks.by_role[role], context)
    return networks


def _check_member(name: str, model: Network, context: int) -> None:
    if not isinstance(model, LanguageModel) or model.depends_on_target:
        raise BuildError(
            f"{name} cannot be a member of the ensemble, which takes whole models with the "
            "target's tokenizer"
        )
    if context > (positions := model.dimensions.positions):
        raise BuildError(f"context is {context}, but {name} has only {positions} positions")


def _read_draft(
    recipe: Recipe, sources: Mapping[str, Source], target: LanguageModel, context: int
) -> Drafter | None:
    if not recipe.draft:
        return None
    kind, depth = str(recipe.draft.kind), recipe.speculation and recipe.speculation.depth
    if recipe.draft.vocabulary != TRANSLATE:
        drafter = read_drafter(kind, sources[names.DRAFT], target.family, context)
    elif kind == TranslatedModel.kind:
        drafter = TranslatedModel(sources[names.DRAFT], target, context)
    else:
        raise BuildError(f"draft.vocabulary applies to a whole model, and not to {kind} heads")
    if drafter.features and recipe.draft.adapter:
        raise BuildError(f"draft.adapter applies to a whole model, and not to {kind} heads")
    if drafter.features and context < 3:
        raise BuildError(f"context is {context}, which leaves {kind} heads nothing to read")
    if len(recipe.draft.devices) > 1 and not drafter.is_divisible:
        raise BuildError(f"draft.devices names several devices, and {kind} heads take one")
    if drafter.reads_caches and recipe.draft.devices != recipe.target.devices:
        raise BuildError(
            f"{kind} heads read the target's caches, so both need one and the same device"
        )
    if drafter.levels and depth and depth > drafter.levels:
        raise BuildError(
            f"speculation.depth is {depth}, but {recipe.draft.model} has only "
            f"{drafter.levels} {'levels in its block' if drafter.block else 'heads'}"
        )
    return drafter


def context_of(recipe: Recipe, target: LanguageModel) -> int:
    positions = target.dimensions.positions
    context = recipe.context or min(DEFAULT_CONTEXT, positions)
    if context > positions:
        raise BuildError(f"context is {context}, but the target has only {positions} positions")
    return context
