"""One model's calibration, from its text to its weights. A second run does only what is missing."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import torch

from ssdc.calibration.answers import answer
from ssdc.calibration.choice import choose_finer
from ssdc.calibration.forms import Form
from ssdc.calibration.needs import LENGTH, SEQUENCES
from ssdc.calibration.passes import GRADIENTS, HIDDEN, ROUNDED, Passes
from ssdc.calibration.runner import Runner, quickest_type
from ssdc.calibration.sample import cut_sample, encode_prompts
from ssdc.calibration.store import Store
from ssdc.checkpoint.calibrated import Calibrated
from ssdc.models.family import Family, Weights
from ssdc.progress import Progress
from ssdc_runtime.text.tokenizer import Tokenizer

_ANSWERS, _PAST = "answers", "past"


@dataclass(frozen=True)
class Calibration:
    role: str
    family: Family
    weights: Weights
    form: Form
    store: Store
    progress: Progress

    def run(
        self, sample: str | None, tokenizer: Tokenizer, ends: Collection[int], device: torch.device
    ) -> Weights:
        """With no `sample`, the model writes one."""
        store, layers = self.store, self.family.dimensions.layers
        left = layers  # the layers from this one on are rounded
        while left and store.has(ROUNDED.format(left - 1)):
            left -= 1
        if left:
            runner = Runner(self.family, self.weights, device, quickest_type(device))
            with torch.no_grad():
                text = (
                    self._cut(sample, tokenizer) if sample else self._ask(runner, tokenizer, ends)
                )
                self._round(Passes(runner, store, *text, self.form), left)
        for layer in range(layers + 1):
            store.drop(HIDDEN.format(layer))
            store.drop(GRADIENTS.format(layer))
        return self._results()

    def _cut(self, sample: str, tokenizer: Tokenizer) -> tuple[torch.Tensor, torch.Tensor]:
        tokens = torch.from_numpy(cut_sample(self.role, sample, tokenizer, SEQUENCES))
        if len(tokens) < SEQUENCES // 2:
            self.progress.note(
                f"The file of {self.role}.calibration gives {tokens.numel():,} tokens. The "
                f"{self.role} would lose less with more, up to {SEQUENCES * LENGTH:,}"
            )
        tokens %= self.family.dimensions.vocabulary  # a tokenizer may know more than its model
        return tokens, torch.ones_like(tokens, dtype=torch.bool)

    def _ask(
        self, runner: Runner, tokenizer: Tokenizer, ends: Collection[int]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        store, known = self.store, self.family.dimensions.vocabulary
        if not store.has(_ANSWERS):
            encoded, length = encode_prompts(tokenizer)
            prompts = [[token % known for token in prompt] for prompt in encoded[:SEQUENCES]]
            places = self.progress.track(range(length), f"Answering with the {self.role}")
            tokens, scored = answer(runner, prompts, ends, length, store.empty(_PAST), places)
            with store.writing(_ANSWERS) as write:
                write("tokens", tokens)
                write("scored", scored)
        store.drop(_PAST)
        return store.read(_ANSWERS, "tokens"), store.read(_ANSWERS, "scored")

    def _round(self, passes: Passes, left: int) -> None:
        store, track, layers = self.store, self.progress.track, self.family.dimensions.layers
        is_begun = store.has(GRADIENTS.format(left))
        left = left if is_begun else layers
        for layer in track(range(left + (not is_begun)), f"Running the {self.role}"):
            if not store.has(HIDDEN.format(layer)):
                passes.forward(layer)
        if not is_begun:
            passes.probe_head()
        for layer in track(range(left)[::-1], f"Calibrating the {self.role}"):
            passes.backward(layer)
            store.drop(GRADIENTS.format(layer + 1))
            store.drop(HIDDEN.format(layer + 1))

    def _results(self) -> Weights:
        found = {
            name: Calibrated(path.parent, name)
            for layer in range(self.family.dimensions.layers)
            for path in (self.store.folder / ROUNDED.format(layer)).glob("*.levels.npy")
            if (name := path.name.removesuffix(".levels.npy"))
        }
        dense = {name: own for name, own in found.items() if not self.weights[name].experts}
        losses = {name: float(own.read("loss")[0]) for name, own in dense.items()}
        finer = choose_finer(losses, self.weights, self.form)
        self.progress.note(
            f"The {self.role} has {len(found) - len(finer)} matrices in calibrated int4, and "
            f"{len(finer)} in int8"
        )
        return {
            name: replace(weight, finer=True)
            if name in finer
            else replace(weight, calibrated=found.get(name))
            for name, weight in self.weights.items()
        }
