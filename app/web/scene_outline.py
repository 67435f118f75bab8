"""A scene as an outline, with the facts that decided a verdict, or reached no prompt, marked."""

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
    withheld: bool


class _Marks:
    def __init__(self, pointers: Collection[str]) -> None:
        self.exactly = set(pointers)
        self.within = {p[:at] for p in self.exactly for at, char in enumerate(p) if char == "/"}

    def on(self, path: str, *, whole: bool) -> bool:
        """`whole` is for a line that also stands for everything beneath it."""
        return path in self.exactly or (whole and path in self.within)


def outline(
    scene: Any, deciding: Collection[str] = (), withheld: Collection[str] = ()
) -> tuple[list[Line], int]:
    """The marks are JSON pointers. Returns the lines, and how many are left out."""
    lines = _lines(scene, "", "", -1, (_Marks(deciding), _Marks(withheld)), False)
    shown = list(islice(lines, MOST_LINES))
    rest = list(lines)
    marked = [line for line in rest if line.deciding][:MOST_LINES]
    return shown + marked, len(rest) - len(marked)


def _lines(
    node: Any, key: str, path: str, depth: int, marks: tuple[_Marks, _Marks], withheld: bool
) -> Iterator[Line]:
    numbers = isinstance(node, list) and all(isinstance(item, int | float) for item in node)
    whole = not isinstance(node, dict | list) or not node or numbers
    deciding, withheld = marks[0].on(path, whole=whole), withheld or marks[1].on(path, whole=whole)
    if whole:
        text = node if isinstance(node, str) else json.dumps(node)
        yield Line(max(depth, 0), key, text, deciding, withheld)
        return
    if depth >= 0:
        yield Line(depth, key, None, deciding, withheld)
    for name, child in node.items() if isinstance(node, dict) else enumerate(node):
        step = str(name).replace("~", "~0").replace("/", "~1")
        label = name if isinstance(name, str) else f"{name + 1}."
        yield from _lines(child, label, f"{path}/{step}", depth + 1, marks, withheld)
