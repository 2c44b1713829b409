"""Jinja's sandbox, with bounds on a template's time and on the size of what it makes."""

import functools
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import jinja2
from jinja2 import nodes, runtime, sandbox, visitor

_Value = TypeVar("_Value")
_SEQUENCES = (str, list, tuple)
_REWRITES = 8  # times that the same text may be written, as nested macros pass it on
_MOST_BITS = 2**16  # of a number
# The filters and the methods of text that make as much as a number among their arguments says.
_PADDING = {"batch", "center", "expandtabs", "indent", "ljust", "rjust", "slice", "zfill"}
_WIDTH = re.compile(r"(?:%|\{\w*:)[^\w\s]{0,3}(\d+)")  # in either style of format


class TooLargeError(Exception):
    pass


@dataclass
class _Budget:
    seconds: float  # of the thread's own time, so a busy machine refuses nothing more
    size: int  # of any text or list
    written: int = 0  # characters, also into macros and blocks
    began: float = field(default_factory=time.monotonic)
    began_working: float = field(default_factory=time.thread_time)


_BUDGET: ContextVar[_Budget] = ContextVar("budget")


@contextmanager
def budget(seconds: float, size: int) -> Iterator[None]:
    """Compile and render within this. Compiling evaluates a template's constant expressions."""
    outer = _BUDGET.set(_Budget(seconds, size))
    try:
        yield
    finally:
        _BUDGET.reset(outer)


class Sandbox(sandbox.ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "*", "**", "%"})

    def compile_bounded(self, tree: nodes.Template) -> jinja2.Template:
        self.filters = {name: _bounded(name, each) for name, each in self.filters.items()}
        self.filters |= {"_each": _each, "_made": _made, "_written": _written}
        return self.from_string(_Checks().visit(tree).set_environment(self))

    @staticmethod
    def concat(pieces: Iterable[str]) -> str:
        """Joins the output of a template, a macro or a block."""
        kept, size = [], 0
        for piece in pieces:
            _check(size := size + len(piece))
            kept.append(piece)
        return "".join(kept)

    def call_binop(self, context: runtime.Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "%" and isinstance(left, str):
            _check_growth("format", left)
        elif operator in ("*", "**") and isinstance(left, int) and isinstance(right, int):
            if left.bit_length() * (right if operator == "**" else 1) > _MOST_BITS:
                raise OverflowError(f"it makes a number of more than {_MOST_BITS} bits")
        elif operator == "*":
            for repeated, count in ((left, right), (right, left)):
                if isinstance(repeated, _SEQUENCES) and isinstance(count, int):
                    _check(len(repeated) * count)
        return _made(super().call_binop(context, operator, left, right))

    def call(self, context: runtime.Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        method = getattr(function, "__wrapped__", function)  # the sandbox wraps `format`
        if isinstance(text := getattr(method, "__self__", None), str):
            _check_growth(method.__name__, text, *args, *kwargs.values())
        return _made(super().call(context, function, *args, **kwargs))


class _Checks(visitor.NodeTransformer):
    """Adds checks to loops, to output and to `~`, for which the sandbox has no hooks."""

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = self._through("_each", cast(nodes.Expr, node.iter))
        return node

    def visit_Output(self, node: nodes.Output) -> nodes.Node:
        self.generic_visit(node)
        node.nodes = [
            part if isinstance(part, nodes.TemplateData) else self._through("_written", part)
            for part in node.nodes
        ]
        return node

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        self.generic_visit(node)
        return self._through("_made", node)

    @staticmethod
    def _through(name: str, node: nodes.Expr) -> nodes.Filter:
        return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


def _check(size: int = 0) -> None:
    limits = _BUDGET.get()
    if size > limits.size:
        raise TooLargeError
    if (  # the first clock is the cheaper one
        time.monotonic() - limits.began > limits.seconds
        and time.thread_time() - limits.began_working > limits.seconds
    ):
        raise jinja2.TemplateError(f"it ran for more than its limit of {limits.seconds:.1f} s")


def _check_growth(name: str, *arguments: object) -> None:
    """Before a filter or a method of text that could make far more than it is given."""
    texts = [each for each in arguments if isinstance(each, str)]
    if name in _PADDING:
        _check(max((each for each in arguments if isinstance(each, int)), default=0))
    elif name == "format" and texts:
        _check(sum(int(width[:20]) for width in _WIDTH.findall(texts[0])))
    elif name == "replace" and len(texts) == 3:
        _check(texts[0].count(texts[1]) * len(texts[2]))
    elif name == "join" and texts:
        counts = [len(each) for each in arguments if isinstance(each, list | tuple | range)]
        _check(len(texts[0]) * max(counts, default=0))


def _made(value: _Value) -> _Value:
    _check(len(value) if isinstance(value, _SEQUENCES) else 0)
    return value


def _written(value: _Value) -> _Value:
    """A block keeps all its pieces before it joins them."""
    spent = _BUDGET.get()
    spent.written += len(value) if isinstance(value, str) else 0
    _check(spent.written // _REWRITES)
    return value


def _each(items: Iterable[_Value]) -> Iterator[_Value]:
    for item in items:
        _check()
        yield item


def _bounded(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        _check_growth(name, *args, *kwargs.values())
        return _made(function(*args, **kwargs))

    return checked
