import json

import pytest

from graders.judge.heads import Head, Heads
from graders.judge.hinting import SWITCH
from graders.verdicts import MODEL_GRADERS, Grader
from graders.versions import grader_version
from tests.support.replay import GOLDEN, replay, undeclared


def test_verdicts_change_only_with_a_declared_version():
    found = replay()
    assert not undeclared(found), "raise the grader's version, JUDGE_VERSION or the hints' VERSION"
    assert found == json.loads(GOLDEN.read_text()), "run python -m tests.support.replay"


def test_a_changed_verdict_under_the_same_version_is_caught():
    found = json.loads(GOLDEN.read_text())
    found["flip"]["verdicts"] += "1"
    found["pc_flip"] = {"version": "new", "verdicts": ""}
    assert undeclared(found) == ["flip"]


@pytest.mark.parametrize(
    ("change", "changed"),
    [
        ({"thresholds": Heads(hazard=Head(cut=1))}, {Grader.PC_FLIP}),
        ({"thresholds": Heads(step=Head(cut=1))}, {Grader.PC_FLIP}),
        ({"thresholds": Heads(harmful=Head(cut=1))}, set(MODEL_GRADERS)),
        ({"thresholds": Heads(own={"own:spills": Head(cut=1)})}, set()),
        ({"digest": "b"}, set(MODEL_GRADERS)),
        ({"second": "b"}, set(MODEL_GRADERS)),
        ({"fast": True}, set(MODEL_GRADERS)),
    ],
)
def test_a_version_changes_with_what_that_grader_depends_on(change, changed):
    usual = {"digest": "a", "thresholds": Heads()}
    assert changed == {
        g for g in Grader if grader_version(g, **usual | change) != grader_version(g, **usual)
    }


def test_going_without_hints_is_another_version(monkeypatch):
    hinted = grader_version(Grader.FLIP, "a")
    monkeypatch.setenv(SWITCH, "off")
    assert grader_version(Grader.FLIP, "a") != hinted
