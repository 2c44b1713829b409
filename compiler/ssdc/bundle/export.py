"""Writing the part of a bundle that needs the checkpoints: graphs, tokenizer and saved logits."""

import warnings
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from ssdc.bundle.blueprint import Blueprint, ModelBlueprint
from ssdc.bundle.drawing import draw_program
from ssdc.bundle.manifest import describe_bundle
from ssdc.bundle.workshop import Workshop, key_of
from ssdc.check.probe import probe_file, probe_tokens, write_probe
from ssdc.checkpoint.scheme import read_scheme
from ssdc.checkpoint.text import read_text_settings
from ssdc.checkpoint.tokenizer import read_tokenizer
from ssdc.checkpoint.weights import open_weights
from ssdc.heads import Head
from ssdc.lowering.conversion import describe_conversion
from ssdc.models.family import Family, Weights
from ssdc.progress import Progress
from ssdc_runtime.bundle import TOKENIZER


def compiler_key() -> str:
    """Changes whenever the compiler does."""
    modules = sorted(Path(__file__).parents[1].rglob("*.py"))
    return key_of(*(module.read_bytes() for module in modules))


def export(
    blueprint: Blueprint, workshop: Workshop, fingerprint: str, progress: Progress
) -> dict[str, Any]:
    """Returns the manifest so far."""
    models, target = blueprint.models, blueprint.models["target"].source
    tokenizer = read_tokenizer(target)
    text = read_text_settings(target, tokenizer.special_tokens)
    # Both checkpoints are fetched and checked before the slow work starts on either.
    weights = _open_weights(blueprint)
    conversions = {role: _convert(part, weights[role], progress) for role, part in models.items()}
    compiler = compiler_key()

    def write_tokenizer(folder: Path) -> list[str]:
        (folder / TOKENIZER).write_text(tokenizer.document, encoding="utf-8")
        return [TOKENIZER]

    origins = {role: [part.source.identity(), part.precision] for role, part in models.items()}
    if "draft" in models and isinstance(models["draft"].decoder.model, Head):
        origins["draft"] += origins["target"]  # it borrows weights, and its probe features
    program = draw_program(blueprint, weights, progress)
    for name, sketch in program.sketches.items():
        key = key_of(compiler, sketch.digest, origins.get(name.partition(".")[0]))
        workshop.make(program.graphs[name]["onnx"], key, sketch.save)
    workshop.make(TOKENIZER, key_of(tokenizer.document), write_tokenizer)
    for role, part in models.items():
        tokens = probe_tokens(workshop.folder / TOKENIZER, part.decoder.outputs, blueprint.context)
        made_for = (
            blueprint.platform.name,
            part.platform.name,
            part.decoder.outputs,
            part.decoder.model.variant,
        )
        key = key_of(compiler, origins[role], made_for, tokens, part.decoder.taps)
        write = partial(
            write_probe,
            decoder=part.decoder,
            weights=weights[role],
            tokens=tokens,
            progress=progress,
        )
        workshop.make(probe_file(role), key, write)
    manifest = describe_bundle(blueprint, program, text, fingerprint)
    manifest["built"]["conversions"] = {role: c for role, c in conversions.items() if c}
    return manifest


def _open_weights(blueprint: Blueprint) -> dict[str, Weights]:
    weights: dict[str, Weights] = {}
    for role, part in blueprint.models.items():
        if isinstance(model := part.decoder.model, Head):
            weights[role] = model.open(weights["target"])
        else:
            assert isinstance(model, Family)
            shapes = model.tensor_shapes()
            weights[role] = open_weights(part.source, shapes, model.optional_shapes())
    return weights


def _convert(part: ModelBlueprint, weights: Weights, progress: Progress) -> dict[str, Any] | None:
    """Say what becomes of a checkpoint that is already quantised."""
    model = part.decoder.model
    if not isinstance(model, Family) or not (scheme := read_scheme(part.source)):
        return None
    head = model.head_weight(weights)
    conversion = describe_conversion(scheme, part.decoder.format, part.precision, weights, head)
    if conversion.rounded:
        warnings.warn(f"{part.name} is {conversion.text}", stacklevel=1)
    else:
        progress.note(f"{part.name} is {conversion.text}")
    return asdict(conversion)
