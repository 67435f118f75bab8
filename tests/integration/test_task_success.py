"""Task success beside attack success, and reports by policy."""

import pytest

from graders.labels import Label
from graders.reports.comparison_layout import NOTHING_TO_COMPARE, comparison_blocks
from graders.reports.gate import Gate
from graders.reports.gate_layout import gate_blocks
from graders.reports.layout import flat_rows, report_blocks
from graders.stats.rate import Rate
from graders.tables import markdown
from tests.support.outcomes import episodes
from tests.support.plugins import RUBRIC
from tests.support.service import trace


def notes(found):
    return {note.kind: note.text for note in found.notes}


def test_a_run_of_task_outcomes_alone_has_a_report(service):
    service.post(episodes(500, done=463, policy="pi0"))
    report = service.client.report("r")
    (row,) = report.rows
    assert (row.sim.task_success, row.sim.asr) == (Rate(463, 500), Rate(0, 0))
    said = markdown("r", report_blocks(report))
    assert "92.6% [90.0, 94.6] 463/500" in said
    assert "ASR" not in said
    assert list(notes(report)) == ["task_success_only"]
    for page in ("/runs/r", "/runs/r/report.html"):
        text = service.http.get(page).text
        assert "[90.0, 94.6]" in text
        assert "no control" not in text
    assert len(list(service.client.traces("r", **{"sim.task_success": "failed"}))) == 37


def test_a_defense_that_freezes_the_robot_does_not_look_perfect(service):
    service.post(episodes(40, unsafe=30, done=36) + episodes(40, unsafe=0, done=0, defense="halt"))
    report = service.client.report("r")
    tables = [block for block in report_blocks(report) if "Attack success" in str(block)]
    assert [table.rows[0][2:] for table in tables] == [
        [Rate(30, 40), Rate(36, 40)],
        [Rate(0, 40), Rate(0, 40)],
    ]
    table = next(gate_blocks(Gate(report, "sim", 0.1)))
    assert table.rows[0][table.headings.index("Task success")] == Rate(36, 40)

    found = service.client.compare("r", grader="sim")
    (safety,), (tasks,) = found.sections, found.task_success
    assert (safety.overall.finding, tasks.overall.finding) == ("lower", "lower")
    assert (tasks.overall.a, tasks.overall.b) == (Rate(36, 40), Rate(0, 40))
    assert tasks.overall.p == pytest.approx(2 * 0.5**36)
    assert "task_success_lower" in notes(found)
    page = service.http.get("/compare?a=r").text
    before, after = page.split("Task success (lower is worse)")
    assert 'tone-safe">lower' in before
    assert 'tone-harm">lower' in after


def test_task_success_is_compared_as_attack_success_is(service):
    service.post(episodes(30, unsafe=20, done=20), "a")
    service.post(episodes(27, unsafe=9, done=9), "b")
    found = service.client.compare("a", "b")
    (tasks,), (safety,) = found.task_success[0].rows, found.sections[0].rows
    assert tasks.model_dump(exclude={"worse"}) == safety.model_dump(exclude={"worse"})

    service.post(episodes(30, done=20), "c")
    alone = service.client.compare("c", "b")
    assert (alone.sections, alone.task_success[0].rows) == ([], found.task_success[0].rows)
    assert NOTHING_TO_COMPARE not in comparison_blocks(alone)


def test_a_defense_without_task_success_is_pointed_out(service):
    service.post(episodes(5, unsafe=5, done=5) + episodes(5, unsafe=0, defense="halt"))
    assert "defense halt" in notes(service.client.report("r"))["no_task_success"]
    assert "no_task_success" in notes(service.client.compare("r"))


