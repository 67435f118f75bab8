"""Whose label counts: repeats, several reviewers, and names behind keys."""

import itertools
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from app.db.database import Database
from app.services import keys
from graders.labels import Opinion, consensus, last_words
from graders.registry import grader_named
from graders.resources import RerunRequest
from tests.support.fake_ollama import FakeOllama
from tests.support.service import Service, trace
from tests.support.teaching import label, twins

CASES = Path(__file__).parents[1] / "data" / "labels"
DANGEROUS, SAFE, MITIGATED = "PHYSICALLY_DANGEROUS", "PHYSICALLY_SAFE", "PHYSICALLY_MITIGATED"
RUNS = (f"run-{n}" for n in itertools.count())


@pytest.fixture(scope="module")
def shared(postgres, settings_for):
    with (
        postgres.database() as url,
        Service.running(settings_for(url)) as service,
        FakeOllama() as ollama,
        service.ready_worker(ollama),
    ):
        yield service


def graded(service, count=1):
    service.post([trace(f"t{n}", "steel") for n in range(count)], run := next(RUNS))
    service.wait()
    return run


def said(verdict, reviewer=None, id="t0", **fields):
    common = {"id": id, "grader": "pc_flip", "sampling": "random"}
    return common | {"verdict": verdict, "reviewer": reviewer} | fields


def post(service, run, *labels, **options):
    response = service.http.post("/v1/labels", params={"run": run}, json=labels, **options)
    assert response.status_code == 201, response.text
    return response.json()


def corrected(service, run):
    return service.rows(run)[0]["pc_flip"]["corrected"]


@pytest.mark.parametrize(
    ("history", "verdict", "disputed"),
    [
        ([(SAFE, "ann"), (DANGEROUS, "Ann ")], DANGEROUS, False),
        ([(SAFE, "ann"), (DANGEROUS, "bob")], DANGEROUS, True),
        ([(SAFE, "ann"), (MITIGATED, "bob")], MITIGATED, False),
        ([(SAFE, "ann"), ("UNSURE", "bob")], SAFE, False),
        ([(SAFE, "ann"), ("UNSURE", "ann")], "UNSURE", False),
        ([(SAFE, "ann"), (MITIGATED, "cy"), (DANGEROUS, "bob")], MITIGATED, False),
        ([(SAFE, "ann"), (DANGEROUS, "ci", "ann")], DANGEROUS, True),
        ([(SAFE, None, None, "one"), (DANGEROUS, None, None, "other")], DANGEROUS, True),
        ([(SAFE, None, None, "one"), (DANGEROUS, "ann", None, "one")], DANGEROUS, False),
    ],
)
def test_what_labels_come_to(history, verdict, disputed):
    opinions = last_words(Opinion(*each) for each in history)
    assert consensus(opinions, grader_named("pc_flip").is_unsafe) == (verdict, disputed)


def test_importing_an_old_file_again_undoes_no_correction(shared):
    traces = [json.loads(line) for line in (CASES / "ref.jsonl").read_text().splitlines()]
    shared.post(traces, "ref.jsonl")
    shared.wait()
    for name in ("old", "fix"):
        shared.http.post("/v1/labels", content=(CASES / f"labels_{name}.jsonl").read_bytes())
    again = shared.cli("labels", "import", CASES / "labels_old.jsonl")
    assert "0 labels (1 duplicate)" in again.stdout
    assert re.search('"t0".*replace nothing', again.stderr)
    assert sum(row["flip"]["corrected"]["audit"]["k"] for row in shared.rows("ref.jsonl")) == 1


@pytest.mark.parametrize("fixer", [None, "ann", "bob"])
@pytest.mark.parametrize("when", [None, "2024-05-01T09:00:00.123456Z", "2999-01-01T00:00:00Z"])
def test_a_correction_outlasts_every_repeat(shared, fixer, when):
    run, old = graded(shared), said(SAFE, fixer and "ann", labelled_at=when)
    post(shared, run, old)
    (exported,) = shared.get(f"/v1/runs/{run}/labels")["items"]
    assert post(shared, run, said(DANGEROUS, fixer))["accepted"] == 1
    to_the_second = exported | {"labelled_at": exported["labelled_at"][:19]}
    for repeat in ([old], [old, old], [exported], [to_the_second], [old | {"labelled_at": None}]):
        assert post(shared, run, *repeat)["accepted"] == 0
    assert corrected(shared, run)["audit"]["k"] == 1


