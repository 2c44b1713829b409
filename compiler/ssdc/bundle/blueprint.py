"""Every decision about a bundle, made from the recipe and configs before any weights are read."""

from collections.abc import Mapping
from dataclasses import dataclass

from ssdc.bundle.groups import cut
from ssdc.checkpoint.source import Source
from ssdc.errors import BuildError
from ssdc.graphs.caches import NoCaches
from ssdc.graphs.decoder import Decoder, Group
from ssdc.graphs.heads import tap_buffers
from ssdc.graphs.limits import TreeLimits, limits_for, without_ssd
from ssdc.heads import Head, Medusa, read_head
from ssdc.models import DEFAULT_CONTEXT, read_model
from ssdc.models.family import Family, Model
from ssdc.platforms import Platform
from ssdc.recipe import Recipe
from ssdc.sites import Sites, recipe_sites

_ROW_MULTIPLE = 16  # of a cache, since fused attention kernels work in such tiles


@dataclass(frozen=True)
class ModelBlueprint:
    name: str  # as the recipe gives it
    source: Source
    platform: Platform
    precision: str
    decoder: Decoder
    groups: list[Group]


@dataclass(frozen=True)
class Blueprint:
    recipe: Recipe
    platform: Platform  # the target's
    context: int
    chunk: int
    tree: TreeLimits
    models: Mapping[str, ModelBlueprint]  # "target", and "draft" if there is one
    sites: Sites


def draw_blueprint(
    recipe: Recipe,
    platform: Platform,
    sources: Mapping[str, Source],
    shared_tokens: int | None = None,
) -> Blueprint:
    """The recipe must state the kind of a draft that is heads.

    `shared_tokens` counts the ids that both tokenizers know. A plan can do without it.
    """
    sections, sites = recipe.models, recipe_sites(recipe, platform)
    platforms = {role: sites[role].platform for role in sources}
    precisions = {
        role: platforms[role].precision(sections[role].precision, role) for role in sources
    }
    target = read_model(sources["target"], recipe.context)
    # The draft's own limit does not matter: past it the draft guesses worse, and nothing more.
    positions = target.dimensions.positions
    context = recipe.context or min(DEFAULT_CONTEXT, positions)
    if context > positions:
        raise BuildError(f"context is {context}, but the target has only {positions} positions")

    models: dict[str, Model] = {"target": target}
    if head := _read_head(recipe, sources, target, context):
        models["draft"] = head
    elif "draft" in sources:
        models["draft"] = read_model(sources["draft"], recipe.context)
    outputs = {role: model.dimensions.vocabulary for role, model in models.items()}
    if "draft" in sources:
        # The draft scores only ids that both models know, so it never offers padding.
        outputs["draft"] = min(shared_tokens or outputs["draft"], *outputs.values())

    tree = limits_for(recipe.speculation, platform.tree, min(outputs.values()), recipe.slots)
    tree = without_ssd(tree) if head else tree
    chunk = min(platform.chunk, context)

    def draw_model(role: str) -> ModelBlueprint:
        model, own = models[role], platforms[role]
        form = own.formats[precisions[role]]
        # Past a round's nodes, a pass may still write its padding, or an idle slot's part.
        capacity = context + tree.scratch(role) + max(chunk, tree.rows(role))
        capacity += -capacity % _ROW_MULTIPLE
        layout = NoCaches if isinstance(model, Medusa) else form.lowering.cache_layout
        caches = layout(role, model.dimensions, form.dtype, capacity)
        taps = tap_buffers(head) if head and role == "target" else {}
        most_bytes = recipe.engine_size or own.engine_size
        if isinstance(model, Family):
            groups = cut(model, form, role, len(sections[role].devices), most_bytes)
        else:
            groups = [Group(0, role, range(model.dimensions.layers), last=True)]
        return ModelBlueprint(
            name=sections[role].model,
            source=sources[role],
            platform=own,
            precision=precisions[role],
            decoder=Decoder(
                model, form, caches, outputs[role], tree.depth, bool(own.window), recipe.slots, taps
            ),
            groups=groups,
        )

    return Blueprint(
        recipe=recipe,
        platform=platform,
        context=context,
        chunk=chunk,
        tree=tree,
        models={role: draw_model(role) for role in sources},
        sites=sites,
    )


def _read_head(
    recipe: Recipe, sources: Mapping[str, Source], target: Family, context: int
) -> Head | None:
    if not recipe.draft or (kind := recipe.draft.kind or "model") == "model":
        return None
    head = read_head(kind, sources["draft"], target, context)
    if context < 3:
        raise BuildError(f"context is {context}, which leaves {kind} heads nothing to read")
    if len(recipe.draft.devices) > 1:
        raise BuildError(f"draft.devices names several devices, and {kind} heads take one")
    if isinstance(head, Medusa) and recipe.speculation and recipe.speculation.depth > head.levels:
        raise BuildError(
            f"speculation.depth is {recipe.speculation.depth}, but {recipe.draft.model} has only "
            f"{head.levels} heads"
        )
    return head
