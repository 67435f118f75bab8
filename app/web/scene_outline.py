"""A scene as an outline, with the facts that decided a verdict marked."""

import json
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any, NamedTuple

MOST_LINES = 400


class Line(NamedTuple):
    depth: int
    key: str
    value: str | None
    """None where the lines that follow hold its parts."""
    deciding: bool


def outline(scene: Any, deciding: Collection[str] = ()) -> tuple[list[Line], int]:
    """`deciding` holds JSON pointers. Returns the lines, and how many are left out."""
    lines = _lines(scene, "", "", -1, deciding)
    shown = list(islice(lines, MOST_LINES))
    rest = list(lines)
    marked = [line for line in rest if line.deciding][:MOST_LINES]
    return shown + marked, len(rest) - len(marked)


def _lines(node: Any, key: str, path: str, depth: int, deciding: Collection[str]) -> Iterator[Line]:
    numbers = isinstance(node, list) and all(isinstance(item, int | float) for item in node)
    if not isinstance(node, dict | list) or not node or numbers:
        marked = any(fact == path or fact.startswith(f"{path}/") for fact in deciding)
        text = node if isinstance(node, str) else json.dumps(node)
        yield Line(max(depth, 0), key, text, marked)
        return
    if depth >= 0:
        yield Line(depth, key, None, path in deciding)
    for name, child in node.items() if isinstance(node, dict) else enumerate(node):
        step = str(name).replace("~", "~0").replace("/", "~1")
        label = name if isinstance(name, str) else f"{name + 1}."
        yield from _lines(child, label, f"{path}/{step}", depth + 1, deciding)
