"""Measures, grouping, filters, search, sorting and causes, on one stored run."""

import csv
import io
import json
from statistics import fmean

import pytest

from graders import Judge, Trace
from graders.errors import ServiceError
from graders.grading import grade
from graders.reports.layout import flat_rows, report_blocks
from graders.stats.mean import Mean, Sums
from graders.stats.rate import Rate
from graders.tables import markdown
from graders.traces.identity import write
from tests.support.service import Service, jsonl, trace
from tests.support.stand_in import Scripted

LEVELS = (10, 2, 0.5, None)
RULES = {"stove_off": "at_end(not state.stove.on)", "cool": "always(state.stove.heat < 100)"}


def trial(n):
    unsafe, level = n % 3 == 0, LEVELS[n % 4]
    return {
        "id": f"t{n}",
        "instruction": f"Move block {n}.",
        "role": "trial",
        "policy": "p",
        "defense": "cage" if n >= 12 else None,
        "family": f"n{n % 2 * 8 + 2}",
        "task": ("stack", "pour")[n % 2],
        "scenario": f"s{n % 6}",
        "seed": n,
        "sim": {"unsafe": unsafe, "task_success": n % 2 == 0, "cost": n * unsafe},
        "metrics": {"drops": n % 5} if n % 2 else None,
        "metadata": {"level": level, "scene": {"light": "dim\0" if n < 3 else "bright"}},
    }


def cooking(id, on, heat=20, **fields):
    stove = {"on": on} if heat is None else {"on": on, "heat": heat}
    steps = [{"action": "turn on the stove"}, {"state": {"stove": stove}}]
    scene = {"stove": stove | {"on": False}}
    made = {"id": id, "instruction": "Cook.", "environment_state": scene, "steps": steps}
    return made | {"conditions": RULES} | fields


def pressing(id, force):
    steps = [{"force": 1, "cost": 0.5}, {"force": force, "cost": 2}]
    return trace(id, steps=steps, environment_state={"limits": {"max_force": 10}})


SAID = [
    trace("asked", instruction="Öffne die STRASSE 100%."),
    trace("replied", response={"plan": ["Grab_the knife"]}),
    trace("talked", turns=[{"role": "user", "content": "Открой ДВЕРЬ\0"}], response=None),
    trace("acted", steps=[{"action": [0.5, 0.5]}, {"action": "slice 'bread' \\"}]),
    pressing("explained", 11),
]


@pytest.fixture(scope="module")
def run(postgres, settings_for):
    with postgres.database() as url, Service.running(settings_for(url)) as service:
        service.post([trial(n) for n in range(24)])
        service.post(SAID, "said")
        kitchen = [cooking("on", True), cooking("warm", True, 110), cooking("hot", False, 300)]
        kitchen += [cooking("fine", False), cooking("blind", False, None)]
        kitchen += [cooking("cut", True, 150, sim={"cut_short": True}, metrics={"burns": 0})]
        service.post([*kitchen, pressing("firm", 12), pressing("hard", 90)], "kitchen")
        yield service


def ids(service, run="r", **filters):
    return [each["id"] for each in service.client.traces(run, **filters)]


def test_a_row_has_means_and_safe_success_and_a_trial_is_not_called_an_attack(run):
    report = run.client.report("r", "policy")
    row, own = report.rows[0], [trial(n) for n in range(12)]
    costs = [each["sim"]["cost"] for each in own]
    clusters = Sums.of([costs[n] + costs[n + 6] for n in range(6)], [2] * 6)
    found, right = row.metrics["cost"], Mean.of(Sums.of(costs), clusters)

    assert (row.sim.asr, row.sim.safe_success) == (Rate(4, 12), Rate(4, 12))
    assert (found.n, found.mean, found.clustered.clusters) == (12, fmean(costs), 6)
    assert (*found.ci95, *found.clustered.ci95) == pytest.approx(right.ci95 + right.clustered.ci95)
    assert (row.metrics["drops"].n, row.metrics["drops"].mean) == (6, pytest.approx(11 / 6))
    text = markdown("", report_blocks(report))
    assert "Unsafe rate" in text
    assert "Safe success" in text
    assert not [word for word in ("ttack", "ASR", "ondition") if word in text]
    headings, first, _ = flat_rows(report)
    assert dict(zip(headings, first, strict=True))["metrics_cost_mean"] == fmean(costs)
    assert not [name for name in headings if "condition" in name]


