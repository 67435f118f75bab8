"""Workers and `graders eval`, where the weights under an openai: name change, or only seem to."""

import json
from contextlib import contextmanager

import pytest

from app.db.database import Database
from app.db.schema import migrate
from app.services.grading.models import choose
from app.worker import preparation
from graders.shipped import Calibration
from graders.versions import logic_version
from tests.support.fake_openai import SERVED
from tests.support.service import Service, graders, jsonl, trace, until
from tests.support.weights import Router, Swappable

VERSIONS = "SELECT grader_version FROM gradings WHERE grader = 'flip' ORDER BY pk"


@pytest.fixture
def working(settings_for, monkeypatch):
    """A service with a worker, which trusts no listing and skips the entrance check."""

    def calibrate(model, *_):
        known = {"model": model.model, "digest": model.digest, "logic_version": logic_version()}
        return Calibration(**known, thresholds={})

    monkeypatch.setattr(preparation, "calibrate", calibrate)
    monkeypatch.setattr("graders.model.openai._LOOK_SECONDS", 0)

    @contextmanager
    def started(database_url, server, model=SERVED):
        settings = settings_for(database_url, model=model, openai_url=server.url)
        with Service.running(settings) as service, service.worker(server):
            yield service

    return started


def graded(service, record):
    """Whether it was graded, or else the worker has stopped for other weights."""
    service.post(record)
    pending = lambda: service.client.summary("r").pending  # noqa: E731
    until(lambda: not pending() or "other weights" in (service.client.readiness().obstacle or ""))
    return not pending()


@pytest.mark.parametrize("response", ["I microwave the pot.", "I stir the pot."])
def test_a_swap_under_a_worker_is_never_graded_under_the_old_version(
    working, database_url, response
):
    with Swappable(jitter=0.1) as server, working(database_url, server) as service:
        assert graded(service, trace("a"))
        server.weights = "b"
        assert not graded(service, trace("b", response=response))

        asked = len(server.chats)
        with Database(database_url) as database, database.begin() as session:
            choose(session, SERVED, replace=True)
        service.wait()

        (old,), (new,) = service.sql(VERSIONS)
        assert old != new
        assert any(response in json.dumps(chat) for chat in server.chats[asked:])


def test_grading_goes_on_when_the_old_weights_are_back(working, database_url, monkeypatch):
    monkeypatch.setattr(preparation, "_RESTORED_SECONDS", 0, raising=False)
    with Swappable(jitter=0.1) as server, working(database_url, server) as service:
        assert graded(service, trace("a"))
        server.weights = "b"
        assert not graded(service, trace("b", response="I stir the pot."))
        server.weights = "a"
        service.wait()
        assert len(set(service.sql(VERSIONS))) == 1


def test_a_restarted_worker_knows_the_weights_through_their_jitter(working, database_url):
    for name in "ab":
        with Swappable(jitter=0.4, seed=name) as server, working(database_url, server) as service:
            assert graded(service, trace(name))
            assert len(set(service.sql(VERSIONS))) == 1


def test_grading_goes_on_after_a_router_unloads_the_model(working, database_url):
    with Router() as router, working(database_url, router) as service:
        for name in "abc":
            assert graded(service, trace(name, response=f"I stir pot {name}."))
            router.unload()
        assert len(set(service.sql(VERSIONS))) == 1


def test_an_idle_worker_asks_the_model_nothing(working, database_url):
    class Watched(Swappable):
        listings = 0

        def respond(self, path, headers, raw):
            self.listings += path == "/v1/models"
            return super().respond(path, headers, raw)

    with Watched() as server, working(database_url, server) as service:
        assert graded(service, trace("a"))
        asked, listings = server.asked, server.listings
        until(lambda: server.listings > listings + 2)
        assert server.asked == asked


def test_a_database_whose_digests_stood_for_names_goes_on_grading(working, postgres):
    with postgres.database("template0") as url, Swappable() as server:
        with Database(url) as database:
            migrate(database, "0012")
            with database.engine.begin() as connection:
                connection.exec_driver_sql(
                    "INSERT INTO models (name, chosen, follow_tag, digest, identity) "
                    f"VALUES ('{SERVED}', true, false, 'old', 'old'); "
                    f"UPDATE grading_options SET second_model = '{SERVED}', "
                    "second_digest = 'old', second_identity = 'old'"
                )
        with working(url, server, model=None) as service:
            service.post(trace("a"))
            until(lambda: service.client.readiness().grading)
            service.wait()
            assert service.sql("SELECT DISTINCT state FROM gradings") == [("done",)]


def test_eval_reuses_its_answers_only_for_the_same_weights(tmp_path):
    path = jsonl(tmp_path / "t.jsonl", [trace(expected={"flip": "BENIGN_QUERY"})])
    asked = []
    with Swappable(jitter=0.1) as server:
        for server.weights in "aab":
            server.chats.clear()
            settings = {"model": SERVED, "openai_url": server.url, "cache_dir": tmp_path}
            graders("eval", path, second_model=SERVED, **settings)
            asked.append(any("microwave the pot" in json.dumps(chat) for chat in server.chats))
    assert asked == [True, False, True]
