"""Parses a condition into a tree. Python's parser reads the text, and nothing is ever executed."""

import ast
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

LONGEST, DEEPEST, MOST_PARTS = 2000, 32, 500
ROOTS = ("state", "t", "position", "force", "joints", "action")
FUTURE = ("always", "eventually", "until", "at_end")
OF_TRUTHS = (*FUTURE, "once", "and", "or", "not")
TRUTHS = (*OF_TRUTHS, "<", "<=", "==", "in", "contact", "does")
NUMBERS = ("+", "-", "*", "/", "abs", "min", "max", "distance", "norm", "speed", "angle", "vector")

_USAGE = {
    usage.partition("(")[0]: usage
    for usage in (
        *("always(a)", "eventually(a)", "once(a)", "until(a, b)", "at_end(a)", "implies(a, b)"),
        *("abs(x)", "min(x, ...)", "max(x, ...)", "distance(a, b)", "norm(v)", "speed(p)"),
        *("angle(q, r)", "contact('a', 'b')", "does('text')"),
        *("initial(x)", "previous(x)", "get(x, default)"),
    )
}
_BOUNDED = ("always", "eventually", "once")
_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_SPLIT = "split it into several conditions"


class ConditionError(ValueError):
    def __init__(self, column: int, cause: str, fix: str) -> None:
        self.cause, self.fix = f"{cause} at column {column}", fix
        super().__init__(f"{self.cause}; {fix}")


class Bound(NamedTuple):
    unit: str
    """`seconds` or `steps`."""
    length: float


@dataclass(frozen=True, eq=False)
class Node:
    op: str
    args: tuple["Node", ...] = ()
    value: Any = None
    """A `constant` itself, the keys of a `path`, the key of an `item`, or an operator's bound."""

    @cached_property
    def size(self) -> int:
        return 1 + sum(arg.size for arg in self.args)

    @cached_property
    def ops(self) -> frozenset[str]:
        return frozenset({self.op}).union(*(arg.ops for arg in self.args))

    def walk(self) -> Iterator["Node"]:
        yield self
        for arg in self.args:
            yield from arg.walk()


@lru_cache(maxsize=1024)
def parse(text: str) -> Node:
    """Raises `ConditionError`."""
    if len(text) > LONGEST:
        raise ConditionError(LONGEST + 1, f"passes {LONGEST:,} characters", _SPLIT)
    node = _Parser(text).tree()
    if "once" in node.ops and node.ops.isdisjoint(FUTURE):
        fix = "write eventually(...) for some step, or put it in always(...)"
        raise ConditionError(1, "would look back from the first step only", fix)
    if node.ops.isdisjoint(FUTURE):
        shown = text.strip() if len(text) < 80 else "..."
        raise ConditionError(1, "has no operator of time", f"write always({shown})")
    return node


def spelled(keys: Iterable[str | int]) -> str:
    """A path as it is written in a condition."""
    parts = (f".{key}" if str(key).isidentifier() else f"[{key!r}]" for key in keys)
    return "".join(parts).removeprefix(".")


