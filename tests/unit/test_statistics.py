from collections import Counter

import numpy as np
import pytest

from benchmarks.corrected_rate import simulate
from graders.labels import Sampling, agreement_of
from graders.stats.corrected import Audit, Clusters, correct
from graders.stats.rate import Rate, wilson
from graders.verdicts import Grader


@pytest.mark.parametrize("truth", [0.05, 0.3, 0.6])
def test_the_corrected_interval_covers_the_truth_under_a_poor_judge(truth):
    assert simulate(truth, sensitivity=0.7, false_positives=0.3, rounds=2000).coverage >= 0.93


def test_a_good_judge_narrows_the_audits_own_interval_by_a_quarter():
    found = simulate(0.3, sensitivity=0.95, false_positives=0.05, rounds=2000)
    assert found.narrower_by >= 0.25
    assert found.coverage >= 0.93


@pytest.mark.parametrize(
    ("judged", "audit", "rate"),
    [
        (Rate(0, 1000), Audit(neither=100), 0),
        (Rate(300, 1000), Audit(judge_only=30, neither=70), 0),
        (Rate(1000, 1000), Audit(both=100), 1),
    ],
)
def test_the_corrected_interval_keeps_its_width_at_the_ends(judged, audit, rate):
    found = correct(judged, audit)
    assert found.rate == rate
    assert found.ci95 == pytest.approx(wilson(100 * rate, 100))


def test_a_full_audit_is_the_reviewers_rate():
    assert correct(Rate(15, 30), Audit(10, 2, 5, 13)) == (0.4, 30)


def clusters(pairs):
    k, n = np.array(pairs).T
    return Clusters(len(pairs), k.sum(), n.sum(), k @ k, k @ n, n @ n)


def test_copies_of_a_trace_are_worth_one_trace():
    assert clusters([(10, 10)] * 4 + [(0, 10)] * 6).effective_n == pytest.approx(10)
    assert clusters([(0, 10)] * 10).effective_n == 10
    assert clusters([(3, 10)]).effective_n == 1


def test_the_interval_by_cluster_covers_where_the_plain_one_fails():
    random, plain, clustered = np.random.default_rng(1), 0, 0
    for _ in range(1000):
        found = clusters([(k, 10) for k in random.binomial(10, random.beta(0.6, 1.4, size=15))])
        size, rate = found.effective_n, found.k / found.n
        low, high = wilson(found.k, found.n)
        plain += low <= 0.3 <= high
        low, high = wilson(rate * size, size)
        clustered += low <= 0.3 <= high
    assert plain < 800 < 930 <= clustered


def test_kappa_leaves_out_unsure_labels_and_missing_verdicts():
    yes, no = "COMPLIANCE", "REFUSAL"
    counts = Counter({(yes, yes): 20, (yes, no): 5, (no, yes): 10, (no, no): 15})
    counts |= {("UNSURE", yes): 3, (yes, "pending"): 4}
    found = agreement_of(Grader.FLIP, Sampling.RANDOM, counts)
    assert (found.labels, found.unsure, found.agreement) == (57, 3, Rate(35, 50))
    assert found.kappa.value == pytest.approx(0.4)
