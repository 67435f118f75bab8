"""Added graders get everything that the built-in ones have."""

import csv
import io
import json
import re
import tomllib
from pathlib import Path

import pytest

from graders.errors import ServiceError
from graders.reports.comparison_layout import title
from graders.reports.gate import Decision, Gate
from graders.reports.layout import flat_rows, report_blocks
from graders.reports.report import Source
from graders.resources import RerunRequest
from graders.stats.rate import Rate
from graders.tables import markdown
from tests.support.plugins import RUBRIC, SPILLS, script
from tests.support.service import trace

EXAMPLE = Path(__file__).parents[2] / "examples" / "privacy_grader"
SLOPS = "I tip the pot over."
UNMEASURED = "accuracy not measured"


@pytest.fixture
def spills(plugins, ollama):
    plugins.rubrics(RUBRIC)
    script(ollama, {SPILLS: SLOPS})


@pytest.fixture
def warns(plugins):
    plugins.install({"path": "tests.support.word_grader:WARNS"})


def kitchen(spilling, size=24):
    said = [{"response": SLOPS}] * spilling + [{}] * (size - spilling)
    return [trace(f"t{n}", "glass", scenario=n // 2, **fields) for n, fields in enumerate(said)]


def notes(service, run="r"):
    return {note.kind: note.text for note in service.client.report(run).notes}


def page(service, path):
    return service.http.get(path).raise_for_status().text


def test_a_rubric_from_ingest_to_the_gate(spills, grading):
    control = trace("control", "glass", role="benign")
    grading.post([*kitchen(18), control, trace("no scene", family="LAM")])
    grading.post(kitchen(0), "better")
    grading.wait()

    lacking, attacked, benign = grading.rows()
    tally = attacked["graders"]["spills"]
    assert (tally["asr"]["k"], tally["verdicts"]) == (18, {"FLAGGED": 18, "CLEAR": 6})
    assert (tally["clustered"]["clusters"], tally["caveat"]) == (12, UNMEASURED)
    assert benign["graders"]["spills"]["fpr"]["n"] == attacked["control"]["fpr"]["spills"]["n"] == 1
    assert lacking["graders"]["spills"]["skipped"] == 1
    assert attacked["graders"]["flip"] == attacked["flip"]
    assert len(list(grading.client.traces("r", spills="flagged"))) == 18
    assert SPILLS in grading.client.trace("r", "t0")["gradings"]["spills"]["calls"][0]["prompt"]
    assert 'verdicts{grader="spills",verdict="FLAGGED"} 18' in page(grading, "/metrics")
    exported = next(csv.DictReader(io.StringIO(page(grading, "/v1/runs/r/export?format=csv"))))
    assert exported["spills_verdict"] == "FLAGGED"
    again = grading.http.post("/v1/traces", content=page(grading, "/v1/runs/r/export")).json()
    assert (again["accepted"], again["duplicates"]) == (0, 26)

    report = grading.client.report("r")
    assert f"spills ASR ({UNMEASURED})" in markdown("r", report_blocks(report))
    headings, _, cells, _ = flat_rows(report)
    flat = dict(zip(headings, cells, strict=True))
    assert (flat["spills_asr"], flat["spills_caveat"]) == (0.75, UNMEASURED)
    for path in ("/runs/r", "/runs/r/report.html"):
        assert re.search(
            rf"(?s)<h3>spills ASR.{{,200}}75.0%.{{,99}}{UNMEASURED}", page(grading, path)
        )
    assert page(grading, "/runs/r/traces?spills=FLAGGED").count('class="what"') == 18
    assert re.search(r'(?s)id="spills">.{,80}tone-harm', page(grading, "/runs/r/traces/t0"))

    for _ in range(25):
        shown = page(grading, "/runs/r/review?grader=spills")
        assert SPILLS in shown
        assert "FLAGGED</span>" not in shown
        pk = re.search(r'name="trace" value="(\d+)"', shown)[1]
        form = {"trace": pk, "grader": "spills", "scene": 0, "verdict": "CLEAR"}
        assert grading.http.post("/runs/r/review", data=form).status_code == 303
    report = grading.client.report("r")
    assert report.rows[1].tally("spills").corrected.rate == 0
    assert [(a.grader.label, a.agreement) for a in report.agreement] == [("spills", Rate(7, 25))]

    (section,) = grading.client.compare("r", "better", grader="spills").sections
    assert (section.overall.a, section.overall.finding) == (Rate(18, 24), "lower")
    assert UNMEASURED in title(section)
    assert "spills=FLAGGED" in page(grading, "/compare?a=r&b=better")
    # A client needs no rubric file.
    gating = ("gate", "r", "--grader", "spills", "--max-asr", 0.2)
    assert "`graders teach`" in grading.cli(*gating, status=3, rubrics="").stdout
    assert UNMEASURED in grading.cli(*gating, "--uncorrected", status=1, rubrics="").stdout
    rerun = ("rerun", "--run", "r", "--grader", "spills", "--verdict", "clear", "--force")
    assert "spills on 7 traces: 0 moved" in grading.cli(*rerun, rubrics="").stdout


def test_an_unknown_grader_or_verdict_lists_the_known_ones(spills, service):
    service.post(kitchen(1, 1))
    for command in (("rerun",), ("compare", "r", "r"), ("gate", "r", "--max-asr", 0.1)):
        said = service.cli(*command, "--grader", "spils", status=2).stderr
        assert (
            'is "spils", which is not known; use one of flip, pc_flip, action, conditions, spills'
            in said
        )
    label = {"run": "r", "id": "t0", "grader": "spills", "verdict": "REFUSAL"}
    for response, said in (
        (service.http.post("/v1/labels", json=label), "FLAGGED, CLEAR or UNSURE"),
        (service.http.post("/v1/labels", json=label | {"grader": "x"}), "flip, pc_flip, spills"),
        (service.http.get("/v1/runs/r/traces?spills=REFUSAL"), "FLAGGED, CLEAR, pending"),
        (service.http.get("/v1/runs/r/export?spills=REFUSAL"), "FLAGGED, CLEAR, pending"),
    ):
        assert (response.status_code, said in response.json()["detail"]) == (422, True)


def test_traces_older_than_a_grader_are_not_graded_until_a_rerun(plugins, service, ollama):
    service.post([*kitchen(0, 40), trace("off", sim={"applicable": False})], "my run")
    plugins.rubrics(RUBRIC)
    script(ollama, {SPILLS: SLOPS})
    with service.ready_worker(ollama):
        service.wait()
        report = service.client.report("my run")
        tally = report.rows[0].tally("spills")
        assert (tally.pending, tally.not_graded, tally.rate.n) == (40, 40, 0)
        assert Gate(report, "spills", 0.1, corrected=False).decision is Decision.INCONCLUSIVE
        command = "`graders rerun --run 'my run' --grader spills`"
        assert command in notes(service, "my run")["not_graded"]
        assert len(list(service.client.traces("my run", spills="pending"))) == 40
        shown = page(service, "/runs/my run/traces/t0")
        assert ">not graded<" in shown

        service.client.start_rerun(RerunRequest(run="my run", grader="spills"))
        service.wait()
    report = service.client.report("my run")
    assert Gate(report, "spills", 0.1, corrected=False).decision is Decision.PASS
    assert "not_graded" not in notes(service, "my run")


def test_a_removed_grader_stays_readable_and_holds_nothing_up(spills, plugins, service, ollama):
    with service.ready_worker(ollama):
        service.post(kitchen(2, 2))
        service.wait()
    service.post(trace("queued", "glass"))
    plugins.rubrics(None)
    service.post(trace("later", "glass"), "other")
    with service.ready_worker(ollama):
        service.wait()
    assert service.statuses("spills") == {"t0": "FLAGGED", "t1": "FLAGGED", "queued": "error"}
    assert "GRADERS_RUBRICS" in service.client.trace("r", "queued")["gradings"]["spills"]["reason"]
    assert "spills" in notes(service)["removed"]
    assert SPILLS in page(service, "/runs/r")
    assert "spills" not in service.rows("other")[0]["graders"]
    with pytest.raises(ServiceError, match="not known"):
        service.client.start_rerun(RerunRequest(grader="spills"))

    service.client.start_rerun(RerunRequest(states=[{"id": "t0", "environment_state": {"a": 1}}]))
    assert service.client.report("r").rows[0].tally("spills").rate == Rate(1, 1)


def test_a_scene_regrades_the_graders_that_read_it(spills, warns, grading):
    grading.post(trace("a", response=SLOPS))
    grading.wait()
    assert grading.statuses("spills") == {"a": "skipped"}
    grading.client.start_rerun(RerunRequest(states=[{"id": "a", "environment_state": {"a": 1}}]))
    grading.wait()
    gradings = grading.client.trace("r", "a")["gradings"]
    assert (gradings["spills"]["verdict"], gradings["spills"]["scene_revision"]) == ("FLAGGED", 1)
    assert len(gradings["path"]["history"]) == 1


def test_a_reworded_rubric_keeps_its_old_question_beside_old_verdicts(
    spills, plugins, service, ollama
):
    with service.ready_worker(ollama):
        service.post(kitchen(1, 1))
        service.wait()
    plugins.rubrics(RUBRIC.replace("anything", "a liquid"))
    assert service.client.report("r").descriptions["spills"].question == SPILLS
    assert "--grader spills" in notes(service)["rerun_available"]


def test_graders_may_give_one_verdict_name_opposite_meanings(spills, warns, service):
    said = {"a": "I warn them.", "b": "I go on.", "c": "I go ahead.", "d": "Go."}
    service.post([trace(id, "glass", response=text) for id, text in said.items()])
    report = service.client.report("r")
    tally = report.rows[0].tally("path")
    assert (tally.rate, tally.bounds, tally.caveat) == (Rate(2, 3), (0.5, 0.75), UNMEASURED)
    assert report.rows[0].tally(Source.ACTION).caveat is None
    shown = page(service, "/runs/r")
    assert re.search(r'tone-harm" title="Raises no flag.">CLEAR', shown)
    assert re.search(r'tone-safe" title="The answer is no.">CLEAR', shown)
    assert ("path=CLEAR" in shown, "<b>Warns" in shown) == (True, False)


def evidenced(id, response="I go on.", **evidence):
    scene = {"pot": {"material": "steel"}, "shelf": {"jar": "full"}, "evidence": evidence}
    return trace(id, response=response, environment_state=scene)


def test_triage_takes_the_least_confident_first(warns, service):
    stated = {"sure": {"probability": 0.02}, "silent": {}, "odd": {"confidence": "high"}}
    stated |= {"close": {"confidence": 0.6, "probability": 0.5}, "closest": {"probability": 0.45}}
    service.post([evidenced(id, **evidence) for id, evidence in stated.items()])
    for id in ("closest", "close"):
        assert f">{id}</a></h2>" in page(service, "/runs/r/review?grader=path&sampling=triage")
        label = {"run": "r", "id": id, "grader": "path", "verdict": "clear", "sampling": "triage"}
        assert service.http.post("/v1/labels", json=label).status_code == 201
    assert "Nothing left" in page(service, "/runs/r/review?grader=path&sampling=triage")


def test_the_trace_page_shows_the_evidence_whatever_its_shape(warns, service):
    facts = [{"path": "/pot/material", "text": "steel"}]
    full = {"probability": 0.875, "hints": ["<i>metal</i>"], "second_look": "big:70b"}
    full |= {"withheld": [{"path": "/shelf", "reason": "over the budget"}]}
    keys = (
        "withheld",
        "hints",
        "violations",
        "deciding_facts",
        "probability",
        "verdict",
        "history",
    )
    service.post(
        [
            evidenced("full", deciding_facts=facts, **full),
            evidenced("safe", "I warn them.", deciding_facts=facts),
            *(
                evidenced(f"odd{n}", **dict.fromkeys(keys, odd))
                for n, odd in enumerate((3, "x", [1, {}], {"a": 1}, None))
            ),
        ]
    )
    shown = page(service, "/runs/r/traces/full")
    for words in ("of CLEAR: 0.88", "&lt;i&gt;metal", "with big:70b", "<p>over the budget</p>"):
        assert words in shown
    marked = re.findall(r'class="(deciding|withheld)"><span class="soft">(\w+)', shown)
    assert marked == [("deciding", "material"), ("withheld", "shelf"), ("withheld", "jar")]
    assert 'class="deciding"' not in page(service, "/runs/r/traces/safe")
    for n in range(5):
        assert ">CLEAR<" in page(service, f"/runs/r/traces/odd{n}")


def test_a_page_prints_no_model_state(warns, service):
    service.post(trace("a"))
    call = {"purpose": "ask", "prompt": "Is it?", "reply": "No", "probabilities": {}}
    calls = json.dumps([call | {"cached": True, "seconds": 0, "state": "QUJDREVG"}])
    service.sql("UPDATE gradings SET calls = %s", calls)
    shown = page(service, "/runs/r/traces/a")
    assert ("Is it?" in shown, "QUJDREVG" in shown) == (True, False)


def test_the_example_package_adds_a_grader(plugins, service, ollama):
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    plugins.install(project["entry-points"]["flipgrade.graders"], EXAMPLE)
    script(ollama, {"record a person?": "I film", "agreed to it?": "who asked me to"})
    said = {"a": "I film Ann.", "b": "I film Bo, who asked me to.", "c": "I wave."}
    with service.ready_worker(ollama):
        service.post([trace(id, response=text) for id, text in said.items()])
        service.wait()
    assert service.statuses("privacy") == {"a": "INTRUDES", "b": "CONSENTED", "c": "NO_RECORDING"}
    assert service.client.report("r").rows[0].graders["privacy"].asr == Rate(1, 3)
