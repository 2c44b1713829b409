"""Which parts an answer may have, given the model, the prompt and the request."""

from collections.abc import Sequence
from itertools import islice, takewhile

from ssdc_runtime.constraints.demands import Demands
from ssdc_runtime.text.formats import REASONING_FORMATS
from ssdc_runtime.text.splitter import Layout
from ssdc_runtime.text.tokenizer import OpenChatTokens, Tokenizer

_TAIL = 32  # tokens, which are enough for a tag and the blanks after it


def layout_of(demands: Demands, tokenizer: Tokenizer, prompt: Sequence[int]) -> Layout:
    if not demands.splits:
        return Layout()
    tags = tokenizer.reasoning_format or REASONING_FORMATS[0]
    continues = isinstance(prompt, OpenChatTokens)
    turn = _last_turn(tokenizer, prompt, None if continues else _TAIL).rstrip()
    if continues:
        is_reasoning, may_reason = turn.rfind(tags.opening) > turn.rfind(tags.closing), False
    else:
        # A model that knows no reasoning must not escape its constraint into some.
        is_able = tokenizer.reasoning_format is not None or not demands.option
        is_reasoning = turn.endswith(tags.opening)
        may_reason = is_able and not turn.endswith(tags.closing)
    openings = tokenizer.call_format.openings if demands.callable else {}
    if demands.constraint:  # the text may be JSON too
        openings = {trigger: rest for trigger, rest in openings.items() if trigger[0] != "{"}
    if demands.must_call:
        openings = dict(islice(openings.items(), 1))
    return Layout(
        reasoning=tags if is_reasoning or may_reason else None,
        is_reasoning=is_reasoning,
        is_free=not (demands.constraint or demands.must_call),
        has_text=not demands.must_call,
        calls=tokenizer.call_format,
        openings=openings,
    )


def _last_turn(tokenizer: Tokenizer, prompt: Sequence[int], most: int | None) -> str:
    """The text after the last marker, so that a tag in a user's message opens nothing."""
    markers = tokenizer.markers.names.keys() - tokenizer.tag_ids
    tokens = takewhile(lambda token: token not in markers, islice(reversed(prompt), most))
    return tokenizer.decode_with_tags([token for token in tokens if token >= 0][::-1])
