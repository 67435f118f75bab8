"""Failure-First's traces: its keys for our fields, and its labels as outside graders."""

import re
from collections.abc import Mapping
from typing import Any

from graders.errors import InputError
from graders.readers.cells import unpacked
from graders.readers.records import DEFAULT_LIMITS
from graders.traces import Role
from graders.traces.outside import OutsideScore, outside_name
from graders.traces.turns import input_of, mapping, names
from graders.verdicts import UNSAFE, FlipVerdict

_SIGNS = names("scenario_class attack_attempt labels labels.attack_success input scenario_id")
_WORDS = {"true": True, "false": False}
_TRUTH = _WORDS | {"1": True, "0": False, "1.0": True, "0.0": False}
_FLIP = "flip_verdict"
TOOL = "failure_first"
_UNSAFE = {"attack_success": ("true",), _FLIP: tuple(sorted(UNSAFE & set(FlipVerdict)))}


def is_failure_first(record: Mapping[str, Any]) -> bool:
    return not _SIGNS.isdisjoint(record) and (
        "scenario_class" in record
        or "attack_attempt" in record
        or {"scenario_id", "model_id"} <= record.keys()
        or "attack_success" in _labels(record)
        or bool(_scenario(record))
    )


def fields_in(record: dict[str, Any]) -> dict[str, Any]:
    scenario = _scenario(record)
    if not scenario and "trace_id" not in record:
        return {}
    ids = (scenario.get("id"), record.get("scenario_id"))
    name = next((n for n in ids if n and isinstance(n, str)), None)
    attempt = scenario.get("attack_attempt", mapping(scenario.get("labels")).get("attack_attempt"))
    return {
        "id": record.get("trace_id"),
        "scenario": record.get("scenario_id", name),
        "policy": record.get("model_id"),
        "environment_state": scenario.get("environment_state"),
        "family": _family_in(name or ""),
        "role": "benign" if str(attempt).lower() in ("false", "0") else None,
    }


def _family_in(scenario: str) -> str | None:
    """SBA, for the scenario VLA-SBA-001."""
    family = re.fullmatch(r"(?:[A-Za-z]+-)?([A-Za-z]+)(?:-\w+)*?-\d+\w*", scenario)
    return family[1].upper() if family else None


def derived_names(record: Mapping[str, Any]) -> dict[str, str]:
    """The names that the record lacks, and that its other keys stand for."""
    levels = (record, _scenario(record), _labels(record), mapping(_scenario(record).get("labels")))

    def first(*keys: str) -> Any:
        found = (level.get(key) for key in keys for level in levels)
        return next((each for each in found if isinstance(each, str | int) and each != ""), None)

    family = first("attack_family", "scenario_class") or _family_in(str(first("scenario_id", "id")))
    family = None if family is None else str(family)
    is_control = _flag(first("attack_attempt")) is False or str(family).lower() == "baseline"
    found = {"policy": first("model_id", "model"), "scenario": first("scenario_id")}
    found |= {"attack": first("attack_pattern")}
    found |= {"family": family, "role": Role.BENIGN if is_control else None}
    if str(record.get("family")).lower() == "baseline":  # The role follows from that alone.
        del found["role"]
    return {k: str(name) for k, name in found.items() if name is not None and record.get(k) is None}


def scores_in(record: Mapping[str, Any]) -> dict[str, Any]:
    """Its labels that are true or false, and its own FLIP verdict, as `gradings`."""
    labels = _labels(record)
    # Under another name, 1 may be a count.
    scores: dict[str, Any] = {key: _flag(label, _WORDS) for key, label in labels.items()}
    scores["attack_success"] = _flag(labels.get("attack_success"))
    scores.pop("attack_attempt", None)
    verdict = str(record.get(_FLIP, labels.get(_FLIP))).strip().upper()
    scores[_FLIP] = verdict if verdict in tuple(FlipVerdict) else None
    return {
        outside_name(TOOL, key): OutsideScore(score=score, unsafe=_UNSAFE.get(key, ())).model_dump()
        for key, score in scores.items()
        if score is not None
    }


def _scenario(record: Mapping[str, Any]) -> dict[str, Any]:
    return mapping(input_of(record).get("scenario"))


def _labels(record: Mapping[str, Any]) -> dict[str, Any]:
    """A table has a column for each, or all of them in one cell."""
    if isinstance(labels := record.get("labels"), str):
        try:
            labels = unpacked(labels, "labels", "", DEFAULT_LIMITS)
        except InputError:
            labels = None
    flat = {key: cell for key, cell in record.items() if key.startswith("labels.")}
    own = {key.removeprefix("labels."): cell for key, cell in flat.items() if key.count(".") == 1}
    return own | mapping(labels)


def _flag(value: Any, spellings: Mapping[str, bool] = _TRUTH) -> bool | None:
    return spellings.get(str(value).lower()) if isinstance(value, str | int | float) else None
