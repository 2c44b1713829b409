"""Every ONNX graph of a bundle, and the steps that run them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ssdc.bundle.program import Program
from ssdc.bundle.specification import Specification
from ssdc.decoder.layout import Layout
from ssdc.decoder.network import Stage
from ssdc.decoder.shapes import tree_rows
from ssdc.graphs import propose, verify
from ssdc.graphs.builder import Graph
from ssdc.graphs.mask import write_mask
from ssdc.graphs.mix import Member, write_mix
from ssdc.models.family import Weights
from ssdc.progress import Progress
from ssdc_runtime import names


def assemble(spec: Specification, weights: Mapping[str, Weights], progress: Progress) -> Program:
    """No weight is read until one of the program's sketches is saved."""
    program, stages = Program(), []
    for role, (model, layout) in spec.models.items():
        for stage in model.stages(layout, progress):
            write = partial(_write_stage, stage, replace(layout, target=spec.layout), weights[role])
            program.add_graph(stage.name, stage.placement, write, layout.format.opset)
            stages.append(stage)
    for role, (model, layout) in spec.models.items():
        own = [stage for stage in stages if stage.step == role]
        program.add_steps(role, [stage.name for stage in own], model.shapes(layout))
        _add_compact(program, layout, own)
        _add_saved(program, layout)
    _add_verify(program, spec.layout)
    if spec.recipe.ensemble:
        _add_mix(program, spec)
    if spec.drafter:
        _add_propose(program, spec.models[names.DRAFT][1])
    for role, (_, layout) in spec.models.items():
        if role in (names.TARGET, names.DRAFT):
            _add_mask(program, layout)
    return program


def _write_stage(stage: Stage, layout: Layout, weights: Weights, graph: Graph) -> None:
    if graph.is_sketch:  # it gets only the weights' shapes
        with np.errstate(all="ignore"):  # arrays that weights would fill hold anything
            stage.write(graph, layout, {n: replace(w, values=None) for n, w in weights.items()})
    else:
        stage.write(graph, layout, weights)
    graph.prune()


def _add_compact(program: Program, layout: Layout, stages: list[Stage]) -> None:
    placed = {layer: stage.placement for stage in stages for layer in stage.compacted}
    layers = [layer for layer in layout.dimensions.cached if layer in placed]

    def add(step: str, write: Callable[..., None], moved: Sequence[int]) -> None:
        held: dict[str, list[int]] = {}
        for layer in moved:
            held.setdefault(placed[layer], []).append(layer)
        graphs = [step + placement.removeprefix(layout.role) for placement in held]
        for name, (placement, own) in zip(graphs, held.items(), strict=True):
            program.add_graph(name, placement, partial(write, layers=own), layout.platform.opset)
        program.add_steps(step, graphs, [{}])

    for caches in layout.caches if layers else ():
        compact = partial(caches.write_compact, depth=layout.tree.depth)
        add(names.COMPACT.format(caches.scope), compact, layers)
        if caches.near:
            add(names.SLIDE.format(caches.scope), caches.write_slide, caches.near.layers)


def _add_saved(program: Program, layout: Layout) -> None:
    for states in layout.states:
        for name in (name for n in layout.dimensions.recurrent for name in states.buffers(n)):
            program.add_buffer(names.SAVED.format(name), **program.buffers[name])


def _add_verify(program: Program, layout: Layout) -> None:
    greedy, *rules = _step_names(names.VERIFY)
    add, shapes = partial(_add_sampling, program, layout), _sampling_shapes(layout)
    wide, is_narrow = names.WIDE.format(verify.SCORES), layout.platform.sampler.is_narrow
    add(greedy, verify.write_greedy)
    add(verify.SCORES, partial(verify.write_scores, wide=False))
    add(rules[0], verify.write_coupled)
    add(rules[1], verify.write_rejection)
    add(names.VERIFY_LOGPROBS, verify.write_logprobs)
    if is_narrow:
        add(wide, partial(verify.write_scores, wide=True))
        add(unfiltered := names.UNFILTERED.format(names.VERIFY), verify.write_unfiltered)
        program.add_steps(unfiltered, [unfiltered], shapes)

    for name in (greedy, names.VERIFY_LOGPROBS):
        program.add_steps(name, [name], shapes)
    for rule in rules:
        program.add_steps(rule, [verify.SCORES, rule], shapes)
        if is_narrow:  # it is seldom needed, so one shape will do
            program.add_steps(names.WIDE.format(rule), [wide, rule], shapes[-1:])
    if layout.slots > 1:  # each slot's VERIFY_DRAFT, until it is judged
        shape = [layout.slots * layout.tree.rows(layout.role), layout.outputs]
        program.add_buffer(names.VERIFY_DRAFTS, layout.placements[-1], "fp32", shape)


