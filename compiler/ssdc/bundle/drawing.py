"""Every ONNX graph of a bundle, and the steps that run them."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from ssdc.bundle.blueprint import Blueprint
from ssdc.bundle.program import Program
from ssdc.bundle.shapes import decoder_shapes, tree_rows
from ssdc.graphs import heads, propose, verify
from ssdc.graphs.builder import Graph
from ssdc.graphs.decoder import Group, write_decoder
from ssdc.heads import Eagle3, Head
from ssdc.models.family import Weights
from ssdc.progress import Progress


def draw_program(
    blueprint: Blueprint, weights: Mapping[str, Weights], progress: Progress
) -> Program:
    """No weight is read until one of the program's sketches is saved."""
    program = Program()
    steps: dict[str, list[str]] = {}  # the graphs of each model's pass
    for role, part in blueprint.models.items():
        if isinstance(head := part.decoder.model, Head):
            steps["target"] += _add_head(program, blueprint, head, weights[role])
            steps[role] = [role]
        else:
            steps[role] = _add_decoder(program, blueprint, role, weights[role], progress)
    for role, graphs in steps.items():
        program.add_steps(role, graphs, decoder_shapes(blueprint, role))
        if not isinstance(blueprint.models[role].decoder.model, Head):
            _add_compact(program, blueprint, role)
    _add_verify(program, blueprint)
    if "draft" in blueprint.models:
        _add_propose(program, blueprint)
    return program


def _add_decoder(
    program: Program, blueprint: Blueprint, role: str, weights: Weights, progress: Progress
) -> list[str]:
    decoder, groups = blueprint.models[role].decoder, blueprint.models[role].groups

    def write(graph: Graph, weights: Weights, group: Group) -> None:
        write_decoder(graph, decoder, group, weights, Progress() if graph.is_sketch else progress)

    names = [role] if len(groups) == 1 else [f"{role}.{group.index}" for group in groups]
    for name, group in zip(names, groups, strict=True):
        writer = _with_weights(partial(write, group=group), weights)
        program.add_graph(name, group.placement, writer, decoder.format.opset)
    return names


def _add_head(program: Program, blueprint: Blueprint, head: Head, weights: Weights) -> list[str]:
    """Returns the graphs that must follow the target's own."""
    decoder = blueprint.models["draft"].decoder
    writers: dict[str, Callable[..., None]] = {"draft": heads.write_medusa}
    if isinstance(head, Eagle3):
        tapped = blueprint.models["target"].decoder.model.dimensions.hidden
        projection = partial(heads.write_projection, tapped=tapped)
        writers = {"draft": heads.write_eagle3, "draft.projection": projection}
    for name, write in writers.items():
        writer = _with_weights(partial(write, decoder=decoder, head=head), weights)
        program.add_graph(name, "draft", writer, decoder.format.opset)
    return [name for name in writers if name != "draft"]


def _with_weights(write: Callable[..., None], weights: Weights) -> Callable[[Graph], None]:
    """A sketch gets only their shapes."""
    absent = {name: weight.absent() for name, weight in weights.items()}

    def writer(graph: Graph) -> None:
        if graph.is_sketch:
            with np.errstate(all="ignore"):  # arrays that weights would fill hold anything
                write(graph, weights=absent)
        else:
            write(graph, weights=weights)

    return writer


def _add_compact(program: Program, blueprint: Blueprint, role: str) -> None:
    part = blueprint.models[role]
    held: dict[str, list[int]] = {}
    for group in part.groups:
        for layer in group.layers:
            held.setdefault(group.placement, []).append(layer)
    for caches in part.decoder.slot_caches:
        names = [f"compact.{caches.role}{placement.removeprefix(role)}" for placement in held]
        for name, (placement, layers) in zip(names, held.items(), strict=True):
            write = partial(caches.write_compact, layers=layers, depth=part.decoder.depth)
            program.add_graph(name, placement, write, part.platform.opset)
        program.add_steps(f"compact.{caches.role}", names, [{}])
        # The loop writes this even for graphs that leave the rows to it.
        program.add_buffer(f"{caches.role}.destination", role, "int32", [1])


def _add_verify(program: Program, blueprint: Blueprint) -> None:
    part, tree = blueprint.models["target"], blueprint.tree
    vocabulary, placement = part.decoder.outputs, part.groups[-1].placement  # where the logits are
    variants: dict[str, Callable[..., None]] = {
        "greedy": verify.write_greedy,
        "scores": partial(verify.write_scores, wide=False),
        "coupled": verify.write_coupled,
        "rejection": verify.write_rejection,
        "logprobs": verify.write_logprobs,
    }
    sampler = part.platform.sampler
    if sampler.is_narrow:
        variants["scores.wide"] = partial(verify.write_scores, wide=True)
    for variant, write in variants.items():
        sized = partial(write, vocabulary=vocabulary, tree=tree, sampler=sampler)
        program.add_graph(f"verify.{variant}", placement, sized, part.platform.opset)

    shapes = [{"rows": rows} for rows in tree_rows(blueprint, "target")]
    for name in ("verify.greedy", "verify.logprobs"):
        program.add_steps(name, [name], shapes)
    for rule in ("verify.coupled", "verify.rejection"):
        program.add_steps(rule, ["verify.scores", rule], shapes)
        if sampler.is_narrow:
            program.add_steps(f"{rule}.wide", ["verify.scores.wide", rule], shapes)
    if (slots := part.decoder.slots) > 1:  # each slot's `verify.draft`, until it is judged
        shape = [slots * tree.rows("target"), vocabulary]
        program.add_buffer("verify.drafts", placement, "fp32", shape)


def _add_propose(program: Program, blueprint: Blueprint) -> None:
    part, tree = blueprint.models["draft"], blueprint.tree
    vocabulary, placement = part.decoder.outputs, part.groups[-1].placement  # where the logits are
    shapes = [{"rows": rows} for rows in tree_rows(blueprint, "draft")]
    for name, write in {
        "propose.greedy": propose.write_greedy,
        "propose.coupled": propose.write_coupled,
        "propose.rejection": propose.write_rejection,
    }.items():
        sized = partial(write, vocabulary=vocabulary, tree=tree, sampler=part.platform.sampler)
        program.add_graph(name, placement, sized, part.platform.opset)
        program.add_steps(name, [name], shapes)
    if tree.chain:  # what SSD drew each guess's chain from, in case that guess is right
        shape = [part.decoder.slots * tree.chain * tree.guesses, vocabulary]
        program.add_buffer("propose.kept", placement, "fp32", shape)
