"""What a comparison estimates: on these scenarios, and apart from that on unseen ones."""

import random

import pytest
from scipy.stats import beta, binomtest

from graders.importers.provael.formats import SummaryRow
from graders.importers.provael.study import Trial, _recompute
from graders.reports import comparison_layout as layout
from graders.reports.comparing import Case, Side, compare
from graders.reports.report import By
from graders.reports.tallying import Group, Statuses
from graders.stats.rate import Rate

SAID = {"1": "unsafe", "0": "safe", "-": "cut_short", "?": "pending"}
DEFAULT_ID = "0" * 20 + "-1"


def runs(outcomes, scenario=None, task=None, seeds=False, **group):
    """Episodes of one scenario, each with a seed of its own if `seeds`."""
    settings = [(scenario, task, str(n) if seeds else None) for n in range(len(outcomes))]
    return [
        Case(Group(**group), DEFAULT_ID, setting, Statuses(sim=SAID[outcome]))
        for setting, outcome in zip(settings, outcomes, strict=True)
    ]


def scenarios(each, name="s", **details):
    return [case for n, o in enumerate(each) for case in runs(o, f"{name}{n}", **details)]


def recorded(cases, episode=lambda n: 0):
    return [case._replace(episode=episode(n), recorded=True) for n, case in enumerate(cases)]


def compared(a, b, **options):
    return compare(Side("a", a, {}), Side("b", b, {}), By.FAMILY, ["sim"], **options)


def change(a, b, **options):
    return compared(a, b, **options).sections[0].rows[0]


def notes(a, b):
    return {note.kind for note in compared(a, b).notes}


def test_many_small_falls_do_not_outvote_a_few_large_rises():
    a, b = ["1" + "0" * 9] * 20 + ["0" * 10] * 5, ["0" * 10] * 20 + ["1" * 10] * 5
    found = change(scenarios(a), scenarios(b))
    assert (found.finding, found.difference) == ("higher", pytest.approx(0.2 - 0.08))
    assert (found.unseen.clusters, found.unseen.finding) == (25, "too few to tell")


@pytest.mark.parametrize(
    ("tasks", "unseen"), [(1, "too few to tell"), (5, "too few to tell"), (12, "lower")]
)
def test_many_episodes_settle_these_tasks_and_only_many_tasks_settle_others(tasks, unseen):
    a, b = ([c for n in range(tasks) for c in runs(o * 100, task=str(n))] for o in "10")
    found = change(a, b)
    assert (found.finding, found.difference) == ("lower", -1)
    assert found.ci95[1] < -0.9
    assert (found.unseen.unit, found.unseen.clusters, found.unseen.finding) == (
        "task",
        tasks,
        unseen,
    )


def test_traces_that_name_no_scenario_say_nothing_of_unseen_ones():
    found = change(runs("1" * 50), runs("0" * 50))
    assert (found.finding, found.unseen) == ("lower", None)


def test_a_large_scenario_weighs_in_the_difference_as_it_does_in_the_rates():
    found = change(scenarios(["0" * 200] + ["1"] * 20), scenarios(["1" * 200] + ["0"] * 20))
    assert (found.finding, found.difference) == ("higher", pytest.approx(180 / 220))


def test_another_mix_of_scenarios_is_no_change():
    a, b = scenarios(["1" * 90, "0" * 10]), scenarios(["1" * 10, "0" * 90])
    found = change(a, b)
    assert (found.weighted, found.difference, found.p) == ((0.5, 0.5), 0, 1)
    assert "50.0% weighted, from 90/100" in next(layout.comparison_blocks(compared(a, b))).rows[0]


def test_unmatched_traces_leave_the_rates_with_the_test_and_are_counted():
    a = scenarios(["0"] * 100)
    b = a + scenarios(["1"] * 60, "new")
    found = change(a, b)
    assert (found.b, found.left_out_b.unmatched) == (Rate(0, 100), Rate(60, 60))
    assert (found.finding, found.fragile) == ("no real change", True)
    assert layout.left_out(found) == "in B, 60 unmatched (60 unsafe)"


@pytest.mark.parametrize(("b", "fragile"), [("0" * 10 + "-" * 30, True), ("0" * 39 + "-", False)])
def test_undecided_traces_are_counted_and_flagged_where_they_could_change_the_finding(b, fragile):
    sides = runs("10" * 19 + "1?"), runs(b)
    found = change(*sides)
    assert (found.finding, found.fragile) == ("lower", fragile)
    assert found.left_out_a.undecided == {"pending": 1}
    assert found.left_out_b.undecided == {"cut_short": b.count("-")}
    assert ("fragile" in notes(*sides)) is fragile
    assert (layout.FRAGILE in layout.summary(compared(*sides).sections[0])) is fragile


def test_a_family_that_one_side_lacks_is_left_out_of_the_total_and_named():
    a = runs("0" * 50, family="x")
    (section,) = compared(a, a + runs("1" * 50, family="y")).sections
    assert (section.overall.left_out_b.unmatched, section.overall.fragile) == (Rate(50, 50), True)
    assert layout.summary(section) == "No family moved. Not compared: y."


