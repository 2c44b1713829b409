"""Every decision about a bundle, made from the recipe and configs before any weights are read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ssdc.checkpoint.scheme import read_scheme
from ssdc.checkpoint.source import Source
from ssdc.decoder.language_model import LanguageModel
from ssdc.decoder.layout import Layout
from ssdc.decoder.network import Network
from ssdc.drafters import read_drafter
from ssdc.drafters.drafter import Drafter
from ssdc.errors import BuildError
from ssdc.graphs.limits import fixed_tree, limits_for
from ssdc.lowering.caches import INT8
from ssdc.models import DEFAULT_CONTEXT
from ssdc.placements import Placements, placement_names, recipe_placements
from ssdc.platforms import FUSED, PLATFORMS, PRIMITIVES, Platform
from ssdc.recipe import Recipe
from ssdc_runtime import names

Pair = tuple[LanguageModel, Drafter | None]  # the target, and its drafter
LEAST_CHUNK = 128  # on a GPU, and the most for recurrent layers, whose work grows as its cube
_MOST_SCORES = 160 << 20  # of attention in one pass, for which activations take 8 bytes each


@dataclass(frozen=True)
class Specification:
    recipe: Recipe
    target: LanguageModel
    drafter: Drafter | None
    models: Mapping[str, tuple[Network, Layout]]  # those two, by role
    placements: Placements

    @property
    def layout(self) -> Layout:
        """The target's, whose platform, context, chunk and tree are the bundle's."""
        return self.models[names.TARGET][1]


def read_models(recipe: Recipe, sources: Mapping[str, Source]) -> Pair:
    """The recipe must state its draft's kind."""
    target = LanguageModel(sources[names.TARGET], recipe.context)
    context = _context(recipe, target)
    if len(recipe.target.devices) > 1 and not target.is_divisible:
        raise BuildError(
            f"target.devices names several devices, and the layers of {recipe.target.model} "
            "share their caches, so it takes one"
        )
    if not recipe.draft:
        return target, None
    kind, depth = str(recipe.draft.kind), recipe.speculation and recipe.speculation.depth
    drafter = read_drafter(kind, sources[names.DRAFT], target.family, context)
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
            f"{drafter.levels} heads"
        )
    return target, drafter


def specify(
    recipe: Recipe,
    platform: Platform,
    pair: Pair,
    shared_tokens: int | None = None,
    chunk: int | None = None,
) -> Specification:
    """`shared_tokens` counts the ids that both tokenizers know. A plan can do without it."""
    target, drafter = pair
    placements, context = recipe_placements(recipe, platform), _context(recipe, target)
    # The draft scores only ids that both models know, so it never offers padding.
    known = [model.dimensions.vocabulary for model in (target, drafter) if model]
    common, wish = min(shared_tokens or known[0], *known), recipe.speculation
    fixed = fixed_tree(wish.depth, wish.nodes or wish.depth) if wish else None
    ssd = not drafter or drafter.runs_ssd
    tree = limits_for(fixed, platform.tree, common, recipe.slots, ssd=ssd)

    models: dict[str, tuple[Network, Layout]] = {}
    for role, section in recipe.models.items():
        model = drafter if drafter and role == names.DRAFT else target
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
            outputs=known[0] if model is target else common,
            context=context,
            mixture=model.mixture,
            experts=own.experts_form(recipe.experts) if model.mixture else None,
            chunk=min(chunk or _widest_chunk(platform, pair, context), context),
            slots=recipe.slots,
            tree=tree,
            taps=drafter.taps if drafter and model is target else {},
            attention=own.attention_form(recipe.attention),
            cache=section.cache,
            slides=not model.features,
        )
        models[role] = model, layout
        if section.is_calibrated:
            _check_calibration(model, layout)
    if drafter:
        drafter.check_layout(models[names.DRAFT][1], models[names.TARGET][1])
    return Specification(recipe, target, drafter, models, placements)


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


def _widest_chunk(platform: Platform, pair: Pair, context: int) -> int:
    chunk, target = platform.chunk, pair[0]
    if any(model.dimensions.recurrent for model in pair if model):
        return min(chunk, LEAST_CHUNK)
    while chunk > LEAST_CHUNK and target.dimensions.heads * chunk * context > _MOST_SCORES:
        chunk //= 2
    return chunk


def _context(recipe: Recipe, target: LanguageModel) -> int:
    positions = target.dimensions.positions
    context = recipe.context or min(DEFAULT_CONTEXT, positions)
    if context > positions:
        raise BuildError(f"context is {context}, but the target has only {positions} positions")
    return context
