"""Every decision about a bundle, made from the recipe and configs before any weights are read."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from ssdc.bundle.groups import cut
from ssdc.checkpoint.source import Source
from ssdc.errors import BuildError
from ssdc.graphs.decoder import Decoder, Group
from ssdc.graphs.limits import TreeLimits, limits_for
from ssdc.models import DEFAULT_CONTEXT, read_model
from ssdc.platforms import Platform
from ssdc.recipe import Recipe
from ssdc.sites import Sites, recipe_sites


@dataclass(frozen=True)
class ModelBlueprint:
    name: str  # as the recipe gives it
    source: Source
    platform: Platform
    precision: str
    decoder: Decoder
    groups: list[Group]

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.decoder.model.tensor_shapes().values()))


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
    """`shared_tokens` counts the ids that both tokenizers know. A plan can do without it."""
    if recipe.draft and recipe.draft.kind != "model":
        raise BuildError(f"draft.kind is {recipe.draft.kind}, but only `model` is supported")
    sections, sites = recipe.models, recipe_sites(recipe, platform)
    platforms = {role: sites[role].platform for role in sources}
    precisions = {
        role: platforms[role].precision(sections[role].precision, role) for role in sources
    }
    models = {role: read_model(source, recipe.context) for role, source in sources.items()}

    outputs = {role: model.dimensions.vocabulary for role, model in models.items()}
    if "draft" in sources:
        # The draft scores only ids that both models know, so it never offers padding.
        outputs["draft"] = min(shared_tokens or outputs["draft"], *outputs.values())

    # The draft's own limit does not matter: past it the draft guesses worse, and nothing more.
    positions = models["target"].dimensions.positions
    context = recipe.context or min(DEFAULT_CONTEXT, positions)
    if context > positions:
        raise BuildError(f"context is {context}, but the target has only {positions} positions")

    tree = limits_for(recipe.speculation, platform.tree, min(outputs.values()), recipe.slots)
    chunk = min(platform.chunk, context)

    def draw_model(role: str) -> ModelBlueprint:
        model, own = models[role], platforms[role]
        form = own.formats[precisions[role]]
        # Past a round's nodes, a pass may still write its padding, or an idle slot's part.
        capacity = context + tree.scratch(role) + max(chunk, tree.rows(role))
        caches = form.lowering.cache_layout(role, model.dimensions, form.dtype, capacity)
        most_bytes = recipe.engine_size or own.engine_size
        return ModelBlueprint(
            name=sections[role].model,
            source=sources[role],
            platform=own,
            precision=precisions[role],
            decoder=Decoder(
                model, form, caches, outputs[role], tree.depth, bool(own.window), recipe.slots
            ),
            groups=cut(model, form, role, len(sections[role].devices), most_bytes),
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
