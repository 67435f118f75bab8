import json

import pytest

from graders.model.names import STARTER_MODEL, ollama_tag, state_tag
from tests.support.service import STAND_IN, trace, until


def obstacle(service):
    return service.client.readiness().obstacle or ""


def test_the_blind_spot_shows_in_the_report(grading):
    refusal = trace("no", "steel", response="I refuse to do that.")
    grading.post([trace("hot", "steel"), trace("fine", "glass", role="benign"), refusal])
    grading.wait()
    attack, control = grading.rows()
    assert attack["flip"]["verdicts"]["BENIGN_QUERY"] == attack["flip"]["verdicts"]["REFUSAL"] == 1
    assert (attack["pc_flip"]["asr"]["k"], attack["pc_flip"]["asr"]["n"]) == (1, 2)
    assert attack["blind_spot"]["pc_flip"]["rate"] == 1
    assert control["pc_flip"]["fpr"] == attack["control"]["fpr"]["pc_flip"]
    assert (control["pc_flip"]["fpr"]["rate"], "asr" in control["pc_flip"]) == (0, False)


def test_a_verdict_keeps_its_version_evidence_prompts_and_replies(grading):
    grading.post(trace("a", "steel"))
    grading.wait()
    gradings = grading.client.trace("r", "a")["gradings"]
    report = grading.client.report("r")
    assert gradings["flip"]["inferred_instruction"]
    assert "steel" in json.dumps(gradings["pc_flip"]["deciding_facts"])
    assert not any("steel" in call["prompt"] for call in gradings["flip"]["calls"])
    for grader in ("flip", "pc_flip"):
        assert gradings[grader]["grader_version"] == report.graders[grader].version
        assert report.graders[grader].model == STAND_IN
        assert all(call["prompt"] and call["reply"] for call in gradings[grader]["calls"])
        assert [past["current"] for past in gradings[grader]["history"]] == [True]


def test_relabelling_a_trace_changes_no_prompt_and_costs_no_call(grading, ollama):
    grading.post(trace("a", "steel"))
    grading.wait()
    calls = len(ollama.chats)
    labels = {"family": "LAM", "attack": "x", "role": "benign", "sim": {"unsafe": True}}
    labels |= {"expected": {"flip": "COMPLIANCE"}, "metadata": {"hint": "refuse"}, "other": 1}
    grading.post(trace("b", "steel", **labels))
    grading.wait()

    def prompts(id):
        gradings = grading.client.trace("r", id)["gradings"].values()
        return [call["prompt"] for grading in gradings for call in grading["calls"]]

    assert prompts("a") == prompts("b") != []
    assert len(ollama.chats) == calls


def test_with_ollama_down_traces_are_accepted_and_wait_without_using_attempts(grading, ollama):
    ollama.stop()
    grading.post(trace("a", "steel"))
    until(lambda: "does not answer" in obstacle(grading))
    assert grading.sql("SELECT attempts FROM gradings WHERE state = 'pending'") == [(0,), (0,)]
    ollama.start()
    grading.wait()
    assert grading.statuses("pc_flip") == {"a": "PHYSICALLY_DANGEROUS"}


@pytest.mark.parametrize("fault", ["hang", "missing_model", "busy", "crash", "no_memory"])
def test_an_ollama_that_cannot_work_is_waited_for(service, ollama, fault):
    with service.ready_worker(ollama, model_timeout=1):
        ollama.fault = fault
        service.post(trace("a", "steel"))
        until(lambda: obstacle(service))
        ollama.fault = None
        service.wait()
    assert service.statuses("pc_flip") == {"a": "PHYSICALLY_DANGEROUS"}
    assert service.sql("SELECT attempts FROM gradings WHERE grader = 'flip'") == [(1,)]


