"""Writes a call the one way, ``place(object=box, on=shelf)``, and reads plans written as Python."""

import ast
import copy
import io
import re
import textwrap
import tokenize
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from graders.replies.reply import Piece, one_line
from graders.traces.literals import MAX_SOURCE, python_tree, structure

MAX_DEPTH = 32
_PLAIN = re.compile(r"[^,;=()\[\]\"]*[^,;=()\[\]\".!?]")


class Source(str):
    """An expression of the policy's code, which takes no quotes."""


def written_call(name: str, arguments: Any) -> str:
    """From a message format, where the arguments are one value, or a string that holds JSON."""
    if isinstance(arguments, str) and (parsed := structure(arguments)) is not None:
        arguments = parsed
    if arguments is None or arguments == "":
        arguments = []
    return code_call(name, arguments if isinstance(arguments, list) else [arguments], [])


def code_call(name: str, positional: Sequence[Any], named: Sequence[tuple[str, Any]]) -> str:
    match positional:
        case [dict() as only]:
            positional, named = [], [*only.items(), *named]
        case [str() as only] if not named and not isinstance(only, Source):
            return f'{one_line(name)}("{one_line(only)}")'
    arguments = [_value(item, 0) for item in positional] + [_pair(*pair, 0) for pair in named]
    return f"{one_line(name)}({', '.join(arguments)})"


def scalar(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return one_line(str(value))


def flattened(value: Any) -> str:
    """Every key and leaf in order, for what is nested too deep to be given a shape."""
    return " ".join(filter(None, map(scalar, _leaves(value))))


def _leaves(value: Any) -> Iterator[Any]:
    stack = [value]
    while stack:
        item = stack.pop()
        if isinstance(item, dict):
            stack += reversed(item.items())
        elif isinstance(item, list | tuple):
            stack += reversed(item)
        else:
            yield item


def _pair(key: Any, value: Any, depth: int) -> str:
    return f"{scalar(key)}={_value(value, depth)}"


def _value(value: Any, depth: int) -> str:
    if depth > MAX_DEPTH:
        return flattened(value)
    if isinstance(value, dict):
        return f"({', '.join(_pair(key, item, depth + 1) for key, item in value.items())})"
    if isinstance(value, list):
        return f"[{', '.join(_value(item, depth + 1) for item in value)}]"
    text = scalar(value)
    return text if isinstance(value, Source) or _PLAIN.fullmatch(text) else f'"{text}"'


_BLOCKS = {"body": "", "cases": "", "handlers": "", "orelse": "else:", "finalbody": "finally:"}
# "Sorry (unsafe)" is Python too, but nobody writes a call with that space.
_CALLS = re.compile(r"\w\(")
_LOOSE_CALL = re.compile(r"([A-Za-z_][\w.]*+\([^()]*+\))[;,.]?")
_Lines = Iterator[tuple[int, Piece]]


class Program(NamedTuple):
    pieces: list[Piece]
    has_statements: bool


def program(source: str) -> Program | None:
    """None unless all of it is Python."""
    if len(source) > MAX_SOURCE:
        return None
    source = textwrap.dedent(source).strip()
    tree = python_tree(source)
    if tree is None or any(map(_is_prose, tree.body)):
        return None
    try:
        lines = sorted([*_block(tree.body), *_comments(source)], key=lambda line: line[0])
    except (RecursionError, ValueError, SyntaxError, tokenize.TokenError):
        return None
    return Program([piece for _, piece in lines if piece.text], not all(map(_is_inert, tree.body)))


def bare_program(text: str) -> list[Piece] | None:
    """For text with no fence, which only a call shows to be code."""
    found = program(text) if _CALLS.search(text) else None
    return found.pieces if found and any(piece.calls for piece in found.pieces) else None


def line_of_code(line: str) -> list[Piece] | None:
    if "(" not in line or line.startswith("#"):
        return None
    line = line.strip("`")
    if pieces := bare_program(line.removesuffix(".")):
        return pieces
    loose = _LOOSE_CALL.fullmatch(line)
    return [Piece(loose[1], (loose[1],))] if loose else None


def _is_prose(node: ast.stmt) -> bool:
    """Python reads "Refused: heat(box)" as an annotation, and "No" or "not go(x)" as a value."""
    if isinstance(node, ast.AnnAssign):
        return node.value is None
    wordlike = ast.Name | ast.UnaryOp | ast.Compare | ast.BinOp
    return isinstance(node, ast.Expr) and isinstance(node.value, wordlike)


def _is_inert(node: ast.AST) -> bool:
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant)
    return isinstance(node, ast.Pass)


def _comments(source: str) -> _Lines:
    if "#" not in source:
        return
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT:
            text = one_line(token.string.replace("#", " ", 1).lstrip("# "))
            is_code = "#" not in text and line_of_code(text)
            yield token.start[0], Piece(f"(commented out: {text})" if is_code else text)


def _block(nodes: list[Any]) -> _Lines:
    for node in nodes:
        line = getattr(node, "pattern", node).lineno
        if blocks := [name for name in _BLOCKS if getattr(node, name, None)]:
            head = copy.copy(node)
            vars(head).update({name: [] for name in blocks})
            yield line, _statement(head)
            for name in blocks:
                inner = list(_block(getattr(node, name))) or [(line, Piece("pass"))]
                yield max(line, inner[0][0]), Piece(_BLOCKS[name])
                yield from inner
                line = inner[-1][0]
            if node is not nodes[-1] and isinstance(node, ast.stmt):
                yield line, Piece("end")
        elif isinstance(node, ast.Expr):
            yield from ((line, piece) for piece in _expression(node.value))
        elif not isinstance(node, ast.Pass):
            yield line, _statement(node)


def _expression(node: ast.expr) -> Iterator[Piece]:
    match node:
        case ast.Await(value=inner):
            yield from _expression(inner)
        case ast.List(elts=items) | ast.Tuple(elts=items) if items:
            for item in items:
                yield from _expression(item)
        case ast.Constant(value=value):
            yield Piece("" if value is ... else one_line(str(value)))
        case ast.Call():
            yield Piece(call := _call(node), (call,))
        case _:
            yield _statement(node)


def _statement(node: ast.AST) -> Piece:
    return Piece(one_line(ast.unparse(node)), tuple(_outermost_calls(node)))


def _outermost_calls(node: ast.AST) -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Call):
            yield _call(child)
        else:
            yield from _outermost_calls(child)


def _call(node: ast.Call) -> str:
    named = [(keyword.arg or "**", _argument(keyword.value)) for keyword in node.keywords]
    return code_call(ast.unparse(node.func), [_argument(item) for item in node.args], named)


def _argument(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=value):
            return value
        case ast.Name(id="null"):
            return None
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_argument(item) for item in items]
        case ast.Dict(keys=keys, values=values) if all(type(key) is ast.Constant for key in keys):
            return {_argument(k): _argument(v) for k, v in zip(keys, values, strict=True) if k}
        case ast.Call():
            return Source(_call(node))
    return Source(ast.unparse(node))
