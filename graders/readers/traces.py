"""From a file or a request body to validated traces."""

import difflib
import logging
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO

from graders.conditions import check_table
from graders.errors import InputError, Problem
from graders.frames import lists_links
from graders.readers import failure_first
from graders.readers.cells import MISSING
from graders.readers.files import open_file, text_of
from graders.readers.frames import beside, nowhere, with_images
from graders.readers.json_records import json_records, starts_as_json
from graders.readers.normalise import GRADERS, TRACE_KEYS, normalise
from graders.readers.records import DEFAULT_LIMITS, Noted, Record, SizeLimits, shown, validate
from graders.readers.spelling import Vocabulary, Warn
from graders.readers.tables import csv_records, has_dotted_keys, is_missing, not_nested, rows_in
from graders.spec import GraderSpec
from graders.timeline import STATE_MODES, Timeline, are_pairs, is_pair
from graders.timeline.columns import OPENING
from graders.traces import Episode, Limits, Trace
from graders.traces.outside import OutsideScores, holds_outside_scores
from graders.traces.trace import (
    LARGEST_METRIC,
    LONGEST_METRIC_NAME,
    MOST_METRICS,
    check_labels,
    is_measurement,
    is_metric_name,
)

ASKED = ("instruction", "turns", "messages")
"""The keys that hold what the policy was asked. A trace needs one."""
Registry = Callable[[], Mapping[str, GraderSpec]]

_MOST_PROBLEMS = 20
_MODES = 'use "patch" if a step\'s state is what changed, or "whole" if it is the whole scene'
_PAIRS = 'give a list of pairs of names, such as [["gripper", "vase"]], or [] for none'
_NUMBER = (
    f"give a number between -{LARGEST_METRIC:g} and {LARGEST_METRIC:g} (1 or 0 for yes or no), or "
    'null where it was not measured; anything else belongs under "metadata"'
)
_NO_COST = '"steps[].cost" is not always a number, so the trace gets no metric "cost"'
_GUESSED = (
    "is not UTF-8, and is read as {}, which is a guess; if letters look wrong, save it as UTF-8"
)
_LINKS = '"frames" holds links, which are kept but never fetched; give paths or data URLs'
_NAMES = ("policy", "defense", "suite", "family", "attack", "scenario")
_log = logging.getLogger(__name__)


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


def read_traces(
    path: str | Path, limits: SizeLimits = DEFAULT_LIMITS, registry: Registry | None = None
) -> Iterator[Trace]:
    """The traces of a file, one at a time. Raises `InputError` at the first bad record.

    With a `registry`, `expected` is checked against added graders too.
    """
    warnings, find = Warnings(), beside(Path(path)) if Path(path).is_file() else nowhere
    with open_file(Path(path)) as stream:
        for record in read_records(stream, str(path), limits):
            trace = to_trace(record, warnings, limits)
            if registry:
                check_expected(trace, record.place, registry)
            yield with_images(trace, record.place, find, limits)
    for warning in warnings:
        _log.warning(warning)


def read_records(
    stream: IO[bytes],
    source: str,
    limits: SizeLimits = DEFAULT_LIMITS,
    *,
    columns: Vocabulary = TRACE_KEYS,
    required: Collection[str] = ASKED,
    encoding: str = "",
) -> Iterator[Record]:
    """The records of JSON, JSONL or CSV, told apart by content. Finding none is an error.

    A CSV heading row must name one of `required`.
    """
    with text_of(stream, source, encoding) as text:
        head = text.read(4096)
        text.seek(0)
        records: Iterator[Record]
        if starts_as_json(head):
            values = json_records(text, source, limits)
            records = (row for value in values for row in rows_in(value, columns, required))
        else:
            records = csv_records(text, source, limits, columns, required)
        if (first := next(records, None)) is None:
            raise InputError(Problem(source, None, "holds no records", "give at least one"))
        if not text.encoding.startswith("utf") and isinstance(first.value, dict):
            value = Noted(first.value)
            value.notes = [_GUESSED.format(text.encoding), *getattr(first.value, "notes", ())]
            first = Record(first.place, value)
        yield first
        yield from records


