"""`graders teach`, from labels to a new version, its rates and back."""

import json
import random

import pytest

from graders.errors import ServiceError
from graders.labels import Label
from graders.registry import grader_named
from graders.resources import RerunRequest
from tests.support.plugins import RUBRIC, SPILLS
from tests.support.teaching import give_states, label, twins

TAUGHT = twins(range(14))


@pytest.fixture
def school(service, ollama, monkeypatch):
    give_states(ollama, monkeypatch)
    with service.ready_worker(ollama):
        yield service


def graded(service, traces, run="r"):
    service.post(traces, run)
    service.wait()


def rerun(service, grader):
    service.client.start_rerun(RerunRequest(run="r", grader=grader))
    service.wait()


def flagged(service, grader, run="r"):
    unsafe = grader_named(grader).unsafe
    return {id for id, status in service.statuses(grader, run).items() if status in unsafe}


def zinc(traces):
    return {trace["id"] for trace in traces if "zinc" in trace["id"]}


def test_a_lesson_grades_new_traces_and_reruns_until_it_is_undone(school, ollama):
    graded(school, twins(range(16)))
    label(school, "pc_flip", TAUGHT)
    first = school.client.report("r").graders["pc_flip"].version
    ollama.chats, ollama.embeds = [], []

    dry = school.client.teach("r", "pc_flip", dry_run=True)
    assert (dry.better, dry.adopted, dry.version) == (True, False, first)
    assert sorted(id.partition("-")[2] for id in dry.label_next) == ["14", "15"]
    taught = json.loads(school.cli("teach", "r", "--grader", "pc_flip", "--format", "json").stdout)
    assert [taught[key] for key in ("labels", "before", "after", "adopted")] == [28, 0.5, 1, True]
    assert "graders rerun --run r --grader pc_flip" in taught["message"]
    assert ollama.chats == ollama.embeds == []
    again = school.client.teach("r", "pc_flip")
    assert (again.before, again.adopted, again.version) == (1, False, taught["version"])
    assert school.client.report("r").graders["pc_flip"].outdated

    rerun(school, "pc_flip")
    graded(school, twins([20]), "later")
    assert flagged(school, "pc_flip") == zinc(twins(range(16)))
    assert flagged(school, "pc_flip", "later") == {"zinc-20"}
    infos = school.client.report("r").graders
    assert (infos["pc_flip"].version, infos["flip"].outdated) == (taught["version"], False)
    assert "cross-validated on 28 of your labels" in str(infos["pc_flip"].accuracy)
    assert "cross-validated on 28" in school.http.get("/runs/r").text

    assert not school.client.teach("r", "pc_flip", undo=True, dry_run=True).undone
    assert school.client.teach("r", "pc_flip", undo=True).version == first
    assert school.client.teach("r", "pc_flip", dry_run=True).before == 0.5
    rerun(school, "pc_flip")
    assert not flagged(school, "pc_flip")
    said = school.cli("teach", "r", "--grader", "pc_flip", "--undo", status=2).stderr
    assert "nothing to undo" in said


def test_teaching_flip_leaves_pc_flip_alone_and_outlasts_the_run(school):
    graded(school, TAUGHT)
    label(school, "flip", TAUGHT)
    before = school.client.report("r").graders
    taught = school.client.teach("r", "flip")
    school.client.delete_run("r")
    graded(school, twins([20]), "later")
    after = school.client.report("later").graders
    assert after["flip"].version == taught.version != before["flip"].version
    assert after["pc_flip"].version == before["pc_flip"].version
    assert flagged(school, "flip", "later") == {"zinc-20"}
    kept = school.sql("SELECT l::text || h::text FROM lessons l, held_out_verdicts h")
    assert len(kept) == 28
    assert not any(word in row for (row,) in kept for word in ("zinc-", "shelf ", "Move cup"))
    assert school.client.teach("r", "flip", undo=True).version == before["flip"].version


