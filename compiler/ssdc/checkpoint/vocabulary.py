"""Whether a draft and a target mean the same thing by each token id."""

import tokenizers

from ssdc.checkpoint.source import Source
from ssdc.errors import BuildError


def read_vocabulary(source: Source) -> dict[int, str]:
    path = source.require("tokenizer.json")
    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # tokenizers raises nothing narrower
        raise BuildError(f"{path} is not a valid tokenizer: {error}") from error
    return {token_id: token for token, token_id in tokenizer.get_vocab().items()}


def count_shared_tokens(target: Source, draft: Source) -> int:
    """How many leading ids the two tokenizers share. Refuses any id that they read differently.

    One tokenizer may go on past the other's end, as a fine-tune with added tokens does.
    """
    target_tokens, draft_tokens = read_vocabulary(target), read_vocabulary(draft)
    shared = min(max(target_tokens, default=-1), max(draft_tokens, default=-1)) + 1
    for token_id in range(shared):
        if target_tokens.get(token_id) != draft_tokens.get(token_id):
            raise BuildError(
                f"the draft and the target have different vocabularies: token id {token_id} is "
                f"{target_tokens.get(token_id)!r} in {target.name} and "
                f"{draft_tokens.get(token_id)!r} in {draft.name}. "
                "Choose a draft that shares the target's tokenizer"
            )
    return shared