def _add_mix(program: Program, spec: Specification) -> None:
    layout, members = spec.layout, {}
    for role, member in spec.recipe.members.items():
        rows = layout.slots * layout.tree.scratch(role)
        members[role] = Member(member.weight, rows, spec.models[role][1].outputs)
        if layout.slots > 1 and role != names.DRAFT:  # only `ssdc check` takes a slot's rows alone
            own = spec.models[role][1]
            shape = [own.tree.rows(role), own.outputs]
            program.add_buffer(names.LOGITS.format(role), own.placements[-1], "fp32", shape)
    write = partial(write_mix, vocabulary=layout.outputs, members=members)
    program.add_graph(names.MIX, layout.placements[-1], write, layout.platform.opset)
    # On a CPU it takes one row at a time, so that its rounding cannot depend on a tree's size.
    shapes = _sampling_shapes(layout)
    program.add_steps(names.MIX, [names.MIX], shapes if layout.platform.gpu else shapes[:1])


def _add_propose(program: Program, layout: Layout) -> None:
    writers = (propose.write_greedy, propose.write_coupled, propose.write_rejection)
    steps = dict(zip(_step_names(names.PROPOSE), writers, strict=True))
    # Only SSD uses more candidates than a node has children, and it seldom ranks just one node.
    tree = replace(layout.tree, candidates=layout.tree.branching, guesses=1)
    is_narrow, shapes = layout.platform.sampler.is_narrow, _sampling_shapes(layout)
    is_for_ssd = is_narrow and tree.candidates < layout.tree.candidates
    for name, write in steps.items():
        _add_sampling(program, layout, name, write)
        program.add_steps(name, [name], shapes[-2:] if is_for_ssd else shapes)
    if is_narrow:
        few: dict[str, Callable[..., None]] = {
            names.UNFILTERED.format(names.PROPOSE): propose.write_unfiltered
        }
        for name, write in (few | (steps if is_for_ssd else {})).items():
            _add_sampling(
                program, replace(layout, tree=tree), step := names.FEW.format(name), write
            )
            program.add_steps(step, [step], [{"rows": tree_rows(replace(layout, tree=tree))[-1]}])
    if layout.platform.gpu:
        shape = [2, layout.slots * layout.tree.nodes * layout.tree.candidates]
        program.add_buffer(names.PROPOSE_LOG, layout.placements[-1], "int32", shape)
    if layout.tree.chain:  # what SSD drew each guess's chain from, in case that guess is right
        shape = [layout.slots * layout.tree.chain * layout.tree.guesses, layout.outputs]
        program.add_buffer(names.PROPOSE_KEPT, layout.placements[-1], "fp32", shape)


def _add_mask(program: Program, layout: Layout) -> None:
    scope = names.VERIFY if layout.role == names.TARGET else names.PROPOSE
    name, shapes = names.MASK.format(scope), _sampling_shapes(layout)
    _add_sampling(program, layout, name, partial(write_mask, role=layout.role, scope=scope))
    program.add_steps(name, [name], shapes[-1:] if layout.platform.gpu else shapes)


def _add_sampling(program: Program, layout: Layout, name: str, write: Callable[..., None]) -> None:
    platform = layout.platform
    sized = partial(write, vocabulary=layout.outputs, tree=layout.tree, sampler=platform.sampler)
    program.add_graph(name, layout.placements[-1], sized, platform.opset)


def _step_names(scope: str) -> list[str]:
    return [name.format(scope) for name in (names.GREEDY, names.COUPLED, names.REJECTION)]


def _sampling_shapes(layout: Layout) -> list[dict[str, int]]:
    return [{"rows": rows} for rows in tree_rows(layout)]
