"""One grammar for a whole answer: its reasoning, its text and its calls.

It must agree with `Splitter` on where each part ends. A lazy rule ends at its first match, and
there outranks every other reading of the same text.
"""

import json
from typing import Any

from llguidance import regex_to_lark

from ssdc_runtime.constraints.demands import Demands
from ssdc_runtime.constraints.schemas import Schema
from ssdc_runtime.constraints.spacing import spacing
from ssdc_runtime.text.splitter import Layout

# Without this, a model that has begun \u00e9 must end it as a control character.
_ESCAPES = {"json_allow_general_unicode_escapes": True}
_ANY = "/(?s:.*)/"
_BLANKS = r"/[ \t\r\n]*/"


def write_grammar(demands: Demands, layout: Layout) -> str:
    """In llguidance's own format, which lists grammars that may refer to one another."""
    rules, parts = _reasoning(layout), []
    answers = ["TEXT?"] if layout.is_free else []
    if demands.constraint:
        answers.append("@text")
        parts.append({"name": "text", **_part(*demands.constraint)})
    if demands.callable:
        answers.append("calls")
        rules += _calls(demands, layout)
        for index, schema in enumerate(demands.callable.values()):
            parts.append({"name": f"tool{index}", **_part("json_schema", schema)})
    rules += [f"answer: {' | '.join(answers)}", "TEXT: /(?s:.+)/"]
    is_alone = answers == ["@text"] and not layout.reasoning
    return json.dumps({"grammars": parts if is_alone else [_lark("\n".join(rules)), *parts]})


def _reasoning(layout: Layout) -> list[str]:
    if not (tags := layout.reasoning):
        return ["start: answer"]
    blanks, gap = (_BLANKS, "") if layout.is_free else ("", _literal(tags.gap))
    return [
        "start: thought answer" if layout.is_reasoning else "start: (opening thought)? answer",
        f"opening[lazy]: {blanks} {_literal(tags.opening)}",
        f"thought: closing {gap}",
        f"closing[lazy]: {_ANY} {_literal(tags.closing)}",
    ]


def _calls(demands: Demands, layout: Layout) -> list[str]:
    form = layout.calls
    before = "" if not layout.is_free else _BLANKS if layout.calls_lead else _ANY
    rules, openings = [], []
    for index, (trigger, rest) in enumerate(layout.openings.items()):
        rules.append(f"trigger{index}[lazy]: {before} {_literal(trigger)}")
        openings.append(f"trigger{index} {_literal(rest)}")
    more = f"({_literal(form.separator)} call)*" if form.separator and demands.is_parallel else ""
    calls = [f"{_literal(name + form.middle)} @tool{n}" for n, name in enumerate(demands.callable)]
    return [
        *rules,
        f"calls: ({' | '.join(openings)}) call {more} {_literal(form.closing)}",
        f"call: ({' | '.join(calls)}) {_literal(form.end)}",
    ]


def _part(option: str, value: Schema | str) -> dict[str, Any]:
    if not isinstance(value, str):
        return {"json_schema": value | {"x-guidance": spacing(value) | _ESCAPES}}
    if option == "regex":
        return _lark(f"start: /{regex_to_lark(value, 'dw')}/" if value else 'start: ""')
    return _lark(value)


def _lark(source: str) -> dict[str, Any]:
    return {"lark_grammar": source}


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text else ""