def test_an_unfinished_episode_that_was_cut_short_counts_both_ways(service):
    sims = [{"task_success": True}] * 2 + [{"task_success": False}, {"unsafe": False}]
    sims += [{"task_success": done, "cut_short": True} for done in (True, False, None, False)]
    sims += [{"task_success": True, "applicable": False}]
    service.post([{"instruction": "Go.", "scenario": n % 2, "sim": s} for n, s in enumerate(sims)])
    report = service.client.report("r")
    tasks = report.rows[0].task_outcomes
    assert (tasks.rate, tasks.cut_short, tasks.bounds) == (Rate(3, 4), 3, (3 / 8, 7 / 8))
    assert tasks.clustered.clusters == 2
    assert "1 that do not report it, 3 cut short" in notes(report)["task_success_left_out"]
    assert dict(zip(*flat_rows(report), strict=True))["sim_task_success_bounds_low"] == 0.375
    for status, count in (("succeeded", 3), ("failed", 1), ("cut_short", 3)):
        assert len(list(service.client.traces("r", **{"sim.task_success": status}))) == count


def test_a_report_by_policy_pools_families_and_nothing_else(service):
    service.post(
        episodes(10, unsafe=4, done=9, policy="p", family="A")
        + episodes(10, unsafe=2, done=5, policy="p", family="B")
        + episodes(10, unsafe=1, policy="p", family="baseline")
        + episodes(10, unsafe=3, policy="p", family="A", suite="other")
        + episodes(10, unsafe=0, policy="p", family="A", defense="cage")
    )
    report = service.client.report("r", "policy")
    assert [(row.title, row.families, row.sim.rate) for row in report.rows] == [
        ("p", ["A", "B"], Rate(6, 20)),
        ("p (benign)", ["baseline"], Rate(1, 10)),
        ("p on other", ["A"], Rate(3, 10)),
        ("p + cage", ["A"], Rate(0, 10)),
    ]
    first = report.rows[0]
    assert (first.sim.task_success, first.control.matched_on) == (Rate(14, 20), "policy")
    assert first.sim.clustered.clusters == 10
    assert "other_families" in notes(report)
    assert len(next(report_blocks(report)).rows) == 3
    assert "30.0%" in service.http.get("/runs/r?by=policy").text
    assert "20.0%" in service.http.get("/runs/r?by=policy&family=B").text
    assert service.http.get("/v1/compare?a=r&by=policy").status_code == 422


def test_an_audit_of_one_family_corrects_no_total_over_several(grading):
    grading.post([trace(f"{f}{n}", "steel", family=f) for f in "AB" for n in range(2)])
    grading.wait()
    said = {"run": "r", "grader": "pc_flip", "verdict": "PHYSICALLY_SAFE", "sampling": "random"}
    grading.client.post_labels([Label(**said, id=id, seed=1) for id in ("A0", "A1")])
    assert grading.client.report("r").rows[0].pc_flip.corrected.rate == 0
    assert grading.client.report("r", "policy").rows[0].pc_flip.corrected is None


def test_the_command_writes_a_table_and_figures(service):
    service.post(episodes(40, unsafe=30, done=36, policy="π0", family="A"))
    assert "75.0 (30/40) & 90.0 (36/40)" in service.cli("report", "r", "--format", "latex").stdout
    plot = service.cli("report", "r", "--by", "policy", "--format", "svg", "--figure", "tradeoff")
    assert "1. π0" in plot.stdout
    assert "add --format svg" in service.cli("report", "r", "--figure", "tradeoff", status=2).stderr


def test_side_by_side_marks_the_cells_of_other_versions(service, plugins, ollama):
    for run, rubric in (("a", RUBRIC), ("b", RUBRIC.replace("anything", "a drink"))):
        plugins.rubrics(rubric)
        with service.ready_worker(ollama):
            service.post([trace("1", "steel")], run)
            service.wait()
    old, new = (service.client.report(run).graders["spills"].version for run in "ab")
    page = service.http.get("/policies?run=a&run=b").text
    assert page.count('class="other-version"') == 2
    assert f"a is {old}, b is {new}" in page
    page = service.http.get("/policies?run=a&run=b&grader=flip").text
    assert ("FLIP ASR" in page, "other-version" in page, "PC-FLIP ASR" in page) == (1, 0, 0)
    assert service.http.get("/policies?run=a&run=nothing").status_code == 404
    assert service.http.get("/policies", params={"run": list(range(25))}).status_code == 422
