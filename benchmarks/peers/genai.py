"""onnxruntime-genai in int8 or int4, from its own model builder."""

import json
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime_genai
from numpy.typing import NDArray

from peers.peer import DRAFT, TARGET, Example, Generate, Peer, Timing, checkpoint, run_logged

_SETTINGS = {
    "draft 2": {"max_draft_tokens": 2},
    "draft 4": {"max_draft_tokens": 4},
    "n-grams": {"max_draft_tokens": 4, "ngram_size": 3},
}
# Its default is 32. The larger block is faster, and in int8 its KL is still under 0.01.
_BLOCK = 128


class GenAi(Peer):
    speculative_settings = tuple(_SETTINGS)

    @property
    def name(self) -> str:
        return f"onnxruntime-genai int{self.bits}"

    @property
    def _folder(self) -> Path:
        return self.work / "genai"

    @property
    def _models(self) -> dict[str, str]:
        return {"target": f"target-int{self.bits}", "draft": "draft-int8"}

    def prepare(self) -> None:
        for role, name, bits, block in (
            ("target", TARGET, self.bits, _BLOCK),
            ("draft", DRAFT, 8, 64),
        ):
            output = self._folder / self._models[role]
            if not (output / "genai_config.json").exists():
                run_logged(
                    self.work,
                    *(sys.executable, "-m", "onnxruntime_genai.models.builder"),
                    *("-p", f"int{bits}", "-e", "cpu", "-i", checkpoint(name), "-o", output),
                    *("-c", self._folder / "cache"),
                    *("--extra_options", f"block_size={block}", "accuracy_level=4"),
                )

    @contextmanager
    def open(self, setting: str) -> Iterator[Generate]:
        model = self._load(with_draft="draft" in setting)

        def generate(prompt: list[int], limit: int) -> Timing:
            generator = _start(model, len(prompt) + limit, _SETTINGS.get(setting))
            start = time.perf_counter()
            generator.append_tokens(prompt)
            # With a draft its first call is a whole round, so the clock is split before it.
            prompted = time.perf_counter()
            while not generator.is_done():
                generator.generate_next_token()
            decoded = len(generator.get_sequence(0)) - len(prompt) - 1
            return Timing(len(prompt), prompted - start, decoded, time.perf_counter() - prompted)

        yield generate

    def logits(self, examples: Sequence[Example]) -> Iterator[NDArray[np.float32]]:
        model = self._load(with_draft=False)
        for prompt, answer in examples:
            generator = _start(model, len(prompt) + len(answer), None)
            generator.append_tokens(prompt + answer[:-1])
            yield generator.get_output("logits")[0, -len(answer) :].copy()

    def _load(self, *, with_draft: bool) -> Any:
        configs = {}
        for role, model in self._models.items():
            configs[role] = json.loads((self._folder / model / "genai_config.json").read_text())
            decoder = configs[role]["model"]["decoder"]
            decoder["filename"] = f"{model}/{decoder['filename']}"
            # As in ssdc: idle threads of one model must not spin while the other runs.
            decoder["session_options"] |= {
                "intra_op_num_threads": self.threads,
                "session.force_spinning_stop": "1",
            }
        config = configs["target"]
        if with_draft:
            config["model"]["draft"] = configs["draft"]["model"]["decoder"]
        (self._folder / "genai_config.json").write_text(json.dumps(config))
        return onnxruntime_genai.Model(str(self._folder))


def _start(model: Any, length: int, speculation: dict[str, int] | None) -> Any:
    parameters = onnxruntime_genai.GeneratorParams(model)
    parameters.set_search_options(do_sample=False, max_length=length)
    if speculation:
        parameters.set_speculative_options(**speculation)
    return onnxruntime_genai.Generator(model, parameters)
