"""What the build asks of the target and of every drafter alike."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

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
    features: int | None = None  # the size of the target's features, if it reads them
    levels: int | None = None  # of a tree, if one pass drafts them all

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
