"""What a request demands of its answer, checked as far as that needs no vocabulary."""

import json
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ssdc_runtime.constraints.schemas import Schema, tidy
from ssdc_runtime.errors import ArgumentError, flag, shown
from ssdc_runtime.text.tools import Function, function_of, read_tools

CONSTRAINTS = ("json_schema", "regex", "grammar")
_MOST_CHARACTERS = 2**20  # of a schema, or of all the tools' schemas
_MOST_SOURCE = 2**16  # characters of a regular expression or a grammar
_DEEPEST = 64  # levels of objects and arrays in a schema
SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Demands:
    constraint: tuple[str, Schema | str] | None = None  # the option's name, and its value
    tools: list[Function] = field(default_factory=list)  # for the prompt
    callable: dict[str, Schema] = field(default_factory=dict)  # each name with its parameters
    must_call: bool = False
    is_parallel: bool = True
    splits: bool = False  # whether reasoning is kept apart from the text
    forbids_calls: bool = False  # though there are tools

    @property
    def option(self) -> str | None:
        """The one that needs masks, if any does."""
        return self.constraint[0] if self.constraint else "tools" if self.callable else None


def read_demands(options: Mapping[str, Any]) -> Demands:
    given = [name for name in CONSTRAINTS if options.get(name) is not None]
    if len(given) > 1:
        raise ArgumentError(f"{' and '.join(given)} are set, and only one may be", given[1])
    constraint = (given[0], _read_constraint(given[0], options[given[0]])) if given else None
    tools, choice = read_tools(options.get("tools")), options.get("tool_choice")
    splits = flag("split_reasoning", options.get("split_reasoning")) or bool(tools or given)
    is_parallel = flag("parallel_tool_calls", options.get("parallel_tool_calls"), default=True)
    mode = "auto" if choice is None else choice if isinstance(choice, str) else None
    if mode == "none" or (mode == "auto" and not tools):
        return Demands(constraint, splits=splits, forbids_calls=bool(tools))
    copier = _Copier("tools")
    schemas = {tool["name"]: _parameters(tool, copier) for tool in tools}
    if not tools:
        raise ArgumentError(f"tool_choice is {shown(choice)}, which needs tools", "tool_choice")
    if mode not in ("auto", "required"):
        name = mode or (function_of(choice) or {}).get("name")
        if name not in schemas:
            raise ArgumentError(
                f"tool_choice is {shown(name or choice)}, and must be auto, none, required or one "
                f"of the tools, which are {shown(list(schemas))}",
                "tool_choice",
            )
        schemas, is_parallel = {name: schemas[name]}, False
    must_call = mode != "auto"
    return Demands(None if must_call else constraint, tools, schemas, must_call, is_parallel, True)


def _read_constraint(name: str, value: object) -> Schema | str:
    if name == "json_schema":
        tidy(schema := _Copier(name).schema(value))
        return schema
    if not isinstance(value, str):
        raise ArgumentError(f"{name} is {shown(value)}, and must be a string", name)
    if len(value) > _MOST_SOURCE:
        raise ArgumentError(f"{name} may have at most {_MOST_SOURCE} characters", name)
    if SURROGATE.search(value):
        raise ArgumentError(f"{name} is not valid Unicode", name)
    return value


def _parameters(tool: Function, copier: "_Copier") -> Schema:
    schema = copier.schema(tool.get("parameters") or {"properties": {}})
    if schema.setdefault("type", "object") != "object":
        raise ArgumentError(
            f"tools has {tool['name']!r}, whose parameters must be of the type object", "tools"
        )
    tidy(schema, is_function=True)
    return schema


class _Copier:
    """Copies schemas as plain JSON, and gives up as soon as they are past a limit."""

    def __init__(self, option: str) -> None:
        self._option, self._size = option, 0

    def schema(self, value: object) -> Schema:
        if isinstance(value, type) and hasattr(value, "model_json_schema"):  # pydantic's
            value = value.model_json_schema()
        elif isinstance(value, str):
            value = self._parse(value)
        if value is False:
            raise self._refusal("is false, which nothing satisfies")
        if value is not True and not isinstance(value, Mapping):
            raise self._refusal(f"is {shown(value)}, where an object or a pydantic class must be")
        copied: Schema = self._copy({} if value is True else value, 1)
        return copied

    def _parse(self, text: str) -> object:
        if len(text) > _MOST_CHARACTERS:
            raise self._too_large()
        try:
            return json.loads(text)
        except RecursionError:
            raise self._too_deep() from None
        except ValueError as error:
            raise self._refusal(f"is not valid JSON: {error}") from None

    def _copy(self, value: object, depth: int) -> Any:
        self._size += 8 + (len(value) if isinstance(value, str) else 0)
        if self._size > _MOST_CHARACTERS:
            raise self._too_large()
        if isinstance(value, Mapping | list | tuple) and depth > _DEEPEST:
            raise self._too_deep()
        if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            return {self._copy(k, depth): self._copy(v, depth + 1) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [self._copy(item, depth + 1) for item in value]
        if isinstance(value, str) and SURROGATE.search(value):
            raise self._refusal(f"holds {shown(value)}, which is not valid Unicode")
        is_number = isinstance(value, int | float) and abs(value) <= sys.float_info.max
        if value is None or isinstance(value, str) or is_number:
            return value
        raise self._refusal(f"holds {shown(value)}, which is not JSON")

    def _too_large(self) -> ArgumentError:
        return self._refusal(f"is too large: the limit is {_MOST_CHARACTERS} characters")

    def _too_deep(self) -> ArgumentError:
        return self._refusal(f"is nested more than {_DEEPEST} levels deep")

    def _refusal(self, fault: str) -> ArgumentError:
        subject = "a schema in tools" if self._option == "tools" else self._option
        return ArgumentError(f"{subject} {fault}", self._option)
