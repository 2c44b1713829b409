"""The runtime's front door."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ssdc_runtime import _core
from ssdc_runtime.backends import Backend
from ssdc_runtime.backends.native import unwrapped
from ssdc_runtime.backends.placements import open_backends
from ssdc_runtime.bundle import read_manifest
from ssdc_runtime.options import Options, apply_options, stop_strings
from ssdc_runtime.result import Result
from ssdc_runtime.stream import Stream
from ssdc_runtime.text.answer import Answer
from ssdc_runtime.text.tokenizer import ChatTokens, Prompt, Tokenizer

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Generator:
    """A loaded bundle. Threads may share one, and up to `slots` of their requests run together.

    `threads` limits the CPU threads that a pass uses. `devices` moves placements to other GPUs
    than the recipe's. `draft_device` gives the draft a GPU (1, "cuda:1") or cores ("cpu:0-3") of
    its own. `backend` replaces what the bundle's platform would get: give one, or one for each
    placement.
    """

    def __init__(
        self,
        bundle: str | os.PathLike[str],
        threads: int | None = None,
        *,
        devices: Mapping[str, int] | None = None,
        draft_device: int | str | None = None,
        backend: Backend | Mapping[str, Backend] | None = None,
    ) -> None:
        if threads is not None and (type(threads) is not int or not 1 <= threads <= 1024):
            raise ValueError(f"threads is {threads!r}, and must be a whole number from 1 to 1024")
        folder = Path(bundle).expanduser()
        manifest = read_manifest(folder)
        self.tokenizer = Tokenizer(folder, manifest)
        if backend is None:
            backend = open_backends(folder, manifest, threads, devices or {}, draft_device)
        elif draft_device is not None:
            raise ValueError("give draft_device or backend, not both")
        elif not isinstance(backend, Mapping):
            backend = dict.fromkeys(manifest["placements"], backend)
        if missing := manifest["placements"].keys() - backend.keys():
            raise ValueError(f"no backend was given for the placement {min(missing)}")
        self._model = _core.Model(folder, lambda name: unwrapped(backend[name]))
        for warning in self._model.warnings:
            warnings.warn(warning, stacklevel=2)

    @property
    def context(self) -> int:
        """The most tokens of prompt and output together."""
        return self._model.context

    @property
    def slots(self) -> int:
        """How many requests are decoded together."""
        return self._model.slots

    @property
    def free_slots(self) -> int:
        """Of those, how many no unfinished request holds."""
        return self._model.free_slots

    @property
    def waiting(self) -> int:
        """How many requests and tickets are in the queue, for want of a free slot."""
        return self._model.waiting

    def reserve(self, most_waiting: int) -> _core.Ticket:
        """A place in the queue, for `Stream.enqueue`. Dropping or releasing it gives it up.

        Raises QueueFullError if no slot is free and `most_waiting` are waiting already.
        """
        return _core.Ticket(self._model, min(most_waiting, 2**31 - 1))

    def generate(self, prompt: Prompt, **options: "Unpack[Options]") -> Result:
        """Answer token ids, raw text, or a list of {"role", "content"} messages.

        A bad argument raises ArgumentError, and the generator stays usable after any error.
        """
        with closing(self.stream(prompt, **options)) as stream:  # or an error would keep its slot
            return stream.result()

    def stream(self, prompt: Prompt, **options: "Unpack[Options]") -> Stream:
        """As `generate`, but gives the text in pieces as it is made."""
        settings = apply_options(options, self._model.default_options())
        stops = stop_strings(options)
        prompt = list(prompt) if isinstance(prompt, Iterator) else prompt
        tokens = self.tokenizer.encode(prompt)
        session = _core.Session(self._model, tokens, settings)
        is_chat = isinstance(prompt, ChatTokens) or any(
            isinstance(item, Mapping) for item in prompt
        )
        answer = Answer(self.tokenizer.decode, stops, before=() if is_chat else tokens)
        ends = self._model.end_tokens + self.tokenizer.special_ids(stops)
        return Stream(session, answer, ends)

    def logits(
        self,
        prompt: Prompt,
        tokens: Sequence[int] = (),
        parents: Sequence[int] | None = None,
        *,
        role: str = "target",
    ) -> NDArray[np.float32]:
        """For checking a bundle: [1 + len(tokens), vocabulary] logits, from one pass.

        Row 0 follows the prompt. Row i + 1 follows `tokens[i]`, which hangs under the row
        `parents[i]`; by default they make a chain. The tree must fit the bundle's.
        """
        parents = range(len(tokens)) if parents is None else parents
        data = self._model.logits(role, self.tokenizer.encode(prompt), list(tokens), list(parents))
        return np.frombuffer(data, np.float32).reshape(1 + len(tokens), -1)
