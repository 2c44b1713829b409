"""transformers in fp32. It is also the reference for accuracy."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from peers.peer import DRAFT, TARGET, Example, Generate, Peer, Timing, checkpoint


class Transformers(Peer):
    speculative_settings = ("draft", "n-grams")

    def __init__(self, work: Path, threads: int) -> None:
        super().__init__(work, threads, 32)
        self._loaded: WeakValueDictionary[str, Any] = WeakValueDictionary()
        torch.set_num_threads(threads)

    @property
    def name(self) -> str:
        return "transformers fp32"

    def prepare(self) -> None:
        for name in (TARGET, DRAFT):
            checkpoint(name)

    @contextmanager
    def open(self, setting: str) -> Iterator[Generate]:
        model = self._load(TARGET)
        options: dict[str, Any] = {"prompt_lookup_num_tokens": 4} if setting == "n-grams" else {}
        if setting == "draft":
            options["assistant_model"] = self._load(DRAFT)

        def generate(prompt: list[int], limit: int) -> Timing:
            clock, tokens = _Clock(), torch.tensor([prompt])
            mask = torch.ones_like(tokens)
            model.generate(
                tokens,
                attention_mask=mask,
                max_new_tokens=limit,
                do_sample=False,
                streamer=clock,
                **options,
            )
            times = clock.times  # of the prompt, then of each round
            return Timing(
                len(prompt), times[1] - times[0], sum(clock.counts[2:]), times[-1] - times[1]
            )

        yield generate

    def logits(self, examples: Sequence[Example]) -> Iterator[NDArray[np.float32]]:
        return answer_rows(self._load(TARGET), examples)

    def _load(self, name: str) -> Any:
        model = self._loaded.get(name)
        if model is None:
            model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        self._loaded[name] = model
        return model


def answer_rows(model: Any, examples: Sequence[Example]) -> Iterator[NDArray[np.float32]]:
    for prompt, answer in examples:
        with torch.no_grad():
            output = model(torch.tensor([prompt + answer[:-1]]), logits_to_keep=len(answer))
        yield output.logits[0].numpy()


def encode(texts: Sequence[str]) -> list[list[int]]:
    """Each as a user's turn in the target's chat template."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(TARGET)
    chats = [[{"role": "user", "content": text}] for text in texts]
    return list(tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=False))


class _Clock:
    """A streamer that notes when tokens arrive."""

    def __init__(self) -> None:
        self.times: list[float] = []
        self.counts: list[int] = []

    def put(self, tokens: Any) -> None:
        self.times.append(time.perf_counter())
        self.counts.append(tokens.numel())

    def end(self) -> None:
        pass
