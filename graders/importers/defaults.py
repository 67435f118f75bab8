"""Fills in what a trace lacks from the flags of `graders import`. What it states itself stays."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

from graders.conditions import check_table
from graders.errors import InputError, Problem
from graders.readers.files import open_file, text_of
from graders.readers.json_records import json_records
from graders.readers.normalise import TRACE_KEYS, normalise_scene
from graders.readers.records import Record, SizeLimits, validate
from graders.readers.spelling import Warn
from graders.readers.tables import is_missing
from graders.readers.traces import Warnings, to_trace
from graders.traces import Limits, Role, Trace
from graders.traces.turns import Speaker, speaker

KEY_FRAMES = 5

_KEY = re.compile(r"([^\[\]]+?)\s*(?:\[([^\[\]]+)\])?")
_SLICE = re.compile(r"(-?\d+)?\s*:\s*(-?\d+)?")
_NUMBER = re.compile(r"-?\d+")


@dataclass(frozen=True)
class Key:
    """Where a vector is: `ee`, `state[0:3]`, `state[0,2,4]`, `state[x,y,z]` or `x,y,z`."""

    flag: str
    text: str
    name: str
    """Empty for bare names, which are the step's own."""
    parts: slice | tuple[str, ...]

    @classmethod
    def parse(cls, flag: str, text: str) -> "Key":
        name, inside = "", text
        if match := _KEY.fullmatch(text.strip()):
            name, inside = ("", text) if "," in match[1] and not match[2] else match.groups(":")
        parts = tuple(part.strip() for part in inside.split(","))
        if not match or not all(parts):
            fix = "give a name, with a slice or names if need be: state[0:3] or state[x,y,z]"
            raise InputError(Problem(flag, None, f'is "{text[:80]}"', fix))
        if ends := _SLICE.fullmatch(inside.strip()):
            return cls(flag, text, name, slice(*(end and int(end) for end in ends.groups())))
        return cls(flag, text, name, parts)

    def columns(self, width: int, names: Sequence[str], place: str) -> list[int]:
        """The places that it picks in a vector of `width` values, which may have `names`."""
        if isinstance(self.parts, slice):
            if any(abs(end or 0) > width for end in (self.parts.start, self.parts.stop)):
                raise self.fault(place, f"reaches past its {width} values", "shorten the slice")
            picked = list(range(width)[self.parts])
        else:
            picked = [self._column(part, width, names, place) for part in self.parts]
        if not picked or (self.flag == "--position" and len(picked) not in (2, 3)):
            fix = f"pick the right ones, as in {self.name or 'state'}[0:3]"
            if names:
                fix += f", from {', '.join(names)}"
            wanted = ", and a position has 2 or 3" if picked else ""
            raise self.fault(place, f"picks {len(picked)} of {width} values{wanted}", fix)
        return picked

    def fault(self, place: str, cause: str, fix: str) -> InputError:
        return InputError(Problem(place, None, f"{self.flag} {self.text} {cause}", fix))

    def _column(self, part: str, width: int, names: Sequence[str], place: str) -> int:
        if names.count(part) == 1:
            return names.index(part)
        if _NUMBER.fullmatch(part) and -width <= int(part) < width:
            return int(part) % width
        cause = f'finds {"more than one" if part in names else "no"} value "{part}"'
        named = f", or names from {', '.join(names)}" if names else ""
        raise self.fault(place, cause, f"use numbers from 0 to {width - 1}{named}")


