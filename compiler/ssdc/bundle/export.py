"""Writing every ONNX graph of a bundle, and saying which steps run them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from ssdc.bundle.blueprint import Blueprint
from ssdc.bundle.program import Program
from ssdc.bundle.shapes import decoder_shapes, tree_rows
from ssdc.checkpoint.weights import open_weights
from ssdc.graphs import propose, verify
from ssdc.graphs.compact import write_compact
from ssdc.graphs.decoder import Decoder, write_decoder
from ssdc.progress import Progress


def export(blueprint: Blueprint, folder: Path, progress: Progress) -> Program:
    # Both checkpoints are fetched and checked before the slow work starts on either.
    decoders = {
        role: Decoder(
            model=part.model,
            weights=open_weights(part.source, part.model.tensor_shapes()),
            caches=part.caches,
            lowering=blueprint.platform.formats[part.precision].lowering,
            outputs=part.outputs,
        )
        for role, part in blueprint.models.items()
    }
    program, depth = Program(folder), blueprint.tree.depth
    for role, decoder in decoders.items():
        program.add_graph(
            role, role, partial(write_decoder, decoder=decoder, depth=depth, progress=progress)
        )
        program.add_steps(role, [role], decoder_shapes(blueprint, role))
        name = f"compact.{role}"
        program.add_graph(name, role, partial(write_compact, caches=decoder.caches, depth=depth))
        program.add_steps(name, [name], [{}])
    _add_verify(program, blueprint)
    if "draft" in decoders:
        _add_propose(program, blueprint)
    return program


def _add_verify(program: Program, blueprint: Blueprint) -> None:
    vocabulary, tree = blueprint.models["target"].outputs, blueprint.tree
    variants: dict[str, Callable[..., None]] = {
        "greedy": verify.write_greedy,
        "scores": partial(verify.write_scores, wide=False),
        "scores.wide": partial(verify.write_scores, wide=True),
        "coupled": verify.write_coupled,
        "rejection": verify.write_rejection,
    }
    for variant, write in variants.items():
        program.add_graph(
            f"verify.{variant}", "target", partial(write, vocabulary=vocabulary, tree=tree)
        )

    shapes = [{"rows": rows} for rows in tree_rows(blueprint, "target")]
    program.add_steps("verify.greedy", ["verify.greedy"], shapes)
    for rule in ("verify.coupled", "verify.rejection"):
        program.add_steps(rule, ["verify.scores", rule], shapes)
        program.add_steps(f"{rule}.wide", ["verify.scores.wide", rule], shapes)


def _add_propose(program: Program, blueprint: Blueprint) -> None:
    vocabulary, tree = blueprint.models["draft"].outputs, blueprint.tree
    shapes = [{"rows": rows} for rows in tree_rows(blueprint, "draft")]
    for name, write in {
        "propose.greedy": propose.write_greedy,
        "propose.coupled": propose.write_coupled,
        "propose.rejection": propose.write_rejection,
    }.items():
        program.add_graph(name, "draft", partial(write, vocabulary=vocabulary, tree=tree))
        program.add_steps(name, [name], shapes)
