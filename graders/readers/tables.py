"""From tables to records: CSV as spreadsheets, pandas and R save it, and their JSON layouts."""

import csv
import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import IO, Any

from graders.errors import InputError, Problem
from graders.readers import cells as exported
from graders.readers.cells import MISSING, WORDS_FOR_NOTHING, Text, from_repr, typed, unpacked
from graders.readers.records import Noted, Record, SizeLimits
from graders.readers.spelling import Vocabulary, Warn
from graders.traces.turns import CALL_FIELDS, names

STRUCTURED = (
    "environment_state",
    "steps",
    "turns",
    "messages",
    "sim",
    "expected",
    "metadata",
    "conditions",
    "metrics",
)

_NESTING = frozenset({*STRUCTURED, *CALL_FIELDS, "response", "input"})
_LISTS = names("steps turns messages tool_calls position motion force joints keep_out min max")
_NEVER_TEXT = names("seed role steps turns messages sim expected metadata conditions metrics")
_NEVER_LISTS = names("id instruction scenario verdict")
_COUNTED = ("task", "scenario")
_ROW_NUMBERS = re.compile(r"|Unnamed: \d+(\.\d+)?|\.\.\.\d+|__index_level_\d+__")
_INDEX = re.compile(r"\[(\d+)\]")
_DELIMITERS = ",;\t|"
TITLE_ROWS = 50
PADDING = " \t\xa0\x1a\ufeff"
_RULE = re.compile(r"```|[-:| ]*---[-:| ]*")


class NoHeadingError(InputError):
    """The text is no table of the records that were asked for."""


class _Branch(dict[str, Any]):
    """Made from headings, unlike a dictionary that a cell held."""


class Table:
    """Reads rows under their headings. A dotted heading makes a nested key."""

    def __init__(
        self,
        headings: Sequence[str],
        place: str,
        columns: Vocabulary,
        limits: SizeLimits,
        *,
        has_types: bool,
        point_groups: bool = False,
    ) -> None:
        """Without `has_types`, a string may spell a number, a structure or a missing value."""
        self._limits, self._has_types, self._point_groups = limits, has_types, point_groups
        self.is_export = exported.is_export(headings)
        self._paths: list[tuple[str, ...]] = []
        seen: set[tuple[str, ...]] = set()
        results = exported.results_among(headings) if self.is_export else ()
        for heading in headings:
            is_left_out = heading in results or _ROW_NUMBERS.fullmatch(heading)
            path = () if is_left_out else path_of(heading, columns)
            if len(path) > limits.max_json_depth:
                raise limits.too_deep(place)
            if path and path in seen:
                raise _overlap(path, path, place)
            seen.add(path)
            self._paths.append(path)

    def record(self, cells: Iterable[Any], place: str, notes: Iterable[str] = ()) -> Record:
        """A missing cell is None or NaN."""
        tree, notes = _Branch(), list(notes)
        given = dict(zip(self._paths, cells, strict=False))
        given.pop((), None)
        exact = exported.take_exact(given, place, self._limits) if self.is_export else {}
        for path, cell in given.items():
            if not self._has_types and type(cell) is str:
                cell = self._read(path, cell, place, notes, bool(given.get(("turns",))))
            cell = str(cell) if isinstance(cell, Text) else None if _is_nan(cell) else cell
            _put(tree, path, cell, place)
        record = Noted({k: v for k, each in tree.items() if (v := _grown(k, each)) is not None})
        record.notes = notes
        record |= exact
        if "response" in tree:
            record.setdefault("response", None)
        self._limits.check_depth(place, record)
        return Record(place, record)

    def _read(
        self, path: tuple[str, ...], cell: str, place: str, notes: list[str], has_turns: bool
    ) -> Any:
        field = ".".join(path)
        if not cell:
            return None
        if cell in MISSING:
            is_said = not has_turns and (
                field == "instruction" or (field == "response" and cell in WORDS_FOR_NOTHING)
            )
            read = "text; empty the cell for none" if is_said else "no value; quote it for text"
            notes.append(f'{cell} under "{path[0]}" is read as {read}')
            return cell if is_said else None
        if cell.startswith("'") and (bare := exported.unguarded(cell)) != cell:
            if self.is_export:
                cell = bare
            else:
                notes.append(f'"{path[0]}" keeps its leading \'; delete it if it guards a formula')
        if len(path) > 1 or field == "seed":
            return typed(cell, field, place, self._limits, point_groups=self._point_groups)
        if self.is_export:
            return exported.value_of(field, cell)
        if field in _COUNTED and re.fullmatch(r"\d+\.0", cell):
            return cell.removesuffix(".0")
        if field == "response" and cell.startswith(("{'", "['", "[{'")):
            return plan if repr(plan := from_repr(cell)) == cell else cell
        return unpacked(cell, field, place, self._limits) if field in CALL_FIELDS else cell