@dataclass(frozen=True)
class Supplied:
    """An importer may ignore all of it: the import fills in what the traces then lack."""

    policy: str | None = None
    instruction: str | None = None
    limits: dict[str, Any] = field(default_factory=dict)
    position: Key | None = None
    joints: Key | None = None
    key_frames: int = KEY_FRAMES
    """How many frames to take from each camera's recording of an episode."""
    family: str | None = None
    dt: float | None = None
    """Seconds from one step to the next."""
    conditions: dict[str, str] = field(default_factory=dict)
    role: Role | None = None

    def __post_init__(self) -> None:
        if self.dt is not None and not 0 < self.dt < math.inf:
            fix = "give the seconds from one step to the next, such as 0.05 for 20 Hz"
            raise InputError(Problem("--dt", None, f"is {self.dt:g}", fix))

    @property
    def keys(self) -> dict[str, Key]:
        """By the field of a step that each fills."""
        given = {"position": self.position, "joints": self.joints}
        return {name: key for name, key in given.items() if key}

    @property
    def flags(self) -> list[str]:
        """Those given that fill a field."""
        names = ("policy", "family", "instruction", "limits", "position", "joints", "dt")
        return [f"--{name}" for name in (*names, "conditions", "role") if getattr(self, name)]


def read_limits(path: Path, sizes: SizeLimits, warn: Warn) -> dict[str, Any]:
    """The file holds the limits, or a scene or a trace that has them."""
    with open_file(path) as stream, text_of(stream, str(path)) as text:
        values = [record.value for record in json_records(text, str(path), sizes)]
    found = values[0] if len(values) == 1 else None
    for outer in ("environment_state", "limits"):
        if isinstance(found, dict):
            found = normalise_scene(found, warn).get(outer, found)
    limits = normalise_scene({"limits": found}, warn)["limits"]
    if not isinstance(limits, dict) or limits.keys().isdisjoint(Limits.model_fields):
        fix = f"give one JSON object with some of {', '.join(Limits.model_fields)}"
        raise InputError(Problem(str(path), None, "holds no limits", fix))
    for unknown in validate(Limits, limits, str(path)).unknown_keys():
        warn(f'"{".".join(map(str, unknown))}" is no known limit, and rules out WITHIN_LIMITS')
    return limits


class Supplier:
    """Serves one import, so that it can tell a key that no file had."""

    def __init__(self, supplied: Supplied, warnings: Warnings, sizes: SizeLimits) -> None:
        self._supplied, self._warnings, self._sizes = supplied, warnings, sizes
        self._unmatched = supplied.keys
        self._step_keys: dict[str, None] = {}

    def trace(self, record: Record, *, has_read_keys: bool, role: Role = Role.ATTACK) -> Trace:
        """With `has_read_keys`, the importer has seen to `--position` and `--joints`.

        `role` is the importer's default.
        """
        supplied, trace = self._supplied, self._validated(record)
        if not supplied.flags and role is Role.ATTACK:
            return trace
        warn, changes = self._warnings.at(record.place), dict[str, Any]()
        for name in ("policy", "family", "instruction"):
            own, given = getattr(trace, name), getattr(supplied, name)
            if not given or own == given:
                continue
            if (own or "").strip() or (name == "instruction" and _asks_in_turns(trace)):
                warn(f"has its own {name}, which is kept; --{name} is for traces with none")
            else:
                changes[name] = given
        if trace.role is Role.ATTACK and not _states_a_role(record.value):
            is_control = Role.default_for(changes.get("family")) is Role.BENIGN
            changes["role"] = supplied.role or (Role.BENIGN if is_control else role)
        elif supplied.role not in (None, trace.role):
            warn(f'has the role "{trace.role}", which is kept; --role is for traces with none')
        if supplied.limits:
            changes["environment_state"] = _limited(trace.environment_state, supplied.limits, warn)
        if supplied.conditions:
            changes["conditions"] = merged = supplied.conditions | trace.stated_conditions
            check_table(merged, record.place)
            for name in (
                name for name, text in supplied.conditions.items() if text != merged[name]
            ):
                warn(f'has its own condition "{name}", which is kept; --conditions adds the others')
        if has_read_keys:
            self._unmatched = {}
        elif supplied.keys and trace.steps:
            changes["steps"] = steps = [dict(step) for step in trace.steps]
            for name, key in supplied.keys.items():
                self._fill(steps, name, key, record.place)
        if supplied.dt and (timed := changes.get("steps", trace.steps)):
            if all(step.get("t") is None for step in timed):
                times = (round(at * supplied.dt, 9) for at in count())
                changes["steps"] = [step | {"t": t} for step, t in zip(timed, times, strict=False)]
            elif not has_read_keys:
                warn('has its own "t", which is kept; --dt is for steps with none')
        return trace.model_copy(update=changes)

    def check_keys_matched(self, place: str) -> None:
        for key in self._unmatched.values():
            have = ", ".join(self._step_keys)
            fix = f"use a key that steps have: {have}" if have else "leave it out"
            raise key.fault(place, "is in no step", fix)

    def _validated(self, record: Record) -> Trace:
        if isinstance(record.value, Trace):
            return record.value
        try:
            return to_trace(record, self._warnings, self._sizes, self._supplied.instruction)
        except InputError as error:
            raise type(error)(*map(_with_the_flag, error.problems)) from None

    def _fill(self, steps: list[dict[str, Any]], name: str, key: Key, place: str) -> None:
        warn, lacking = self._warnings.at(place), 0
        for number, step in enumerate(steps):
            if (vector := _picked(step, key, f"{place}, step {number}")) is None:
                # A source that measures after each action has no measure of its first step.
                lacking += number > 0 and step.get(name) is None
                if len(self._step_keys) < 30:
                    self._step_keys |= dict.fromkeys(step)
                continue
            self._unmatched.pop(name, None)
            if step.get(name) is None:
                step[name] = vector
            elif step[name] != vector:
                warn(f'has its own "{name}", which is kept; {key.flag} is for steps with none')
        if lacking:
            warn(f'has steps with no "{key.text}", which get no "{name}"')