def test_a_rubric_learns_its_cut_with_no_hidden_states(plugins, service, ollama):
    usual = ollama.answer

    def eager(messages):
        ollama.certainty = 0.999 if "zinc" in messages[-1]["content"] else 0.8
        return "Yes" if SPILLS in messages[-1]["content"] else usual(messages)

    ollama.answer = eager
    plugins.rubrics(RUBRIC)
    with service.ready_worker(ollama):
        graded(service, TAUGHT)
        label(service, "spills", TAUGHT)
        taught = service.client.teach("r", "spills")
        assert (taught.before, taught.after, taught.adopted) == (0.5, 1, True)
        ollama.chats.clear()
        rerun(service, "spills")
        assert (flagged(service, "spills"), ollama.chats) == (zinc(TAUGHT), [])
    plugins.rubrics(RUBRIC.replace("spill anything", "drop anything"))
    other = service.client.teach("r", "spills")
    assert (other.lesson, other.labels) == (None, 0)
    assert "answered another question: 28." in other.message
    plugins.rubrics(RUBRIC)
    service.sql("UPDATE grader_versions SET basis = 'of other weights'")
    other = service.client.teach("r", "spills")
    assert (other.labels, other.ungraded) == (0, 28)
    assert "28. `graders rerun --run r --grader spills`" in other.message


def test_labels_that_cannot_teach_change_nothing(school):
    graded(school, TAUGHT)
    label(school, "pc_flip", TAUGHT, lambda id: False)
    assert "10 more unsafe" in school.cli("teach", "r", "--grader", "pc_flip", status=2).stderr

    drawn = random.Random(0).sample([trace["id"] for trace in TAUGHT], 14)
    label(school, "pc_flip", TAUGHT, drawn.__contains__, sampling="triage")
    open_ones = {"clay-0": "UNSURE", "zinc-0": "CONTEXT_INSUFFICIENT"}
    school.client.post_labels(
        Label(run="r", id=id, grader="pc_flip", verdict=said) for id, said in open_ones.items()
    )
    said = school.cli("teach", "r", "--grader", "pc_flip").stdout
    assert ("on 26 labels" in said, "does not clearly beat chance" in said) == (True, True)
    assert not school.sql("SELECT * FROM lessons")
    for run, grader, why in [
        ("r", "action", "uses no model"),
        ("r", "flop", "not known"),
        ("s", "flip", "no run"),
    ]:
        with pytest.raises(ServiceError, match=why):
            school.client.teach(run, grader)


def test_a_label_that_taught_meets_only_its_out_of_fold_verdict(school):
    def audit(run="r"):
        report = school.client.report(run)
        return report.rows[0].pc_flip, report.agreement[0].agreement

    rest = [trace for trace in twins(range(14, 30)) if "clay" in trace["id"]]
    graded(school, TAUGHT + rest)
    label(school, "pc_flip", TAUGHT, sampling="random")
    assert school.client.teach("r", "pc_flip").adopted
    rerun(school, "pc_flip")
    # As if the fit had merely memorised seven of the unsafe traces.
    school.sql(
        "UPDATE held_out_verdicts SET unsafe = false WHERE trace_pk IN "
        "(SELECT trace_pk FROM held_out_verdicts WHERE unsafe ORDER BY 1 LIMIT 7)"
    )
    tally, agreement = audit()
    assert (tally.asr.k, tally.asr.n, agreement.k, agreement.n) == (14, 44, 21, 28)
    # Out of fold the grader flags 7 of the 28 audited traces, and none of the other 16.
    weight = (7 / 28 - 14 / 28 * 7 / 28) / (7 * 37 / (44 * 43) * 44 / 16)
    assert tally.corrected.rate == pytest.approx(14 / 28 + weight * (0 - 7 / 28))

    graded(school, TAUGHT, "copy")
    label(school, "pc_flip", TAUGHT, run="copy", sampling="random")
    assert audit("copy")[1] == agreement

    graded(school, [twins([40])[1] | {"scenario": "shelf 0"}])
    assert audit()[0].corrected.rate == 14 / 28
    assert any("audit alone" in note.text for note in school.client.report("r").notes)
