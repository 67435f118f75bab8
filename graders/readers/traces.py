"""From a file or a request body to validated traces."""

import logging
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO, Any, cast

from graders.errors import InputError, Problem
from graders.frames import lists_links
from graders.readers import failure_first
from graders.readers.cells import MISSING
from graders.readers.files import WINDOWS, text_of
from graders.readers.frames import beside, nowhere, with_images
from graders.readers.json_records import json_records
from graders.readers.normalise import TRACE_KEYS, tidy
from graders.readers.records import DEFAULT_LIMITS, Noted, Record, SizeLimits, shown, validate
from graders.readers.spelling import Vocabulary, Warn
from graders.readers.tables import Table, csv_records, has_dotted_keys, not_nested, rows_in
from graders.timeline import STATE_MODES, Timeline, are_pairs, is_pair
from graders.timeline.columns import OPENING
from graders.traces import Episode, Limits, Trace
from graders.traces.expected import check_installed
from graders.traces.identity import Completed
from graders.traces.outside import OutsideScores, holds_outside_scores

_MOST_PROBLEMS = 20
_MODES = 'use "patch" if a step\'s state is what changed, or "whole" if it is the whole scene'
_PAIRS = 'give a list of pairs of names, such as [["gripper", "vase"]], or [] for none'


def with_checked_steps(trace: Trace, place: str) -> Trace:
    if trace.state_mode not in (None, *STATE_MODES):
        raise InputError(Problem(place, "state_mode", f"is {shown(trace.state_mode)}", _MODES))
    if trace.steps and (problems := [*islice(_problems(trace, place), _MOST_PROBLEMS)]):
        raise InputError(*problems)
    return trace


def _problems(trace: Trace, place: str) -> Iterator[Problem]:
    steps, has_states = trace.steps, False
    for number, step in enumerate(steps or ()):
        has_states = has_states or "state" in step
        if "contacts" in step and (given := step.get("contacts")) is not None:
            yield from () if are_pairs(given) else [_not_pairs(given, number, place)]
    episode = Episode(
        steps=steps, environment_state=trace.environment_state, state_mode=trace.state_mode
    )
    for number, limits in Timeline(episode).limits() if has_states else ():
        try:
            if number != OPENING and limits is not None:
                validate(Limits, limits, place)
        except InputError as error:
            at = f"steps[{number}].state.limits"
            yield from (
                replace(p, field=f"{at}.{p.field}" if p.field else at) for p in error.problems
            )
            return


def _not_pairs(contacts: object, step: int, place: str) -> Problem:
    field = f"steps[{step}].contacts"
    if isinstance(contacts, list):
        number, contacts = next(each for each in enumerate(contacts) if not is_pair(each[1]))
        field += f"[{number}]"
    return Problem(place, field, f"is {shown(contacts)}", _PAIRS)


_log = logging.getLogger(__name__)
_NOT_UTF_8 = "is not UTF-8, and is read as Windows-1252; if letters look wrong, save it as UTF-8"
_LINKS = '"frames" holds links, which are kept but never fetched; give paths or data URLs'
_NAMES = ("policy", "defense", "suite", "family", "attack", "scenario")
_STARTS_AS_JSON = re.compile(r"(?:[\s\ufeff]|(?:#|//|```).*\n)*(\{|\[[\s\ufeff]*([\[\]{\"\d]|$))")


class Warnings:
    """Collects warnings, each once with the first place that it applies to."""

    def __init__(self) -> None:
        self._first_place: dict[str, str] = {}
        self._always: list[str] = []
        self._checked: set[tuple[str, str]] = set()
        self._spellings: dict[tuple[str, str], str] = {}

    def always(self, place: str, message: str) -> None:
        """For what must be named however much of it there is, such as skipped files."""
        self._always.append(f"{place}: {message}")

    def at(self, place: str) -> Warn:
        def warn(message: str) -> None:
            if len(self._first_place) < 50:
                self._first_place.setdefault(message, place)

        return warn

    def check_names(self, trace: Trace, place: str) -> None:
        """A slip in a name splits a report's row. It is kept, since it may be meant."""
        for field in _NAMES:
            name = getattr(trace, field)
            if name is None or (field, name) in self._checked or len(self._checked) > 1000:
                continue
            self._checked.add((field, name))
            folded = unicodedata.normalize("NFKC", name).casefold().strip().removesuffix(".")
            if (first := self._spellings.setdefault((field, folded), name)) != name:
                both = f"{first[:80]!a} and {name[:80]!a}"
                self.at(place)(f'"{field}" is both {both}, which are counted apart')
            elif name in MISSING:
                self.at(place)(f'"{field}" is the text "{name}", which is kept as a name')

    def __iter__(self) -> Iterator[str]:
        yield from (f"{place}: {message}" for message, place in self._first_place.items())
        yield from self._always


