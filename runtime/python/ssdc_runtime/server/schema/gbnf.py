"""Grammars in GBNF, which the clients of vLLM, SGLang and llama.cpp send."""

import re

from llguidance.gbnf_to_lark import gbnf_to_lark

from ssdc_runtime import ArgumentError

_LONGEST, _MOST_RULES = 16_384, 256  # the conversion's time follows characters times rules
_ROOT = re.compile(r"^[ \t]*root[ \t]*::=", re.MULTILINE)
_ESCAPE = re.compile(r"\\\\|\\u([0-9a-fA-F]{4})|\\U([0-9a-fA-F]{8})")


def as_lark(grammar: str) -> str:
    """A grammar without GBNF's first rule is taken to be Lark already."""
    if not _ROOT.search(grammar):
        return grammar
    if len(grammar) > _LONGEST or grammar.count("::=") > _MOST_RULES:
        message = f"in GBNF it may have at most {_LONGEST} characters and {_MOST_RULES} rules"
        raise ArgumentError(message, "grammar")
    try:
        return gbnf_to_lark(_ESCAPE.sub(_unescaped, grammar))
    except RecursionError:
        raise ArgumentError("it is nested too deeply", "grammar") from None
    except Exception as error:  # llguidance raises nothing narrower
        raise ArgumentError(f"it is not valid GBNF: {error!s:.300}", "grammar") from None


def _unescaped(escape: re.Match[str]) -> str:
    """llguidance drops the leading zeros of such an escape, and then misreads it."""
    if not escape.lastindex:
        return escape[0]
    code = int(escape[escape.lastindex], 16)
    return f"\\x{code:02x}" if code < 128 else chr(code)
