"""A draft model: a smaller language model with the target's tokenizer."""

from ssdc.checkpoint.source import Source
from ssdc.decoder.language_model import LanguageModel
from ssdc.drafters.drafter import Drafter
from ssdc.models.family import Family

# A pass costs about what its weights take to read. With 7 of 10 drafted tokens accepted, a draft
# of a quarter of the cost gains 1.5 times at best, before any overhead.
_LARGEST = 1 / 4
# Below this the draft's passes are already nearly free, and a smaller one only agrees less.
_SMALLEST = 1 / 200


class DraftModel(LanguageModel, Drafter):
    has_tokenizer = True
    runs_ssd = True

    def __init__(self, source: Source, target: Family, context: int) -> None:
        """Its own limit of positions does not matter: past that it only guesses worse."""
        super().__init__(source, context)

    def advice(self, target: Family) -> str | None:
        share = self.active_parameters / target.active_parameters
        if share > _LARGEST:
            return (
                f"the draft has {share:.0%} of the target's parameters, so it is probably too "
                "large to pay. A tenth or less is usual; or give it a lower precision than the "
                "target's"
            )
        if share < _SMALLEST:
            return (
                f"the draft has 1/{1 / share:.0f} of the target's parameters, so it is probably "
                "too small to agree with it often. One of about 1/10 to 1/100 is usually faster"
            )
        return None