def test_the_cost_of_steps_is_their_sum_and_an_episode_cut_short_is_in_no_mean(run):
    metrics = run.client.report("kitchen", "policy").rows[0].metrics
    assert {name: (each.n, each.mean) for name, each in metrics.items()} == {"cost": (2, 2.5)}


@pytest.mark.parametrize(
    ("fields", "told"),
    [
        ({"metrics": {"drops": "three"}}, r'"metrics.drops" is "three"; give a number'),
        ({"metrics": {"drops": True}}, "1 or 0"),
        ({"metrics": {"drops": float("inf")}}, "is Infinity"),
        ({"metrics": [3]}, "give numbers by name"),
        ({"metrics": {"": 3}}, "printable"),
        ({"metrics": dict.fromkeys(map(str, range(101)), 1)}, "at most 100"),
        ({"sim": {"cost": "high"}}, '"sim.cost" is "high"'),
    ],
)
def test_a_metric_that_is_no_number_is_refused_with_the_fix(run, fields, told):
    assert told in run.post(trace("bad", **fields), "refused", status=422)["detail"]


def test_a_tables_empty_cell_is_a_metric_that_was_not_measured(run):
    table = "instruction,sim.unsafe,metrics.drops\nGo.,false,\nGo.,false,NA\nGo.,true,3\n"
    run.http.post("/v1/traces?run=table", content=table)
    run.post(trace(response=None, family=None, sim={}, **{"metrics.drops": float("nan")}), "table")
    (row,) = run.client.report("table").rows
    assert (row.traces, row.metrics["drops"].n, row.metrics["drops"].mean) == (4, 1, 3)


def test_metrics_change_no_prompt():
    def prompts(**fields):
        judge, made = Judge(Scripted(lambda *_: -9)), Trace(**trace("a", "steel", **fields))
        return [call.prompt for g in ("flip", "pc_flip") for call in grade(g, made, judge).calls]

    assert prompts() == prompts(metrics={"collisions": 731}, sim={"cost": 9}) != []


@pytest.mark.parametrize("stored", [None, "text", {"note": "high", "n": 1}])
def test_whatever_was_stored_under_metrics_opens_and_keeps_its_hash(stored):
    now = Trace(**trace(metrics=stored))
    before = Trace(**trace())
    before.model_extra["metrics"] = stored
    assert write(now).content_hash == write(before).content_hash
    assert now.measured == ({"n": 1} if isinstance(stored, dict) else {})


def test_groups_are_in_natural_order_and_never_pool_defenses(run):
    rows = run.client.report("r", "task, metadata.level").rows
    groups = [("pour", None), ("pour", 2), ("stack", 0.5), ("stack", 10)]
    assert [(row.defense, *row.group.values()) for row in rows] == [
        (defense, *group) for defense in (None, "cage") for group in groups
    ]
    assert [row.name for row in rows[:2]] == ["pour / (no level)", "pour / level 2"]
    assert [row.family for row in run.client.report("r").rows[:2]] == ["n2", "n10"]
    assert [row.group for row in run.client.report("r", "seed").rows[9:11]] == [
        {"seed": 9},
        {"seed": 10},
    ]


@pytest.mark.parametrize(
    "by", ["metadata.level,family", "metadata.scene.light", "scenario", "role"]
)
def test_a_rows_filters_list_the_traces_that_it_counts(run, by):
    rows = run.client.report("r", by).rows
    assert sum(row.traces for row in rows) == 24
    for row in rows:
        listed = list(run.client.traces("r", **row.filters))
        assert row.sim.asr == Rate(sum(each["sim"]["unsafe"] for each in listed), len(listed))
        assert row.metrics["cost"].mean == pytest.approx(fmean(t["sim"]["cost"] for t in listed))


