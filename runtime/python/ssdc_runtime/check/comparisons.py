"""`ssdc check`: saved logits, then every shape against single steps, then the sampling graphs."""

import os
import random
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ssdc_runtime import BundleError, DeviceError, Generator, NumericError, Result, names
from ssdc_runtime.backends.placements import open_backends
from ssdc_runtime.bundle import UNSCORED, platform_of, probe_file, read_manifest
from ssdc_runtime.check.cpu_process import cpu_backend
from ssdc_runtime.check.ensembles import ensemble_weights, mixture
from ssdc_runtime.check.report import Comparison, Report
from ssdc_runtime.check.sampling import compare_sampling
from ssdc_runtime.machine import find_gpus, require_gpus
from ssdc_runtime.placements import bundle_placements
from ssdc_runtime.progress import Progress
from ssdc_runtime.store.manifest import warn_if_edited
from ssdc_runtime.text.round_trip import check_tokenizer

Logits = NDArray[np.float32]

# The most that a row of logits may be off, as a share of its own spread. Unrelated logits are off
# by 1.4. The saved logits already have a GPU's rounded weights, so there only activations count.
_CPU_MARGINS = {"fp32": 0.001, "int8": 0.4, "int4": 0.8}
_GPU_MARGIN, _BF16_MARGIN = 0.05, 0.2
_MIXTURE_MARGIN = 0.3  # on a GPU, whose 16 bits can decide a near-tie between two experts
# The saved logits have rounded activations too, but the least error can tip one to the next level.
# So the margin grows by a multiple of what that rounding does to them, and stays short of 1.4.
_ROUNDINGS, _WIDEST_MARGIN = 2.5, 1.0
_ONLY_ON_A_GPU = {"bf16": "a bf16 bundle", "nvfp4": "an nvfp4 bundle"}
_INT8_CACHE_MARGIN = 0.1  # more, wherever one side of a comparison has unrounded rows
_SAMPLING: dict[str, dict[str, Any]] = {  # each must choose the likeliest token
    "greedy": {"temperature": 0.0},
    "coupled": {"temperature": 1.0, "top_k": 1, "verify": "coupled"},
    "rejection": {"temperature": 1.0, "top_k": 1, "verify": "rejection"},
    "wide filter": {"temperature": 1.0, "top_k": 1000, "min_p": 1.0},
}
_UNFILTERED: dict[str, Any] = {"top_p": 1.0, "min_p": 0.0, "seed": 0}
_UNFILTERED |= {"repetition_penalty": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
_LEAST_SLOTS_CONTEXT = 8  # for a prompt of its own in each slot, and an answer


def check(
    bundle: str | os.PathLike[str], progress: Progress | None = None, *, afresh: bool = True
) -> Report:
    """`afresh` reads every file for its checksum, even one that seems untouched since it passed."""
    folder, progress = Path(bundle), progress or Progress()
    manifest, sampling = read_manifest(folder, afresh=afresh), []
    warn_if_edited(folder)
    check_tokenizer(folder)
    if find_gpus(bundle_placements(manifest)):  # first: beside the models, a Jetson has no room
        backends = open_backends(folder, manifest, None, {})
        sampling = list(compare_sampling(folder, manifest, backends, progress))
        del backends
    generator, device = open_generator(folder)
    progress.note(f"Checking on {device}")
    return Report(device, compare(folder, generator, device).comparisons + sampling)


def open_generator(bundle: Path) -> tuple[Generator, str]:
    """On the bundle's own devices, or else on the CPU. Also gives which, in words."""
    manifest = read_manifest(bundle)
    try:
        gpus = require_gpus(bundle_placements(manifest))
    except DeviceError as error:
        for model in manifest["models"].values():
            if kind := _ONLY_ON_A_GPU.get(model["precision"]):
                raise DeviceError(f"{kind} can be checked only on a GPU, but {error}") from error
        generator = Generator(bundle, backend=cpu_backend(manifest))
        return generator, f"the CPU, from the ONNX graphs and no engine, because {error}"
    return Generator(bundle), " and ".join(gpu.name for gpu in gpus.values()) or "the CPU"


def compare(bundle: Path, generator: Generator, device: str) -> Report:
    manifest = read_manifest(bundle)
    subjects = (_Subject(bundle, manifest, generator, role) for role in manifest["models"])
    return Report(device, [each for subject in subjects for each in subject.comparisons()])


def _margin(manifest: Mapping[str, Any], role: str) -> float:
    model = manifest["models"][role]
    if platform_of(manifest, role) == "cpu":
        return _CPU_MARGINS[model["precision"]]
    if "reads" in model:
        return _MIXTURE_MARGIN
    return _BF16_MARGIN if model["precision"] == "bf16" else _GPU_MARGIN


def _error(ours: Logits, expected: Logits) -> float:
    """Of the worst row. A constant added to a row changes no probability, so it does not count."""
    with np.errstate(invalid="ignore", over="ignore"):
        return float(np.max((ours - expected).std(axis=-1) / (expected.std(axis=-1) + 1e-30)))


def _read_probe(
    bundle: Path, manifest: Mapping[str, Any], role: str
) -> tuple[list[int], Logits, float]:
    """Tokens, their saved logits, and how far any rounding of activations moved those."""
    if probe_file(role) not in manifest["files"]:
        raise BundleError(f"{bundle} has no {probe_file(role)}; build it again")
    try:
        with np.load(bundle / probe_file(role)) as saved:
            logits = saved["logits"]
            scored, rounding = logits[0] != UNSCORED, 0.0
            if "unrounded" in saved:
                rounding = _error(logits[:, scored], saved["unrounded"][:, scored])
            return saved["tokens"].tolist(), logits, rounding
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise BundleError(f"{bundle / probe_file(role)} is damaged; copy it again") from error


class _Subject:
    """One model of a loaded bundle."""

    def __init__(
        self, bundle: Path, manifest: Mapping[str, Any], generator: Generator, role: str
    ) -> None:
        self._manifest, self._generator, self._role = manifest, generator, role
        self._logits = partial(generator.logits, role=role)
        self._tokens, self._saved, rounding = _read_probe(bundle, manifest, role)
        self._reads_features = "features" in manifest["models"][role]
        self._margin = _margin(manifest, role)
        if self._reads_features:  # its error adds to theirs
            self._margin += _margin(manifest, names.TARGET)
            rounding += _read_probe(bundle, manifest, names.TARGET)[2]
        roles = {role, names.TARGET} if self._reads_features else {role}
        if role == names.TARGET and (weights := ensemble_weights(manifest)):
            probes = {each: _read_probe(bundle, manifest, each) for each in weights}
            self._saved = mixture([(weights[each], probes[each][1]) for each in weights])
            self._margin = max(_margin(manifest, each) for each in weights)
            rounding, roles = max(probe[2] for probe in probes.values()), {*weights}
        if rounding:
            self._margin = min(self._margin + _ROUNDINGS * rounding, _WIDEST_MARGIN)
        rounded = [each for each in roles if "cache" in manifest["models"][each]]
        self._saved_margin = self._margin + _INT8_CACHE_MARGIN * bool(rounded)
        if any(platform_of(manifest, each) != "cpu" for each in rounded):
            self._margin = self._saved_margin  # there a pass sees its own rows unrounded
        self._scored = self._saved[0] != UNSCORED

    def comparisons(self) -> Iterator[Comparison]:
        head = len(self._tokens) - len(self._saved) + 1
        self._forget()
        ours = self._steps(self._tokens[:head], self._tokens[head:])
        yield replace(self._result("saved logits", ours, self._saved), margin=self._saved_margin)
        sizes = [step["sizes"] for step in self._manifest["steps"] if step["name"] == self._role]
        widths = {min(s["rows"], s.get("span", s["rows"])) for s in sizes if "rows" in s}
        if "levels" in self._manifest["models"][self._role]:  # its pass reads no tree
            widths = set()
        filled = 0
        for window in sorted({size.get("window", 0) for size in sizes}):
            place = f", window {window}" if window else ""
            yield self._result(f"prompt chunk{place}", *self._chunks(filled))
            # A prompt that ends past the window before this one.
            prompt = self._text(min(filled + len(self._tokens), self._generator.context - 1))
            for rows in sorted(widths - {1}):
                yield self._result(f"tree of {rows}{place}", *self._tree(prompt, rows))
            filled = window
        if self._role == names.TARGET:
            if self._generator.slots > 1 and self._generator.context >= _LEAST_SLOTS_CONTEXT:
                yield from self._slots(max(widths))
            yield from (self._sampling(name, options) for name, options in _SAMPLING.items())

    def _chunks(self, filled: int) -> tuple[Logits, Logits]:
        """The logits after a chunk that follows `filled` tokens, and after the same one by one."""
        prompt = self._text(min(filled + self._manifest["chunk"] + 2, self._generator.context - 1))
        start = max(1, min(filled, len(prompt) - self._manifest["chunk"] - 2))
        self._forget()
        self._logits(prompt[:start])
        return self._logits(prompt)[0], self._steps(prompt[:start], prompt[start:])[-1]

    def _tree(self, prompt: list[int], rows: int) -> tuple[Logits, Logits]:
        """A tree's logits along one path and one token past it, and single steps' there.

        The path is out of place in the cache, so the token past it tests compaction.
        """
        room = self._generator.context - len(prompt) - 2
        depth = max(0, min(self._manifest["tree"]["depth"], 3, rows // 2, room))
        tokens = self._text(len(prompt) + rows)[len(prompt) :]
        path = [0, *range(rows - depth, rows)]
        chance = random.Random(rows)
        parents = [0] * (rows - 1 - depth) + path[:-1]
        followed = [tokens[row - 1] for row in path[1:]]
        for index in range(rows - 1 - depth):  # the other nodes, which the path must not see
            tokens[index] = chance.choice(self._tokens)
        ours = self._logits(prompt, tokens[:-1], parents)[path]
        if self._reads_features:  # its nodes have guessed ones, which a prompt's tokens have not
            return ours, self._logits(prompt, followed, range(depth))
        if depth:
            followed.append(tokens[-1])
            ours = np.concatenate([ours, self._logits(prompt + followed)])
        return ours, self._steps(prompt, followed)

    def _slots(self, widest: int) -> Iterator[Comparison]:
        """Requests side by side. Afterwards, each one's prompt leads to the slot that it had."""
        first, second, *rest = self._text(min(len(self._tokens), self._generator.context // 2))
        vocabulary = self._saved.shape[1]
        prompts = [
            [first, (second + 1 + slot) % vocabulary, *rest]
            for slot in range(self._generator.slots)
        ]
        alone = [self._steps(prompt[:-2], prompt[-2:]) for prompt in prompts]  # in the first slot
        try:
            batches = [self._together(prompts, mode) for mode in ("plain", "sd")]
        except (NumericError, BundleError):
            yield Comparison("target: slots together", np.nan, self._margin)
            return
        for slot, prompt in enumerate(prompts):
            ours = self._steps(prompt[:-2], prompt[-2:])
            yield self._result(f"slot {slot}, single steps", ours, alone[slot])
            yield self._result(f"slot {slot}, tree of {widest}", *self._tree(prompt, widest))
            error = np.max([self._logprobs_error(prompt, batch[slot]) for batch in batches])
            yield Comparison(f"target: slot {slot}, with others", float(error), 4 * self._margin)

    def _together(self, prompts: list[list[int]], mode: str) -> list[Result]:
        # A stream runs two rounds ahead of its reader, so it takes more for all to meet.
        length = 3 * (self._manifest["tree"]["depth"] + 1) if mode == "sd" else 6
        options: dict[str, Any] = {**_UNFILTERED, "temperature": 0.0, "mode": mode, "logprobs": 5}
        streams = [self._generator.stream(p, max_tokens=length, **options) for p in prompts]
        for _ in zip_longest(*streams):
            pass
        return [stream.result() for stream in streams]

    def _logprobs_error(self, prompt: list[int], result: Result) -> float:
        """Of an answer's likeliest tokens against single steps, as a share of a row's spread."""
        errors = []
        rows = self._steps(prompt, result.tokens[:-1])
        for row, scored in zip(rows, result.logprobs or (), strict=True):
            tokens, logprobs = map(np.array, zip(*scored.top, strict=True))
            with np.errstate(invalid="ignore"):
                expected = row[tokens] - np.logaddexp.reduce(row, dtype=np.float64)
                errors.append(np.abs(logprobs - expected).max() / (row.std() + 1e-30))
        return float(np.max(errors))

    def _sampling(self, name: str, options: dict[str, Any]) -> Comparison:
        """How far below the best logit the chosen tokens are. A near-tie may go either way."""
        prompt, margin = self._tokens, 4 * self._margin
        try:
            chosen = self._generator.generate(prompt, max_tokens=6, **_UNFILTERED | options).tokens
        except (NumericError, BundleError):
            return Comparison(f"{name} choices", np.nan, margin)
        rows = self._steps(prompt, chosen[:-1])
        with np.errstate(invalid="ignore"):
            gaps = (rows.max(axis=1) - rows[range(len(rows)), chosen]) / (rows.std(axis=1) + 1e-30)
        return Comparison(f"{name} choices", float(gaps.max()), margin)

    def _steps(self, prompt: list[int], tokens: Sequence[int]) -> Logits:
        """The logits after the prompt and after each token, one pass each."""
        return np.concatenate(
            [self._logits([*prompt, *tokens[:n]]) for n in range(len(tokens) + 1)]
        )

    def _forget(self) -> None:
        """Make the cache hold no prefix of the next prompt."""
        self._logits([int(self._tokens[0] == 0)])

    def _text(self, length: int) -> list[int]:
        """The probe's tokens, and then the same again without the first, which may be special."""
        return [self._tokens[0], *(self._tokens[1:] or self._tokens) * length][:length]

    def _result(self, name: str, ours: Logits, expected: Logits) -> Comparison:
        error = _error(ours[..., self._scored], expected[..., self._scored])
        return Comparison(f"{self._role}: {name}", error, self._margin)
