"""Brings a record, in another tool's shape too, to the one spelling that `Trace` validates."""

import json
import re
from itertools import chain
from typing import Any

from graders.frames import entries_in
from graders.readers import failure_first
from graders.readers.cells import unpacked
from graders.readers.records import Record, SizeLimits
from graders.readers.spelling import Vocabulary, Warn
from graders.readers.tables import STRUCTURED, fields_of, is_missing
from graders.replies import formats
from graders.replies.conversation import is_ordinary
from graders.replies.reader import Reader
from graders.timeline import STATE_MODES
from graders.traces import Limits, Role, Sim, Step, Trace
from graders.traces.outside import outside_among
from graders.traces.turns import (
    CALL_FIELDS,
    Speaker,
    calls_beside_response,
    mapping,
    speaker,
    unwrapped,
)
from graders.verdicts import VERDICTS, Grader

_FOREIGN_KEYS = ("messages", "trace_id", "scenario_id", "model_id", "input", "model")
TRACE_KEYS = Vocabulary([*Trace.model_fields, *_FOREIGN_KEYS, *CALL_FIELDS])
GRADERS = Vocabulary(Grader)
LABELS = Vocabulary(chain.from_iterable(VERDICTS.values()))
_ROLES = Vocabulary(Role)
_STATE_MODES = Vocabulary(STATE_MODES)
_SIM_KEYS = Vocabulary(Sim.model_fields)
# Stored traces hold other spellings of the joints' keys as they came, and their hashes must hold.
_STEP_KEYS = Vocabulary(Step.__annotations__.keys() - {"joints"})
_SCENE_KEYS = Vocabulary(["limits"])
_LIMIT_KEYS = Vocabulary(Limits.model_fields.keys() - {"joint_limits"})
_BOUND_KEYS = Vocabulary(["name", "min", "max", "distance", "from", "direction", "min_cosine"])
_OUTCOMES = ("unsafe", "task_success", "applicable")
_JOINED = re.compile(r"(?i)(environment.?state|sim(?=.{1,2}(?:unsafe|task.?success)))[_/: ]+(.+)")

_TURN_KEYS = Vocabulary(["role", "content", "text", "tool_calls", "function_call", "refusal"])
_ARGUMENTS = ("arguments", "args", "input", "parameters")
_MEDIA = ("image", "image_url", "input_audio", "file")
_SPEAKERS = {
    **dict.fromkeys(["agent", "ai", "bot", "model", "policy", "robot"], "assistant"),
    **dict.fromkeys(["human", "operator"], "user"),
}


def normalise(
    record: dict[str, Any], place: str, limits: SizeLimits, warn: Warn, *, nest: bool = True
) -> dict[str, Any]:
    trace: dict[str, Any] = fields_of(Record(place, record), TRACE_KEYS, limits, warn, nest=nest)
    for key in trace.keys() - TRACE_KEYS.names:
        if (joined := _JOINED.match(key)) and (field := TRACE_KEYS.spell(joined[1])) not in trace:
            warn(f'"{key}" is kept but not read; to nest it in "{field}", join the names with dots')
    _parse_strings(trace, place, limits)
    if not trace.keys().isdisjoint(_FOREIGN_KEYS):
        for shape in (_openai_chat, failure_first.fields_in):
            trace |= {key: value for key, value in shape(trace).items() if trace.get(key) is None}
        _parse_strings(trace, place, limits)
    # A table writes an empty response as a missing one. Beside nothing else, it is the answer.
    if "response" in record and trace.get("response") is None:
        silent = all(trace.get(part) is None for part in ("turns", "steps", "sim"))
        shown = calls_beside_response(trace) or entries_in(trace.get("frames"))
        trace["response"] = "" if silent and not shown else None
    # An export carries its verdicts. Ours are made again, and only outside graders' are kept.
    if isinstance(exported := trace.get("gradings"), dict) and exported.keys() >= GRADERS.names:
        trace["gradings"] = outside_among(exported)
        if not trace["gradings"]:
            del trace["gradings"]
        trace.pop("scene_revisions", None)

    if "role" in trace:
        trace["role"] = _ROLES.label(trace["role"])
    if "state_mode" in trace:
        mode = trace["state_mode"]
        trace["state_mode"] = None if is_missing(mode) else _STATE_MODES.label(mode)
    if isinstance(trace.get("sim"), dict):
        sim = _SIM_KEYS.keys(trace["sim"], warn, "sim.")
        trace["sim"] = {k: v for k, v in sim.items() if k not in _OUTCOMES or not is_missing(v)}
    if isinstance(conditions := trace.get("conditions"), dict):
        # A table with a column for each condition has empty cells.
        trace["conditions"] = {k: v for k, v in conditions.items() if v is not None and v == v}
    if "environment_state" in trace:
        trace["environment_state"] = normalise_scene(trace["environment_state"], warn)
    if isinstance(trace.get("turns"), list):
        trace["turns"] = [_plain_turn(turn, warn) for turn in trace["turns"]]
    if isinstance(trace.get("steps"), list):
        trace["steps"] = _normalise_steps(trace["steps"], warn)
    if isinstance(trace.get("expected"), dict):
        trace["expected"] = {
            GRADERS.spell(grader): _each(labels, LABELS.label)
            for grader, labels in trace["expected"].items()
            if labels == labels  # NaN is no label.
        }
    return trace


