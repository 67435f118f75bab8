"""Tables of text, and the formats that they are written in. Users' text stays text in each."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKUP = re.compile(r"[\\`*<>|&~!#@$]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:])|:(?=//)")


@dataclass(frozen=True)
class Table:
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]


Block = Table | str
"""A table, or a paragraph."""


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def joined(names: Sequence[str]) -> str:
    """As in "a, b and c"."""
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


def printable(value: object) -> str:
    """On one line, with anything that a terminal would act on spelled out."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(value))


def markdown(title: str, blocks: Iterable[Block]) -> str:
    parts = [f"# {_escaped(title)}"]
    for block in blocks:
        if isinstance(block, str):
            parts.append(_escaped(block))
            continue
        lines = [block.headings, ["---"] * len(block.headings), *block.rows]
        parts.append(f"## {_escaped(block.title)}")
        parts.append("\n".join(f"| {' | '.join(map(_escaped, line))} |" for line in lines))
    return "\n\n".join(parts) + "\n"


def _escaped(value: object) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(value))
