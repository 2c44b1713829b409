"""Writing the part of a bundle that needs the checkpoints: graphs, tokenizer and saved logits."""

import warnings
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ssdc.bundle.assembly import assemble
from ssdc.bundle.manifest import describe_bundle
from ssdc.bundle.specification import Specification
from ssdc.calibration.forms import form_of
from ssdc.calibration.job import Request, calibrate
from ssdc.decoder.layout import Layout
from ssdc.decoder.network import Network
from ssdc.decoder.probe import SAVED_ROWS, Probe, probe_tokens
from ssdc.drafters.drafter import Drafter
from ssdc.graphs.builder import INT64
from ssdc.inputs import open_all_weights, read_target_text
from ssdc.lowering.eager import EagerOperations, eager, values_of
from ssdc.models.family import Weights
from ssdc.progress import Progress
from ssdc.text.tables import text_tables
from ssdc_runtime import names
from ssdc_runtime.bundle import TOKENIZER, probe_file
from ssdc_runtime.store.cache import BuildCache, key_of


def compiler_key() -> str:
    """Changes whenever the compiler does."""
    modules = sorted(Path(__file__).parent.rglob("*.py"))
    return key_of(*(module.read_bytes() for module in modules))


def libraries_key() -> str:
    """Changes with the libraries that interpret configs and set tokenizers up."""
    return key_of(version("transformers"), version("tokenizers"))


def export(
    spec: Specification, cache: BuildCache, fingerprint: str, request: Request, progress: Progress
) -> dict[str, Any]:
    """Returns the manifest so far."""
    tokenizer, text = read_target_text(spec.target, spec.recipe.stop_at_tokenizer_eos)
    weights, compiler = open_all_weights(spec.networks), compiler_key()
    origins, conversions = {}, {}
    for role, (model, layout) in spec.models.items():
        origins[role] = [model.source.identity(), layout.precision]
        if model.depends_on_target:
            origins[role] += origins[names.TARGET]
        if sample := request.key(role):
            own_text = tokenizer, text
            if model.has_own_ids:
                own_text = read_target_text(model, tokenizer_eos=True)
            rounded_for = form_of(layout.format), model.variant, *own_text
            origins[role].append(key := key_of(compiler, origins[role], sample, rounded_for))
            weights[role] = calibrate(spec, role, weights[role], request, key, own_text, progress)
        if conversion := model.conversion(layout, weights[role]):
            conversions[role] = asdict(conversion)
            tell = warnings.warn if conversion.rounded else progress.note
            tell(f"{spec.recipe.models[role].model} is {conversion.text}")

    program = assemble(spec, weights, progress)
    for name, sketch in program.sketches.items():
        key = key_of(compiler, sketch.digest, origins.get(name.partition(".")[0]))
        if not cache.reuse(onnx := program.graphs[name]["onnx"], key):
            cache.add(onnx, key, sketch.save(cache.folder))
    if not cache.reuse(TOKENIZER, key := key_of(compiler, tokenizer)):
        (cache.folder / TOKENIZER).write_text(tokenizer, encoding="utf-8")
        cache.add(TOKENIZER, key)
    key = key_of(key, libraries_key(), text.chat_template, text.special_tokens)
    if not cache.reuse(names.TEXT_TABLES, key):
        tables = text_tables(tokenizer, text.chat_template, text.special_tokens, progress)
        (cache.folder / names.TEXT_TABLES).write_bytes(tables)
        cache.add(names.TEXT_TABLES, key)
    lent = _lent_layers(spec.drafter)
    for role, (model, layout) in spec.models.items():
        for name, content in model.files().items():
            if not cache.reuse(name, key := key_of(compiler, libraries_key(), origins[role])):
                (cache.folder / name).write_bytes(content())
                cache.add(name, key)
        tokens = model.probed(
            probe_tokens(cache.folder / TOKENIZER, layout.outputs, layout.context)
        )
        made_for = (spec.layout.platform.name, layout.platform.name, layout.outputs, model.variant)
        key = key_of(compiler, origins[role], made_for, tokens, layout.taps, lent)
        if not cache.reuse(probe_file(role), key):
            _write_probe(cache.folder, model, layout, weights[role], tokens, lent, progress)
            cache.add(probe_file(role), key)
    manifest = describe_bundle(spec, program, text, fingerprint)
    manifest["built"]["conversions"] = conversions
    return manifest


def _lent_layers(drafter: Drafter | None) -> list[int]:
    """The target's layers whose caches its drafter reads."""
    if not drafter or not drafter.reads_caches:
        return []
    size = drafter.dimensions
    return sorted({size.attention(layer).shares or 0 for layer in range(size.layers)})


def _write_probe(
    folder: Path,
    model: Network,
    layout: Layout,
    weights: Weights,
    tokens: list[int],
    lent: list[int],
    progress: Progress,
) -> None:
    """The target's holds its taps, so it must be in the folder before a drafter's is written."""
    form, taps = layout.format, []
    ops, head_ops = (
        EagerOperations(model.dimensions, form, q) for q in (form.quantiser, form.head)
    )
    if model.features:
        with np.load(folder / probe_file(names.TARGET)) as target:
            taps = [eager(tap) for tap in target["taps"]]
            ops.caches, ops.first = {n: target[f"cache.{n}"] for n in lent}, int(bool(lent))
    probe = Probe(ops, head_ops, weights, eager(np.array(tokens), INT64), taps, progress)
    logits = values_of(model.reference(layout, probe))[-SAVED_ROWS:, : layout.outputs]
    tapped: dict[str, Any] = {"taps": np.stack([*map(values_of, taps)])} if layout.taps else {}
    tapped |= {f"cache.{layer}": ops.caches[layer] for layer in lent if layout.taps}
    if form.rounds_inputs:  # what that does to this model sets the margin of its check
        tapped["unrounded"] = _without_rounded_inputs(model, layout, probe, ops, head_ops)
    np.savez(folder / probe_file(layout.role), tokens=tokens, logits=logits, **tapped)


def _without_rounded_inputs(
    model: Network, layout: Layout, probe: Probe, *both: EagerOperations
) -> NDArray[np.float32]:
    ops, head_ops = (replace(each, rounds_inputs=False, caches=dict(each.caches)) for each in both)
    again = replace(probe, ops=ops, head_ops=head_ops, taps=list(probe.taps))
    return values_of(model.reference(layout, again))[-SAVED_ROWS:, : layout.outputs]