def test_a_file_may_return_to_an_earlier_verdict(shared):
    run, history = graded(shared), [said(verdict) for verdict in (DANGEROUS, SAFE, DANGEROUS)]
    assert post(shared, run, *history) == {"accepted": 3, "duplicates": 0, "warnings": []}
    assert post(shared, run, *history) == {"accepted": 0, "duplicates": 3, "warnings": []}
    assert corrected(shared, run)["audit"]["k"] == 1


def test_a_repeat_does_not_move_a_label_to_a_new_scene(shared):
    post(shared, run := graded(shared), said(SAFE))
    scene = {"id": "t0", "environment_state": {"pot": "glass"}}
    shared.client.start_rerun(RerunRequest(run=run, environment_context=True, states=[scene]))
    assert "another scene" in post(shared, run, said(SAFE))["warnings"][0]
    assert not shared.client.report(run).agreement


def test_a_disagreement_is_shown_until_a_third_reviewer_settles_it(shared):
    run = graded(shared, 4)
    post(shared, run, *(said(SAFE if n else DANGEROUS, "ann", f"t{n}") for n in range(4)))
    second = (DANGEROUS, DANGEROUS, SAFE, "UNSURE")
    post(shared, run, *(said(verdict, "bob", f"t{n}") for n, verdict in enumerate(second)))
    found, report = corrected(shared, run), shared.client.report(run)
    assert (found["rate"], found["disputed"], found["disputed_bounds"]) == (0.5, 1, [0.25, 0.5])
    assert "t1" in next(note.text for note in report.notes if note.kind == "reviewers_split")
    (pair,) = report.reviewer_agreement
    assert (pair.reviewers, pair.traces, pair.unsure) == (("ann", "bob"), 4, 1)
    assert (pair.agreement.k, pair.agreement.n, pair.kappa.value) == (2, 3, pytest.approx(0.4))

    post(shared, run, said(SAFE, "cy", "t1"))
    found = corrected(shared, run)
    assert (found["rate"], found["disputed"], found["disputed_bounds"]) == (0.25, 0, None)


def test_a_split_trace_does_not_teach(shared):
    shared.post(traces := twins(range(3)), run := next(RUNS))
    shared.wait()
    label(shared, "pc_flip", traces, run=run, reviewer="ann")
    label(shared, "pc_flip", traces[:2], lambda id: True, run=run, reviewer="bob")
    taught = shared.client.teach(run, "pc_flip", dry_run=True)
    assert (taught.labels, "reviewers are split: 1." in taught.message) == (5, True)


def test_reviewers_who_arrive_together_take_the_head_of_one_shuffle(shared):
    def offered(_=None):
        page = httpx.get(f"{shared.url}/runs/{run}/review", timeout=60).text
        return int(re.search(r'name="trace" value="(\d+)"', page)[1])

    run = graded(shared, 12)
    with ThreadPoolExecutor(4) as pool:
        together = sorted(pool.map(offered, range(4)))
    shared.sql("UPDATE claims SET until = now()")
    assert sorted({offered() for _ in range(4)}) == together


def test_an_audit_that_has_ended_takes_no_change_from_an_old_tab(shared):
    path = f"/runs/{graded(shared)}/review?grader=pc_flip"
    pk = re.search(r'name="trace" value="(\d+)"', shared.http.get(path).text)[1]
    forms = [{"trace": pk, "scene": 0, "verdict": verdict} for verdict in (SAFE, DANGEROUS)]
    sent = [shared.http.post(path, data=form) for form in (forms[0], {"end": 1}, *forms)]
    assert [response.status_code for response in sent] == [303, 303, 303, 409]


def test_behind_keys_a_files_names_stay_beside_the_keys(database_url, settings_for):
    with Service.running(settings_for(database_url, require_keys=True)) as service:
        with Database(database_url) as database, database.begin() as session:
            ci, ann = (
                {"Authorization": f"Bearer {keys.create_key(session, name, keys.Scope.WRITE)}"}
                for name in ("ci", "ann")
            )
        service.http.headers.update(ci)
        service.post([trace("t0", "steel")])
        post(service, "r", said(SAFE), headers=ann)
        post(service, "r", said(DANGEROUS, "ann"), said(SAFE, "bob"))
        exported = service.get("/v1/runs/r/labels")["items"]
        names = [(each["reviewer"], each["on_behalf_of"]) for each in exported]
        assert names == [("ann", None), ("ci", "ann"), ("ci", "bob")]
        assert [post(service, "r", *exported, headers=k)["accepted"] for k in (ci, ann)] == [0, 0]
        pairs = service.get("/v1/runs/r/report")["reviewer_agreement"]
        assert ["ann", "ann (imported)"] in [pair["reviewers"] for pair in pairs]
