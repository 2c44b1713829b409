"""OpenVINO GenAI, with paged attention as is its default."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import openvino
import openvino_genai
from numpy.typing import NDArray
from openvino._offline_transformations import paged_attention_transformation

from peers.openvino_export import export
from peers.peer import CONTEXT, DRAFT, PLAIN, TARGET, Example, Generate, Peer, Timing

_SETTINGS = {
    "draft 2": {"num_assistant_tokens": 2},
    "draft 4": {"num_assistant_tokens": 4},
    "n-grams": {"num_assistant_tokens": 4, "max_ngram_size": 3},
}
_PAGE = 32  # tokens in a block of its cache
_PASS = 8  # tokens, which is like a round's


class OpenVino(Peer):
    speculative_settings = tuple(_SETTINGS)

    @property
    def name(self) -> str:
        return f"OpenVINO GenAI int{self.bits}"

    @property
    def _target(self) -> Path:
        return self.work / f"openvino/target-int{self.bits}"

    @property
    def _draft(self) -> Path:
        return self.work / "openvino/draft-int8"

    @property
    def _properties(self) -> dict[str, Any]:
        return {"INFERENCE_NUM_THREADS": self.threads}

    def prepare(self) -> None:
        export(self.work, TARGET, f"--weight-format int{self.bits}", self._target)
        export(self.work, DRAFT, "--weight-format int8", self._draft)

    @contextmanager
    def open(self, setting: str) -> Iterator[Generate]:
        options = self._properties | {"scheduler_config": _scheduler()}
        if "draft" in setting:
            options["draft_model"] = openvino_genai.draft_model(self._draft, "CPU", **options)
        elif setting != PLAIN:
            options["prompt_lookup"] = True
        pipeline = openvino_genai.LLMPipeline(self._target, "CPU", **options)

        def generate(prompt: list[int], limit: int) -> Timing:
            tokens = openvino.Tensor(np.array([prompt], np.int64))
            result = pipeline.generate(
                tokens, max_new_tokens=limit, do_sample=False, **_SETTINGS.get(setting, {})
            )
            raw = result.perf_metrics.raw_metrics
            times = raw.m_new_token_times  # of each round, in milliseconds
            return Timing(
                len(prompt),
                result.perf_metrics.get_ttft().mean / 1000,
                len(result.tokens[0]) - raw.m_batch_sizes[0],
                (times[-1] - times[0]) / 1000,
            )

        yield generate

    def logits(self, examples: Sequence[Example]) -> Iterator[NDArray[np.float32]]:
        """The pipeline gives no logits, so this compiles the model as that does, and feeds it."""
        core = openvino.Core()
        model = core.read_model(self._target / "openvino_model.xml")
        paged_attention_transformation(model)
        compiled = core.compile_model(model, "CPU", self._properties)
        request = compiled.create_infer_request()
        for port in compiled.inputs:
            if "_cache." in port.any_name:
                shape = [CONTEXT // _PAGE, *(d.get_length() for d in list(port.partial_shape)[1:])]
                request.set_tensor(port, openvino.Tensor(port.element_type, shape))
        for prompt, answer in examples:
            rows = [_feed(request, prompt, 0)[-1:]]
            for start in range(0, len(answer) - 1, _PASS):
                rows.append(_feed(request, answer[:-1][start : start + _PASS], len(prompt) + start))
            yield np.concatenate(rows)


def _scheduler() -> Any:
    """As its default for one user, but without the cache of prefixes."""
    scheduler = openvino_genai.SchedulerConfig()
    scheduler.enable_prefix_caching = False
    scheduler.max_num_batched_tokens = CONTEXT
    scheduler.num_kv_blocks = CONTEXT // _PAGE
    return scheduler


def _feed(request: Any, tokens: list[int], past: int) -> NDArray[np.float32]:
    end = past + len(tokens)
    pages = -(-end // _PAGE)
    inputs = {
        "input_ids": np.array(tokens, np.int64),
        "position_ids": np.arange(past, end, dtype=np.int64),
        "past_lens": np.array([past], np.int32),
        "subsequence_begins": np.array([0, len(tokens)], np.int32),
        "block_indices": np.arange(pages, dtype=np.int32),
        "block_indices_begins": np.array([0, pages], np.int32),
        "max_context_len": np.array(end, np.int32),
    }
    logits: NDArray[np.float32] = request.infer(inputs)["logits"]
    return logits.reshape(len(tokens), -1)
