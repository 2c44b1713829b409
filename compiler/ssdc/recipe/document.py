"""A recipe's YAML as plain data, with the line of each key.

Every value stays text until its key says what it is. So YAML's own guesses never apply, under
which a revision 0123456 is an octal number and a folder called `no` is false.
"""

import re
from pathlib import Path
from typing import Any

import yaml

from ssdc.checkpoint.source import refuse_model_file
from ssdc.errors import BuildError
from ssdc_runtime.textfile import read_text

Place = tuple[str | int, ...]  # the keys and indices that lead to a value

MOST_BYTES = 64 << 10
MOST_NESTING = 16
MOST_VALUES = 10_000  # counting each use of an alias

_TAGS = "tag:yaml.org,2002:"
_PLAIN_TAGS = {"map", "seq", "str", "int", "float", "bool", "null", "timestamp", "merge", "value"}
_NO_SPACE = re.compile(r"\s*\w+(:[^\s/\\]|\s*=)")


def _compose(path: Path) -> yaml.Node | None:
    try:
        refuse_model_file(path)
        text = read_text(path, MOST_BYTES)
    except OSError as error:
        raise BuildError(f"cannot read the recipe {path}: {error.strerror}") from error
    # A web page indents with no-break spaces, and YAML takes a tab for no kind of space.
    text = re.sub(r"(?m)^[ \xa0]+|(?<=:)[ \xa0\t]+", lambda found: " " * len(found[0]), text)
    text = "\n".join(line.rstrip() for line in re.sub(r"[\xa0\t](?=#)", " ", text).split("\n"))
    try:
        _check_nesting(path, text)
        root: yaml.Node | None = yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise BuildError(f"{path} is not valid YAML: {_explain(error, text)}") from error
    return root


def _check_nesting(path: Path, text: str) -> None:
    """Before the composer, which recurses."""
    depth = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MOST_NESTING:
            raise BuildError(f"{path} is nested more deeply than the limit, {MOST_NESTING} levels")


def _explain(error: yaml.YAMLError, text: str) -> str:
    if isinstance(error, yaml.reader.ReaderError):
        number = text.count("\n", 0, error.position) + 1
        return f"line {number} has the control character U+{error.character:04X}"
    if not isinstance(error, yaml.MarkedYAMLError) or not error.problem_mark:
        return str(error)
    lines, number = text.split("\n"), error.problem_mark.line + 1
    problem = ", ".join(filter(None, [error.context, error.problem]))
    before, after = text[: error.problem_mark.index], text[error.problem_mark.index :]
    quoted = error.context_mark and text.startswith('"', error.context_mark.index)
    scanning = isinstance(error, yaml.scanner.ScannerError)
    if after.startswith("\t"):
        return f"line {number} has a tab; indent with spaces"
    if scanning and quoted and "\\" in before[-2:]:
        return f"line {number} has a backslash in double quotes; use single quotes or /"
    for earlier, line in enumerate(lines[:number], start=1):
        if _NO_SPACE.match(line):
            return f"line {earlier} needs a colon and a space after its key"
    if scanning and not error.context and after.startswith(":"):
        return (
            f"line {number} has a key where none can be; indent keys of one section alike, "
            "and give a section with several keys its `model:` on a line of its own"
        )
    return f"line {number}: {problem}"


class Document:
    def __init__(self, path: Path) -> None:
        self._lines: dict[Place, int] = {}
        self._path, self._values = path, 0
        self.data = (root := _compose(path)) and self._value(root, ())

    def line(self, place: Place) -> int | None:
        """Of a place, or of the nearest key above it that the file has."""
        upwards = (place[:n] for n in range(len(place), 0, -1))
        return next(filter(None, map(self._lines.get, upwards)), None)

    def _value(self, node: yaml.Node, place: Place, depth: int = 0) -> Any:
        self._values += 1
        if self._values > MOST_VALUES:
            raise self._mistake(node, f"the recipe has more values than the limit, {MOST_VALUES}")
        if depth > MOST_NESTING:
            raise self._mistake(node, f"aliases nest more deeply than the limit, {MOST_NESTING}")
        if node.tag.removeprefix(_TAGS) not in _PLAIN_TAGS:
            raise self._mistake(node, f"a recipe cannot have the tag {node.tag}")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*place, n), depth + 1) for n, item in enumerate(node.value)]
        is_none = node.value in ("none", "None") and not getattr(node, "style", None)
        return None if is_none or node.tag == f"{_TAGS}null" else node.value

    def _mapping(self, node: yaml.MappingNode, place: Place, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, tuple[int, yaml.Node]] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._mistake(key, "a key must be a word")
            if key.tag == f"{_TAGS}merge":
                if not isinstance(value, yaml.MappingNode):
                    raise self._mistake(key, "<< takes one section")
                merged |= self._value(value, place, depth)
            elif key.value in own:
                name = ".".join(map(str, (*place, key.value)))
                raise self._mistake(
                    key, f"{name} is repeated; it is first on line {own[key.value][0]}"
                )
            else:
                own[key.value] = key.start_mark.line + 1, value
        self._lines |= {(*place, key): line for key, (line, _) in own.items()}
        return merged | {
            key: self._value(item, (*place, key), depth) for key, (_, item) in own.items()
        }

    def _mistake(self, node: yaml.Node, message: str) -> BuildError:
        return BuildError(f"{self._path}, line {node.start_mark.line + 1}: {message}")
