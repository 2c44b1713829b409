"""Whether a tokenizer gives back the text that it was given."""

from typing import Any

from ssdc.errors import BuildError

_WORDS = "the cat sat"
_SAMPLES = (_WORDS, "Def f(x):\n    return 12.5", "café 你好 🙂")


def lost_texts(tokenizer: Any) -> dict[str, str]:
    """Each sample that a `tokenizers.Tokenizer` changes, and what it becomes."""
    returned = {text: _round_trip(tokenizer, text) for text in _SAMPLES}
    return {text: back for text, back in returned.items() if back != text}


def refuse_lost_spaces(tokenizer: Any, owner: str, mend: str) -> None:
    """A byte-level vocabulary can spell any text, so there a loss is never the model's nature."""
    back = _round_trip(tokenizer, _WORDS)
    is_kept = back and _WORDS.startswith(back)  # a released bundle's may truncate
    if not is_kept and tokenizer.token_to_id("Ġ") is not None:
        raise BuildError(f"the tokenizer of {owner} turns {_WORDS!r} into {back!r}; {mend}")


def _round_trip(tokenizer: Any, text: str) -> str:
    """Some put a space before every text. Padding is skipped, as all special tokens are."""
    try:
        ids = tokenizer.encode(text, add_special_tokens=False).ids
    except Exception:  # a letter that it has no token for; tokenizers raises nothing narrower
        return ""
    return str(tokenizer.decode(ids)).removeprefix(" ")