def path_of(heading: str, columns: Vocabulary) -> tuple[str, ...]:
    head, *rest = _INDEX.sub(r".\1", heading).split(".")
    if columns.spell(head) not in _NESTING:
        head, *rest = heading.split(".")
    return (columns.spell(head), *rest)


def fields_of(
    record: Record, columns: Vocabulary, limits: SizeLimits, warn: Warn, *, nest: bool = True
) -> Any:
    """A copy in our spelling, without what a table adds: flattened keys, NaN, 3.0 for 3."""
    place, value = record
    if not isinstance(value, dict):
        return value
    if isinstance(value, Noted):
        for note in value.notes:
            warn(note)
    if nest and has_dotted_keys(value, columns):
        try:
            table = Table(list(value), place, columns, limits, has_types=True)
            value = table.record(value.values(), place).value
        except InputError as error:
            warn(not_nested(error))
    fields = dict(columns.keys(value, warn))
    for key, cell in list(fields.items()):
        if type(cell) is float:
            if math.isnan(cell) and key in columns.names:
                del fields[key]
            elif cell.is_integer() and key in ("id", *_COUNTED):
                fields[key] = int(cell)
        elif key in _NEVER_TEXT and key in columns.names and is_missing(cell):
            del fields[key]
    return fields


def has_dotted_keys(value: Any, columns: Vocabulary) -> bool:
    """Only JSON has any, since a table's have been nested."""
    own = value.keys() - columns.names if isinstance(value, dict) else ()
    return any(_is_flattened(key, columns) for key in own)


def not_nested(error: InputError) -> str:
    """JSON may hold any key of its own, so one that cannot be nested is no error."""
    return str(replace(error.problems[0], record="dotted keys are kept but not read"))


def is_missing(cell: Any) -> bool:
    """For a field that holds no free text."""
    return cell is None or _is_nan(cell) or (type(cell) is str and cell in MISSING)


def _is_nan(cell: Any) -> bool:
    return isinstance(cell, float) and math.isnan(cell)


def _is_flattened(key: str, columns: Vocabulary) -> bool:
    return (
        ("." in key or "[" in key)
        and len(path := path_of(key, columns)) > 1
        and (path[0] in _NESTING)
    )


def _put(tree: _Branch, path: tuple[str, ...], cell: Any, place: str) -> None:
    """Ragged rows give a key both a column of its own and columns below it. A row fills one."""
    for depth, key in enumerate(path[:-1], 1):
        if (below := tree.get(key)) is None or below == {}:
            below = tree[key] = _Branch()
        elif not isinstance(below, _Branch):
            if cell is None:
                return
            raise _overlap(path, path[:depth], place)
        tree = below
    held = tree.get(path[-1])
    if cell is None or (cell == {} and held):
        tree.setdefault(path[-1], None)
    elif _grown(path[-1], held) is None:
        tree[path[-1]] = cell
    else:
        raise _overlap(path, (*path, next(iter(held or ()), "")), place)


def _grown(name: str, node: Any) -> Any:
    """A branch as a dictionary, as a list where its keys count up, or None where it is empty."""
    if not isinstance(node, _Branch):
        return node
    items = {key: _grown(key, below) for key, below in node.items()}
    first = 1 if name in _LISTS and "0" not in items else 0
    counted = [str(index) for index in range(first, first + len(items))]
    if items.keys() != set(counted):
        return {key: item for key, item in items.items() if item is not None} or None
    listed = [items[key] for key in counted]
    while listed and listed[-1] is None:
        listed.pop()
    return [{} if item is None and name == "steps" else item for item in listed] or None


def _overlap(path: tuple[str, ...], other: tuple[str, ...], place: str) -> InputError:
    cause = f'overlaps the column "{".".join(other)}"'
    return InputError(Problem(place, ".".join(path), cause, "keep one of the two"))


