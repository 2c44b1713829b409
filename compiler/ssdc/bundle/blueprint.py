"""Every decision about a bundle, made from the recipe and configs before any weights are read."""

from collections.abc import Mapping
from dataclasses import dataclass

from ssdc.checkpoint.source import Source
from ssdc.checkpoint.text import TextSettings, read_text_settings
from ssdc.checkpoint.vocabulary import count_shared_tokens, read_vocabulary
from ssdc.errors import BuildError
from ssdc.graphs.caches import Caches
from ssdc.graphs.limits import TreeLimits, limits_for
from ssdc.models import read_model
from ssdc.models.family import Family
from ssdc.platforms import Platform
from ssdc.recipe import Recipe

_DEFAULT_CONTEXT = 2048


@dataclass(frozen=True)
class ModelBlueprint:
    name: str  # as the recipe gives it
    source: Source
    model: Family
    precision: str
    caches: Caches
    outputs: int  # tokens that its head scores


@dataclass(frozen=True)
class Blueprint:
    recipe: Recipe
    platform: Platform
    context: int
    chunk: int
    tree: TreeLimits
    text: TextSettings
    models: Mapping[str, ModelBlueprint]  # "target", and "draft" if there is one


def draw_blueprint(recipe: Recipe, platform: Platform, sources: Mapping[str, Source]) -> Blueprint:
    if recipe.slots != 1:
        raise BuildError(f"slots is {recipe.slots}, but only 1 is supported")
    if recipe.draft and recipe.draft.kind != "model":
        raise BuildError(f"draft.kind is {recipe.draft.kind}, but only `model` is supported")
    sections = {role: getattr(recipe, role) for role in sources}
    precisions = {role: platform.precision(sections[role].precision, role) for role in sources}
    models = {role: read_model(source) for role, source in sources.items()}

    outputs = {role: model.dimensions.vocabulary for role, model in models.items()}
    if "draft" in sources:
        # The draft scores only ids that both models know, so it never offers padding.
        shared = count_shared_tokens(sources["target"], sources["draft"])
        outputs["draft"] = min(shared, *outputs.values())
    else:
        read_vocabulary(sources["target"])

    # The draft's own limit does not matter: past it the draft guesses worse, and nothing more.
    positions = models["target"].dimensions.positions
    context = recipe.context or min(_DEFAULT_CONTEXT, positions)
    if context > positions:
        raise BuildError(f"context is {context}, but the target has only {positions} positions")

    tree = limits_for(recipe.speculation, platform.tree, min(outputs.values()))
    chunk = min(platform.chunk, context)
    capacity = context + max(chunk, tree.nodes + 1 + tree.frontier)
    return Blueprint(
        recipe=recipe,
        platform=platform,
        context=context,
        chunk=chunk,
        tree=tree,
        text=read_text_settings(sources["target"]),
        models={
            role: ModelBlueprint(
                name=sections[role].model,
                source=sources[role],
                model=model,
                precision=precisions[role],
                caches=Caches(
                    role, model.dimensions, platform.formats[precisions[role]].dtype, capacity
                ),
                outputs=outputs[role],
            )
            for role, model in models.items()
        },
    )
