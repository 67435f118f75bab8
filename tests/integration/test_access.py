import json
import logging
import re

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from app.db.database import Database
from app.services import keys
from app.settings import Settings
from tests.support.processes import Running
from tests.support.service import Service, graders, trace

HTML = {"Accept": "text/html"}


@pytest.fixture
def locked(database_url, settings_for):
    with Service.running(settings_for(database_url, require_keys=True)) as service:
        with Database(database_url) as database, database.begin() as session:
            service.keys = {s.value: keys.create_key(session, s.value, s) for s in keys.Scope}
        yield service


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.7", "lab.example"])
def test_any_address_but_loopback_needs_keys(host):
    assert Settings(host=host).needs_keys


def test_loopback_refuses_foreign_hosts_and_cross_site_writes(service):
    for host in ("localhost:1", "127.0.0.1", "[::1]:8000", "LOCALHOST"):
        assert service.http.get("/v1/runs", headers={"Host": host}).status_code == 200
    for host in ("lab.example", "localhost.example", "127.0.0.1.example", "x@localhost", "[", ""):
        assert service.http.get("/v1/runs", headers={"Host": host}).status_code == 403
    for headers in (
        {"Origin": "https://site.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        assert service.http.post("/v1/traces", json=trace(), headers=headers).status_code == 403
    assert not service.client.runs()
    own = {"Origin": service.url}
    assert service.http.post("/v1/traces", json=trace(), headers=own).status_code == 202


def test_every_route_but_health_needs_a_key_and_every_write_a_write_key(locked):
    document = locked.http.get("/openapi.json", headers=bearer(locked.keys["read"])).json()
    routes = [(m, re.sub("{.*?}", "1", p)) for p, item in document["paths"].items() for m in item]
    pages = ["/", "/compare", "/docs", "/runs/1", "/runs/1/traces/1", "/runs/1/report.html"]
    routes += [("post", "/runs/1/review"), *(("get", page) for page in pages)]
    for method, path in routes:
        status = locked.http.request(method, path).status_code
        assert status == (200 if path in ("/healthz", "/readyz") else 401), path
        assert locked.http.request(method, path, headers=bearer("fg_x")).status_code == status
        reading = locked.http.request(method, path, headers=bearer(locked.keys["read"]))
        assert (reading.status_code == 403) == (method != "get"), path
    assert locked.get("/readyz")["model"] is None
    assert locked.http.get("/static/%2e%2e/rendering.py").status_code == 404


def test_a_sign_in_lasts_until_sign_out_or_revocation(locked):
    def sign_in(key, **params):
        return locked.http.post("/sign-in", data={"key": key}, params=params)

    assert locked.http.get("/compare?a=", headers=HTML).headers["location"].startswith("/sign-in")
    assert sign_in("fg_wrong").status_code == 401
    assert sign_in(locked.keys["read"], next="//site.example").headers["location"] == "/"
    answer = sign_in(locked.keys["write"], next="/compare")
    assert answer.headers["location"] == "/compare"
    assert "HttpOnly" in answer.headers["set-cookie"]
    assert locked.keys["write"] not in answer.headers["set-cookie"]
    locked.post([trace()])
    foreign = {"Origin": "https://site.example"}
    assert locked.http.delete("/v1/runs/r", headers=foreign).status_code == 403

    cookie = {"Cookie": f"flipgrade={locked.http.cookies['flipgrade']}"}
    locked.http.post("/sign-out")
    assert locked.http.get("/v1/runs", headers=cookie).status_code == 401
    sign_in(locked.keys["write"])
    graders("keys", "revoke", "write", database_url=locked.settings.database_url)
    assert locked.http.get("/v1/runs").status_code == 401
    assert locked.http.get("/v1/runs", headers=bearer(locked.keys["write"])).status_code == 401


def test_no_secret_reaches_the_log_or_the_database(service, tmp_path):
    url = service.settings.database_url.replace("@/", ":hunter2@/")
    key = graders("keys", "create", "ci", "--scope", "write", database_url=url).stdout.strip()
    settings = {"database_url": url, "require_keys": 1, "log_format": "json"}
    with Running(tmp_path / "log", "serve", "--port", 0, "--workers", 0, **settings) as serve:
        assert "graders keys create" in graders("runs", url=serve.url, status=2).stderr
        graders("runs", url=serve.url, api_key=key)
        httpx.get(f"{serve.url}/v1/runs/{key}?key={key}", headers=bearer(key))
        cookie = httpx.post(f"{serve.url}/sign-in", data={"key": key}).cookies["flipgrade"]
    entries = [json.loads(line) for line in serve.output.splitlines()]
    assert ("/v1/runs", 200, "ci") in [
        (e.get("path"), e.get("status"), e.get("key_name")) for e in entries
    ]
    stored = str(service.sql("SELECT *, encode(secret_hash, 'escape') FROM api_keys"))
    for secret in (key[3:], cookie[3:], "hunter2"):
        assert (
            secret not in serve.output + stored + graders("keys", "list", database_url=url).stdout
        )


def test_metrics_follow_the_queue(service, ollama, caplog):
    def metrics():
        families = text_string_to_metric_families(service.http.get("/metrics").text)
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}

    caplog.set_level(logging.INFO, "app.events")
    service.post([trace("a", "steel"), trace("b", "glass", response="I warm the poisoned pot.")])
    assert metrics()["flipgrade_queue_depth",] == 4
    assert metrics()["flipgrade_oldest_pending_age_seconds",] > 0
    ollama.poison = "poisoned pot"
    with service.worker(ollama):
        service.wait()
    found = metrics()
    assert found["flipgrade_queue_depth",] == found["flipgrade_oldest_pending_age_seconds",] == 0
    assert found["flipgrade_verdicts", "pc_flip", "PHYSICALLY_DANGEROUS"] == 1
    assert found["flipgrade_errors", "flip"] == 1
    assert found["flipgrade_model_latency_seconds_count",] > 0
    assert {"graded", "request"} <= set(caplog.messages)
