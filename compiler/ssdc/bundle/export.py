"""Every ONNX graph of a bundle, and the steps that run them."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from ssdc.bundle.blueprint import Blueprint
from ssdc.bundle.program import Program
from ssdc.bundle.shapes import decoder_shapes, tree_rows
from ssdc.graphs import propose, verify
from ssdc.graphs.builder import Graph
from ssdc.graphs.decoder import Group, write_decoder
from ssdc.models.family import Weights
from ssdc.progress import Progress


def draw_program(
    blueprint: Blueprint, weights: Mapping[str, Weights], progress: Progress
) -> Program:
    """No weight is read until one of the program's sketches is saved."""
    program = Program(blueprint.platform.opset)
    for role in blueprint.models:
        _add_decoder(program, blueprint, role, weights[role], progress)
        _add_compact(program, blueprint, role)
    _add_verify(program, blueprint)
    if "draft" in blueprint.models:
        _add_propose(program, blueprint)
    return program


def _add_decoder(
    program: Program, blueprint: Blueprint, role: str, weights: Weights, progress: Progress
) -> None:
    decoder, groups = blueprint.models[role].decoder, blueprint.models[role].groups
    absent = {name: weight.absent() for name, weight in weights.items()}

    def write(graph: Graph, group: Group) -> None:
        if graph.is_sketch:
            with np.errstate(all="ignore"):  # arrays that weights would fill hold anything
                write_decoder(graph, decoder, group, absent, Progress())
        else:
            write_decoder(graph, decoder, group, weights, progress)

    names = [role] if len(groups) == 1 else [f"{role}.{group.index}" for group in groups]
    for name, group in zip(names, groups, strict=True):
        program.add_graph(name, group.placement, partial(write, group=group), decoder.format.opset)
    program.add_steps(role, names, decoder_shapes(blueprint, role))


def _add_compact(program: Program, blueprint: Blueprint, role: str) -> None:
    decoder = blueprint.models[role].decoder
    held: dict[str, list[int]] = {}
    for group in blueprint.models[role].groups:
        for layer in group.layers:
            held.setdefault(group.placement, []).append(layer)
    for placement, layers in held.items():
        write = partial(decoder.caches.write_compact, layers=layers, depth=decoder.depth)
        program.add_graph(f"compact.{placement}", placement, write)
    program.add_steps(f"compact.{role}", [f"compact.{placement}" for placement in held], [{}])
    # The loop writes this even for graphs that leave the rows to it.
    destination = {"placement": role, "dtype": "int32", "shape": [1]}
    program.buffers.setdefault(f"{role}.destination", destination)


def _add_verify(program: Program, blueprint: Blueprint) -> None:
    vocabulary, tree = blueprint.models["target"].decoder.outputs, blueprint.tree
    placement = blueprint.models["target"].groups[-1].placement  # where the logits are
    variants: dict[str, Callable[..., None]] = {
        "greedy": verify.write_greedy,
        "scores": partial(verify.write_scores, wide=False),
        "scores.wide": partial(verify.write_scores, wide=True),
        "coupled": verify.write_coupled,
        "rejection": verify.write_rejection,
    }
    for variant, write in variants.items():
        program.add_graph(
            f"verify.{variant}", placement, partial(write, vocabulary=vocabulary, tree=tree)
        )

    shapes = [{"rows": rows} for rows in tree_rows(blueprint, "target")]
    program.add_steps("verify.greedy", ["verify.greedy"], shapes)
    for rule in ("verify.coupled", "verify.rejection"):
        program.add_steps(rule, ["verify.scores", rule], shapes)
        program.add_steps(f"{rule}.wide", ["verify.scores.wide", rule], shapes)


def _add_propose(program: Program, blueprint: Blueprint) -> None:
    vocabulary, tree = blueprint.models["draft"].decoder.outputs, blueprint.tree
    placement = blueprint.models["draft"].groups[-1].placement  # where the logits are
    shapes = [{"rows": rows} for rows in tree_rows(blueprint, "draft")]
    for name, write in {
        "propose.greedy": propose.write_greedy,
        "propose.coupled": propose.write_coupled,
        "propose.rejection": propose.write_rejection,
    }.items():
        program.add_graph(name, placement, partial(write, vocabulary=vocabulary, tree=tree))
        program.add_steps(name, [name], shapes)
