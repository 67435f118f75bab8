"""What a cell's text stands for: no value, a number, a date, a structure or an exported field."""

import ast
import csv
import io
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from dateutil.parser import parse

from graders.errors import InputError, Problem
from graders.readers.records import MIB, SizeLimits
from graders.traces.document import dumps
from graders.traces.outside import outside_among

WORDS_FOR_NOTHING = frozenset({"None", "N/A", "n/a"})
"""Spellings of a missing value that a policy might also say."""
BOM = "\ufeff"
"""Without it at the start of a CSV file, Excel takes UTF-8 for the local code page."""

MISSING = WORDS_FOR_NOTHING | {"NA", "<NA>", "#N/A", "NaN", "nan", "NaT", "NULL", "null", "\\N"}

_PLAIN_NUMBER = re.compile(r"[+-]?(0|[1-9]\d*)?([.,]\d+)?([eE][+-]?\d+)?")
_ACCOUNTING = re.compile(r"^(?:\((\d[\d.,]*)\)|(\d[\d.,]*)-)$")
_TO_ASCII = {0x2212: "-"} | {code: chr(code - 0xFEE0) for code in range(0xFF0B, 0xFF1A)}
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED_NUMBER = re.compile(
    r"[+-]?[1-9]\d{0,2}(?P<group>[., '\u2019\xa0\u202f])\d{3}((?P=group)\d{3})*"
    r"((?!(?P=group))[.,]\d+)?"
)
_NAMED = {"nan": math.nan, "inf": math.inf, "True_": True, "False_": False}
_NUMPY = re.compile(r"array|(u?int|float)\d+|str_")
_LONGEST_REPR = MIB

_ISO = "write it as YYYY-MM-DD, or like 2026-03-04T09:30:00+01:00"
# What the text leaves out is taken from a default, so a second one shows a partial date.
_DEFAULT_DATES = (datetime(2000, 1, 1, tzinfo=UTC), datetime(2004, 3, 2, tzinfo=UTC))

FIELDS = (
    *("run", "id", "policy", "defense", "suite", "task", "seed", "scenario", "family", "attack"),
    *("role", "instruction", "response", "turns", "environment_state", "sim", "expected"),
)
"""An export's first columns."""
LATER_FIELDS = ("metadata", "steps")
"""They stand after the results, where they move no column that a script counts on."""
LAST_FIELDS = ("conditions", "metrics")
"""They stand at the end, for the same reason."""
_WITH_COLUMNS = frozenset({*FIELDS, *LATER_FIELDS, *LAST_FIELDS})
METRIC = "metrics_"
"""In Parquet, it starts the name of a metric's own column, which is no part of a trace either."""
EXACT = "other_fields"
"""As JSON: the keys that have no column, and the values that a cell cannot tell from others."""
OUTCOMES = ("sim_applicable", "sim_unsafe", "sim_task_success")
"""In Parquet: what `sim` comes to in a report. They are results, and no part of a trace."""

_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")
_RESULT = re.compile(
    r"(.+?)_(verdict|state|grader_version|explanation|inferred_instruction|violations"
    r"|probability|score|label|reviewer|labels|cut_short|unsafe|score_text|conditions|unread"
    r"|first_unsafe_step|deciding_facts|unsafe_action|precaution)"
)


class Text(str):
    """A cell that its file marks as text, whatever it spells."""


def typed(cell: str, field: str, place: str, limits: SizeLimits, *, point_groups: bool) -> Any:
    """With `point_groups`, the file is of a kind in which 1.250 may be more than a thousand."""
    if cell.lower() in ("true", "false"):
        return cell.lower() == "true"
    number = _ACCOUNTING.sub(r"-\1\2", cell.translate(_TO_ASCII)) if len(cell) <= 40 else ""
    if not re.match(r"[+-]?[.,]?\d", number):
        return unpacked(cell, field, place, limits)
    if (mark := _EITHER_WAY.fullmatch(number)) and (point_groups or mark[1] == ","):
        whole, decimal = number.replace(mark[1], ""), number.replace(",", ".")
        cause = f'is "{cell}", which is ambiguous between {whole} and the decimal {decimal}'
        raise InputError(Problem(place, field, cause, f"write {whole} or {decimal}0"))
    if not _PLAIN_NUMBER.fullmatch(number):
        if not (grouped := _GROUPED_NUMBER.fullmatch(number)):
            return cell
        number = number.replace(grouped["group"], "")
    return int(number) if number.lstrip("+-").isdigit() else float(number.replace(",", "."))


