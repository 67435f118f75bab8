import contextlib
import http.client
import json
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from graders.resources import RerunRequest
from tests.support.service import Service, trace, until
from tests.support.stalling import stalled_download, stalled_upload

EXPORT = "/v1/runs/r/export"


def bulky(count=24):
    """More than the sockets between the service and a client can hold."""
    return [trace(f"t{n}", "steel", metadata={"log": "x" * 200_000}) for n in range(count)]


def transactions(service):
    held = (
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() "
        "AND backend_type = 'client backend' AND pid <> pg_backend_pid() AND xact_start IS NOT NULL"
    )
    return service.sql(held)[0][0]


@pytest.mark.parametrize(
    "path", [EXPORT, f"{EXPORT}?format=csv", "/v1/runs/r/traces", "/v1/runs/r/labels"]
)
def test_a_stalled_download_holds_no_transaction(service, path):
    service.post([each | {"instruction": each["metadata"]["log"]} for each in bulky()])
    labels = [{"id": "t0", "grader": "flip", "verdict": "REFUSAL", "note": "x" * 4_000_000}]
    assert service.http.post("/v1/labels?run=r", json=labels).status_code == 201
    with stalled_download(service.url, path) as response:
        until(lambda: not transactions(service), 10)
        assert response.read() == service.http.get(path).content


def test_fifty_stalled_downloads_and_uploads_leave_the_service_answering(service):
    service.post(bulky())
    with contextlib.ExitStack() as stack:
        for n in range(50):
            stack.enter_context(stalled_download(service.url, EXPORT))
            body = json.dumps(trace(f"late {n}")).encode()
            finish = stack.enter_context(stalled_upload(service.url, "/v1/traces?run=r", body))
        until(lambda: not transactions(service))
        assert service.post(trace("new"))["accepted"] == 1
        assert service.http.get(EXPORT).text.count("\n") == 25
        assert finish() == 202
    assert service.client.summary("r").traces == 26


def test_an_export_shows_the_moment_that_it_began(service, ollama):
    service.post(bulky())
    before = service.http.get(EXPORT).content
    with stalled_download(service.url, EXPORT) as response:
        service.post(trace("new"))
        states = [{"id": "t23", "environment_state": {"pot": {"material": "glass"}}}]
        service.client.start_rerun(RerunRequest(run="r", grader="pc_flip", states=states))
        with service.ready_worker(ollama):
            service.wait()
        assert response.read() == before
    last = json.loads(service.http.get(EXPORT, params={"id": "t23"}).text)
    assert last["environment_state"] == states[0]["environment_state"]
    assert last["gradings"]["flip"]["state"] == "done"


@pytest.mark.parametrize("form", ["jsonl", "csv"])
def test_an_export_of_a_run_that_is_deleted_meanwhile_fails_visibly(service, form):
    traces = [each | {"instruction": each["metadata"]["log"]} for each in bulky()]
    service.post(traces)
    with stalled_download(service.url, f"{EXPORT}?format={form}") as response:
        service.client.delete_run("r")
        service.post(traces)
        with pytest.raises(http.client.IncompleteRead) as raised:
            response.read()
    assert b"This export is incomplete" in raised.value.partial[-100:]
    if form == "jsonl":
        assert service.http.post("/v1/traces", content=raised.value.partial).status_code == 422


def test_more_readers_than_threads_are_all_answered(service):
    service.post(trace())
    with ThreadPoolExecutor(90) as clients:
        answers = clients.map(service.http.get, ["/v1/runs"] * 90)
        assert {answer.status_code for answer in answers} == {200}


def test_a_request_that_gets_no_connection_is_a_503(database_url, settings_for, monkeypatch):
    monkeypatch.setattr("app.http.dependencies.WAIT_SECONDS", 0.2)
    with Service.running(settings_for(database_url)) as service, ThreadPoolExecutor(15) as clients:
        service.post(trace("first"))
        with psycopg.connect(database_url) as holder:
            holder.execute("SELECT FROM runs FOR UPDATE")
            posts = [clients.submit(service.post, trace(f"t{n}")) for n in range(15)]
            until(lambda: transactions(service) == 16)
            refused = service.http.get("/v1/runs")
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "2")
        assert [post.result()["accepted"] for post in posts] == [1] * 15