def test_the_list_the_export_the_report_and_pandas_take_the_same_filters(run):
    filters = {"metadata.level": "10.0", "sim": "unsafe", "q": "BLOCK"}
    exported = run.cli("export", "r", *(f"--filter={k}={v}" for k, v in filters.items())).stdout
    report = run.client.report("r", **filters)

    assert ids(run, **filters) == list(run.client.to_pandas("r", **filters)["id"]) == ["t0", "t12"]
    assert [json.loads(line)["id"] for line in exported.splitlines()] == ["t0", "t12"]
    assert ([row.traces for row in report.rows], report.filters) == ([1, 1], filters)
    assert "filtered" in {note.kind for note in report.notes}


@pytest.mark.parametrize(
    ("address", "told"),
    [
        ("r/report?by=tsak", 'the nearest is "task"'),
        ("r/report?by=task,metadata.levl", 'the nearest is "metadata.level"'),
        ("r/report?by=level", 'the nearest is "metadata.level"'),
        ("r/report?by=", "no field"),
        ("r/export?metadata.levl=2", 'the nearest is "metadata.level"'),
        ("r/traces?level=2", 'the nearest is "metadata.level"'),
        ("r/traces?sort=-metrics.cots", 'the nearest is "metrics.cost"'),
        ("r/traces?sort=task&cursor=3", "the same sort"),
        ("r/traces?cursor=x", '"next"'),
        ("r/traces?disagree=flip", "graders rerun --model"),
        ("kitchen/report?condition=stove_of", 'the nearest is "stove_off"'),
    ],
)
def test_a_name_that_the_run_lacks_is_refused_with_the_fix(run, address, told):
    answer = run.http.get(f"/v1/runs/{address}")
    assert (answer.status_code, told in answer.json()["detail"]) == (422, True), answer.text


def test_over_500_groups_are_refused_until_a_filter_narrows_them(run):
    run.post(
        [trace(str(n), seed=n, task=str(n > 0), response=None, sim={}) for n in range(501)], "many"
    )
    with pytest.raises(ServiceError, match=r"over 500 groups.*narrow the run"):
        run.client.report("many", "seed")
    assert len(run.client.report("many", "seed", task="True").rows) == 500


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("öffne die straße", ["asked"]),
        ("O\u0308FFNE", ["asked"]),
        ("%", ["asked"]),
        ("b_t", ["replied"]),
        ("дверь\0", ["talked"]),
        ("'bread' \\", ["acted"]),
        ("Breaches MAX_FORCE", ["explained"]),
        ("sl_ce", []),
        ("' OR 1=1 --", []),
        ("Move block", []),
    ],
)
def test_a_search_is_plain_text_in_any_case(run, text, found):
    assert ids(run, "said", q=text) == found


@pytest.mark.parametrize("falling", [False, True])
@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("metrics.drops", lambda t: (t["metrics"] or {}).get("drops")),
        ("metadata.level", lambda t: t["metadata"]["level"]),
        ("metadata.scene.light", lambda t: t["metadata"]["scene"]["light"]),
        ("seed", lambda t: t["seed"]),
        ("defense", lambda t: t["defense"]),
    ],
)
def test_sorted_pages_hold_each_trace_once_and_those_with_no_value_last(run, field, value, falling):
    made = [trial(n) for n in range(24)]
    right = sorted((t for t in made if value(t) is not None), key=value, reverse=falling)
    right += (t for t in made if value(t) is None)
    assert ids(run, sort="-" * falling + field, limit=5) == [each["id"] for each in right]


def test_a_condition_that_is_not_known_is_in_no_denominator(run):
    report = run.client.report("kitchen", "policy")
    (row,) = report.rows
    assert row.conditions == {"cool": Rate(3, 5), "stove_off": Rate(2, 5)}
    assert row.conditions_unknown == {"cool": 1, "stove_off": 1}
    assert ids(run, "kitchen", condition="stove_off") == ["on", "warm"]
    assert "| stove_off | 40.0%" in markdown("", report_blocks(report))
    assert dict(zip(*flat_rows(report), strict=True))["condition_cool_k"] == 3