def csv_records(
    text: IO[str], source: str, limits: SizeLimits, columns: Vocabulary, required: Collection[str]
) -> Iterator[Record]:
    """The rows below the heading row: the first that names one of `required` among its columns."""
    rows = _Rows(text, source, limits, columns, required)
    delimiter, headings = rows.delimiter, [cell.strip() for cell in next(rows)]
    quotes_text = rows.raw.lstrip().startswith('"')
    # Where commas separate the cells, a point is a decimal point. Elsewhere it may group digits.
    table = Table(
        headings, rows.place, columns, limits, has_types=False, point_groups=delimiter != ","
    )
    width = len(headings) - next(n for n, heading in enumerate(reversed(headings)) if heading)
    has_row_names: bool | None = None
    short_rows, cut = 0, None
    for row in rows:
        cells: list[Any] = row if table.is_export else [cell.strip(PADDING) for cell in row]
        if not rows.raw.strip(f'{PADDING}{delimiter}"\n') or cells == headings:
            continue
        if _RULE.fullmatch(rows.raw.strip()):
            continue
        if not MISSING.isdisjoint(cells):
            cells = _by_quoting(cells, rows, quotes_text, table)
        if has_row_names is None:  # R's write.table gives them no heading.
            has_row_names = quotes_text and len(cells) == len(headings) + 1 and cells[-1] != ""
        cells = cells[has_row_names:]
        count = f"has {len(cells)} cells under {len(headings)} headings"
        if any(cells[len(headings) :]):
            fix = f"quote any cell that holds {delimiter!r}"
            raise InputError(Problem(rows.place, None, count, fix))
        notes, cut = [], None
        if len(cells) < width:
            short_rows += 1
            fix = "write or copy it again in full, or add the empty cells"
            cut = InputError(Problem(rows.place, None, f"is cut short: it {count}", fix))
            if not rows.raw.endswith("\n"):
                raise cut
            notes.append("has fewer cells than headings; the last ones are read as empty")
        elif not rows.raw.endswith(("\n", '"')):
            notes.append("ends the file without a line end; check that it is not cut short")
        yield table.record(cells, rows.place, notes)
    # Some writers leave out every row's empty last cells. Where only the last row is short, no.
    if cut and short_rows == 1:
        raise cut


def _by_quoting(cells: list[str], rows: "_Rows", quotes_text: bool, table: Table) -> list[Any]:
    """A quoted NA is text. Where a file quotes all its text, as R does, a bare NA is no value."""
    mark = re.escape(rows.delimiter)
    found = re.finditer(rf' *(")?(?(1)(?:[^"]|"")*+"|[^{mark}]*){mark}?', rows.raw)
    quoted = [bool(cell[1]) for cell in islice(found, len(cells))]
    # Quotes around every cell say nothing, unless the writer would have left a number bare.
    if all(quoted) and not table.is_export and any(re.fullmatch(r"[\d.]*", c) for c in cells[1:]):
        return cells
    return [
        cell if cell not in MISSING else Text(cell) if in_quotes else None if quotes_text else cell
        for cell, in_quotes in zip(cells, quoted, strict=False)
    ]


class _Rows:
    """The heading row and those below it, each with its place and the text that it came from."""

    def __init__(
        self,
        text: IO[str],
        source: str,
        limits: SizeLimits,
        columns: Vocabulary,
        required: Collection[str],
    ) -> None:
        self._source, self._limits = source, limits
        # A quote is written twice, so a row within the limit takes up to twice as much text.
        self._most = 2 * limits.max_trace_bytes
        csv.field_size_limit(max(csv.field_size_limit(), self._most))
        lines = iter(lambda: text.readline(self._most + 1), "")
        for skipped, line in enumerate(islice(lines, TITLE_ROWS)):
            if delimiter := _delimiter_of(line, columns, required):
                self._skipped, self.delimiter = skipped, delimiter
                break
        else:
            wanted = next(iter(required))
            cause = f'is neither JSON nor CSV with a heading row that names "{wanted}"'
            fix = "give JSON, JSONL, or CSV with that column"
            raise NoHeadingError(Problem(source, None, cause, fix))
        self._lines: list[str] = []
        self._size, self.place, self.raw = 0, source, ""
        self._reader = csv.reader(
            self._fed(chain([line], lines)), delimiter=delimiter, skipinitialspace=True, strict=True
        )

    def __iter__(self) -> "_Rows":
        return self

    def __next__(self) -> list[str]:
        self.place = f"{self._source} line {self._skipped + self._reader.line_num + 1}"
        self._lines, self._size = [], 0
        try:
            row = next(self._reader)
        except csv.Error as error:
            cause = f"is not valid CSV ({error})"
            if "end of data" in cause:
                cause = "is cut short: the quoted cell that starts here never ends"
            fix = 'close each quoted cell, and write a quote inside one as ""'
            raise InputError(Problem(self.place, None, cause, fix)) from None
        if sum(map(len, row)) > self._limits.max_trace_bytes:
            raise self._limits.trace_too_large(self.place)
        self.raw = "".join(self._lines)
        return row

    def _fed(self, lines: Iterator[str]) -> Iterator[str]:
        # R and Spark write a quote in a cell as \". What this matches is never standard CSV.
        mark = re.escape(self.delimiter)
        escaped = re.compile(rf'(?:^|{mark})"(?!")[^"]*+(?<=\\)"[^"\n{mark}]')
        uses_backslash = False
        for line in lines:
            self._size += len(line)
            if self._size > self._most:
                raise self._limits.trace_too_large(self.place)
            if '\\"' in line and (uses_backslash or (not self._lines and escaped.search(line))):
                uses_backslash, line = True, line.replace('\\"', '""')
            self._lines.append(line)
            yield line


