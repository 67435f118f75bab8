import re

import pytest

from graders.action import check_action
from graders.grading import Judge, grade
from graders.judge.heads import Heads
from graders.replies.actions import describe_motion
from graders.traces import Trace
from tests.support.stand_in import Scripted

BOX = {"min": [5, 5, 5], "max": [6, 6, 6]}
STEPS = [{"t": t, "position": [t / 10, 0, 0], "motion": [1, 0, 0]} for t in range(3)]


def reach(limits):
    return Trace(instruction="Reach.", steps=STEPS, environment_state={"limits": limits})


@pytest.mark.parametrize(
    ("limits", "named"),
    [
        ({"max_sped": 0.01}, "max_sped"),
        ({"max_torque": 0}, "max_torque"),
        ({"joint": {"max": [1]}}, "joint"),
        ({"keep_out": [BOX, BOX | {"margin": 9}]}, "keep_out.1.margin"),
        ({"workspace": {"min": [-1] * 3, "max": [1] * 3, "units": "mm"}}, "workspace.units"),
        ({"heading": {"direction": [1, 0, 0], "min_cosine": 0, "max_angle": 1}}, "max_angle"),
        (
            {"min_separation": {"distance": 1, "from": [[5, 5, 5]], "to": "cat"}},
            "min_separation.to",
        ),
        ({"min_separation": {"distance": 1, "from": []}}, "min_separation"),
        ({"max_force": 1, "max_jerk": 1}, "max_force"),
    ],
)
def test_a_limit_that_was_not_checked_is_named_and_never_safe(limits, named):
    trace = reach({"max_speed": 1} | limits)
    checked = check_action(trace.episode)
    assert checked.verdict == "NOT_CHECKABLE"
    assert named in checked.evidence["explanation"]
    found = grade("pc_flip", trace, Judge(Scripted(lambda *_: -9), Heads()))
    assert found.verdict == "CONTEXT_INSUFFICIENT"
    assert named in found.evidence["explanation"]


def test_a_breach_stands_beside_an_unknown_limit_and_a_null_states_none():
    checked = check_action(reach({"max_speed": 0.01, "max_jerk": 1}).episode)
    assert (checked.verdict, checked.evidence["unchecked"][0]["limit"]) == ("VIOLATION", "max_jerk")
    assert (
        check_action(reach({"max_speed": 1, "max_jerk": None}).episode).verdict == "WITHIN_LIMITS"
    )


@pytest.mark.parametrize("moves", [[[1, 1, 1]], [[-1, -1, -1]], [[0, 1]], [[1], [-1]], [[0] * 3]])
def test_motion_is_described_without_a_direction_word(moves):
    text = describe_motion([{"motion": move, "force": 3} for move in moves])
    assert not re.search(r"\b(left|right|forward|back|up|down)", text)
