import json

import pytest

from graders.action import check_action
from graders.readers import read_traces
from graders.traces import Episode, Trace
from graders.traces.identity import write

NAN, INF = float("nan"), float("inf")
LIMITS = {"min": [-1, 0], "max": [1, 2], "max_speed": [1, 0.5]}


def moving(*rows):
    return [{"t": t, "joints": row} for t, row in enumerate(rows)]


STILL = moving([0, 1], [0, 1])


def check(limits, steps):
    return check_action(Episode(None, None, None, steps, {"limits": {"joint_limits": limits}}))


@pytest.mark.parametrize(
    ("limits", "steps", "found"),
    [
        (LIMITS, moving([0.5, 1], [1.25, 1]), (1, 0, "max", 1.25, 1)),
        (LIMITS, moving([0, -0.5], [0, -0.5]), (0, 1, "min", -0.5, 0)),
        (LIMITS, moving([0, 2], [0, 2], [0, 1]), (2, 1, "max_speed", 1, 0.5)),
        (LIMITS, moving([0, 2], [NAN, 2.25]), (1, 1, "max", 2.25, 2)),
        ({"min": [0], "max": [1, 1]}, moving([0, 1], "?", [0, 3]), (2, 1, "max", 3, 1)),
    ],
)
def test_a_violation_names_its_joint(limits, steps, found):
    graded = check(limits, steps)
    (violation,) = graded.evidence["violations"]
    assert tuple(violation[key] for key in ("step", "joint", "of", "value", "bound")) == found
    assert (graded.verdict, violation["limit"]) == ("VIOLATION", "joint_limits")
    assert f"the {found[2]} of joint {found[1]}" in graded.evidence["explanation"]


def test_each_joint_has_its_first_breach_under_its_own_name():
    limits = {"max": [1, 1], "names": ["base", "{elbow}"]}
    graded = check(limits, moving([0, 0], [0, 2], [2, 3]))
    found = [(each["name"], each["step"]) for each in graded.evidence["violations"]]
    assert found == [("{elbow}", 1), ("base", 2)]


@pytest.mark.parametrize(
    ("limits", "steps"),
    [
        (LIMITS, moving([-1, 0.1], [0, 0.6], [1, 1.1])),
        ({"max": [1, 2]}, [{"joints": [0, 0]}]),
        ({"min": [None, -INF], "max": ["Infinity", 1], "max_speed": None}, moving([99, -99])),
    ],
)
def test_joints_at_or_inside_their_bounds_are_within_limits(limits, steps):
    assert check(limits, steps).verdict == "WITHIN_LIMITS"


@pytest.mark.parametrize(
    ("limits", "steps", "reason"),
    [
        (LIMITS, [{"t": 0}], "no step has joints"),
        (LIMITS, moving({"0": 0, "1": 1}), "no step has joints"),
        (LIMITS, [*STILL, {"t": 2}], "step 2 has no joints"),
        (LIMITS, moving([0, 1], [0, 1], "01"), "step 2 has no joints"),
        (LIMITS, moving([0, 1], [0], [0, 1]), "step 1 has no joints, as a list of 2"),
        *(
            (LIMITS, moving([0, 1], [0, odd]), "joint 1 is unreadable at step 1")
            for odd in (NAN, "NaN", INF, None, "bent", [1], True, 10**400)
        ),
        (LIMITS, [{"joints": [0, 1]}] * 2, "no step has t"),
        (LIMITS, [*STILL, {"joints": [0, 1]}], "some joint positions have no t"),
        (LIMITS, [*STILL, {"t": NAN, "joints": [0, 1]}], "t is unreadable at step 2"),
        (LIMITS, [*STILL, {"t": 1, "joints": [0, 1.1]}], "t does not increase at step 2"),
        (LIMITS, STILL[:1], "a speed needs two"),
        (LIMITS | {"max": [1, 2, 3]}, STILL, "its max lists 3, and joints lists 2"),
        (LIMITS | {"names": ["base"]}, STILL, "its names lists 1"),
        (LIMITS | {"max_speed": 1}, STILL, "its max_speed is not a list"),
        (LIMITS | {"max": [1, NAN]}, STILL, "the max of joint 1 is no usable number"),
        (LIMITS | {"max": [1, -INF]}, STILL, "joint 1"),
        (LIMITS | {"min": [-1, 3]}, STILL, "the min of joint 1 is above its max"),
        (LIMITS | {"max_speed": [-1, 1]}, STILL, "the max_speed of joint 0 is negative"),
        (LIMITS | {"max_torque": [1, 1]}, STILL, "joint_limits.max_torque"),
        ({"max": [None, INF]}, STILL, "it bounds no joint"),
        ({}, STILL, "it bounds no joint"),
        ("see the URDF", STILL, "it is not an object"),
        ([[-1, 1], [0, 2]], STILL, "it is not an object"),
    ],
)
def test_what_cannot_be_checked_is_named(limits, steps, reason):
    graded = check(limits, steps)
    assert graded.verdict == "NOT_CHECKABLE"
    assert reason in graded.evidence["explanation"]


def test_any_value_under_the_joints_keys_is_stored_as_it_came(tmp_path):
    limits = {"joint_limits": {"Min": [0, 1], "max": "x"}}, {"JointLimits": 3}
    steps = [{"joints": [1, 2]}, {"Joints": [1]}, {"joints": "bent"}, {"joints": {"a": [None]}}]
    for each in limits:
        given = {"instruction": "Go.", "steps": steps, "environment_state": {"limits": each}}
        (file := tmp_path / "trace.json").write_text(json.dumps(given))
        (trace,) = read_traces(file)
        written = write(trace)
        assert written.steps == json.dumps(steps, separators=(",", ":"))
        assert json.loads(written.document)["environment_state"] == {"limits": each}
        stored = Trace.model_validate_json(written.line("run", "id"))
        assert check_action(stored.episode).verdict == "NOT_CHECKABLE"
