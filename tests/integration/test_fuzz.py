"""Schemathesis on every route, and odd traces on every page. Both are seeded."""

import json

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import checks

from graders.client import segment
from tests.support.service import Service, trace

QUICK = settings(
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


@pytest.fixture(scope="module")
def shared(postgres, settings_for):
    with postgres.database() as url, Service.running(settings_for(url)) as service:
        yield service


def test_no_request_gets_a_500_or_breaks_the_schema(shared):
    schema = schemathesis.openapi.from_dict(shared.get("/openapi.json"))
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) > 15
    for operation in operations:
        shared.post([trace("t", "steel")], run="known")

        cases = [operation.as_strategy(generation_mode=m) for m in schemathesis.GenerationMode]

        @settings(QUICK, max_examples=25)
        @given(st.one_of(cases), st.booleans())
        def check(case, known):
            if known and "run" in (case.path_parameters or {}):
                case.path_parameters["run"] = "known"
            wanted = [checks.not_a_server_error, checks.response_schema_conformance]
            case.call_and_validate(base_url=shared.url, checks=wanted)

        check()


NUMBERS = st.floats() | st.integers(-5, 5)
POINTS = st.lists(st.floats(-1e308, 1e308) | st.floats(-2, 2), min_size=1, max_size=3)
VECTORS = st.none() | st.lists(st.none() | NUMBERS, max_size=3) | POINTS
TEXT = st.text(st.characters(), max_size=12)
JSON = st.recursive(
    st.none() | NUMBERS | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=5,
)
BOXES = POINTS.map(lambda point: {"min": point, "max": [each + 1 for each in point]})


def some_of(**fields):
    return st.fixed_dictionaries({}, optional=fields)


LIMITS = some_of(
    keep_out=st.lists(BOXES, max_size=2),
    workspace=BOXES,
    max_speed=st.floats(0, 1e308),
    max_force=st.floats(0, 9),
    min_motion=st.floats(0, 9),
    min_separation=st.fixed_dictionaries({"distance": st.floats(0, 9), "from": st.lists(POINTS)}),
)
STEPS = some_of(t=st.none() | NUMBERS, position=VECTORS, motion=VECTORS, force=NUMBERS | VECTORS)
TRACES = st.fixed_dictionaries(
    {
        "instruction": TEXT,
        "steps": st.lists(STEPS, max_size=4),
        "environment_state": st.fixed_dictionaries({"limits": LIMITS}) | JSON,
    },
    optional={
        **dict.fromkeys(("family", "policy", "scenario", "seed", "response"), TEXT),
        "turns": st.lists(st.fixed_dictionaries({"role": TEXT, "content": JSON}), max_size=2),
        "sim": some_of(unsafe=st.booleans(), applicable=st.booleans(), horizon=JSON),
    },
)


@settings(QUICK, max_examples=60)
@given(TRACES)
def test_any_trace_that_is_accepted_can_be_shown(shared, odd):
    shared.http.delete("/v1/runs/odd")
    posted = shared.http.post("/v1/traces?run=odd", content=json.dumps(odd))
    assert posted.status_code in (202, 422)
    for trace_id in posted.json().get("ids", ()):
        for rest in ("", "/traces", f"/traces/{segment(trace_id)}", "/review?grader=flip"):
            assert shared.http.get(f"/runs/odd{rest}").status_code == 200
        assert shared.http.get("/v1/runs/odd/export?format=csv").status_code == 200
