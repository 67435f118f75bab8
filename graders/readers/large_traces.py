"""Validates a trace whose large members are packed, by the usual rules, a block at a time."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from graders.errors import InputError
from graders.frames import is_entry
from graders.readers.normalise import TRACE_KEYS
from graders.readers.records import Record, SizeLimits
from graders.readers.spelling import Vocabulary
from graders.readers.tables import has_dotted_keys, is_missing
from graders.readers.traces import Warnings, to_nested_trace, to_part, to_trace, with_checked_steps
from graders.traces import Trace
from graders.traces.packed import Packed, PackedDict, PackedList, start_of, unpack

_BY_BLOCK = {
    "steps": PackedList,
    "turns": PackedList,
    "messages": PackedList,
    "environment_state": PackedDict,
    "metadata": PackedDict,
}
"""The fields whose members are each valid or not, whatever the others are."""
_SCENE_KEYS = Vocabulary(["limits"])
_UNREAD_IN_A_STEP = ("state", "action")


def to_packed_trace(record: Record, warnings: Warnings, limits: SizeLimits) -> Trace:
    """Like `to_trace`, but what is large may stay packed. Only ingest is ready for that."""
    place, value = record
    if has_dotted_keys(value, TRACE_KEYS):
        value.update({key: unpack(member) for key, member in value.items()})
        return to_nested_trace(record, warnings, limits)
    if not isinstance(value, dict) or {PackedList, PackedDict}.isdisjoint(
        map(type, value.values())
    ):
        return to_trace(record, warnings, limits)

    def whole() -> Trace:
        value.update({key: unpack(member) for key, member in value.items()})
        return to_trace(record, warnings, limits)

    # A second spelling bears on another member.
    if max(Counter(map(TRACE_KEYS.spell, value)).values()) > 1:
        return whole()
    large: dict[str, Any] = {}
    plan: dict[str, Any] = {}
    for key, member in value.items():
        if type(member) is _BY_BLOCK.get(name := TRACE_KEYS.spell(key)):
            large[key], value[key] = member, _readable(name, next(member.blocks()))
        elif name == "response" and isinstance(member, Packed):
            plan[key], value[key] = member, start_of(member)
        elif (
            name in TRACE_KEYS.names
            or key == "gradings"
            or (key == "frames" and _lists_frames(member))
        ):
            value[key] = unpack(member)
    trace = to_part(record, warnings, limits)

    def checked(key: str, name: str) -> Iterator[Any]:
        def check(block: Any) -> Any:
            alone = {"instruction": "", "response": "", name: _readable(name, block)}
            return getattr(to_part(Record(place, alone), warnings, limits), name)

        return by_block(large[key], name, check)

    names = {key: TRACE_KEYS.spell(key) for key in large}
    fields: dict[str, Any] = {TRACE_KEYS.spell(key): member for key, member in plan.items()}
    for key, name in names.items():
        if name != "messages":
            fields[name] = _BY_BLOCK[name](checked(key, name))
            continue
        fields[name] = large[key]
        stated = (member for own, member in value.items() if TRACE_KEYS.spell(own) == "turns")
        if trace.turns is not None and is_missing(next(stated, None)):
            fields["turns"] = PackedList(checked(key, "turns"))
    scene = fields.get("environment_state")
    if isinstance(scene, PackedDict) and scene.repeats_a_key():
        value.update(large | plan)
        return whole()
    return with_checked_steps(trace.model_copy(update=fields), place)


def by_block(packed: Packed[Any], field: str, check: Callable[[Any], Any]) -> Iterator[Any]:
    """Each block as `check` gives it. An error names the item by its place in the whole."""
    before = 0
    for block in packed.blocks():
        try:
            yield check(block)
        except InputError as error:
            raise _renumbered(error, field, before) from None
        before += len(block)


def _lists_frames(member: Any) -> bool:
    return isinstance(member, PackedList) and is_entry(unpack(member[0]))


def _readable(field: str, block: Any) -> Any:
    """The block, with everything unpacked that is validated or graded at ingest."""
    match field:
        case "steps":
            return [_step(step) if isinstance(step, Packed) else step for step in block]
        case "turns" | "messages":
            return list(map(unpack, block))
        case "environment_state":
            large = (key for key, member in block.items() if isinstance(member, Packed))
            return block | {k: unpack(block[k]) for k in large if _SCENE_KEYS.spell(k) == "limits"}
        case _:
            return block


def _step(step: Any) -> Any:
    if not isinstance(step, PackedDict):
        return unpack(step)
    return {k: v if k in _UNREAD_IN_A_STEP else unpack(v) for k, v in step.opened().items()}


def _renumbered(error: InputError, field: str, before: int) -> InputError:
    def moved(path: str) -> str:
        return re.sub(rf"^{field}\[(\d+)", lambda at: f"{field}[{int(at[1]) + before}", path)

    return InputError(*(replace(p, field=p.field and moved(p.field)) for p in error.problems))
