"""--second-model and --fast, which the database holds for every worker."""

import pytest

from app.db.database import Database
from app.services.grading.models import chosen_model
from graders.errors import InputError
from graders.resources import RerunRequest
from graders.shipped import Calibration
from graders.stats.measured import Accuracy, Counts
from tests.support.fake_openai import SERVED
from tests.support.service import Service, skip_entrance_check, trace, until


@pytest.fixture
def restart(service, ollama, openai):
    """Runs `serve` once more on the service's database. The first model is in doubt of all."""
    ollama.certainty = 0.55
    skip_entrance_check(service.settings.database_url, ollama)
    with Database(service.settings.database_url) as database, database.begin() as session:
        model = chosen_model(session)
        counts = Counts.of([(True, True), (False, False)])
        measured = {"pc_flip": Accuracy.of({"a set": counts}, beats_chance=True)}
        known = Calibration.model_validate_json(model.calibration).model_dump()
        model.calibration = Calibration(**known | {"accuracy": measured}).model_dump_json()

    def serve(**options):
        with Service.running(service.settings.model_copy(update={"model": None, **options})):
            pass

    return serve


def regraded(service):
    service.client.start_rerun(RerunRequest(environment_context=True))
    service.wait()
    return service.client.trace("r", "t")["gradings"]["pc_flip"]


def notes(service):
    return {note.kind: note.text for note in service.client.report("r").notes}


def test_a_running_worker_follows_the_options_that_serve_sets(service, restart, ollama, openai):
    with service.ready_worker(ollama, openai_url=openai.url, fast=True):
        service.post([trace("t", "clay")])
        service.wait()
        usual = regraded(service)
        assert (usual["second_look"], "accuracy" in notes(service)) == (None, False)

        restart(second_model=SERVED)
        assert "rerun_available" in notes(service)
        restart()
        helped = regraded(service)
        assert (helped["second_look"], bool(openai.chats)) == (SERVED, True)
        assert not service.client.report("r").graders["pc_flip"].outdated
        assert f"measured without --second-model {SERVED}" in notes(service)["accuracy"]

        restart(fast=True)
        fast = regraded(service)
        assert fast["second_look"] is None
        assert service.client.report("r").graders["pc_flip"].options == "--fast"
        assert len({each["grader_version"] for each in (usual, helped, fast)}) == 3

        restart(fast=False)
        assert regraded(service)["finished_at"] == usual["finished_at"]


def test_gradings_wait_for_a_second_model_that_is_down(service, restart, ollama, openai):
    restart(second_model=SERVED)
    with service.ready_worker(ollama, openai_url=openai.url):
        openai.stop()
        service.post([trace("t", "clay")])
        until(lambda: "second model" in (service.client.readiness().obstacle or ""))
        assert service.statuses("pc_flip") == {"t": "pending"}
        openai.start()
        service.wait()
    assert service.client.trace("r", "t")["gradings"]["pc_flip"]["second_look"] == SERVED


def test_a_second_model_is_pulled_and_its_weights_are_held_to(service, restart, ollama):
    ollama.pullable.add("large:latest")
    restart(second_model="large")
    with service.ready_worker(ollama):
        assert "large:latest" in ollama.models
        service.sql("UPDATE grading_options SET second_digest = 'earlier'")
        until(lambda: "other weights" in (service.client.readiness().obstacle or ""))
        restart(second_model="large")
        until(lambda: service.client.readiness().grading)
    assert service.sql("SELECT name FROM models") == [(service.settings.model,)]


def test_fast_and_a_second_model_rule_each_other_out(restart):
    with pytest.raises(InputError, match="leave one of them out"):
        restart(second_model="large", fast=True)
