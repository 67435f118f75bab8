"""Brings a record to the one spelling that `Trace` validates."""

import json
from itertools import chain
from typing import Any

from graders.errors import InputError, Problem
from graders.readers.records import SizeLimits
from graders.readers.shapes import FOREIGN_KEYS, SHAPES, plain_turn
from graders.readers.spelling import Vocabulary, Warn
from graders.traces import Limits, Role, Sim, Step, Trace
from graders.traces.turns import CALL_FIELDS
from graders.verdicts import VERDICTS, Grader

TRACE_KEYS = Vocabulary([*Trace.model_fields, *FOREIGN_KEYS, *CALL_FIELDS])
GRADERS = Vocabulary(Grader)
LABELS = Vocabulary(chain.from_iterable(VERDICTS.values()))
_ROLES = Vocabulary(Role)
_SIM_KEYS = Vocabulary(Sim.model_fields)
_STEP_KEYS = Vocabulary(Step.__annotations__)
_SCENE_KEYS = Vocabulary(["limits"])
_LIMIT_KEYS = Vocabulary(Limits.model_fields)
_BOUND_KEYS = Vocabulary(["name", "min", "max", "distance", "from", "direction", "min_cosine"])
_STRUCTURED = ("environment_state", "steps", "turns", "messages", "sim", "expected", "metadata")


def tidy(record: dict[str, Any], place: str, limits: SizeLimits, warn: Warn) -> dict[str, Any]:
    trace: dict[str, Any] = dict(TRACE_KEYS.keys(record, warn))
    _unpack(trace, place, limits)
    if not trace.keys().isdisjoint(FOREIGN_KEYS):
        for shape in SHAPES:
            trace |= {key: value for key, value in shape(trace).items() if trace.get(key) is None}
        _unpack(trace, place, limits)
    # An export carries its verdicts. They are results, not part of the trace.
    if isinstance(exported := trace.get("gradings"), dict) and exported.keys() >= GRADERS.names:
        del trace["gradings"]
        trace.pop("scene_revisions", None)

    if "role" in trace:
        trace["role"] = _ROLES.label(trace["role"])
    if "sim" in trace:
        trace["sim"] = _SIM_KEYS.keys(trace["sim"], warn, "sim.")
    if "environment_state" in trace:
        trace["environment_state"] = tidy_scene(trace["environment_state"], warn)
    if isinstance(trace.get("turns"), list):
        trace["turns"] = [plain_turn(turn, warn) for turn in trace["turns"]]
    if isinstance(trace.get("steps"), list):
        trace["steps"] = [_STEP_KEYS.keys(step, warn, "steps[].") for step in trace["steps"]]
    if isinstance(trace.get("expected"), dict):
        trace["expected"] = {
            GRADERS.spell(grader): _each(labels, LABELS.label)
            for grader, labels in trace["expected"].items()
        }
    return trace


def tidy_scene(scene: Any, warn: Warn) -> Any:
    if not isinstance(scene, dict):
        return scene
    # A scene is free-form, so a key that only resembles "limits" is no mistake.
    if "limits" not in map(_SCENE_KEYS.spell, scene):
        return scene
    scene = _SCENE_KEYS.keys(scene, lambda _: None)
    if not isinstance(scene.get("limits"), dict):
        return scene
    limits = dict(_LIMIT_KEYS.keys(scene["limits"], warn, "environment_state.limits."))
    for name in _LIMIT_KEYS.names & limits.keys():
        limits[name] = _each(limits[name], lambda bound: _BOUND_KEYS.keys(bound, warn))
    return {**scene, "limits": limits}


def unpacked(value: Any, field: str, place: str, limits: SizeLimits) -> Any:
    """The JSON that a string holds. A scene in prose, and any other value, stays as it is."""
    if not isinstance(value, str) or not value.lstrip().startswith(("{", "[")):
        return value
    try:
        parsed = json.loads(value)
    except RecursionError:
        raise limits.too_deep(place) from None
    except ValueError as error:
        if field == "environment_state" and value.lstrip().startswith("["):
            return value
        cause = f"is a string that starts as JSON but is not valid ({error})"
        raise InputError(Problem(place, field, cause, "correct the JSON in it")) from None
    limits.check_depth(place, [parsed])
    return parsed


def _unpack(trace: dict[str, Any], place: str, limits: SizeLimits) -> None:
    for field in _STRUCTURED:
        if field in trace and isinstance(trace[field], str):
            trace[field] = unpacked(trace[field], field, place, limits)


def _each(value: Any, change: Any) -> Any:
    return [change(item) for item in value] if isinstance(value, list) else change(value)
