"""The parts of sampling that pass over the whole vocabulary. A GPU's graphs define them."""

from ssdc.graphs import scores as processing
from ssdc.graphs.builder import Tensor
from ssdc.graphs.functions import call
from ssdc.graphs.sampler import Sampler


class KernelSampler(Sampler):
    is_narrow = False

    def scores(self, rows: processing.Rows, *, wide: bool) -> tuple[Tensor, Tensor | None]:
        def define(logits: Tensor, settings: Tensor, counts: Tensor, drafted: Tensor) -> Tensor:
            own = processing.Rows(logits, settings, counts, drafted, rows.vocabulary, rows.depth)
            return Sampler().scores(own, wide=True)[0]

        (scores,) = call("Scores", define, rows.logits, rows.settings, rows.counts, rows.drafted)
        return scores, None

    def perturb(self, x: Tensor, keys: Tensor, noise: Tensor | None, vocabulary: int) -> Tensor:
        def define(x: Tensor, keys: Tensor, noise: Tensor) -> Tensor:
            return Sampler().perturb(x, keys, noise, vocabulary)

        return call("Perturb", define, x, keys, noise or x.graph.constant([[1]], x.dtype))[0]

    def top(self, x: Tensor, count: int) -> tuple[Tensor, Tensor]:
        best, columns = call("Top", lambda x, count: x.top(count.reshape(1)), x, count=count)
        return best, columns

    def argmax(self, x: Tensor) -> Tensor:
        return self.top(x, 1)[1]