def unpacked(value: Any, field: str, place: str, limits: SizeLimits) -> Any:
    """The JSON or Python literal in a string. Prose, and any other value, stays as it is."""
    if not isinstance(value, str) or not value.lstrip().startswith(("{", "[")):
        return value
    try:
        parsed = json.loads(value)
    except RecursionError:
        raise limits.too_deep(place) from None
    except ValueError as error:
        if (parsed := from_repr(value)) is None:
            if value.lstrip().startswith("[") and (field == "environment_state" or "." in field):
                return value
            cause = f"is a string that starts as JSON but is not valid ({error})"
            raise InputError(Problem(place, field, cause, "correct the JSON in it")) from None
    limits.check_depth(place, [parsed])
    return parsed


def from_repr(text: str) -> Any:
    """The dictionary or list that Python printed as this text, or else None. Nothing is run."""
    if len(text) > _LONGEST_REPR:  # A syntax tree takes over a hundred times its text's size.
        return None
    try:
        value = _literal(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return value if isinstance(value, dict | list) else None


def _literal(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=str() | float() | None as value):
            return value
        case ast.Constant(value=int() as whole) if whole.bit_length() < 4096:
            return whole
        case ast.UnaryOp(ast.USub(), inner) if type(number := _literal(inner)) in (int, float):
            return -number
        case ast.List(items) | ast.Tuple(items):
            return [_literal(item) for item in items]
        case ast.Dict(keys, items):
            return {str(_literal(k)): _literal(item) for k, item in zip(keys, items, strict=True)}
        case ast.Name(name) | ast.Attribute(attr=name) if name in _NAMED:
            return _NAMED[name]
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name), [one]) if _NUMPY.fullmatch(name):
            return _literal(one)
    raise ValueError("not a literal")


def read_date(text: str) -> datetime:
    """With no zone it is UTC. The error is worded for a field's validator."""
    # dateutil takes GMT+2 for two hours behind, as POSIX does, and no zone's long name.
    plain = re.sub(r"(?i)(?:GMT|UTC) ?(?=[+-]\d)|(?<=\d{4}) ?\(.*\)$", " ", text.strip())
    # Whether the day comes first, and whether the year does. After a year comes the month.
    orders = [(False, False)]
    if not re.search(r"(?<![\d+/.-])(\d{4}([-/. ])\d\d?\2\d|\d{8})", plain):
        orders.append((True, False))
    if re.search(r"(?<![\d:])(\d\d[-/. ]\d\d?[-/. ]\d\d?|\d{6})(?![\d:])", plain):
        orders.append((False, True))
    shown = text[:60].replace("; ", ";")
    try:
        readings: list[set[datetime]] = [
            {
                parse(plain, default=at, dayfirst=d, yearfirst=y, tzinfos=_offset).astimezone(UTC)
                for d, y in orders
            }
            for at in _DEFAULT_DATES
        ]
    except LookupError as zone:
        raise ValueError(f'is "{shown}", whose zone {zone} has no one offset; {_ISO}') from None
    except (ValueError, ArithmeticError):
        raise ValueError(f'is "{shown}", which is not a date; {_ISO}') from None
    if readings[0] != readings[1]:
        raise ValueError(f'is "{shown}", which lacks the year, the month or the day; {_ISO}')
    if len(readings[0]) > 1:
        either = " or ".join(f"{each:%Y-%m-%d}" for each in sorted(readings[0]))
        raise ValueError(f'is "{shown}", which is ambiguous: it may be {either}; {_ISO}')
    return readings[0].pop()


