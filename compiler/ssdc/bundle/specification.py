"""Every decision about a bundle, made from the recipe and configs before any weights are read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ssdc.checkpoint.scheme import read_scheme
from ssdc.decoder.language_model import LanguageModel
from ssdc.decoder.layout import Layout
from ssdc.decoder.network import Network
from ssdc.drafters.drafter import Drafter
from ssdc.errors import BuildError
from ssdc.graphs.limits import fixed_tree, limits_for
from ssdc.lowering.caches import INT8
from ssdc.networks import Networks, context_of
from ssdc.placements import Placements, placement_names, recipe_placements
from ssdc.platforms import FUSED, PLATFORMS, PRIMITIVES, Platform
from ssdc.recipe import Recipe
from ssdc_runtime import names

LEAST_CHUNK = 128  # on a GPU, and the most for recurrent layers, whose work grows as its cube
_MOST_SCORES = 160 << 20  # of attention in one pass, for which activations take 8 bytes each


@dataclass(frozen=True)
class Specification:
    recipe: Recipe
    networks: Networks
    models: Mapping[str, tuple[Network, Layout]]  # the same, by role
    placements: Placements

    @property
    def target(self) -> LanguageModel:
        return self.networks.target

    @property
    def drafter(self) -> Drafter | None:
        return self.networks.drafter

    @property
    def layout(self) -> Layout:
        """The target's, whose platform, context, chunk and tree are the bundle's."""
        return self.models[names.TARGET][1]


def specify(
    recipe: Recipe,
    platform: Platform,
    networks: Networks,
    shared_tokens: int | None = None,
    chunk: int | None = None,
) -> Specification:
    """`shared_tokens` counts the ids that both tokenizers know. A plan can do without it."""
    target, drafter, _ = networks
    placements, context = recipe_placements(recipe, platform), context_of(recipe, target)
    # The draft scores only ids that both models know, so it never offers padding.
    known = [model.scored_tokens for model in (target, drafter) if model]
    common, wish = min(shared_tokens or known[0], *known), recipe.speculation
    fixed = fixed_tree(wish.depth, wish.nodes or wish.depth) if wish else None
    is_member = names.DRAFT in recipe.members
    ssd = not drafter or (drafter.runs_ssd and not is_member)
    tree = limits_for(fixed, platform.tree, common, recipe.slots, ssd=ssd)
    tree = replace(tree, draft_is_member=is_member)

    models: dict[str, tuple[Network, Layout]] = {}
    for role, section in recipe.models.items():
        model, only_drafts = networks.by_role[role], role == names.DRAFT and not is_member
        own = placements[role].platform
        if own.attention and not model.can_fuse:
            if recipe.attention == FUSED:
                raise BuildError(
                    f"attention is {FUSED}, which cannot compute {section.model}; "
                    f"choose {PRIMITIVES}"
                )
            own = replace(own, attention=(PRIMITIVES,))
        if section.cache:
            own = _for_int8_caches(own, model, role, recipe)
        layout = Layout(
            role=role,
            dimensions=model.dimensions,
            platform=own,
            precision=own.precision(section.precision, role, read_scheme(model.source)),
            placements=placement_names(role, len(section.devices)),
            engine_size=recipe.engine_size or own.engine_size,
            outputs=common if only_drafts else min(known[0], model.scored_tokens),
            context=context,
            mixture=model.mixture,
            experts=own.experts_form(recipe.experts) if model.mixture else None,
            chunk=min(chunk or _widest_chunk(platform, networks, context), context),
            slots=recipe.slots,
            tree=tree,
            taps=drafter.taps if drafter and model is target else {},
            attention=own.attention_form(recipe.attention),
            cache=section.cache,
            slides=not model.features,
            block=model.block,
        )
        models[role] = model, layout
        if section.is_calibrated:
            _check_calibration(model, layout)
    if drafter:
        drafter.check_layout(models[names.DRAFT][1], models[names.TARGET][1])
    return Specification(recipe, networks, models, placements)


def _check_calibration(model: Network, layout: Layout) -> None:
    key = f"{layout.role}.calibration"
    if not isinstance(model, LanguageModel):
        raise BuildError(f"{key} applies to a whole model, and not to {model.kind} heads")
    if scheme := read_scheme(model.source):
        raise BuildError(
            f"{key} needs a model's unrounded weights, and {model.source.name} is quantised "
            f"already, by {scheme.method}; remove it, or name the model that this was made from"
        )
    if layout.precision != "int4":
        raise BuildError(
            f"{key} applies to int4, and {layout.role}.precision is {layout.precision}; remove "
            "it, or set `precision: int4`"
        )


def _for_int8_caches(platform: Platform, model: Network, role: str, recipe: Recipe) -> Platform:
    """The platform, with only those forms of attention that can read them."""
    asked = f"{role}.cache is {INT8}"
    if not model.has_caches:
        raise BuildError(f"{asked}, but {model.kind} heads have no cache of their own; remove it")
    if not platform.int8_caches:
        able = " or ".join(name for name, other in PLATFORMS.items() if other.int8_caches)
        raise BuildError(
            f"{asked}, which the platform {platform.name} does not support, since it would copy "
            f"the cache to floats in every pass; choose the platform {able}"
        )
    if platform.attention and recipe.attention == FUSED:
        raise BuildError(f"{asked}, which {FUSED} attention cannot read; choose {PRIMITIVES}")
    return replace(platform, attention=(PRIMITIVES,)) if platform.attention else platform


def _widest_chunk(platform: Platform, networks: Networks, context: int) -> int:
    chunk, target = platform.chunk, networks.target
    if any(model.dimensions.recurrent for model in networks.by_role.values()):
        return min(chunk, LEAST_CHUNK)
    while chunk > LEAST_CHUNK and target.dimensions.heads * chunk * context > _MOST_SCORES:
        chunk //= 2
    return chunk