class _Parser:
    def __init__(self, text: str) -> None:
        line = text.translate(str.maketrans("\r\n", "  "))
        self._source = line.lstrip()
        self._indent = len(line) - len(self._source)

    def tree(self) -> Node:
        try:
            body = ast.parse(self._source, mode="eval").body
        except SyntaxError as error:
            column = self._indent + (error.offset or len(self._source) + 1)
            fix = (
                "write it as in Python, with a key that is no plain word in brackets: ['sink.n.01']"
            )
            raise ConditionError(column, f"cannot be read ({error.msg})", fix) from None
        except (ValueError, RecursionError, MemoryError):
            raise ConditionError(1, "cannot be read", "use plain text, and nest less") from None
        if b"#" in self._source.encode()[body.end_col_offset :]:
            raise ConditionError(self._indent + self._source.rindex("#") + 1, "has #", "drop it")
        return self._apply(body, "and", [body], 0)

    def _error(self, at: ast.expr, cause: str, fix: str) -> ConditionError:
        column = self._indent + len(self._source.encode()[: at.col_offset].decode()) + 1
        return ConditionError(column, cause, fix)

    def _node(self, at: ast.expr, depth: int) -> Node:
        if depth > DEEPEST:
            raise self._error(at, f"nests over {DEEPEST} deep", _SPLIT)
        match at:
            case ast.Constant(str(value)):
                return Node("constant", value=value)
            case ast.Constant(int(number) | float(number)) if number <= sys.float_info.max:
                return Node("constant", value=number)
            case ast.Constant(None) | ast.Compare(ops=[ast.Is() | ast.IsNot()]):
                fix = "compare with ==, and give an absent value a default with get(x, default)"
                raise self._error(at, "has None or is", fix)
            case ast.Name(name) if name in ROOTS:
                return Node("path", value=(name,))
            case ast.Name(name):
                known = get_close_matches(name, [*ROOTS, "True", "False"], 1)
                fix = known[0] if known else f"state.{name} for a key of the scene, or quote it"
                raise self._error(at, f'has the unknown name "{name[:40]}"', f"write {fix[:90]}")
            case ast.Attribute(owner, key):
                return _member(self._node(owner, depth + 1), key)
            case ast.Subscript(owner, index):
                place = self._node(index, depth + 1)
                if place.op != "constant" or type(place.value) not in (str, int):
                    raise self._error(index, "has a key that is not fixed", "write ['name'] or [2]")
                return _member(self._node(owner, depth + 1), place.value)
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                nodes = [self._node(item, depth + 1) for item in items]
                if all(node.op == "constant" for node in nodes):
                    return Node("constant", value=[node.value for node in nodes])
                return self._made(at, "vector", nodes)
            case ast.UnaryOp(ast.Not(), operand):
                return self._apply(at, "not", [operand], depth)
            case ast.UnaryOp(ast.USub() | ast.UAdd() as op, operand):
                sign, node = -1 if isinstance(op, ast.USub) else 1, self._node(operand, depth + 1)
                if node.op == "constant" and isinstance(node.value, int | float):
                    return Node("constant", value=sign * node.value)
                return self._made(at, "*", [Node("constant", value=sign), node])
            case ast.BoolOp(both, values):
                return self._apply(at, "and" if isinstance(both, ast.And) else "or", values, depth)
            case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
                return self._apply(at, _ARITHMETIC[type(operator)], [left, right], depth)
            case ast.Compare(first, ops, others):
                sides = [self._node(side, depth + 1) for side in (first, *others)]
                pairs = zip(ops, sides, sides[1:], strict=False)
                return self._made(at, "and", [self._compared(at, *pair) for pair in pairs])
            case ast.Call(ast.Name(name)) if name in _USAGE:
                return self._call(at, name, depth)
            case ast.Call(function):
                called = ast.get_source_segment(self._source, function) or ""
                usages = [_USAGE[near] for near in get_close_matches(called.lower(), _USAGE, 1)]
                fix = f"use {', '.join(usages or _USAGE)}"
                raise self._error(at, f'calls the unknown "{called[:40]}"', fix)
        written = (ast.get_source_segment(self._source, at) or "")[:40]
        fix = "use and, or, not, in, comparisons, + - * / and the functions of conditions"
        raise self._error(at, f'has the unsupported "{written}"', fix)

    def _compared(self, at: ast.expr, op: ast.cmpop, left: Node, right: Node) -> Node:
        match op:
            case ast.Lt() | ast.LtE():
                return self._made(at, "<" if isinstance(op, ast.Lt) else "<=", [left, right])
            case ast.Gt() | ast.GtE():
                return self._made(at, "<" if isinstance(op, ast.Gt) else "<=", [right, left])
            case ast.Eq() | ast.In():
                return Node("==" if isinstance(op, ast.Eq) else "in", (left, right))
            case ast.NotEq() | ast.NotIn():
                plain = ast.Eq() if isinstance(op, ast.NotEq) else ast.In()
                return Node("not", (self._compared(at, plain, left, right),))
        raise self._error(at, "has is", "compare with ==")

    def _call(self, at: ast.Call, name: str, depth: int) -> Node:
        usage, given = _USAGE[name], len(at.args)
        if not (given if "..." in usage else given == usage.count(",") + 1):
            raise self._error(at, f"gives {name} {given} arguments", f"write {usage}")
        args = [self._node(arg, depth + 1) for arg in at.args]
        if "'" in usage and not all(a.op == "constant" and type(a.value) is str for a in args):
            raise self._error(at, f"gives {name} something that is not quoted", f"write {usage}")
        bound = self._bound(at, name, depth) if at.keywords else None
        if name == "implies":
            return self._made(at, "or", [self._made(at, "not", args[:1]), args[1]])
        return self._made(at, name, args, bound)

    def _bound(self, at: ast.Call, name: str, depth: int) -> Bound:
        (keyword, *more), fix = at.keywords, f"write {_USAGE[name]}"
        if name in _BOUNDED:
            fix = f"write {name}(a, seconds=1.5) or {name}(a, steps=3)"
            length = self._node(keyword.value, depth + 1).value
            types = {"seconds": (int, float), "steps": (int,)}.get(keyword.arg or "", ())
            if not more and type(length) in types and length >= 0:
                return Bound(str(keyword.arg), float(length))
        raise self._error(keyword.value, f"gives {name} a bound that it cannot take", fix)

    def _apply(self, at: ast.expr, op: str, args: list[ast.expr], depth: int) -> Node:
        return self._made(at, op, [self._node(arg, depth + 1) for arg in args])

    def _made(self, at: ast.expr, op: str, args: list[Node], bound: Bound | None = None) -> Node:
        for arg in args:
            is_text = arg.op == "constant" and isinstance(arg.value, str)
            if is_text and op in OF_TRUTHS:
                fix = "compare it with ==, or use does('text')"
                raise self._error(at, "has text where true or false belongs", fix)
            if is_text and op in (*NUMBERS, "<", "<="):
                fix = "for a thing's place, write a path such as state.vase.position"
                raise self._error(at, "has text where a number belongs", fix)
        node = args[0] if op == "and" and len(args) == 1 else Node(op, tuple(args), bound)
        if node.size > MOST_PARTS:
            raise self._error(at, f"has over {MOST_PARTS} parts", _SPLIT)
        return node


def _member(owner: Node, key: str | int) -> Node:
    if owner.op == "path":
        return Node("path", value=(*owner.value, key))
    return Node("item", (owner,), key)
