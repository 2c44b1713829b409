"""The text that a model is calibrated on: the prompts that ship with ssdc, or a user's file."""

import statistics
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ssdc.calibration.needs import ANSWER_TOKENS, LENGTH
from ssdc.errors import BuildError, as_build_error
from ssdc_runtime.text.tokenizer import Tokenizer
from ssdc_runtime.textfile import read_text

PROMPTS = Path(__file__).with_name("prompts.txt")  # one to a line, with \n for a line's end

_MOST_BYTES = 64 << 20
_LEAST_TOKENS = 2 * LENGTH
_EXCERPT = 16 * LENGTH  # characters, which are enough for a sequence
_NOT_TEXT = (".parquet", ".arrow", ".xlsx", ".docx", ".pdf", ".gz", ".zip")


def read_sample(role: str, setting: str, folder: Path) -> str:
    """The text of the file that `setting` names, from the recipe's folder."""
    path = folder / Path(setting).expanduser()
    if not path.is_file():
        raise BuildError(
            f"{role}.calibration is {setting}, which is not none or auto, and {path} is not a file"
        )
    if path.suffix.lower() in _NOT_TEXT:
        raise BuildError(f"{role}.calibration needs plain text; save {path} as .txt")
    with as_build_error(f"could not read {role}.calibration: ", OSError):
        text = read_text(path, _MOST_BYTES).strip()
    if len(text) < _LEAST_TOKENS:
        raise _too_short(role, f"{len(text)} characters")
    return text


def cut_sample(role: str, text: str, tokenizer: Tokenizer, count: int) -> NDArray[np.int64]:
    """Up to `count` sequences, taken evenly from all of the text."""
    if len(text) > count * _EXCERPT:
        starts = np.linspace(0, len(text) - _EXCERPT, count).astype(int)
        text = "\n\n".join(text[start : start + _EXCERPT] for start in starts)
    encoded = tokenizer.library.encode(text)
    added = np.array(encoded.special_tokens_mask, bool)  # by the tokenizer, and not by the text
    tokens, opening = np.array(encoded.ids)[~added], encoded.ids[: added.argmin()]
    if len(tokens) < _LEAST_TOKENS:
        raise _too_short(role, f"{len(tokens)} tokens")
    starts = np.linspace(0, len(tokens) - LENGTH, min(count, len(tokens) // LENGTH)).astype(int)
    return np.array([[*opening, *tokens[start : start + LENGTH]][:LENGTH] for start in starts])


def encode_prompts(tokenizer: Tokenizer) -> tuple[list[list[int]], int]:
    """Each as a user's turn, or as text to continue; and the length of a sequence for them."""
    texts = [line.replace("\\n", "\n") for line in read_text(PROMPTS).splitlines()]
    prompts = [
        tokenizer.encode([{"role": "user", "content": text}])
        if tokenizer.has_chat_template
        else tokenizer.encode(f"{text}\n\n")
        for text in texts
    ]
    return prompts, statistics.median_low(map(len, prompts)) + ANSWER_TOKENS


def _too_short(role: str, amount: str) -> BuildError:
    return BuildError(
        f"the file of {role}.calibration has only {amount}, and needs at least {_LEAST_TOKENS} "
        "tokens; add text, or choose auto"
    )
