"""A chat template's syntax tree, as runtime/src/text/template.h reads it.

What the C++ library lacks becomes a node that refuses the chat which reaches it. So the parts of a
template that are for tools or images stand in no other chat's way.
"""

from collections.abc import Iterable, Mapping
from enum import IntEnum

from jinja2 import nodes

Node = tuple[int, str, int, list["Node"]]  # its kind, text, number and children


class _Kind(IntEnum):
    UNSUPPORTED, UNDEFINED, NONE, BOOLEAN, INTEGER, STRING, LIST, MAPPING, NAME = range(9)
    ATTRIBUTE, ITEM, BUILTIN, CALL, SPACE, BOTH, EITHER, CHOICE, CAPTURE = range(9, 18)
    OUTPUT, BLOCK, SCOPE, BRANCH, LOOP, SET, SET_FIELD, MACRO, LEAVE, NEXT_TURN = range(18, 28)


_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "lteq": "<=", "gt": ">", "gteq": ">="}
_COMPARISONS |= {"in": "in", "notin": "not in"}
_SELECTING = (
    "selectattr",
    "rejectattr",
)  # they give generators, which only some uses take as lists
_METHODS = sorted({name for kind in (dict, list, tuple, str, int) for name in dir(kind)})


def template(tree: nodes.Template, variables: Mapping[str, object]) -> tuple[object, ...]:
    """With Jinja's functions and Python's methods, whose names are not simply undefined."""
    assert tree.environment
    given = [
        _node(_Kind.SET, _node(_Kind.NAME, text=name), _constant(value))
        for name, value in variables.items()
    ]
    return _node(_Kind.BLOCK, *given, _block(tree.body)), sorted(tree.environment.globals), _METHODS


def _node(kind: _Kind, *children: Node, text: str = "", number: int = 0) -> Node:
    return kind, text, number, list(children)


def _block(body: Iterable[nodes.Node]) -> Node:
    return _node(_Kind.BLOCK, *map(_statement, body))


def _statement(node: nodes.Node) -> Node:
    match node:
        case nodes.Output():
            return _node(_Kind.OUTPUT, *map(_value, node.nodes))
        case nodes.If():
            arms = [(_value(arm.test), _block(arm.body)) for arm in (node, *node.elif_)]
            arms.append((_constant(True), _block(node.else_)))
            return _node(_Kind.BRANCH, *(part for arm in arms for part in arm))
        case nodes.For(else_=[], recursive=False):
            test = _value(node.test) if node.test else _constant(True)
            return _node(
                _Kind.LOOP, _value(node.target), _items(node.iter), test, _block(node.body)
            )
        case nodes.Assign():
            return _assignment(node.target, _value(node.node))
        case nodes.AssignBlock(filter=None):
            return _assignment(node.target, _node(_Kind.CAPTURE, _block(node.body)))
        case nodes.Macro():
            defaults = [_node(_Kind.UNDEFINED)] * (len(node.args) - len(node.defaults))
            defaults += map(_value, node.defaults)
            parameters = _named(zip((each.name for each in node.args), defaults, strict=True))
            body = _block(node.body)
            return _node(_Kind.MACRO, _node(_Kind.LIST, *parameters), body, text=node.name)
        case nodes.Scope():
            return _node(_Kind.SCOPE, _block(node.body))
        case nodes.Break():
            return _node(_Kind.LEAVE)
        case nodes.Continue():
            return _node(_Kind.NEXT_TURN)
    return _unsupported(node)


def _assignment(target: nodes.Node, value: Node) -> Node:
    if isinstance(target, nodes.NSRef):
        return _node(_Kind.SET_FIELD, _node(_Kind.NAME, text=target.name), value, text=target.attr)
    return _node(_Kind.SET, _value(target), value)