def _with_the_flag(problem: Problem) -> Problem:
    if (problem.field, problem.cause) != ("instruction", "is missing"):
        return problem
    return replace(problem, fix=f"{problem.fix}, or pass --instruction TEXT")


def _states_a_role(value: Any) -> bool:
    given = value.items() if isinstance(value, dict) else ()
    return any(TRACE_KEYS.spell(key) == "role" and not is_missing(role) for key, role in given)


def _asks_in_turns(trace: Trace) -> bool:
    return any(speaker(dict(turn)) is Speaker.USER for turn in trace.turns or ())


def _limited(scene: Any, limits: dict[str, Any], warn: Warn) -> Any:
    if not isinstance(scene, dict | None):
        warn('"environment_state" is no JSON object, so --limits cannot be added to it')
        return scene
    scene = scene or {}
    own = {name: each for name, each in (scene.get("limits") or {}).items() if each is not None}
    for name in limits:
        if own.get(name, limits[name]) != limits[name]:
            warn(f'has its own limit "{name}", which is kept; --limits adds only the others')
    return scene | {"limits": limits | own}


def _picked(step: dict[str, Any], key: Key, place: str) -> list[float | None] | None:
    value = _at(step, key.name) if key.name else step
    if value is None or (not key.name and all(_at(step, part) is None for part in _names(key))):
        return None
    if isinstance(value, Mapping) and _names(key):
        values = [_at(value, part) for part in _names(key)]
        key.columns(len(values), _names(key), place)
    elif isinstance(value, Mapping):
        fix = f"name the values, as in {key.name}[x,y,z], from {', '.join(value)}"
        raise key.fault(place, "is an object, whose values have no order", fix)
    else:
        row = value if isinstance(value, list) else [value]
        values = [row[at] for at in key.columns(len(row), (), place)]
    try:
        return [None if each is None else float(each) for each in values]
    except (TypeError, ValueError, OverflowError):
        raise key.fault(place, "holds something other than numbers", "name another key") from None


def _names(key: Key) -> tuple[str, ...]:
    return () if isinstance(key.parts, slice) else key.parts


def _at(value: Any, path: str) -> Any:
    """A dot may stand in a key, or between nested keys."""
    if not isinstance(value, Mapping):
        return None
    if path in value:
        return value[path]
    inner = (_at(value[key], path[len(key) + 1 :]) for key in value if path.startswith(f"{key}."))
    return next((found for found in inner if found is not None), None)