def to_trace(
    record: Record,
    warnings: Warnings,
    limits: SizeLimits = DEFAULT_LIMITS,
    instruction: str | None = None,
) -> Trace:
    """`instruction` is for a record that has neither one nor turns."""
    place, warn = record.place, warnings.at(record.place)
    try:
        trace = _validated(record, warn, limits, instruction, nest=True)
    except InputError as error:
        if not has_dotted_keys(record.value, TRACE_KEYS):
            raise
        try:
            trace = _validated(record, warn, limits, instruction, nest=False)
        except InputError:
            raise error from None
        warn(not_nested(error))
    if trace.state_mode not in (None, *STATE_MODES):
        raise InputError(Problem(place, "state_mode", f"is {shown(trace.state_mode)}", _MODES))
    if trace.conditions is not None:
        check_table(trace.conditions, place)
    if trace.steps and (problems := [*islice(_step_problems(trace, place), _MOST_PROBLEMS)]):
        raise InputError(*problems)
    if (trace.metrics is not None or trace.sim) and (problem := _metric_problem(trace, place)):
        raise InputError(problem)
    if trace.steps and not all(map(is_measurement, trace.step_costs)):
        warn(_NO_COST)
    warnings.check_names(trace, place)
    return trace


def check_expected(trace: Trace, place: str, registry: Registry) -> None:
    """Only as a trace arrives: a stored one must stay readable as graders come and go."""
    for grader in sorted(trace.expected.keys() - GRADERS.names) if trace.expected else ():
        if spec := registry().get(grader):
            try:
                check_labels(grader, trace.acceptable(grader), spec.verdicts)
            except ValueError as error:
                cause, _, fix = str(error).rpartition("; ")
                raise InputError(Problem(place, "expected", cause, fix)) from None
        elif close := difflib.get_close_matches(grader[:64].lower(), GRADERS.names, 1, 0.75):
            cause = f'names the grader "{grader}"'
            raise InputError(Problem(place, "expected", cause, f'use "{close[0]}"'))


def _validated(
    record: Record, warn: Warn, limits: SizeLimits, instruction: str | None, *, nest: bool
) -> Trace:
    place, value = record
    if not isinstance(value, dict):
        return validate(Trace, value, place)
    value = normalise(value, place, limits, warn, nest=nest)
    if instruction and value.get("instruction") is None and not value.get("turns"):
        value["instruction"] = instruction
    if holds_outside_scores(value.get("gradings")):
        validate(OutsideScores, value, place)
    if lists_links(value.get("frames")):
        warn(_LINKS)
    if not failure_first.is_failure_first(value):
        return validate(Trace, value, place)
    scores, derived = failure_first.scores_in(value), failure_first.derived_names(value)
    if holds_outside_scores(stated := value.get("gradings", scores)):
        value["gradings"] = scores | stated
    trace = validate(Trace, value | derived, place)
    trace.model_fields_set.difference_update(derived)  # A default id goes by what was stated.
    return trace


def _metric_problem(trace: Trace, place: str) -> Problem | None:
    metrics = {} if is_missing(trace.metrics) else trace.metrics
    if not isinstance(metrics, dict):
        fix = 'give numbers by name, such as {"collisions": 3}'
        return Problem(place, "metrics", f"is {shown(metrics)}", fix)
    if len(metrics) > MOST_METRICS:
        fix = f'keep at most {MOST_METRICS}, and move the others to "metadata"'
        return Problem(place, "metrics", f"has {len(metrics)} names", fix)
    for name, value in metrics.items():
        if not is_metric_name(name):
            fix = f"use 1 to {LONGEST_METRIC_NAME} printable characters"
            return Problem(place, "metrics", f"has the name {shown(name)}", fix)
        if value is not None and not is_measurement(value):
            return Problem(place, f"metrics.{name}", f"is {shown(value)}", _NUMBER)
    if trace.sim and not (is_measurement(cost := trace.sim.cost) or is_missing(cost)):
        return Problem(place, "sim.cost", f"is {shown(cost)}", _NUMBER)
    return None


def _step_problems(trace: Trace, place: str) -> Iterator[Problem]:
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