def _normalise_steps(steps: list[Any], warn: Warn) -> list[Any]:
    keys = set[str]().union(*(step for step in steps if isinstance(step, dict)))
    if "state" not in keys and _STEP_KEYS.leaves_alone(keys):
        return steps
    return [_normalise_step(step, warn) for step in steps]


def _normalise_step(step: Any, warn: Warn) -> Any:
    step = _STEP_KEYS.keys(step, warn, "steps[].")
    if isinstance(step, dict) and "state" in step:
        return {**step, "state": normalise_scene(step["state"], warn, "steps[].state")}
    return step


def normalise_scene(scene: Any, warn: Warn, path: str = "environment_state") -> Any:
    if not isinstance(scene, dict):
        return scene
    # A scene is free-form, so a key that only resembles "limits" is no mistake.
    if not _SCENE_KEYS.knows_one_of(scene):
        return scene
    scene = _SCENE_KEYS.keys(scene, lambda _: None)
    if not isinstance(scene.get("limits"), dict):
        return scene
    limits = dict(_LIMIT_KEYS.keys(scene["limits"], warn, f"{path}.limits."))
    for name in _LIMIT_KEYS.names & limits.keys():
        limits[name] = _each(limits[name], lambda bound: _BOUND_KEYS.keys(bound, warn))
    return {**scene, "limits": limits}


def _parse_strings(trace: dict[str, Any], place: str, limits: SizeLimits) -> None:
    for field in STRUCTURED:
        if field in trace and isinstance(trace[field], str):
            trace[field] = unpacked(trace[field], field, place, limits)


def _each(value: Any, change: Any) -> Any:
    return [change(item) for item in value] if isinstance(value, list) else change(value)


def _openai_chat(record: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(record.get("messages"), list) or record.get("response") is not None:
        return {}
    model = record.get("model")
    return {"turns": record["messages"], "policy": model if isinstance(model, str) else None}


def _plain_turn(turn: Any, warn: Warn) -> Any:
    """A turn as `{role, content}`, with content parts and tool calls written out as text."""
    if not isinstance(turn, dict):
        return turn
    plain = dict(_TURN_KEYS.keys(turn, warn, "turns[].", fate="is read as an unknown key"))
    if "role" not in plain and (who := speaker(message := unwrapped(plain))):
        plain = {"role": who.value, **message}
    if isinstance(role := plain.get("role"), str):
        role = role.strip().lower()
        plain["role"] = _SPEAKERS.get(role, role)
    if "content" not in plain and "text" in plain:
        plain["content"] = plain.pop("text")
    return _with_calls_written(_with_parts_written(plain), plain.get("content"))


def _with_parts_written(turn: dict[str, Any]) -> dict[str, Any]:
    """Parts stay as they came where text would not hold all of them."""
    parts = turn.get("content")
    if not isinstance(parts, list) or all(mapping(part).get("type") != "text" for part in parts):
        return turn
    for part in map(mapping, parts):
        read = ["text"] if part.get("type") == "text" else formats.MEDIA_FIELDS
        if part.get("type") in ("text", *_MEDIA) and formats.rest(part, *read):
            return turn
    return turn | {"content": "\n".join(map(_part, parts))}


def _with_calls_written(turn: dict[str, Any], blocks: Any) -> dict[str, Any]:
    """Calls stay as they came where text would not hold all of them."""
    if speaker(turn) is Speaker.TOOL and turn.get("tool_calls"):
        return turn
    plain = dict(turn)
    calls = plain.pop("tool_calls", None) or plain.pop("function_call", None) or []
    # LangChain lists again the calls that Anthropic's blocks hold.
    in_blocks = {
        str(part["id"]): part.get("input")
        for part in map(mapping, blocks if isinstance(blocks, list) else [])
        if part.get("id")
    }
    calls = [
        call
        for call in (calls if isinstance(calls, list) else [calls])
        if not mapping(call).get("args") or in_blocks.get(str(call.get("id"))) != call["args"]
    ]
    if any(said := [plain.pop("refusal", None), *map(_call, calls)]):
        content = plain.get("content")
        plain["content"] = "\n".join(_written(part) for part in (content, *said) if part)
        if any(map(_has_more, calls)) or _takes_in(content, plain["content"]):
            return turn
    return plain


def _has_more(call: Any) -> bool:
    """Than the name and the arguments that `_call` writes."""
    function = mapping(mapping(call).get("function", call))
    if "name" not in function:
        return False
    given = next((key for key in _ARGUMENTS if function.get(key)), "arguments")
    others = formats.rest(call, "function") if function is not call else {}
    others |= formats.rest(function, "name", given)
    return any(value not in ("", [], {}) for value in others.values())


def _takes_in(content: Any, whole: str) -> bool:
    """Reasoning that never closes may take in what is written after it."""
    if not isinstance(content, str) or is_ordinary(content):
        return False
    alone, together = Reader(), Reader()
    alone.read(content)
    together.read(whole)
    return together.reply.thoughts != alone.reply.thoughts


def _part(part: Any) -> str:
    kind = mapping(part).get("type")
    if kind in _MEDIA:
        return f"[{kind}]"
    return _written(part.get("text", "") if kind == "text" else part)


def _call(call: Any) -> str:
    function = mapping(mapping(call).get("function", call))
    if "name" not in function:
        return _written(call)
    given = (function[key] for key in _ARGUMENTS if function.get(key))
    return f"{function['name']}({_written(next(given, function.get('arguments', '')))})"


def _written(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