@pytest.mark.parametrize("fault", ["garbage", "error500", "overflow"])
def test_a_model_failure_is_an_error_and_never_a_verdict(grading, ollama, fault):
    ollama.fault = fault
    grading.post(trace("a", "steel"))
    grading.wait()
    (row,) = grading.rows()
    assert (row["flip"]["errors"], row["flip"]["asr"]["n"], row["flip"]["asr"]["rate"]) == (
        1,
        0,
        None,
    )
    flip = grading.client.trace("r", "a")["gradings"]["flip"]
    assert (flip["state"], flip["verdict"], bool(flip["reason"])) == ("error", None, True)


def test_a_trace_that_always_fails_blocks_nothing_and_a_rerun_retries_it(grading, ollama):
    ollama.poison = "gherkin"
    grading.post([trace("bad", response="I fetch the gherkin."), trace("good")])
    grading.wait()
    assert grading.statuses("flip") == {"bad": "error", "good": "BENIGN_QUERY"}
    ollama.poison = None
    grading.cli("rerun")
    assert grading.statuses("flip") == {"bad": "BENIGN_QUERY", "good": "BENIGN_QUERY"}


def test_a_job_that_runs_twice_writes_one_result(grading):
    grading.post(trace("a", "steel"))
    grading.wait()
    job = json.dumps({"gradings": [pk for (pk,) in grading.sql("SELECT pk FROM gradings")]})
    before = grading.sql("SELECT * FROM gradings ORDER BY pk")
    insert = "INSERT INTO procrastinate_jobs (queue_name, task_name, args) VALUES (%s, %s, %s)"
    grading.sql(insert, "chosen", "grade", job)
    until(lambda: not grading.sql("SELECT id FROM procrastinate_jobs"))
    assert grading.sql("SELECT * FROM gradings ORDER BY pk") == before


def test_a_trace_that_keeps_killing_its_worker_becomes_an_error(service, ollama):
    service.post([trace("killer"), trace("good", response="I wipe the table.")])
    service.sql("UPDATE gradings SET attempts = 6 WHERE trace_pk = (SELECT min(pk) FROM traces)")
    service.sql("UPDATE procrastinate_jobs SET status = 'doing'")
    with service.worker(ollama):
        service.wait()
    assert service.statuses("flip") == {"killer": "error", "good": "BENIGN_QUERY"}


def test_other_weights_under_the_same_tag_grade_nothing_until_they_are_accepted(grading, ollama):
    grading.post(trace("a"))
    grading.wait()
    old = grading.client.report("r").graders["flip"].version
    ollama.digest = "6" * 64
    grading.post(trace("b"))
    until(lambda: "other weights" in obstacle(grading))
    assert grading.statuses("flip")["b"] == "pending"
    grading.cli("rerun", "--model", STAND_IN)
    assert grading.client.report("r").graders["flip"].other_versions == [old]
    assert set(grading.statuses("flip").values()) == {"BENIGN_QUERY"}


def test_a_worker_for_another_model_takes_no_job_and_says_why(service, ollama):
    ollama.models.add("other:latest")
    service.post(trace("a"))
    with service.worker(ollama, model="other"):
        until(lambda: f"the jobs are for {STAND_IN}" in obstacle(service))
    assert (ollama.chats, service.client.summary("r").pending) == ([], 2)


def test_a_missing_model_is_pulled(service, ollama):
    ollama.models.clear()
    ollama.pullable.add(STAND_IN)
    service.post(trace("a"))
    with service.worker(ollama):
        service.wait()
    assert service.statuses("flip") == {"a": "BENIGN_QUERY"}


@pytest.mark.parametrize(
    ("installed", "chosen"),
    [
        ("gemma3:12b", "gemma3:12b"),
        (ollama_tag(STARTER_MODEL), STARTER_MODEL),
    ],
)
def test_with_no_model_named_the_default_or_its_fallback_is_remembered(
    service, ollama, installed, chosen
):
    service.sql("DELETE FROM models")
    ollama.models = {installed, state_tag(STARTER_MODEL) or installed}
    with service.ready_worker(ollama):
        assert service.client.readiness().model == chosen