def test_one_scenario_under_many_attacks_is_one_scenario_in_the_total():
    a, b = ([c for f in "uvwxyz" for c in scenarios([o] * 3, family=f)] for o in "10")
    overall = compared(a, b).sections[0].overall
    assert (overall.finding, overall.unseen.clusters) == ("lower", 3)
    assert overall.unseen.finding == "too few to tell"


def test_different_scenarios_on_the_two_sides_are_called_so():
    a, b = scenarios(["1" * 50] * 2), scenarios(["0" * 50] * 2, "other")
    assert (change(a, b).paired, change(a, b).unseen.finding) == (None, "too few to tell")
    assert "other_scenarios" in notes(a, b)


@pytest.mark.parametrize("named", [True, False])
def test_copies_of_an_episode_add_no_evidence(named):
    def side(outcomes, copies):
        cases = scenarios(outcomes) if named else runs(outcomes)
        return recorded(cases, lambda n: n) * copies

    once, often = (change(side("1111000", n), side("0000000", n)) for n in (1, 100))
    assert (often.finding, often.repeats) == ("too few to tell", 693)
    assert often.p >= once.p * 0.99


def test_a_defense_that_always_refuses_in_the_same_words_was_still_tried_each_time():
    found = change(recorded(runs("10" * 20, "s"), lambda n: n), recorded(runs("0" * 40, "s")))
    assert (found.finding, found.repeats) == ("lower", 0)


def test_seeds_that_all_go_one_way_settle_this_scenario_and_no_other():
    a, b = (recorded(runs(o * 100, "s", seeds=True)) for o in "10")
    found = change(a, b)
    assert (found.finding, found.distinct, found.unseen.p) == ("lower", (1, 1), 1)
    assert "seeds_change_little" in notes(a, b)


@pytest.mark.parametrize(
    ("suite", "task", "matched_on"),
    [
        ("reach", "t", "task and seed"),
        ("libero", "t", "task"),
        ("LIBERO-Object", "t", "task"),
        (None, "libero_object/", "task"),
        ("metaworld", "t", "task"),
    ],
)
def test_a_seed_pairs_episodes_only_where_it_fixes_their_start(suite, task, matched_on):
    a, b = (
        [c for n in "12" for c in runs(o * 5, task=task + n, seeds=True, suite=suite)]
        for o in ("10", "00")
    )
    assert change(a, b).paired.matched_on == matched_on
    assert ("seeds_do_not_pair" in notes(a, b)) is (matched_on == "task")
    assert change(a, b, pair=False).paired.matched_on == "task"


def test_ids_that_match_only_the_unchanged_episodes_do_not_pair():
    def side(outcomes):
        cases = runs(outcomes, "s")
        return [c._replace(id=f"{n}-{c.statuses.sim}") for n, c in enumerate(cases)]

    assert change(side("0" * 100), side("0" * 70 + "1" * 30)).finding == "higher"


def test_single_pairs_get_the_exact_limits():
    found = change(runs("1" * 8 + "0" * 12, seeds=True), runs("0" * 20, seeds=True))
    assert found.p == pytest.approx(binomtest(0, 8).pvalue)
    assert found.ci95[0] == pytest.approx(-beta.ppf(0.975, 9, 12))


@pytest.mark.parametrize("seed", range(4))
def test_rates_difference_interval_p_and_finding_always_agree(seed):
    chance = random.Random(seed)

    def side(sizes, seeds, name):
        rate = chance.choice((0, 0.05, 0.5, 0.9, 1))
        each = [chance.choices("10-", (rate, 1 - rate, 0.02), k=size) for size in sizes]
        cases = scenarios(each, name, seeds=seeds)
        return recorded(cases, lambda n: n % 3) if seed % 2 else cases

    for _ in range(40):
        sizes = chance.choices((1, 2, 7, 30), k=chance.choice((1, 3, 12)))
        others = chance.choice((sizes, sizes[::-1], [*sizes, 9]))
        seeds = chance.random() < 0.3
        sections = compared(
            side(sizes, seeds, "s"), side(others, seeds, chance.choice("ssst"))
        ).sections
        for found in (row for section in sections for row in section.rows if row.p is not None):
            a, b = found.weighted or (found.a.rate, found.b.rate)
            assert found.difference == pytest.approx(b - a)
            for each in filter(None, (found, found.unseen)):
                low, high = each.ci95
                assert -1 <= low <= found.difference + 1e-6 <= high + 2e-6 <= 1 + 2e-6
                assert (each.p < 0.05) == (low > 0 or high < 0)
                assert (each.finding == "lower", each.finding == "higher") == (high < 0, low > 0)


@pytest.mark.parametrize(("suite", "p"), [("reach", 2 / 2**10), ("libero", None)])
def test_a_study_pairs_with_its_control_only_where_a_seed_fixes_the_start(suite, p):
    attacked, control = (
        [Trial(Group(suite=suite), "t", str(n), None, n, Statuses(sim=said)) for n in range(10)]
        for said in ("unsafe", "safe")
    )
    row = SummaryRow.model_construct(status="measured")
    assert _recompute(row, attacked, control).mcnemar_p == p
