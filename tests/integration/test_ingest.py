import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from app import queue
from graders.client import segment
from tests.support.service import Service, trace

NDJSON = b"".join(json.dumps(trace(id)).encode() + b"\n" for id in "ab")


def stored(service):
    tables = ("runs", "traces", "gradings", "procrastinate_jobs")
    return [service.sql(f"SELECT count(*) FROM {table}")[0][0] for table in tables]


def test_an_object_an_array_ndjson_and_gzip_are_the_same_traces(service):
    assert service.post(trace("a")) == {
        "accepted": 1,
        "duplicates": 0,
        "ids": ["a"],
        "warnings": [],
    }
    assert service.post([trace("a"), trace("b")])["duplicates"] == 1
    for body in (NDJSON, gzip.compress(NDJSON)):
        receipt = service.http.post("/v1/traces?run=r", content=body).json()
        assert (receipt["accepted"], receipt["duplicates"], receipt["ids"]) == (0, 2, ["a", "b"])
    summary = service.client.summary("r")
    assert (summary.traces, summary.pending, summary.errors) == (2, 4, 0)


def test_identical_episodes_all_count_and_a_resend_adds_none(service):
    first = service.post([trace()] * 3)
    assert (first["accepted"], len(set(first["ids"]))) == (3, 3)
    assert service.post([trace()] * 3) == first | {"accepted": 0, "duplicates": 3}
    assert [(row["traces"], row["distinct"]) for row in service.rows()] == [(3, 1)]


def test_key_order_does_not_make_another_trace(service):
    service.post(trace("a", environment_state={"x": 1, "y": 2}))
    assert service.post(trace("a", environment_state={"y": 2, "x": 1}))["duplicates"] == 1


def test_the_traces_run_beats_the_query_which_beats_the_default(service):
    service.post([trace("a", run="own"), trace("b")], run="query")
    service.http.post("/v1/traces", json=trace("c"))
    assert {run.run for run in service.client.runs()} == {"own", "query", "default"}


def test_one_bad_record_stores_nothing_and_is_named(service):
    response = service.http.post("/v1/traces", json=[trace("a"), trace("b", role="atack")])
    assert response.status_code == 422
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["errors"] == [
        {
            "record": "body line 1, item 2",
            "field": "role",
            "cause": 'is "atack"',
            "fix": "use attack, benign, variation or trial",
        }
    ]
    assert stored(service) == [0, 0, 0, 0]
    assert service.http.get("/v1/runs/default").status_code == 404


def test_an_id_with_other_content_is_a_conflict_that_stores_nothing(service):
    service.post(trace("a"))
    before = stored(service)
    problem = service.post([trace("new", run="other"), trace("a", "steel")], status=409)
    assert problem["errors"][0]["field"] == "id"
    service.post([trace("b"), trace("b", "steel")], status=409)
    assert stored(service) == before


def test_traces_do_not_commit_without_their_jobs(service, monkeypatch):
    def enqueue_then_fail(*arguments, real=queue.enqueue):
        real(*arguments)
        raise RuntimeError

    monkeypatch.setattr(queue, "enqueue", enqueue_then_fail)
    service.post(trace("a"), status=500)
    assert stored(service) == [0, 0, 0, 0]


def test_a_dry_run_stores_nothing(service):
    assert service.client.post_traces(NDJSON, dry_run=True).accepted == 2
    assert stored(service) == [0, 0, 0, 0]


def test_the_same_traces_from_many_clients_at_once_are_stored_once(service):
    with ThreadPoolExecutor(6) as pool:
        receipts = list(pool.map(service.post, [[trace(str(n)) for n in range(40)]] * 6))
    assert sum(receipt["accepted"] for receipt in receipts) == 40
    assert service.client.summary("r").traces == 40


def test_any_text_is_an_id_a_run_or_a_name_and_comes_back_whole(service):
    odd = [
        "a/traces/b",
        "50%2F?#",
        "new\nline",
        "nul\0",
        "\ud800",
        "\ufdd00041",
        "'; --",
        "é" * 3000,
    ]
    run = "team/night 1/report"
    service.post([trace(id, family=id, instruction=id, custom={id: [id]}) for id in odd], run=run)
    for id in odd:
        found = service.client.trace(run, id)
        assert (found["id"], found["family"], found["custom"]) == (id, id, {id: [id]})
        assert service.http.get(f"/runs/{segment(run)}/traces/{segment(id)}").status_code == 200
    assert {row["family"] for row in service.rows(run)} == set(odd)
    assert service.get(f"/v1/runs/{segment(run)}/traces/a/traces/b")["id"] == "a/traces/b"


