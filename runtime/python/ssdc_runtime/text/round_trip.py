"""Whether a tokenizer gives back the text that it was given."""

from pathlib import Path
from typing import Any

import tokenizers

from ssdc_runtime.bundle import TOKENIZER
from ssdc_runtime.errors import BuildError, as_build_error
from ssdc_runtime.text.library import Library
from ssdc_runtime.textfile import read_text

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


def check_tokenizer(bundle: Path) -> None:
    with as_build_error(f"{bundle / TOKENIZER} is damaged; copy it again: ", Exception):
        tokenizer = Library(tokenizers.Tokenizer.from_str(read_text(bundle / TOKENIZER))).engine
    refuse_lost_spaces(tokenizer, str(bundle), "build the bundle again from its recipe")
