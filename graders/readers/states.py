"""Reads the scenes that `graders rerun --states` attaches."""

import logging
from pathlib import Path
from typing import Any

from graders.readers.large_traces import by_block
from graders.readers.normalise import tidy_scene, unpacked
from graders.readers.records import DEFAULT_LIMITS, SizeLimits, validate
from graders.readers.spelling import Vocabulary
from graders.readers.tables import fields_of
from graders.readers.traces import Warnings, open_file, read_records
from graders.resources import RerunRequest, StateLine
from graders.traces.packed import PackedList, unpack

_SCENE = "environment_state"
_KEYS = Vocabulary(StateLine.model_fields)
_log = logging.getLogger(__name__)


def read_states(path: Path, limits: SizeLimits = DEFAULT_LIMITS) -> list[StateLine]:
    lines, warnings = [], Warnings()
    with open_file(path) as stream:
        for record in read_records(stream, str(path), limits, columns=_KEYS, required=[_SCENE]):
            warn = warnings.at(record.place)
            line = fields_of(record, _KEYS, limits, warn)
            if isinstance(line, dict) and _SCENE in line:
                line[_SCENE] = tidy_scene(
                    unpacked(line[_SCENE], _SCENE, record.place, limits), warn
                )
            lines.append(validate(StateLine, line, record.place))
    for warning in warnings:
        _log.warning(warning)
    return lines


def to_rerun_request(value: Any, place: str) -> RerunRequest:
    """Packed `states` are validated a block at a time, and stay packed."""
    if not isinstance(value, dict):
        return validate(RerunRequest, value, place)
    packed = isinstance(states := value.get("states"), PackedList)
    rest = {key: unpack(each) for key, each in value.items() if not (packed and key == "states")}
    request = validate(RerunRequest, rest, place)
    if not isinstance(states, PackedList):
        return request

    def checked(block: list[Any]) -> list[StateLine]:
        return validate(RerunRequest, {"states": list(map(unpack, block))}, place).states

    return request.model_copy(update={"states": PackedList(by_block(states, "states", checked))})
