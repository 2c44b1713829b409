"""The runtime's front door."""

import os
import secrets
import threading
import warnings
import weakref
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from itertools import islice
from numbers import Integral, Number
from pathlib import Path
from typing import TYPE_CHECKING

from ssdc_runtime import _core, names
from ssdc_runtime.backends import Backend
from ssdc_runtime.backends.native import unwrapped
from ssdc_runtime.backends.onnx_runtime import MOST_THREADS
from ssdc_runtime.backends.placements import open_backends
from ssdc_runtime.bundle import read_manifest
from ssdc_runtime.constraints.abstention import abstain
from ssdc_runtime.constraints.demands import Demands, read_demands
from ssdc_runtime.constraints.layouts import layout_of
from ssdc_runtime.errors import ArgumentError, shown, whole_number
from ssdc_runtime.installation import require_numpy
from ssdc_runtime.options import Options, apply_options, parses_special, stop_strings
from ssdc_runtime.result import Result
from ssdc_runtime.stream import Stream
from ssdc_runtime.text.splitter import Layout, Splitter
from ssdc_runtime.text.tokenizer import Prompt, Tokenizer

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from typing_extensions import Unpack

    from ssdc_runtime.constraints.vocabulary import Vocabulary

_INT32_MAX = 2**31 - 1
_MOST_NODES = 1024  # far more than the tree of any bundle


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
        if threads is not None:
            threads = whole_number("threads", threads, 1, MOST_THREADS)
        devices = _checked_devices(devices)
        _check_draft_device(draft_device)
        folder = Path(bundle).expanduser()
        manifest = read_manifest(folder)
        self.tokenizer = Tokenizer(folder, manifest)
        if backend is None:
            backend = open_backends(folder, manifest, threads, devices, draft_device)
        elif draft_device is not None:
            raise ValueError("give draft_device or backend, not both")
        elif not isinstance(backend, Mapping):
            backend = dict.fromkeys(manifest["placements"], backend)
        if missing := manifest["placements"].keys() - backend.keys():
            raise ValueError(f"no backend was given for the placement {min(missing)}")
        self._loaded: _core.Model | None = _core.Model(folder, lambda n: unwrapped(backend[n]))
        self._roles = [*dict.fromkeys([names.TARGET, names.DRAFT, *manifest["models"]])]
        self._streams: weakref.WeakValueDictionary[int, Stream] = weakref.WeakValueDictionary()
        self._vocabulary: Vocabulary | None = None  # made for the first constraint
        self._vocabulary_lock = threading.Lock()
        for warning in self._model.warnings:
            warnings.warn(warning, stacklevel=2)

    def __enter__(self) -> "Generator":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close its streams, and let go of the models. Their memory goes with the last stream."""
        self._loaded = self._vocabulary = None
        for reference in self._streams.valuerefs():
            if stream := reference():
                stream.close()

    @property
    def _model(self) -> _core.Model:
        if (model := self._loaded) is None:
            raise ValueError("the generator is closed")
        return model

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
        most_waiting = whole_number("most_waiting", most_waiting, 0)
        return _core.Ticket(self._model, min(most_waiting, _INT32_MAX))

    def generate(self, prompt: Prompt, **options: "Unpack[Options]") -> Result:
        """Answer token ids, raw text, or a list of {"role", "content"} messages.

        A bad argument raises ArgumentError, and the generator stays usable after any error.
        """
        with closing(self.stream(prompt, **options)) as stream:  # or an error would keep its slot
            return stream.result()

    def stream(self, prompt: Prompt, **options: "Unpack[Options]") -> Stream:
        """As `generate`, but gives the text in pieces as it is made."""
        model, tokenizer = self._model, self.tokenizer
        settings = apply_options(options, model.default_options())
        stops, demands = stop_strings(options), read_demands(options)
        if demands.option and not model.has_masks:
            raise ArgumentError(
                f"{demands.option} needs graphs that this bundle was built without; "
                "rebuild it with `ssdc build`",
                demands.option,
            )
        tokens = tokenizer.fit(
            prompt,
            model.context,
            parse_special=parses_special(options),
            tools=demands.tools,
            template_kwargs=options.get("template_kwargs"),
            continue_final_message=options.get("continue_final_message"),
        )
        settings.stop_token_ids += [n for n in tokenizer.special_ids(stops) if n < model.vocabulary]
        layout = layout_of(demands, tokenizer, tokens)
        if demands.option:
            self._constrain(settings, demands, layout)
        elif demands.forbids_calls and model.has_masks:
            abstain(settings, tokenizer, tokens, model.vocabulary)
        session = _core.Session(model, tokens, settings)
        answer = tokenizer.answer(
            tokens if layout.is_free else list(tokens),  # a space that a constraint asks for stays
            stops,
            min_tokens=settings.min_tokens,
            with_tags=demands.splits,
        )
        splitter = Splitter(layout, f"call_{secrets.token_hex(10)}")
        ends = {*settings.stop_token_ids, *(() if settings.ignore_eos else model.end_tokens)}
        stream = Stream(
            session, tokens, answer, splitter, ends, settings.prompt_logprobs is not None
        )
        self._streams[id(stream)] = stream
        return stream

    def logits(
        self,
        prompt: Prompt,
        tokens: Sequence[int] = (),
        parents: Sequence[int] | None = None,
        *,
        role: str = "target",
    ) -> "NDArray[np.float32]":
        """For checking a bundle: [1 + len(tokens), vocabulary] logits, from one pass.

        Row 0 follows the prompt. Row i + 1 follows `tokens[i]`, which hangs under the row
        `parents[i]`; by default they make a chain. The tree must fit the bundle's. An ensemble's
        target is its mixture.
        """
        require_numpy("Generator.logits")
        import numpy as np

        if role not in self._roles:
            roles = " or ".join(self._roles)
            raise ArgumentError(f"role is {shown(role)}, and must be {roles}", "role")
        tokens = _nodes("tokens", tokens, self._model.vocabulary - 1)
        parents = _nodes("parents", range(len(tokens)) if parents is None else parents, len(tokens))
        data = self._model.logits(role, self.tokenizer.fit(prompt, self.context), tokens, parents)
        return np.frombuffer(data, np.float32).reshape(1 + len(tokens), -1)

    def _constrain(self, settings: _core.Options, demands: Demands, layout: Layout) -> None:
        # These load llguidance, which other requests do without.
        from ssdc_runtime.constraints.masks import Masks
        from ssdc_runtime.constraints.vocabulary import Vocabulary

        model, name = self._model, str(demands.option)
        ends = {n for n in settings.stop_token_ids + model.end_tokens if 0 <= n < model.vocabulary}
        if not ends:
            raise ArgumentError(
                f"{name} needs an end token, and the model has none; give stop_token_ids", name
            )
        with self._vocabulary_lock:
            vocabulary = self._vocabulary or Vocabulary(self.tokenizer, model.vocabulary)
            self._vocabulary = vocabulary
        shunned = ends.difference(settings.stop_token_ids) if settings.ignore_eos else ()
        settings.ignore_eos = False  # nothing else can follow an answer that is complete
        settings.set_mask(Masks(vocabulary, demands, layout, ends, shunned))


def _checked_devices(devices: object) -> dict[str, int]:
    devices = {} if devices is None else devices
    if not isinstance(devices, Mapping) or not all(isinstance(name, str) for name in devices):
        raise ArgumentError(
            f"devices is {shown(devices)}, and must map placements to the numbers of GPUs",
            "devices",
        )
    return {name: whole_number("devices", gpu, 0, _INT32_MAX) for name, gpu in devices.items()}


def _check_draft_device(device: object) -> None:
    """The core reads it as text, which Python will not make of every number."""
    is_gpu = isinstance(device, Integral) and 0 <= int(device) <= _INT32_MAX
    if isinstance(device, Number) and not is_gpu:
        raise ArgumentError(
            f"draft_device is {shown(device)}, and must be a GPU such as 1, or cores, or None",
            "draft_device",
        )


def _nodes(name: str, values: object, most: int) -> list[int]:
    """A number for each node of a tree."""
    numbers = list(islice(values, _MOST_NODES + 1)) if isinstance(values, Iterable) else None
    if numbers is None or len(numbers) > _MOST_NODES:
        raise ArgumentError(
            f"{name} is {shown(values)}, and must be a list no longer than the bundle's tree", name
        )
    return [whole_number(name, number, 0, most) for number in numbers]