def _value(node: nodes.Node | None) -> Node:
    match node:
        case None:
            return _constant(None)
        case nodes.Const(value=value) | nodes.TemplateData(data=value):
            return _constant(value)
        case nodes.List() | nodes.Tuple():
            return _node(_Kind.LIST, *map(_value, node.items))
        case nodes.Dict():
            parts = (part for pair in node.items for part in (pair.key, pair.value))
            return _node(_Kind.MAPPING, *map(_value, parts))
        case nodes.Name():
            return _node(_Kind.NAME, text=node.name)
        case nodes.Getattr():
            return _node(_Kind.ATTRIBUTE, _value(node.node), text=node.attr)
        case nodes.Getitem(arg=nodes.Slice() as cut):
            return _builtin("a slice", node.node, cut.start, cut.stop, cut.step)
        case nodes.Getitem():
            return _node(_Kind.ITEM, _value(node.node), _value(node.arg))
        case nodes.And() | nodes.Or():
            kind = _Kind.BOTH if isinstance(node, nodes.And) else _Kind.EITHER
            return _node(kind, _value(node.left), _value(node.right))
        case nodes.BinExpr():
            return _builtin(node.operator, node.left, node.right)
        case nodes.Not():
            return _builtin("not", node.node)
        case nodes.Neg():
            return _builtin("-", nodes.Const(0), node.node)
        case nodes.Concat():
            return _builtin("~", *node.nodes)
        case nodes.Compare(ops=[other]):
            return _builtin(_COMPARISONS[other.op], node.expr, other.expr)
        case nodes.CondExpr():
            otherwise = _value(node.expr2) if node.expr2 else _node(_Kind.UNDEFINED)
            return _node(_Kind.CHOICE, _value(node.test), _value(node.expr1), otherwise)
        case nodes.Call(dyn_args=None, dyn_kwargs=None):
            return _call(node)
        case nodes.Test(kwargs=[], dyn_args=None, dyn_kwargs=None):
            return _builtin(f"the test {node.name}", node.node, *node.args)
        case nodes.Filter(kwargs=[], dyn_args=None, dyn_kwargs=None):
            whole = (_items if node.name in ("list", "first", "join") else _value)(node.node)
            name = f"the filter {node.name}"
            return _node(_Kind.BUILTIN, whole, *map(_value, node.args), text=name)
    return _unsupported(node)


def _items(node: nodes.Node | None) -> Node:
    """A value that is only iterated over."""
    if not (isinstance(node, nodes.Filter) and node.name in _SELECTING and not node.kwargs):
        return _value(node)
    name = f"the filter {node.name}, as a list"
    return _node(_Kind.BUILTIN, _items(node.node), *map(_value, node.args), text=name)


def _call(node: nodes.Call) -> Node:
    keywords = _named((each.key, _value(each.value)) for each in node.kwargs)
    match node.node:
        case nodes.Name(name="namespace") if not node.args:
            return _node(_Kind.SPACE, *keywords)
        case nodes.Name(name=name):
            placed = _named(("", _value(each)) for each in node.args)
            return _node(_Kind.CALL, *placed, *keywords, text=name)
        case nodes.Getattr(node=whole, attr=name) if not keywords:
            return _builtin(f"the method {name}", whole, *node.args)
    return _unsupported(node)


def _named(values: Iterable[tuple[str, Node]]) -> list[Node]:
    return [_node(_Kind.LIST, value, text=name) for name, value in values]


def _builtin(name: str, *arguments: nodes.Node | None) -> Node:
    return _node(_Kind.BUILTIN, *map(_value, arguments), text=name)


def _constant(value: object) -> Node:
    match value:
        case None:
            return _node(_Kind.NONE)
        case bool():
            return _node(_Kind.BOOLEAN, number=value)
        case int() if 0 <= value < 2**31:
            return _node(_Kind.INTEGER, number=value)
        case str():
            return _node(_Kind.STRING, text=value)
        case list():
            return _node(_Kind.LIST, *map(_constant, value))
    return _node(_Kind.UNSUPPORTED, text=f"the value {value!r:.40}")


def _unsupported(node: nodes.Node) -> Node:
    return _node(_Kind.UNSUPPORTED, text=f"a form of {type(node).__name__} on line {node.lineno}")
