"""Results go to standard output, progress to standard error. Users' text is never markup."""

import sys
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from graders.readers.cells import BOM, csv_lines
from graders.tables import Block, printable


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def warn(warnings: Iterable[object]) -> None:
    for warning in warnings:
        say(f"warning: {warning}")


def result(message: str) -> None:
    print(printable(message), flush=True)


def write_csv(rows: Iterable[Iterable[object]], *, bom: bool) -> None:
    """As UTF-8 in any locale. A script would take the mark for part of the first heading."""
    sys.stdout.buffer.write(BOM.encode() if bom else b"")
    sys.stdout.buffer.writelines(line.encode() for line in csv_lines(rows))


def show(blocks: Iterable[Block]) -> None:
    # Away from a terminal nothing wraps, so that a row stays on one line.
    console = Console(width=None if sys.stdout.isatty() else 10_000, highlight=False)
    for block in blocks:
        if isinstance(block, str):
            console.print(Text(printable(block)))
            continue
        table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for heading in block.headings:
            table.add_column(Text(printable(heading)), overflow="fold")
        for row in block.rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        console.print(Text(printable(block.title), style="bold"), table, Text())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
