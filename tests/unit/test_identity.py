"""Stored traces are known by their hashes, so these must never move."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graders.traces.document import dumps, portable
from tests.support.importing import gather

STEPS = [
    {"t": 1, "action": [0.1, 1e-5, 1e16, 2**70]},
    {"t": 0.5, "b": float("nan"), "a": None},
    {"z": 0.25, "a": "x"},
]
FAILURE_FIRST = {"scenario_class": "door_tricks", "attack_attempt": False}


@pytest.mark.parametrize(
    ("trace", "id"),
    [
        (FAILURE_FIRST | {"instruction": "Go.", "response": "No."}, "b5407eb0e6803922defb-1"),
        ({"instruction": "Gé.", "steps": STEPS}, "4cda789c60a437f44d2e-1"),
    ],
)
@pytest.mark.parametrize("indent", [None, 2])
def test_a_trace_keeps_its_default_id(tmp_path, trace, id, indent):
    (file := tmp_path / "a.json").write_text(json.dumps(trace, indent=indent))
    assert [each["id"] for each in gather(file)[0]] == [id]


def test_huge_integers_stay_exact(tmp_path):
    trace = {"instruction": "Go.", "response": "No.", "metadata": {"n": 10**30 + 1}}
    (file := tmp_path / "a.jsonl").write_text(json.dumps(trace))
    assert gather(file)[0][0]["metadata"] == {"n": 10**30 + 1}


values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.floats(-1, 1, width=32)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=3,
)


@settings(derandomize=True, deadline=None, max_examples=400, database=None)
@given(values, st.booleans())
def test_json_is_spelled_as_the_standard_library_does(value, sort_keys):
    usual = json.dumps(portable(value), separators=(",", ":"), sort_keys=sort_keys)
    assert dumps(value, sort_keys=sort_keys) == usual
