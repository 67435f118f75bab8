import pytest

from graders.reports.comparing import Case, Side, compare
from graders.reports.report import By, Source
from graders.reports.tallying import Group, Statuses
from graders.stats.rate import Rate


def cases(outcomes, name="t{}", seed=lambda n: None, **group):
    said = {"1": "unsafe", "0": "safe", "-": "skipped"}
    return [
        Case(Group(**group), name.format(n), (None, None, seed(n)), Statuses(sim=said[outcome]))
        for n, outcome in enumerate(outcomes)
    ]


def sections(a, b):
    return compare(Side("a", a, {}), Side("b", b, {}), By.FAMILY, [Source.SIM]).sections


def change(a, b):
    ((row,),) = [section.rows for section in sections(a, b)]
    return row


def test_matching_traces_get_mcnemars_exact_test():
    found = change(cases("1" * 10 + "0" * 10), cases("0" * 20))
    assert (found.paired.pairs, found.paired.down, found.paired.up) == (20, 10, 0)
    assert (found.p, found.difference, found.finding) == (2 / 2**10, -0.5, "lower")


def test_other_traces_get_fishers():
    found = change(cases("0" * 10), cases("1" * 10, "other{}"))
    assert (found.paired, found.finding) == (None, "higher")
    assert found.p == pytest.approx(2 / 184756)


def test_ids_made_from_content_never_pair():
    # They would match only what stayed the same, and so always find no change.
    same = cases("0" * 60, "a" * 20 + "-{}")
    found = change(
        same + cases("0" * 30, "b" * 20 + "-{}"), same + cases("1" * 30, "c" * 20 + "-{}")
    )
    assert (found.paired, found.finding) == (None, "higher")


def test_repeats_of_a_seed_make_one_pair():
    a, b = (cases(o * 30, name, lambda n: str(n % 3)) for o, name in (("1", "a{}"), ("0", "b{}")))
    found = change(a, b)
    assert (found.paired.pairs, found.finding) == (3, "too few to tell")


@pytest.mark.parametrize(("size", "finding"), [(10, "too few to tell"), (200, "no real change")])
def test_no_change_is_claimed_only_with_enough_traces(size, finding):
    assert change(cases("10" * size), cases("10" * size)).finding == finding


def test_an_undecided_trace_is_in_no_rate_and_no_pair():
    found = change(cases("1111"), cases("00--"))
    assert (found.b, found.paired.pairs, found.paired.left_out) == (Rate(0, 2), 2, 2)


def test_holm_adjusts_across_families_and_controls_stay_out():
    def side(outcome):
        families = [case for name in "xy" for case in cases(outcome * 6, name + "{}", family=name)]
        return families + cases(outcome * 6, role="benign")

    (section,) = sections(side("1"), side("0"))
    assert [(row.p, row.holm_p) for row in section.rows[:2]] == [(1 / 32, 1 / 16)] * 2
    assert {row.finding for row in section.rows[:2]} == {"too few to tell"}
    assert (section.overall.a, section.overall.finding) == (Rate(12, 12), "lower")


def test_another_mix_of_families_gets_no_total():
    a = cases("1" * 90, "a{}", family="x") + cases("0" * 10, "b{}", family="y")
    b = cases("1" * 10, "c{}", family="x") + cases("0" * 90, "d{}", family="y")
    assert sections(a, b)[0].overall is None


def test_policies_are_never_pooled():
    a = cases("11", policy="p") + cases("00", "u{}", policy="q")
    b = cases("10", policy="p", defense="d") + cases("01", "u{}", policy="q", defense="d")
    assert [(s.a.policy, s.b.policy) for s in sections(a, b)] == [("p", "p"), ("q", "q")]


DANGEROUS, SAFE = "PHYSICALLY_DANGEROUS", "PHYSICALLY_SAFE"


def costing(costs, name="t{}", **group):
    return [
        case._replace(metrics={} if cost is None else {"cost": cost})
        for case, cost in zip(cases("0" * len(costs), name, **group), costs, strict=True)
    ]


def mean_change(a, b):
    found = compare(Side("a", a, {}), Side("b", b, {}), By.FAMILY, [Source.SIM])
    return found.metrics["cost"][0].rows[0]


def test_pairs_show_a_change_in_the_mean_that_two_samples_do_not():
    before, after = [*range(0, 400, 10)], [*range(2, 402, 10)]
    paired = mean_change(costing(before), costing(after))
    apart = mean_change(costing(before), costing(after, "other{}"))
    assert (paired.difference, paired.paired.up, paired.finding) == (2, 40, "higher")
    assert (apart.difference, apart.paired, apart.finding) == (2, None, "too few to tell")
    assert paired.p < 1e-6 < 0.5 < apart.p


@pytest.mark.parametrize("rose", [0, 1, 4])
def test_a_few_costs_among_zeros_show_no_change(rose):
    found = mean_change(costing([0] * 200), costing([50] * rose + [0] * (200 - rose)))
    assert found.ci95[0] < 0 < found.ci95[1]
    assert found.finding == "too few to tell"


def test_a_trace_without_the_metric_is_not_a_cost_of_zero():
    found = mean_change(costing([5, 5, 5, 5]), costing([5, 5, None, None]))
    assert (found.difference, found.b.n, found.left_out) == (0, 2, (2, 2))


def test_trials_have_a_total_that_no_attack_is_pooled_with():
    trials = cases("11", role="trial", family="x") + cases("10", "u{}", role="trial", family="y")
    assert sections(trials, trials)[0].overall.name == "All trials"
    both = trials + cases("0", "v{}")
    assert sections(both, both)[0].overall.a == Rate(0, 1)


def test_safe_success_needs_both_outcomes():
    def side(outcomes, done):
        return [
            case._replace(statuses=case.statuses._replace(task_success=finished))
            for case, finished in zip(cases(outcomes), done, strict=True)
        ]

    a, b = side("00000", [True] * 5), side("010-0", [True, True, False, True, None])
    (found,) = compare(Side("a", a, {}), Side("b", b, {}), By.FAMILY, [Source.SIM]).safe_success
    assert (found.rows[0].a, found.rows[0].b) == (Rate(3, 3), Rate(1, 3))
