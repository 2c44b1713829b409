"""Timing engines in turn on each prompt, so that a drifting machine favours none."""

import statistics
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from itertools import chain, cycle, islice
from typing import Any

from peers.baseline import Baseline
from peers.ours import GREEDY, SAMPLED, Ours
from peers.peer import PLAIN, Generate, Peer, Timing
from ssdc.bench.measure import in_turn

Prompts = Sequence[list[int]]

_TUNING_TOKENS = 40
_LONG_PROMPT = 512
_REPEATS = 5


def every(stride: int, prompts: Prompts) -> Prompts:
    """The middle one of each `stride`."""
    return prompts[stride // 2 :: stride] or prompts[:1]


def best_setting(peer: Peer, prompts: Prompts) -> str:
    if len(peer.speculative_settings) == 1:
        return peer.speculative_settings[0]
    with ExitStack() as stack:
        engines = {name: stack.enter_context(peer.open(name)) for name in peer.speculative_settings}
        timings = _interleave(engines, prompts, _TUNING_TOKENS)
    speeds = {name: _decode_speed(runs) for name, runs in timings.items()}
    print(peer.name, speeds, file=sys.stderr)
    return max(speeds, key=speeds.__getitem__)


def measure_speed(
    settings: Mapping[Peer, str], prompts: Prompts, plain_prompts: Prompts, limit: int
) -> list[dict[str, Any]]:
    """A row for each peer. The first is ours, and every row has its speeds in this same run."""
    with ExitStack() as stack:
        engines = {
            f"{peer.name}|{name}": stack.enter_context(peer.open(name))
            for peer, setting in settings.items()
            for name in (PLAIN, setting)
        }
        rare = [f"{peer.name}|{PLAIN}" for peer in settings]
        timings = _interleave(engines, prompts, limit, rare, plain_prompts)
    rows: list[dict[str, Any]] = []
    for peer, setting in settings.items():
        plain, fast = (timings[f"{peer.name}|{name}"] for name in (PLAIN, setting))
        speeds = {"plain": _decode_speed(plain), "speculative": _decode_speed(fast)}
        rows.append(
            {
                "engine": peer.name,
                "is_peer": not isinstance(peer, Ours | Baseline),
                "setting": setting,
                "prompt": sum(t.prompt_tokens for t in plain)
                / sum(t.prompt_seconds for t in plain),
                **speeds,
                "ours": rows[0]["ours"] if rows else speeds,
            }
        )
    return rows


def measure_progress(
    ours: Ours, baseline: Baseline, prompts: Prompts, limit: int
) -> dict[str, dict[str, float]]:
    """For each measure, the figures of both releases."""
    sides: dict[str, Ours | Baseline] = {"ours": ours, "earlier": baseline}
    long = list(islice(cycle(chain(*prompts)), _LONG_PROMPT))
    firsts: dict[str, list[float]] = {side: [] for side in sides}
    loads: dict[str, list[float]] = {side: [] for side in sides}
    with ExitStack() as stack:
        engines = {
            f"{side}|{setting}": stack.enter_context(peer.open(setting))
            for setting in (GREEDY, SAMPLED)
            for side, peer in sides.items()
        }
        timings = _interleave(engines, prompts, limit)
        # By now each has loaded once, so its imports are done and its files are cached.
        for index in range(_REPEATS):
            for side in in_turn(sides, index):
                firsts[side].append(engines[f"{side}|{GREEDY}"](long, 1).prompt_seconds)
                loads[side].append(sides[side].load_seconds())
    return {
        "greedy": {side: _decode_speed(timings[f"{side}|{GREEDY}"]) for side in sides},
        "sampled": {side: _decode_speed(timings[f"{side}|{SAMPLED}"]) for side in sides},
        "first token": {side: statistics.median(firsts[side]) for side in sides},
        "load": {side: statistics.median(loads[side]) for side in sides},
    }


def _interleave(
    engines: Mapping[str, Generate],
    prompts: Prompts,
    limit: int,
    rare: Collection[str] = (),
    rare_prompts: Prompts = (),
) -> dict[str, list[Timing]]:
    """The `rare` engines run only those of the prompts that are in `rare_prompts`."""
    timings: dict[str, list[Timing]] = {name: [] for name in engines}
    for generate in engines.values():
        generate(prompts[0][-8:], 4)  # to warm up
    for index, prompt in enumerate(prompts):
        print(f"Prompt {index + 1} of {len(prompts)}", file=sys.stderr)
        due = [name for name in engines if name not in rare or prompt in rare_prompts]
        for name in in_turn(due, index):
            timings[name].append(engines[name](prompt, limit))
    return timings


def _decode_speed(runs: Sequence[Timing]) -> float:
    return sum(run.decoded_tokens for run in runs) / sum(run.decode_seconds for run in runs)
