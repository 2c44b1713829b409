"""What `propose` and `verify` do to whole rows of logits, in standard operators."""

from ssdc.graphs import scores as processing
from ssdc.graphs.builder import Tensor
from ssdc.graphs.noise import gumbel
from ssdc_runtime import names


class Sampler:
    is_narrow = True  # whether some filters need a wide graph besides

    def scores(self, rows: processing.Rows, *, wide: bool) -> tuple[Tensor, Tensor | None]:
        """Also gives, unless it cannot be so, whether each row's filters were too wide."""
        settings = rows.settings.split([1] * names.SETTINGS_SIZE)
        scores = processing.penalised_scores(rows, settings)
        if wide:
            return processing.filter_wide(scores, settings, rows.vocabulary), None
        return processing.filter_narrow(scores, settings, rows.vocabulary)

    def perturb(self, x: Tensor, keys: Tensor, noise: Tensor | None, vocabulary: int) -> Tensor:
        """Add Gumbel noise, times `noise` if that is given."""
        values = gumbel(keys, vocabulary)
        return x + (values * noise if noise else values)

    def top(self, x: Tensor, count: int) -> tuple[Tensor, Tensor]:
        return x.top(count)

    def argmax(self, x: Tensor) -> Tensor:
        return x.argmax()


STANDARD = Sampler()
