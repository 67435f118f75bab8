"""Streams records from CSV as spreadsheets save it. A dotted heading makes a nested key."""

import csv
import re
from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import IO, Any

from graders.errors import InputError, Problem
from graders.readers.records import Record, SizeLimits
from graders.readers.spelling import Vocabulary
from graders.readers.tidying import unpacked

_DELIMITERS = ",;\t|"
_TITLE_ROWS = 50
_PLAIN_NUMBER = re.compile(r"[+-]?(0|[1-9]\d*)?([.,]\d+)?([eE][+-]?\d+)?")
_ACCOUNTING = re.compile(r"^(?:\((\d[\d.,]*)\)|(\d[\d.,]*)-)$")
_TO_ASCII = {0x2212: "-"} | {code: chr(code - 0xFEE0) for code in range(0xFF0B, 0xFF1A)}
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED_NUMBER = re.compile(
    r"[+-]?[1-9]\d{0,2}(?P<group>[., '\u2019\xa0\u202f])\d{3}((?P=group)\d{3})*"
    r"((?!(?P=group))[.,]\d+)?"
)


class NoHeadingError(InputError):
    """The text is no table of the records that were asked for."""


def csv_records(
    text: IO[str], source: str, limits: SizeLimits, columns: Vocabulary, required: Collection[str]
) -> Iterator[Record]:
    """The rows below the heading row: the first that names one of `required` among its columns."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.max_trace_bytes))
    lines = iter(lambda: text.readline(limits.max_trace_bytes + 1), "")
    top = list(islice(lines, _TITLE_ROWS))
    skipped, delimiter = _find_heading(top, source, columns, required)
    rows = csv.reader(
        chain(top[skipped:], lines), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    place = f"{source} line {skipped + 1}"
    try:
        heading = [cell.strip() for cell in next(rows)]
        paths = _paths(heading, columns, place)
        while True:
            place = f"{source} line {skipped + rows.line_num + 1}"
            if (row := next(rows, None)) is None:
                return
            cells = [cell.strip(" \t\xa0\x1a\ufeff") for cell in row]
            if sum(map(len, cells)) > limits.max_trace_bytes:
                raise limits.trace_too_large(place)
            if any(cells) and cells != heading and cells != ["```"]:
                yield Record(place, _record(paths, cells, place, delimiter, limits))
    except csv.Error as error:
        if "field limit" in str(error):
            raise limits.trace_too_large(place) from None
        fix = 'close each quoted cell, and write a quote inside one as ""'
        raise InputError(Problem(place, None, f"is not valid CSV ({error})", fix)) from None


def _find_heading(
    top: list[str], source: str, columns: Vocabulary, required: Collection[str]
) -> tuple[int, str]:
    for index, line in enumerate(top):
        for delimiter in _DELIMITERS:
            names = {columns.spell(cell.strip().strip('"')) for cell in line.split(delimiter)}
            if len(names - {""}) > 1 and names.intersection(required):
                return index, delimiter
    wanted = next(iter(required))
    cause = f'is neither JSON nor CSV with a heading row that names "{wanted}"'
    raise NoHeadingError(Problem(source, None, cause, "give JSON, JSONL, or CSV with that column"))


def _paths(heading: list[str], columns: Vocabulary, place: str) -> list[list[str]]:
    paths = [[columns.spell(name.split(".")[0]), *name.split(".")[1:]] for name in heading]
    named = [path for path in paths if path != [""]]
    for index, path in enumerate(named):
        for other in named[:index]:
            if all(a == b for a, b in zip(path, other, strict=False)):
                cause = f'overlaps the column "{".".join(other)}"'
                raise InputError(Problem(place, ".".join(path), cause, "keep one of the two"))
    return paths


def _record(
    paths: list[list[str]], cells: list[str], place: str, delimiter: str, limits: SizeLimits
) -> dict[str, Any]:
    if any(cells[len(paths) :]):
        cause = f"has {len(cells)} cells under {len(paths)} headings"
        raise InputError(Problem(place, None, cause, f"quote any cell that holds {delimiter!r}"))
    record: dict[str, Any] = {}
    for path, cell in zip(paths, cells, strict=False):
        if not cell or path == [""]:
            continue
        value: Any = cell
        if len(path) > 1 or path == ["seed"]:
            value = _typed(cell, ".".join(path), place, delimiter, limits)
        parent = record
        for key in path[:-1]:
            parent = parent.setdefault(key, {})
        parent[path[-1]] = value
    if ["response"] in paths[: len(cells)] and record.keys().isdisjoint(("turns", "steps", "sim")):
        record.setdefault("response", "")
    limits.check_depth(place, record)
    return record


def _typed(cell: str, field: str, place: str, delimiter: str, limits: SizeLimits) -> Any:
    if cell.lower() in ("true", "false"):
        return cell.lower() == "true"
    number = _ACCOUNTING.sub(r"-\1\2", cell.translate(_TO_ASCII))
    if len(number) > 40 or not re.match(r"[+-]?[.,]?\d", number):
        return unpacked(cell, field, place, limits)
    # Where commas separate the cells, a point is a decimal point. Elsewhere it may group digits.
    if (mark := _EITHER_WAY.fullmatch(number)) and (mark[1], delimiter) != (".", ","):
        whole, decimal = number.replace(mark[1], ""), number.replace(",", ".")
        cause = f'is "{cell}", which is ambiguous between {whole} and the decimal {decimal}'
        raise InputError(Problem(place, field, cause, f"write {whole} or {decimal}0"))
    if not _PLAIN_NUMBER.fullmatch(number):
        if not (grouped := _GROUPED_NUMBER.fullmatch(number)):
            return cell
        number = number.replace(grouped["group"], "")
    return int(number) if number.lstrip("+-").isdigit() else float(number.replace(",", "."))