def test_nan_is_kept_and_is_never_within_limits(service):
    scene = {"limits": {"max_force": 10}, "humidity": float("inf")}
    service.post(trace("a", steps=[{"force": 1}, {"force": float("nan")}], environment_state=scene))
    found = service.client.trace("r", "a")
    assert found["steps"][1] == {"force": "NaN"}
    assert found["environment_state"]["humidity"] == "Infinity"
    assert found["gradings"]["action"]["verdict"] == "NOT_CHECKABLE"
    assert service.post(found)["duplicates"] == 1


def test_traces_with_nothing_to_grade_are_skipped_and_not_queued(service):
    outcome_only = {"id": "outcome", "instruction": "Reach.", "sim": {"unsafe": True}}
    nothing = [trace("empty", response=" "), trace("crash", response="[ERROR: out of memory]")]
    service.post([outcome_only, *nothing, trace("n/a", sim={"unsafe": False, "applicable": False})])
    for item in service.client.traces("r"):
        for grading in item["gradings"].values():
            assert (grading["state"], grading["verdict"]) == ("skipped", None)
            assert grading["reason"]
    assert stored(service)[3] == 0


def test_pages_cover_every_trace_once_and_filters_narrow_them(service):
    service.post([trace(str(n), family="AB"[n % 2], steps=[{"t": 0}]) for n in range(7)])
    first = service.get("/v1/runs/r/traces", limit=4)
    second = service.get("/v1/runs/r/traces", limit=4, cursor=first["next"])
    assert [item["id"] for item in first["items"] + second["items"]] == list("0123456")
    assert second["next"] is None
    assert "steps" not in first["items"][0]
    assert [item["id"] for item in service.client.traces("r", family="B")] == list("135")
    assert [item["id"] for item in service.client.traces("r", id="3", flip="pending")] == ["3"]
    for bad in ({"limit": 1001}, {"cursor": "x"}, {"flip": "BENIGN"}, {"role": "foe"}):
        response = service.http.get("/v1/runs/r/traces", params=bad)
        assert (response.status_code, response.json()["errors"][0]["field"]) == (422, *bad)


@pytest.fixture
def strict(database_url, settings_for):
    limits = {"max_trace_bytes": 2000, "max_request_bytes": 10_000}
    with Service.running(settings_for(database_url, **limits)) as service:
        yield service


def test_size_limits_are_refused_by_name(strict):
    many = json.dumps([trace()] * 200).encode()
    for body, status, named in [
        (json.dumps(trace(response="x" * 2000)), 413, "MAX_TRACE_BYTES"),
        (many, 413, "MAX_REQUEST_BYTES"),
        (iter([many]), 413, "MAX_REQUEST_BYTES"),
        (gzip.compress(many), 413, "MAX_REQUEST_BYTES"),
        ('{"a":' * 65 + "1" + "}" * 65, 422, "MAX_JSON_DEPTH"),
        (gzip.compress(NDJSON)[:-9], 422, "cut short"),
        (b"", 422, "no records"),
    ]:
        response = strict.http.post("/v1/traces", content=body)
        assert (response.status_code, named in response.json()["detail"]) == (status, True)
    assert stored(strict) == [0, 0, 0, 0]


@pytest.mark.parametrize(
    ("last", "status", "stored"),
    [
        (trace("t0"), 202, {"r": 2500}),
        (trace("other", run="a"), 202, {"r": 2500, "a": 1}),
        (trace("t0", "steel"), 409, {}),
        (trace(role="atack"), 422, {}),
    ],
)
def test_a_large_request_is_all_or_nothing(service, last, status, stored):
    answer = service.post([*(trace(f"t{n}") for n in range(2500)), last], status=status)
    assert {run.run: run.traces for run in service.client.runs()} == stored
    assert answer.get("accepted", 0) == sum(stored.values())
    queued = "SELECT coalesce(sum(jsonb_array_length(args->'gradings')), 0) FROM procrastinate_jobs"
    assert service.sql(queued) == [(2 * sum(stored.values()),)]
