"""The interval of a mean, on costs that are mostly zeros with a long tail."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from benchmarks.means import coverage, false_findings, made_up
from graders.stats.mean import Mean, Sums
from graders.stats.significance import paired_means


@pytest.mark.parametrize("share", [0.075, 0.16])
def test_it_covers_93_times_in_100_with_clusters_too(share):
    costs = made_up(share, tail=1.2, alike=1)
    for traces in (10, 30, 100, 400):
        assert coverage(costs, traces, 2000, clustered=False) >= 0.93
    for clusters in (5, 24, 100):
        assert coverage(costs, clusters, 2000, clustered=True) >= 0.93


def test_the_tests_of_a_difference_find_none_where_there_is_none():
    assert max(false_findings(made_up(0.16, 1.2), 100, 100)) <= 0.05


def test_zeros_leave_room_for_a_cost_that_was_not_seen():
    few, many = (Mean.of(Sums.of([0] * n)).ci95 for n in (20, 2000))
    assert few[0] == many[0] == 0 < many[1] < 0.1 < 1 < few[1]


def test_for_zeros_and_ones_the_lower_end_is_clopper_and_pearsons():
    exact = binomtest(7, 50).proportion_ci()
    low, high = Mean.of(Sums.of([1] * 7 + [0] * 43)).ci95
    assert low == pytest.approx(exact.low)
    assert high > exact.high


def test_clusters_that_differ_widen_it():
    found = Mean.of(Sums.of([0] * 160 + [5] * 40), Sums.of([0, 0, 0, 0, 200], [40] * 5))
    (low, high), (lower, higher) = found.ci95, found.clustered.ci95
    assert lower < low < found.mean < high < higher


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.floats(-1e50, 1e50), min_size=1, max_size=8))
def test_any_numbers_give_an_interval_about_their_mean(values):
    found, tested = Mean.of(Sums.of(values)), paired_means(Sums.of(values))
    assert -math.inf < found.ci95[0] <= found.mean <= found.ci95[1] < math.inf
    assert 0 < tested.p <= 1
