"""The mask of a request that has tools and forbids calls, since a model may copy an earlier one."""

from collections.abc import Sequence

from ssdc_runtime import _core
from ssdc_runtime.text.tokenizer import Tokenizer


def abstain(
    settings: _core.Options, tokenizer: Tokenizer, prompt: Sequence[int], size: int
) -> None:
    """Bars the tags of calls. If they are spelt out, the answer may not begin as one does."""
    always = {token for token in tokenizer.call_tag_ids if token < size}
    at_first: set[int] = set()
    trigger, library = next(iter(tokenizer.call_format.openings)), tokenizer.vocabulary
    if not always and trigger in tokenizer.decode([token for token in prompt if 0 <= token < size]):
        starts = (library.id_of(trigger[: length + 1]) for length in range(len(trigger)))
        at_first = {token for token in starts if token is not None and token < size}

    def mask(kept: int, tokens: list[int], allowed: memoryview) -> None:
        for token in always if kept or tokens else always | at_first:
            allowed[token // 8] &= ~(1 << token % 8)

    if always or at_first:
        settings.set_mask(mask)
