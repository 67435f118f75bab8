import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.service import trace


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("app.services.traces.incoming._BATCH_TRACES", 4)


def many(count=10, **fields):
    return [trace(f"t{n}", **fields) for n in range(count)]


def post(service, traces, **params):
    return service.http.post("/v1/traces", params={"run": "r"} | params, content=json.dumps(traces))


def test_batches_add_up_to_one_receipt_in_order(service):
    receipt = service.post([trace(), *many(), trace("t1"), trace()])
    first, *named, last = receipt["ids"]
    assert (receipt["accepted"], receipt["duplicates"], receipt["warnings"]) == (12, 1, [])
    assert named == [*(f"t{n}" for n in range(10)), "t1"]
    assert (first[-2:], last) == ("-1", f"{first[:-2]}-2")
    assert [item["id"] for item in service.client.traces("r")] == [first, *named[:-1], last]
    queued = service.sql("SELECT args FROM procrastinate_jobs")
    pending = service.sql("SELECT pk FROM gradings WHERE state = 'pending' ORDER BY pk")
    assert sorted(pk for (job,) in queued for pk in job["gradings"]) == [pk for (pk,) in pending]
    summary = service.client.summary("r")
    assert (summary.traces, summary.pending) == (12, len(pending))


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize(
    ("last", "status"), [(trace(role="atack"), 422), (trace("t0", response="Other."), 409)]
)
def test_a_fault_in_the_last_batch_stores_nothing(service, last, status, dry_run):
    refused = post(service, [*many(), last], dry_run=dry_run)
    assert (refused.status_code, "item 11" in refused.text) == (status, True)
    for table in ("runs", "traces", "gradings", "procrastinate_jobs"):
        assert service.sql(f"SELECT count(*) FROM {table}") == [(0,)]


def test_a_dry_run_counts_repeats_across_batches(service):
    service.post(trace("t9"))
    receipt = post(service, [*many(), trace("t0")], dry_run=True).json()
    assert (receipt["accepted"], receipt["duplicates"]) == (9, 2)


def test_requests_that_name_runs_in_opposite_orders_do_not_deadlock(service):
    def send(n):
        runs = "abc" if n % 2 else "cba"
        traces = [trace(f"{n} {i}", run=run, famly="x") for run in runs for i in range(8)]
        del traces[-1]["family"]
        receipt = service.post(traces)
        assert receipt["ids"] == [each["id"] for each in traces]
        assert len(receipt["warnings"]) == 1

    with ThreadPoolExecutor(6) as clients:
        list(clients.map(send, range(6)))
    assert [run.traces for run in service.client.runs()] == [48] * 3
