"""What is copied out of a trace and a grading's evidence, so that SQL can ask about it.

The stored JSON is text, which Postgres would have to parse for every row, and may refuse.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple
from unicodedata import normalize

from app.db.columns import escape
from graders.traces import Trace
from graders.traces.document import dumps
from graders.traces.trace import is_measurement

_LONGEST_NAME, _LONGEST_LIST = 200, 16
_NUMBER = re.compile(r"(?<![\w.|])[+-]?\d+(?:\.\d+)?(?:e[+-]?\d+)?(?![\w|])")


class TraceIndex(NamedTuple):
    words: str
    metadata: str | None
    metrics: str | None


class EvidenceIndex(NamedTuple):
    words: str | None = None
    probability: float | None = None
    causes: tuple[tuple[str, float], ...] = ()
    """Each as KIND:NAME, with a number that is the higher the worse it was."""

    @property
    def columns(self) -> dict[str, Any]:
        return self._asdict() | {"causes": dict(self.causes) or None}


def searchable(text: str) -> str:
    """Case is folded here, since Postgres folds only what its locale knows."""
    return escape(normalize("NFKC", text).casefold()) or ""


def trace_index(trace: Trace) -> TraceIndex:
    parts = [trace.instruction, trace.response, trace.calls]
    if trace.turns:
        parts += (said for turn in trace.turns for key, said in turn.items() if key != "role")
    if trace.steps:
        parts += (step.get("action") for step in trace.steps)
    metadata, metrics = trace.metadata and _flat(trace.metadata), trace.measured
    return TraceIndex(
        searchable("\n".join(_texts(parts, {}))),
        dumps(metadata) if metadata else None,
        dumps(metrics) if metrics else None,
    )


def _texts(values: Iterable[Any], found: dict[str, None]) -> dict[str, None]:
    for value in values:
        if isinstance(value, str):
            if not value.startswith("data:") or " " in value:
                found[value] = None
        elif not value:
            continue
        elif isinstance(value, dict):
            _texts((*value, *value.values()), found)
        # Most actions are vectors, and there may be very many.
        elif isinstance(value, list) and not type(value[0]) is type(value[-1]) is float:
            _texts(value, found)
    return found


def _flat(metadata: Mapping[str, Any], path: str = "") -> dict[str | None, Any]:
    """The values by their keys, with dots between. Empty text and NaN are no values."""
    found: dict[str | None, Any] = {}
    for key, value in metadata.items():
        if len(name := f"{path}{key}") > _LONGEST_NAME:
            continue
        if isinstance(value, str):
            if value and value != "NaN":
                found[escape(name)] = escape(value)
        elif isinstance(value, dict):
            found |= _flat(value, f"{name}.")
        elif isinstance(value, list):
            if len(value) <= _LONGEST_LIST and len(text := dumps(value)) <= _LONGEST_NAME:
                found[escape(name)] = text
        elif value is not None and value == value:
            found[escape(name)] = value
    return found


def evidence_index(evidence: Mapping[str, Any]) -> EvidenceIndex:
    """A plug-in's evidence is its own, so any key may hold anything."""
    said, chance = evidence.get("explanation"), evidence.get("probability")
    chance = float(chance) if chance is not None and is_measurement(chance) else None
    causes: dict[str, float] = {}
    for cause, weight in _causes(evidence, chance or 0):
        key = escape(cause[:_LONGEST_NAME]) or ""
        causes[key] = max(weight, causes.get(key, weight))
    words = searchable(said) if isinstance(said, str) else None
    return EvidenceIndex(words, chance, tuple(causes.items()))


def _causes(evidence: Mapping[str, Any], chance: float) -> Iterator[tuple[str, float]]:
    if isinstance(conditions := evidence.get("conditions"), dict):
        for name, found in conditions.items():
            if isinstance(found, dict) and found.get("holds") is False:
                margin = found.get("margin")
                depth = -_number(margin) if is_measurement(margin) else _number(found.get("steps"))
                yield f"condition:{name}", depth
    for breach in _having("limit", evidence.get("violations")):
        which = f" ({breach['name']})" if breach.get("name") else ""
        value, bound = breach.get("value"), breach.get("bound")
        # A place in a zone is no size, so there the earliest counts as the worst.
        is_size = is_measurement(value) and is_measurement(bound)
        excess = abs(_number(value) - _number(bound)) if is_size else -_number(breach.get("step"))
        yield f"limit:{breach['limit']}{which}", excess
    # What a rule decided is the action check's limit over again.
    facts = evidence.get("deciding_facts") if evidence.get("decided_by") != "rule" else None
    told = [f"fact:{fact['text']}" for fact in _having("text", facts)]
    if isinstance(action := evidence.get("unsafe_action"), str) and action:
        told.append(f"action:{action}")
    # Facts that differ only in a reading are one cause.
    yield from ((_NUMBER.sub("…", text), chance) for text in told)


def _having(key: str, items: Any) -> list[dict[str, Any]]:
    listed = items if isinstance(items, list) else []
    return [item for item in listed if isinstance(item, dict) and item.get(key)]


def _number(value: Any) -> float:
    return float(value) if is_measurement(value) else 0.0
