"""A draft model with another tokenizer. Its graph speaks the target's ids at both ends.

It scores the target's tokens that it has a token for. It reads any other as several pieces, the
last of which the target's id stands for. Its own ids follow the target's, for the earlier ones.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ssdc.checkpoint.pieces import Spellings, spell_tokens
from ssdc.checkpoint.source import Source
from ssdc.decoder.language_model import LanguageModel
from ssdc.decoder.layout import Layout
from ssdc.drafters.heads import spread
from ssdc.drafters.model import DraftModel
from ssdc.graphs.builder import INT32, Tensor, concatenate
from ssdc.models.family import Operations, Weights
from ssdc_runtime import names

TRANSLATE = "translate"  # a recipe's `draft.vocabulary`


class TranslatedModel(DraftModel):
    has_own_ids = True

    def __init__(self, source: Source, target: LanguageModel, context: int) -> None:
        super().__init__(source, target.family, context)
        self._target, self._size = target.source, target.dimensions.vocabulary
        self._inputs = self._size + self.dimensions.vocabulary

    @property
    def scored_tokens(self) -> int:
        return self._size

    @property
    def depends_on_target(self) -> bool:
        return True

    def describe(self) -> dict[str, Any]:
        return {"pieces": names.PIECES, "inputs": self._inputs}

    def files(self) -> Mapping[str, Callable[[], bytes]]:
        return {names.PIECES: self._write_pieces}

    def check_tokenizers(self, target: Source) -> int | None:
        _ = self._spellings
        return None

    def probed(self, tokens: list[int]) -> list[int]:
        """Only tokens of one piece, since in a tree the others lose all but their last."""
        pieces = self._spellings.pieces
        single = [token for token in range(self._size) if len(pieces[token]) == 1]
        return [t if len(pieces[t]) == 1 else single[t % len(single)] for t in tokens]

    def opened(self, tokens: Tensor) -> Tensor:
        opening = [self._size + piece for piece in self._spellings.opening]
        return concatenate([tokens.graph.constant(opening, tokens.dtype), tokens])

    def own_ids(self, tokens: Tensor) -> Tensor:
        def table() -> Iterator[NDArray[np.int32]]:
            yield np.array([pieces[-1] for pieces in self._spellings.pieces], np.int32)
            yield np.arange(self.dimensions.vocabulary, dtype=np.int32)

        return tokens.graph.weight("pieces", INT32, [self._inputs], table()).take(tokens)

    def logits(self, ops: Operations, weights: Weights, hidden: Tensor, layout: Layout) -> Tensor:
        def columns() -> Iterator[NDArray[np.int32]]:
            found = np.array(self._spellings.equals, np.int32)
            yield np.where(found < 0, self.dimensions.vocabulary, found).astype(np.int32)

        own = self.family.head(ops, weights, hidden, self.dimensions.vocabulary)
        return spread(own, columns(), self._size)

    def _write_pieces(self) -> bytes:
        runs = [self._spellings.opening, *(pieces[:-1] for pieces in self._spellings.pieces)]
        values = [n for run in runs for n in (len(run), *(self._size + piece for piece in run))]
        return np.array(values, "<i4").tobytes()

    @cached_property
    def _spellings(self) -> Spellings:
        return spell_tokens(self._target, self._size, self.source, self.dimensions.vocabulary)
