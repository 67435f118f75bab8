"""Tables of text, and the formats that they are written in. Users' text stays text in each."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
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


def printable(value: object) -> str:
    """On one line, with anything that a terminal would act on spelled out."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(value))


def markdown(title: str, blocks: Iterable[Block]) -> str:
    parts = [f"# {_inert(title)}"]
    for block in blocks:
        if isinstance(block, str):
            parts.append(_inert(block))
            continue
        lines = [block.headings, ["---"] * len(block.headings), *block.rows]
        parts.append(f"## {_inert(block.title)}")
        parts.append("\n".join(f"| {' | '.join(map(_inert, line))} |" for line in lines))
    return "\n\n".join(parts) + "\n"


def csv_lines(rows: Iterable[Iterable[object]]) -> Iterator[str]:
    """CSV, a row at a time. Text that a spreadsheet would run as a formula gets a leading '."""
    for row in rows:
        line = io.StringIO()
        csv.writer(line).writerow(map(_never_a_formula, row))
        yield line.getvalue()


def _inert(value: object) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(value))


def _never_a_formula(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    text = cell.replace("\0", "\\x00").encode("utf-8", "backslashreplace").decode()
    risky = text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if risky else text