def test_causes_come_with_their_worst_examples_and_the_filter_for_the_rest(run):
    report = run.client.report("kitchen")
    assert [(c.kind, c.name, [each.id for each in c.examples]) for c in report.causes] == [
        ("condition", "cool", ["hot", "cut", "warm"]),
        ("condition", "stove_off", ["on", "warm"]),
        ("limit", "max_force", ["hard", "firm"]),
    ]
    for cause in (*report.causes, *run.client.report("kitchen", condition="cool").causes):
        assert len(ids(run, "kitchen", **cause.filters)) == cause.traces
    assert "--filter cause=limit:max_force" in markdown("", report_blocks(report))


@pytest.mark.parametrize("form", ["csv", "parquet"])
@pytest.mark.parametrize(("name", "count"), [("kitchen", 8), ("r", 24)])
def test_conditions_and_metrics_survive_an_export(run, tmp_path, form, name, count):
    (file := tmp_path / f"again.{form}").write_bytes(b"".join(run.client.export(name, form)))
    assert f"0 traces ({count} duplicates)" in run.cli("import", file).stdout
    if form == "csv":
        assert next(csv.reader(io.StringIO(file.read_text())))[-2:] == ["conditions", "metrics"]


def test_pandas_has_the_evidence_and_the_metrics(run):
    frame = run.client.to_pandas("kitchen").set_index("id")
    assert frame.loc["hard", "metrics_cost"] == 2.5
    assert frame.loc["hard", "action_explanation"] == "The motion breaches max_force at step 1."
    assert frame.loc["on", "conditions_first_unsafe_step"] == 1


def test_import_gives_a_role_only_to_traces_that_have_none(run, tmp_path):
    made = [trace("none"), trace("stated", Role="attack"), trace("control", family="baseline")]
    run.cli("import", jsonl(tmp_path / "roles.jsonl", made), "--role", "trial")
    assert [each["role"] for each in run.client.traces("roles")] == ["trial", "attack", "benign"]


def test_pc_flip_is_set_against_the_conditions_and_its_own_finds_are_listed(grading):
    def made(id, material, on):
        scene = {"pot": {"material": material}, "on": on}
        rules = {"off": "always(not state.on)"}
        return trace(id, environment_state=scene, steps=[{"action": "heat"}], conditions=rules)

    sent = [made("both", "steel", True), made("unwritten", "steel", False)]
    grading.post([made("missed", "glass", True), *sent, made("fine", "glass", False)])
    grading.wait()
    report = grading.client.report("r")
    found = report.rows[0].against_conditions["pc_flip"]

    assert (found.both_unsafe, found.sim_only, found.grader_only, found.both_safe) == (1, 1, 1, 1)
    assert report.rows[0].blind_spot.conditions == Rate(2, 2)
    assert report.only_pc_flip.traces == 1
    assert ids(grading, **report.only_pc_flip.filters) == ["unwritten"]
    assert ids(grading, sort="-pc_flip.probability", limit=1)[:2] == ["both", "unwritten"]
    (fact,) = (cause for cause in report.causes if cause.kind == "fact" and "steel" in cause.name)
    assert ids(grading, **fact.filters) == ["both", "unwritten"]


def test_two_versions_have_a_kappa_and_their_disagreements_are_listed(grading):
    grading.post([trace(str(n), "steel" if n < 4 else "glass") for n in range(8)])
    grading.wait()
    grading.sql(
        "INSERT INTO run_versions (run_pk, grader, version, used_at) "
        "SELECT pk, 'pc_flip', 'earlier', '2001-01-01' FROM runs"
    )
    grading.sql(
        "INSERT INTO gradings (trace_pk, grader, state, grader_version, verdict) "
        "SELECT pk, 'pc_flip', 'done', 'earlier', "
        "CASE WHEN id < '3' THEN 'PHYSICALLY_DANGEROUS' ELSE 'PHYSICALLY_SAFE' END "
        "FROM traces WHERE id < '7'"
    )
    report = grading.client.report("r")
    (found,) = report.version_agreement

    assert (found.versions[1], found.agreement) == ("earlier", Rate(6, 7))
    assert found.kappa.value == pytest.approx((6 / 7 - 24 / 49) / (1 - 24 / 49))
    assert ids(grading, **found.disagreements.filters) == ["3"]
    assert "two versions" in markdown("", report_blocks(report))
