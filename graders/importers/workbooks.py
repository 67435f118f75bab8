"""Traces as the sheets of an `.xlsx` workbook."""

import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import cached_property
from itertools import islice
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

from graders.errors import InputError, Problem
from graders.importers.source import Source, UnreadError, too_large, unread
from graders.importers.trace_files import grid_records, is_heading, required_columns
from graders.readers.files import needs_formats
from graders.readers.records import MIB, Record
from graders.readers.tables import TITLE_ROWS

ABOUT = ".xlsx workbook"

_FAULTS = (BadZipFile, EOFError, KeyError, OSError, ParseError, zlib.error)
_FULLEST_CELL = 32_767
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})"')


def sniff(source: Source) -> bool:
    try:
        if not (head := source.head()).startswith(b"PK\x03\x04"):
            return False
        with ZipFile(source.path) as archive:
            return "xl/workbook.xml" in archive.namelist()
    except InputError:
        return False
    except (BadZipFile, NotImplementedError, ValueError):
        # The list of entries is at the end, which may be cut off.
        return b"xl/" in head or source.path.suffix.lower() == ".xlsx"


def read(source: Source) -> Iterator[Record]:
    with unread(), needs_formats(source):
        import openpyxl  # noqa: F401
    with ExitStack() as stack:
        try:
            book = _Workbook(source, stack)
        except _FAULTS as error:
            raise UnreadError(_damaged(source, error)) from None
        try:
            yield from book.records()
        except _FAULTS as error:
            raise InputError(_damaged(source, error)) from None


class _Workbook:
    def __init__(self, source: Source, stack: ExitStack) -> None:
        self._source, self._stack = source, stack
        self._archive = stack.enter_context(ZipFile(source.path))
        # Sheets stream. The rest, such as all of their text, is held at once.
        entries = (
            e for e in self._archive.infolist() if not e.filename.startswith("xl/worksheets/")
        )
        if (
            sum(e.file_size for e in entries if e.filename.endswith(".xml"))
            > source.limits.max_request_bytes
        ):
            raise too_large(source, f"{source}, unpacked,", "save it as CSV")
        self._typed = self._load(data_only=False)

    def records(self) -> Iterator[Record]:
        source, read, skipped = self._source, [], []
        for sheet in self._typed.worksheets:
            if sheet.sheet_state != "visible":
                skipped.append(f'sheet "{sheet.title}" is hidden')
                continue
            rows, is_empty = self._rows(sheet), True
            for heading in islice(rows, TITLE_ROWS):
                is_empty &= all(cell is None for cell in heading.value)
                if is_heading(heading.value, required_columns(source)):
                    read.append(f'"{sheet.title}"')
                    yield from grid_records(heading, rows, source.limits)
                    break
            else:
                if not is_empty:
                    skipped.append(f'sheet "{sheet.title}" has no heading "instruction"')
        if not read:
            cause = (
                f'has no visible sheet with a heading "instruction" in its first {TITLE_ROWS} rows'
            )
            raise UnreadError(Problem(str(source), None, cause, "add it, or pass --instruction"))
        for why in skipped:
            source.warn(str(source), f"{why}; skipped")
        if len(read) > 1:
            source.note(
                f"{source}: the sheets {', '.join(read)} are read as one table. To keep them "
                'apart, give them a column such as "policy" or "suite".'
            )

    def _rows(self, sheet: Any) -> Iterator[Record]:
        from openpyxl.utils.escape import unescape

        merges, above = self._merges(sheet), dict[int, tuple[int, Any]]()
        saved: Iterator[tuple[int, Any]] | None = None
        for number, row in _numbered(sheet):
            place = f'{self._source} sheet "{sheet.title}" row {number}'
            if formulas := [at for at, cell in enumerate(row) if cell.data_type == "f"]:
                saved = saved or _numbered(self._saved[sheet.title])
                results = next(cells for at, cells in saved if at == number)
                for at in formulas:
                    if results[at].value is None and results[at].data_type == "n":
                        cause = f"has a formula in {row[at].coordinate} whose value was never saved"
                        fix = "open and save the file in a spreadsheet program, or make it text"
                        raise InputError(Problem(place, None, cause, fix))
                row = results
            cells = [unescape(c.value) if isinstance(c.value, str) else c.value for c in row]
            if any(isinstance(cell, str) and len(cell) == _FULLEST_CELL for cell in cells):
                fix = "if it was cut there, use JSONL or Parquet"
                self._source.warn(place, f"has a cell as long as a workbook allows; {fix}")
            above = {at: held for at, held in above.items() if held[0] >= number}
            if any(cell is not None for cell in cells):
                for at, (_, value) in above.items():
                    cells += [None] * (at + 1 - len(cells))
                    cells[at] = value
            above |= {
                at: (last, cells[at]) for at, last in merges.get(number, ()) if at < len(cells)
            }
            yield Record(place, cells)

    def _merges(self, sheet: Any) -> dict[int, set[tuple[int, int]]]:
        """By first row, the column and last row of each. A sheet that streams does not tell."""
        from openpyxl.utils import column_index_from_string

        found: dict[int, set[tuple[int, int]]] = {}
        with self._archive.open(sheet._worksheet_path) as stream:
            block = b""
            while more := stream.read(MIB):
                block = block[-100:] + more
                for column, first, last in _MERGED.findall(block):
                    at = column_index_from_string(column.decode()) - 1
                    found.setdefault(int(first), set()).add((at, int(last)))
        return found

    @cached_property
    def _saved(self) -> Any:
        """With each formula's saved value. Here a formula with none looks like an empty cell."""
        return self._load(data_only=True)

    def _load(self, *, data_only: bool) -> Any:
        import openpyxl

        stream = self._stack.enter_context(self._source.open())
        with warnings.catch_warnings(action="ignore"):  # Of styles that it could not save again.
            book = openpyxl.load_workbook(stream, True, data_only=data_only, keep_links=False)
        return self._stack.enter_context(closing(book))


def _numbered(sheet: Any) -> Iterator[tuple[int, Any]]:
    sheet.reset_dimensions()  # Some writers state too small a size, which would cut the rows.
    rows = enumerate(sheet.iter_rows(), 1)
    while True:
        with warnings.catch_warnings(action="ignore"):
            row = next(rows, None)
        if row is None:
            return
        yield row


def _damaged(source: Source, error: Exception) -> Problem:
    cause = f"is a workbook that is cut short or damaged ({error})"
    return Problem(str(source), None, cause, "save or copy it again")
