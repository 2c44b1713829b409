"""What goes into manifest.json. docs/bundle.md describes the format."""

from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from ssdc.bundle.program import Program
from ssdc.bundle.specification import Specification
from ssdc.checkpoint.text import TextSettings
from ssdc.decoder.layout import Layout
from ssdc.decoder.network import DEFAULT_KIND, Network
from ssdc.lowering.experts import experts_read


def describe_bundle(
    spec: Specification, program: Program, text: TextSettings, fingerprint: str
) -> dict[str, Any]:
    # A runtime of format 1 has no kernels, and would expand their weights to run their definitions.
    # Nor can it bind a cache twice, slide one, keep it in int8, or keep a state. It would ignore
    # an ensemble's further members, and a draft's pieces.
    is_newer = bool(spec.recipe.ensemble) or any(
        own.near or own.states or own.cache or model.describe()
        for model, own in spec.models.values()
    )
    is_newer |= any(
        "kernels" in graph
        or len({p["buffer"] for p in graph["inputs"].values()}) < len(graph["inputs"])
        for graph in program.graphs.values()
    )
    return {
        "format": 2 if is_newer else 1,
        "built": {
            "ssdc": version("ssdc"),
            "fingerprint": fingerprint,
            "recipe": spec.recipe.model_dump(mode="json", exclude_none=True),
        },
        "platform": spec.layout.platform.name,
        "context": spec.layout.context,
        "slots": spec.recipe.slots,
        "chunk": spec.layout.chunk,
        "tree": {k: v for k, v in asdict(spec.layout.tree).items() if k != "draft_is_member"},
        "models": {role: _model(spec, *pair) for role, pair in spec.models.items()},
        **asdict(text),
        "placements": {name: _placement(spec, name) for name in spec.placements},
        "buffers": program.buffers,
        "graphs": program.graphs,
        "steps": program.steps,
    }


def _model(spec: Specification, model: Network, layout: Layout) -> dict[str, Any]:
    entries = {
        "name": spec.recipe.models[layout.role].model,
        **model.source.origin(),
        "precision": layout.precision,
        "cache": layout.cache,
        "kind": None if model.kind == DEFAULT_KIND else model.kind,
        "attention": layout.attention if model.has_caches else None,
        "features": model.features,
        "levels": model.levels,
        "parameters": model.parameters,
        "experts": layout.experts,
        "reads": _reads(model, layout),
        "vocabulary": layout.outputs,
        "capacity": layout.capacity,
        "caches": model.cache_names(layout),
        "near": _near(model, layout),
        "recurrent": _recurrent(layout),
        **model.describe(),
    }
    if member := spec.recipe.members.get(layout.role):
        entries |= {"weight": member.weight, "ring": layout.tree.scratch(layout.role)}
    return {key: value for key, value in entries.items() if value is not None}


def _reads(model: Network, layout: Layout) -> list[int] | None:
    """The parameters that a mixture should read in passes of 1, 2 and more tokens."""
    if not (mixture := model.mixture):
        return None
    widths = range(1, layout.tree.rows(layout.role) + 1)
    return [model.parameters_with(experts_read(mixture, layout.experts, n)) for n in widths]


def _near(model: Network, layout: Layout) -> dict[str, Any] | None:
    if not layout.near:
        return None
    sizes = {key: size for key, size in asdict(layout.near).items() if key != "layers"}
    return {"caches": model.cache_names(layout, near=True), **sizes}


def _recurrent(layout: Layout) -> dict[str, Any] | None:
    if not (slots := layout.states):
        return None
    layers = [slot.buffers(layer) for slot in slots for layer in layout.dimensions.recurrent]
    return {
        "states": [name for *whole, _ in layers for name in whole],
        "tables": [table for *_, table in layers],
        "rows": slots[0].rows,
        "history": slots[0].size.history,
    }


def _placement(spec: Specification, name: str) -> dict[str, Any]:
    platform = spec.placements[name].platform.name
    own = {"platform": platform} if platform != spec.layout.platform.name else {}
    return {"device": spec.placements[name].device, **own}