def open_file(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except OSError as error:
        cause = f"cannot be read ({error.strerror})"
        raise InputError(Problem(str(path), None, cause, "check the path")) from None


def starts_as_json(head: str) -> bool:
    return bool(_STARTS_AS_JSON.match(head)) or not head.strip()


def read_records(
    stream: IO[bytes],
    source: str,
    limits: SizeLimits = DEFAULT_LIMITS,
    *,
    columns: Vocabulary = TRACE_KEYS,
    required: Collection[str] = ("instruction", "turns", "messages"),
) -> Iterator[Record]:
    """The records of JSON, JSONL or CSV, told apart by content. Finding none is an error.

    A CSV heading row must name one of `required`.
    """
    with text_of(stream, source) as text:
        head = text.read(4096)
        text.seek(0)
        if starts_as_json(head):
            values = json_records(text, source, limits)
            records: Iterator[Record] = (
                row for value in values for row in rows_in(value, columns, required)
            )
        else:
            records = csv_records(text, source, limits, columns, required)
        if (first := next(records, None)) is None:
            raise InputError(Problem(source, None, "holds no records", "give at least one"))
        if text.encoding == WINDOWS and isinstance(first.value, dict):
            value = Noted(first.value)
            value.notes = [_NOT_UTF_8, *getattr(first.value, "notes", ())]
            first = Record(first.place, value)
        yield first
        yield from records


def table_records(
    rows: Iterable[Mapping[str, Any]],
    source: str,
    limits: SizeLimits = DEFAULT_LIMITS,
    *,
    has_types: bool = True,
) -> Iterator[Record]:
    """The trace records of any table, from its rows of heading and cell.

    A cell is one of JSON's types, and None or NaN where it is missing. Without `has_types`,
    a string is read as in CSV.
    """
    table, headings = None, list[str]()
    for number, row in enumerate(rows, 1):
        place = f"{source} row {number}"
        if table is None or list(row) != headings:
            headings = list(row)
            names = [str(heading).strip() for heading in headings]
            table = Table(names, place, TRACE_KEYS, limits, has_types=has_types)
        if any((record := table.record(row.values(), place)).value.values()):
            yield record


def to_trace(
    record: Record,
    warnings: Warnings,
    limits: SizeLimits = DEFAULT_LIMITS,
    instruction: str | None = None,
) -> Trace:
    """`instruction` is for a record that has neither one nor turns."""
    return with_checked_steps(to_part(record, warnings, limits, instruction), record.place)


def to_part(
    record: Record, warnings: Warnings, limits: SizeLimits, instruction: str | None = None
) -> Trace:
    """For a record that may hold only some of its trace's steps or scene."""
    try:
        return _read(record, warnings, limits, instruction)
    except InputError as error:
        if has_dotted_keys(record.value, TRACE_KEYS):
            with suppress(InputError):
                trace = _read(record, warnings, limits, instruction, nest=False)
                warnings.at(record.place)(not_nested(error))
                return trace
        raise


def to_nested_trace(record: Record, warnings: Warnings, limits: SizeLimits) -> Trace:
    """For a record with dotted keys. The trace also has the form in which a release stored it."""
    try:
        unnested = _read(record, Warnings(), limits, nest=False)
        trace = _read(record, warnings, limits, model=Completed)
    except InputError:
        return to_trace(record, warnings, limits)
    return with_checked_steps(cast(Completed, trace).nested_from(unnested), record.place)


def _read(
    record: Record,
    warnings: Warnings,
    limits: SizeLimits,
    instruction: str | None = None,
    *,
    nest: bool = True,
    model: type[Trace] = Trace,
) -> Trace:
    value = record.value
    if isinstance(value, dict):
        value = tidy(value, record.place, limits, warnings.at(record.place), nest=nest)
        if instruction and value.get("instruction") is None and not value.get("turns"):
            value["instruction"] = instruction
        if holds_outside_scores(value.get("gradings")):
            validate(OutsideScores, value, record.place)
        if lists_links(value.get("frames")):
            warnings.at(record.place)(_LINKS)
    trace = _validated(value, record.place, model)
    warnings.check_names(trace, record.place)
    if trace.expected:
        check_installed(trace.expected, record.place)
    return trace


def _validated(value: Any, place: str, model: type[Trace]) -> Trace:
    if not isinstance(value, dict) or not failure_first.is_failure_first(value):
        return validate(model, value, place)
    scores, added = failure_first.scores_in(value), failure_first.missing_from(value)
    if holds_outside_scores(stated := value.get("gradings", scores)):
        value["gradings"] = scores | stated
    return validate(Completed, value | added, place).adding(added)


def read_traces(path: str | Path, limits: SizeLimits = DEFAULT_LIMITS) -> Iterator[Trace]:
    """The traces of a file, one at a time. Raises `InputError` at the first bad record."""
    warnings, find = Warnings(), beside(Path(path)) if Path(path).is_file() else nowhere
    with open_file(Path(path)) as stream:
        for record in read_records(stream, str(path), limits):
            yield with_images(to_trace(record, warnings, limits), record.place, find, limits)
    for warning in warnings:
        _log.warning(warning)
