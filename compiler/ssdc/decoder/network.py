"""What the build asks of the target and of every drafter alike."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ssdc.checkpoint.source import Source
from ssdc.decoder.layout import Layout
from ssdc.decoder.probe import Probe
from ssdc.decoder.shapes import Sizes, decoder_shapes
from ssdc.graphs.builder import Graph, Tensor
from ssdc.lowering.conversion import Conversion
from ssdc.models.family import Model, Weights
from ssdc.progress import Progress
from ssdc_runtime import names

DEFAULT_KIND = "model"  # which a manifest leaves out


@dataclass(frozen=True)
class Stage:
    """One graph of a pass."""

    name: str  # the role whose weights it holds, alone or before a dot
    write: Callable[[Graph, Layout, Weights], None]
    step: str = names.DRAFT  # the pass that runs it; a drafter's stage may end the target's
    placement: str = names.DRAFT
    compacted: range = range(0)  # the layers whose accepted cache rows are kept after a round


class Network(Model):
    kind = DEFAULT_KIND
    source: Source
    has_caches = True  # of keys and values, for each layer
    can_fuse = True  # whether a GPU's fused attention can compute it
    is_divisible = False  # among several devices
    has_own_ids = False  # whether its checkpoint numbers tokens otherwise than the target's
    features: int | None = None  # the size of the target's features, if it reads them
    levels: int | None = None  # of a tree, if one pass drafts them all
    block = 0  # the tokens that such a pass has for them, if it has more than the root

    @property
    def scored_tokens(self) -> int:
        """How many of the bundle's ids it has logits for."""
        return self.dimensions.vocabulary

    @property
    def depends_on_target(self) -> bool:
        """Whether another target's checkpoint would change its files."""
        return bool(self.features)  # it may borrow weights, and its probe reads the target's

    def describe(self) -> dict[str, Any]:
        """Further entries for its part of the manifest."""
        return {}

    def files(self) -> Mapping[str, Callable[[], bytes]]:
        """Further files for the bundle, by name."""
        return {}

    def probed(self, tokens: list[int]) -> list[int]:
        """The tokens that `ssdc check` should give it, in place of these."""
        return tokens

    @abstractmethod
    def open_weights(self, target: Weights) -> Weights:
        """Check the checkpoint's tensors. One with `features` may borrow from the `target`."""

    @abstractmethod
    def stages(self, layout: Layout, progress: Progress) -> list[Stage]: ...

    @abstractmethod
    def reference(self, layout: Layout, probe: Probe) -> Tensor:
        """For `ssdc check`: logits after the probe's last tokens. Token i reads taps i - 1."""

    def shapes(self, layout: Layout) -> list[Sizes]:
        """The sizes that its pass runs at. `ssdc check` tries trees at those that have `rows`."""
        return decoder_shapes(layout)

    def conversion(self, layout: Layout, weights: Weights) -> Conversion | None:
        """What becomes of a checkpoint that is already quantised."""
        return None

    def cache_names(self, layout: Layout, *, near: bool = False) -> list[str]:
        """Of those with a row for each token, or of the near ones."""
        layers = self.dimensions.cached if self.has_caches else ()
        return [
            name
            for slot in layout.caches
            for layer in layers
            if slot.is_near(layer) == near
            for name in slot.buffers(layer)
        ]