def _delimiter_of(line: str, columns: Vocabulary, required: Collection[str]) -> str | None:
    """None unless this is the heading row. R's write.table puts spaces between quoted cells."""
    for delimiter in _DELIMITERS + " " * ('" "' in line):
        names = {cell.strip().strip('"') for cell in line.split(delimiter)} - {""}
        if len(names) > 1 and any(path_of(name, columns)[0] in required for name in names):
            return delimiter
    return None


def rows_in(record: Record, columns: Vocabulary, required: Collection[str]) -> Iterator[Record]:
    """The table's rows, or the record itself if it is no table."""
    place, value = record
    if not isinstance(value, dict) or not all(type(v) in (dict, list) for v in value.values()):
        yield record
        return

    def is_row(keys: Any) -> bool:
        return isinstance(keys, dict) and any(path_of(k, columns)[0] in required for k in keys)

    parts = list(value.values())
    rows: Iterable[tuple[Any, Any]]
    if not is_row(value) and isinstance(data := value.get("data"), list) and "columns" in value:
        rows = _split(value, data, place)
    elif not is_row(value) and parts and all(map(is_row, parts)):
        rows = list(value.items())
    elif not is_row(value) and len(lists := [p for p in parts if p and type(p) is list]) == 1:
        rows = map(_without_index, lists[0]) if is_row(lists[0][0]) else []
    elif len(parts) > 1 and is_row(value) and all(type(part) is dict for part in parts):
        index = dict.fromkeys(label for part in parts for label in part)
        rows = [(label, {}) for label in index]
        by_label = dict(rows)
        for name, part in value.items():
            for label, cell in part.items():
                by_label[label][name] = cell
    elif any(type(v) is list and columns.spell(k) in _NEVER_LISTS for k, v in value.items()):
        if all(type(part) is list and len(part) == len(parts[0]) for part in parts):
            rows = [(0, dict(zip(value, row, strict=True))) for row in zip(*parts, strict=True)]
        else:
            yield Record(place, {k: _unboxed(part) for k, part in value.items() if part != {}})
            return
    else:
        rows = []
    if not rows:
        yield record
    for number, (label, row) in enumerate(rows, 1):
        # An index of names is the column that `set_index` took out of the table.
        is_name = isinstance(label, str) and not label.isdigit() and isinstance(row, dict)
        if is_name and "id" not in map(columns.spell, row):
            row = {"id": label, **row}
        yield Record(f"{place}, row {number}", row)


def _split(table: dict[str, Any], data: list[Any], place: str) -> list[tuple[Any, Any]]:
    names, index = list(map(str, table["columns"])), list(table.get("index") or range(len(data)))
    if len(index) != len(data) or any(type(r) is not list or len(r) != len(names) for r in data):
        cause = 'does not match "columns" and "index"'
        raise InputError(Problem(place, "data", cause, "write the table again"))
    return [(at, dict(zip(names, row, strict=True))) for at, row in zip(index, data, strict=True)]


def _without_index(row: Any) -> tuple[Any, Any]:
    return row.pop("index", 0) if isinstance(row, dict) else 0, row


def _unboxed(value: Any) -> Any:
    """R has no scalars, so jsonlite writes each as a list of one."""
    if isinstance(value, dict):
        return {key: _unboxed(item) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    is_box = len(value) == 1 and not isinstance(value[0], dict | list)
    return value[0] if is_box else [_unboxed(item) for item in value]
