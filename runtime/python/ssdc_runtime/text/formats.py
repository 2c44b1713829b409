"""How each family of models writes tool calls and reasoning."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class CallFormat:
    """Calls are an opening, NAME `middle` ARGUMENTS `end` with `separator` between, and `closing`.

    An opening is a trigger, by which the model chooses to call, and then the rest up to the name.
    """

    signs: tuple[str, ...]  # a chat template that has all of these speaks the format
    openings: Mapping[str, str]  # the first is the usual one
    middle: str = '", "arguments": '
    end: str = "}"
    separator: str | None = ', {"name": "'  # None if a turn has one call at most
    closing: str = ""
    tags: tuple[str, ...] = ()  # the parts of all those that a vocabulary may have as one token
    leads: bool = False  # whether a trigger counts only at the start of an answer
    id_length: int | None = None  # what the template demands of a call's id
    # For a template that does not take `tools`, or does not write calls:
    tools_key: str | None = None  # where it looks for the tools in the system message
    result_role: str | None = None  # the role of a result, if that is not put in a user's turn


@dataclass(frozen=True)
class ReasoningFormat:
    opening: str
    closing: str
    gap: str  # between that and a constrained answer


_LIST = '[{"name": "'
_MISTRAL = ("[TOOL_CALLS]", "[ARGS]")
_TOOL_CALL = ("<tool_call>", "</tool_call>")

# The first row whose signs are in the template applies.
CALL_FORMATS = {
    "qwen": CallFormat(  # and SmolLM3
        ("<tool_call>", '"arguments": '),  # others write XML between the same tags
        {"<tool_call>": '\n{"name": "'},
        end="}\n</tool_call>",
        separator='\n<tool_call>\n{"name": "',
        tags=_TOOL_CALL,
    ),
    "llama3": CallFormat(
        ('"parameters": ', "ipython"),
        {'{"name": "': "", "<|python_tag|>": '{"name": "', '{"type": "function", "name": "': ""},
        middle='", "parameters": ',
        separator=None,
        tags=("<|python_tag|>",),
        leads=True,
    ),
    "mistral-args": CallFormat(  # from Mistral Small 3.2 on
        ("[ARGS]",),
        {"[TOOL_CALLS]": ""},
        middle="[ARGS]",
        end="",
        separator="[TOOL_CALLS]",
        tags=_MISTRAL,
        id_length=9,
    ),
    "mistral-7b": CallFormat(
        ("[TOOL_CALLS] [",), {"[TOOL_CALLS]": f" {_LIST}"}, closing="]", tags=_MISTRAL, id_length=9
    ),
    "mistral": CallFormat(
        ("[TOOL_CALLS]",), {"[TOOL_CALLS]": _LIST}, closing="]", tags=_MISTRAL, id_length=9
    ),
    "phi4": CallFormat(
        ("<|/tool|>",),
        {"<|tool_call|>": _LIST, "functools[": _LIST[1:]},
        closing="]<|/tool_call|>",
        tags=("<|tool_call|>", "<|/tool_call|>"),
        tools_key="tools",
        result_role="tool_response",
    ),
    "default": CallFormat(  # as SmolLM2 was taught
        (), {"<tool_call>": _LIST}, closing="]</tool_call>", tags=_TOOL_CALL
    ),
}
REASONING_FORMATS = (
    ReasoningFormat("<think>", "</think>", "\n\n"),
    ReasoningFormat("[THINK]", "[/THINK]", ""),
)


def call_format(template: str) -> CallFormat:
    source = template.replace('\\"', '"')
    return next(f for f in CALL_FORMATS.values() if all(sign in source for sign in f.signs))


def reasoning_format(template: str, added_tokens: Collection[str]) -> ReasoningFormat | None:
    """None for a model that shows no sign of reasoning."""
    known = (f for f in REASONING_FORMATS if f.opening in template or f.closing in template)
    return next(known, next((f for f in REASONING_FORMATS if f.closing in added_tokens), None))
