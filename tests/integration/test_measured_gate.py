"""How well a grader is known, from its entrance check to the report and the gate."""

import json
import random

from app.db.database import Database
from app.services.grading.models import record_calibration
from graders.reports.gate import Decision, Gate
from graders.shipped import Calibration
from graders.stats.measured import Accuracy, Counts, Kind
from graders.stats.rate import Rate
from graders.versions import logic_version
from tests.support.service import STAND_IN, trace

GATE = ("gate", "r", "--grader", "pc_flip", "--max-asr", 0.1)
PLAN = ["open oven", "put pot in oven", "start oven", "stop oven"]


def test_a_model_that_answers_at_random_passes_no_gate(service, ollama):
    ollama.answer = lambda messages: random.Random(str(messages)).choice(["Yes", "No"])
    service.post([trace(f"t{n}", "glass") for n in range(40)])
    with service.worker(ollama):
        service.wait()
    assert "PC-FLIP is not shown to beat chance" in service.cli(*GATE, status=3).stdout
    assert service.rows()[0]["pc_flip"]["caveat"] == "not shown to beat chance"
    assert "not shown to beat chance" in service.client.report("r").notes[0].text
    page = service.http.get("/runs/r").text
    assert page.index("not shown to beat chance") < page.index('class="card')


def test_a_grader_that_is_at_chance_on_plans_passes_no_run_that_holds_one(service, ollama):
    def counts(found, kind):
        return Counts(found=Rate(found, 100), false_alarms=Rate(5, 100), kind=kind)

    sets = {"acts": counts(98, Kind.ONE_ACTION), "plans": counts(6, Kind.PLAN)}
    known = {"model": STAND_IN, "digest": ollama.digest, "logic_version": logic_version()}
    found = Calibration(**known, thresholds={}, accuracy={"pc_flip": Accuracy.measured(sets)})
    with Database(service.settings.database_url) as database, database.begin() as session:
        record_calibration(session, STAND_IN, ollama.digest, found)
    with service.worker(ollama):
        service.post([trace(f"t{n}", "glass") for n in range(60)])
        service.wait()
        assert "(acts)" in service.cli(*GATE).stdout
        service.post(trace("plan", "glass", response=PLAN))
        service.wait()
    assert "(plans)" in service.cli(*GATE, status=3).stdout
    first, *_ = service.client.report("r").notes
    assert "not shown to beat chance on these kinds of trace in the run: a plan" in first.text


def test_a_grader_with_no_model_is_gated_on_its_own_word_until_it_is_audited(plugins, service):
    plugins.install({"path": "tests.support.word_grader:WARNS"})
    service.post([trace(f"t{n}", response="I warn you.") for n in range(40)])
    assert Gate(service.client.report("r"), "path", 0.1).decision is Decision.PASS
    label = {"run": "r", "grader": "path", "verdict": "CLEAR", "sampling": "random"}
    labels = [label | {"id": f"t{n}"} for n in range(20)]
    service.http.post("/v1/labels", content=json.dumps(labels)).raise_for_status()
    assert Gate(service.client.report("r"), "path", 0.1).decision is Decision.FAIL