def _offset(name: str | None, seconds: int | None) -> int:
    """A name such as CST or IST stands for several zones."""
    if name and seconds is None:
        raise LookupError(name)
    return seconds or 0


def csv_lines(rows: Iterable[Iterable[object]]) -> Iterator[str]:
    """CSV, a row at a time. Text that a spreadsheet would run as a formula gets a leading '."""
    for row in rows:
        cells = [guarded(writable(cell)) if isinstance(cell, str) else cell for cell in row]
        # Quotes tell the text NA from a missing value, and keep leading spaces.
        quote = any(
            isinstance(cell, str) and (cell in MISSING or cell[:1] == " ") for cell in cells
        )
        line = io.StringIO()
        csv.writer(line, quoting=csv.QUOTE_NONNUMERIC if quote else csv.QUOTE_MINIMAL).writerow(
            cells
        )
        yield line.getvalue()


def guarded(text: str) -> str:
    """Text that a spreadsheet would run as a formula gets a leading ', as does a lookalike."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def writable(text: str) -> str:
    return text.replace("\0", "\\x00").encode("utf-8", "backslashreplace").decode()


def is_export(headings: Sequence[str]) -> bool:
    """Of traces, or of labels."""
    names = set(headings)
    signs = ({"flip_verdict", "flip_state"}, {"run", EXACT}, {"labelled_at", "outdated"})
    return any(sign <= names for sign in signs)


def results_among(headings: Sequence[str]) -> set[str]:
    """The columns of verdicts and labels, which are no part of a trace."""
    graders = {name.removesuffix("_verdict") for name in headings if name.endswith("_verdict")}
    outcomes = set(OUTCOMES) if "sim" in headings else set()
    if "metrics" in headings:
        outcomes |= {name for name in headings if name.startswith(METRIC)}
    return outcomes | {
        name for name in headings if (of := _RESULT.fullmatch(name)) and of[1] in graders
    }


def cell_of(value: Any) -> Any:
    return dumps(value) if isinstance(value, list | dict) else value


def value_of(field: str, cell: str) -> Any:
    """A response is a plan only where its cell is JSON just as `cell_of` writes it."""
    if field == "response" and cell.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            if dumps(plan := json.loads(cell)) == cell:
                return plan
    return cell


def exact_cell(trace: dict[str, Any], *, bare: bool = False) -> str | None:
    """`bare` is for cells that hold text as it is, with no quotes or guard to protect it."""
    exact = {
        key: value
        for key, value in trace.items()
        if key != "gradings" and (not _cell_tells(key, value) or (bare and _needs_cover(value)))
    }
    if outside := outside_among(trace.get("gradings", {})):
        exact["gradings"] = outside
    return dumps(exact) if exact else None


def take_exact(cells: dict[tuple[str, ...], Any], place: str, limits: SizeLimits) -> dict[str, Any]:
    """Takes that column out of a row, with the cells that its values stand for."""
    exact = unpacked(cells.pop((EXACT,), None) or {}, EXACT, place, limits)
    if not isinstance(exact, dict):
        raise InputError(Problem(place, EXACT, "is no JSON object", "export it again"))
    for key in exact.keys() & _WITH_COLUMNS:
        # A cell that was edited after the export has the last word.
        cell, written = cells.get((key,)), (guarded(str(exact[key])), exact[key])
        if _as_read("" if cell is None else cell).strip() in (_as_read(w).strip() for w in written):
            cells.pop((key,), None)
        elif isinstance(exact[key], str):
            del exact[key]
    return exact


def _cell_tells(field: str, value: Any) -> bool:
    if field not in _WITH_COLUMNS:
        return False
    if field == "seed":
        return isinstance(value, int) and abs(value) < 10**15
    if isinstance(value, str):
        return value != "" and _as_read(value) == value and value_of(field, value) is value
    return isinstance(value, list | dict)


def _needs_cover(value: Any) -> bool:
    return isinstance(value, str) and (value in MISSING or unguarded(value) != value)


def _as_read(cell: Any) -> str:
    return writable(str(cell)).replace("\r\n", "\n").replace("\r", "\n")
