"""Whether a draft and a target mean the same thing by each token id."""

import tokenizers

from ssdc.checkpoint.source import Source
from ssdc.errors import BuildError, as_build_error
from ssdc_runtime.textfile import read_text

_DRAFT = (
    "the draft",
    "Choose a draft that shares the target's tokenizer, or give it `vocabulary: translate`",
)
_MEMBER = ("a member of the ensemble", "All its members need one tokenizer")


class VocabularyError(BuildError):
    """Two tokenizers read an id differently."""


def read_vocabulary(source: Source) -> tuple[dict[int, str], dict[int, bool]]:
    """Each token by its id, and for each added one whether it is special."""
    path = source.require("tokenizer.json")
    # tokenizers raises nothing narrower
    with as_build_error(f"{path} is not a valid tokenizer: ", Exception):
        tokenizer = tokenizers.Tokenizer.from_str(read_text(path))
    tokens = {token_id: token for token, token_id in tokenizer.get_vocab().items()}
    return tokens, {n: added.special for n, added in tokenizer.get_added_tokens_decoder().items()}


def count_shared_tokens(target: Source, draft: Source, *, member: bool = False) -> int:
    """How many leading ids the two tokenizers share. Refuses any id that they read differently.

    As fine-tunes do, one may add tokens past the other's end, or put a special token to a new use.
    A `member` of an ensemble must know all the target's tokens.
    """
    target_tokens, target_added = read_vocabulary(target)
    draft_tokens, draft_added = read_vocabulary(draft)
    special = {
        n for n in target_added.keys() & draft_added.keys() if target_added[n] or draft_added[n]
    }
    shared = min(max(target_tokens, default=-1), max(draft_tokens, default=-1)) + 1
    role, remedy = _MEMBER if member else _DRAFT
    for token_id in range(max(target_tokens, default=-1) + 1 if member else shared):
        if token_id not in special and target_tokens.get(token_id) != draft_tokens.get(token_id):
            raise VocabularyError(
                f"{role} and the target have different vocabularies: token id {token_id} is "
                f"{target_tokens.get(token_id)!r} in {target.name} and "
                f"{draft_tokens.get(token_id)!r} in {draft.name}. {remedy}"
            )
    return shared
