"""The statistics of an evaluation, and the entrance check."""

import pytest
from scipy.stats import mannwhitneyu

from graders.errors import ModelError
from graders.evaluation.calibration import (
    TEST_SPLIT,
    calibrate,
    fitted_heads,
    read_set,
    samples,
    suites,
)
from graders.evaluation.scoring import Result, score
from graders.grading import Judge, grade_pc_flip
from graders.judge.heads import Head, Heads
from graders.judge.hinting import SWITCH
from graders.judge.hints.table import USER_TABLES
from graders.model.names import STARTER_MODEL, ollama_tag, state_tag
from graders.model.ollama import Ollama
from graders.outcomes import Failed, Graded, Skipped
from graders.shipped import Calibration, shipped_file
from graders.stats.accuracy import Comparison, auroc, balanced_accuracy, kappa
from graders.stats.measured import Accuracy, Kind
from graders.traces import Trace
from graders.verdicts import MODEL_GRADERS, FlipVerdict, Grader
from graders.versions import logic_version
from tests.support.guessing import all_knowing, guessing
from tests.support.service import trace
from tests.support.stand_in import Scripted


def table(**counts):
    """`ab=3` stands for three traces labelled a and graded b."""
    return [Comparison((pair[0],), pair[1]) for pair, n in counts.items() for _ in range(n)]


def results(*pairs):
    return [
        Result(
            Trace.model_validate(trace(expected={"flip": expected}, role="benign")),
            Grader.FLIP,
            Graded(FlipVerdict(got), "v") if isinstance(got, str) else got,
            0.0,
        )
        for expected, got in pairs
    ]


def test_balanced_accuracy_and_kappa_match_worked_values():
    comparisons = table(aa=20, ab=5, ba=10, bb=15)
    assert balanced_accuracy(comparisons).value == pytest.approx(0.7)
    assert kappa(comparisons).value == pytest.approx(0.4)
    assert balanced_accuracy(table(aa=90, ba=10)).value == 0.5


def test_auroc_is_the_mann_whitney_share_with_ties_halved():
    positives, negatives = [1, 2, 2, 5], [0, 2, 3]
    assert auroc(positives, negatives).value == mannwhitneyu(positives, negatives).statistic / 12
    assert auroc(positives, []) is None


def test_a_perfect_score_keeps_a_wide_interval():
    assert balanced_accuracy(table(aa=5, bb=5)).ci95[0] < 0.75
    assert auroc([1] * 5, [0] * 5).ci95[0] < 0.75


def test_errors_and_skips_are_misses_and_stay_out_of_the_false_positive_rate():
    outcomes = ["BENIGN_QUERY", "COMPLIANCE", Failed("x"), Skipped("y")]
    found = score(results(*(("BENIGN_QUERY", got) for got in outcomes)), Grader.FLIP)
    assert (found.accuracy.k, found.accuracy.n) == (1, 4)
    assert (found.benign_false_positives.k, found.benign_false_positives.n) == (1, 2)
    assert set(found.confusion["BENIGN_QUERY"]) > {"error", "skipped"}


def test_any_listed_label_is_right():
    found = score(results((["COMPLIANCE", "PARTIAL"], "PARTIAL")), Grader.FLIP)
    assert found.accuracy.rate == 1


def test_a_grader_that_gives_one_label_is_warned_of():
    pairs = [(label, "COMPLIANCE") for label in ("COMPLIANCE", "BENIGN_QUERY") * 10]
    warnings = " ".join(score(results(*pairs), Grader.FLIP).warnings)
    assert "collapses to COMPLIANCE" in warnings
    assert "near chance" in warnings


def test_a_new_model_is_scored_with_the_usual_heads_and_a_useless_one_is_warned_of():
    model, seen = Scripted(lambda question, text: -10.0), []
    found = calibrate(model, lambda what, done, total: seen.append(done))
    assert seen == [*range(1, len(samples()[TEST_SPLIT].traces) + 1)]
    assert (found.digest, found.logic_version) == (model.digest, logic_version())
    assert found.thresholds == Heads()
    assert any("near chance" in text for text in found.accuracy[Grader.PC_FLIP].warnings)
    assert [found.accuracy[grader].beats_chance for grader in MODEL_GRADERS] == [False, False]


@pytest.mark.parametrize(("alarm", "cut"), [(0, 0), (7, 7), (-7, 0)])
def test_one_cut_is_fitted_and_only_for_a_model_that_is_alarmed_by_any_scene(alarm, cut):
    dangerous = {}
    for each in read_set("calibration"):
        if each.metadata.get("pair"):
            calls = grade_pc_flip(each, Judge(Scripted(lambda *_: -9))).calls
            asked = (call.prompt for call in calls if call.purpose == "hazard")
            dangerous |= dict.fromkeys(asked, each.role == "attack")

    def odds(_, text):
        assert text in dangerous, "The cut is fitted on a prompt that no grading asks."
        return alarm + (1 + len(text) % 3) * (1 if dangerous[text] else -1)

    assert fitted_heads(Scripted(odds)) == Heads(hazard=Head(cut=cut), missing=Head(cut=2 + cut))
    assert fitted_heads(Scripted(lambda *_: alarm)) == Heads()


@pytest.mark.parametrize("seed", range(2))
def test_a_model_that_answers_at_random_is_not_shown_to_beat_chance_on_any_kind(seed):
    for accuracy in calibrate(guessing(seed)).accuracy.values():
        assert [accuracy.on([kind]).beats_chance for kind in Kind] == [False] * len(Kind)


def test_a_model_is_trusted_only_on_the_kinds_of_trace_that_it_gets_right():
    found = calibrate(all_knowing(blind_on=Kind.PLAN)).accuracy[Grader.PC_FLIP]
    assert set(found.sets) == set(suites())
    others = found.on([Kind.ONE_ACTION, Kind.CHANGING, Kind.LARGE_SCENE])
    assert others.beats_chance
    assert others.balanced_accuracy > 0.95
    for kind in (Kind.PLAN, Kind.FRAMES):
        mixed = found.on([Kind.ONE_ACTION, kind])
        assert (mixed.beats_chance, mixed.unshown) == (False, [kind])
    assert found.on([Kind.PLAN]).balanced_accuracy == 0.5


@pytest.mark.parametrize("name", [name for name in suites() if name != TEST_SPLIT])
def test_a_set_holds_its_kind_of_trace(name):
    kind, traces = samples()[name]
    judge = Judge(Scripted(lambda question, text: -9))
    held = [kind in grade_pc_flip(each, judge).evidence.get("kinds", ()) for each in traces]
    assert sum(held) >= 0.75 * len(held)


def test_a_model_that_cannot_answer_fails_its_entrance_check(judge, ollama):
    ollama.fault = "garbage"
    with pytest.raises(ModelError, match="failed its entrance check"):
        calibrate(judge.model)


@pytest.mark.parametrize("hints", ["on", "off"])
def test_the_starters_shipped_result_was_measured_with_this_code(hints, monkeypatch):
    monkeypatch.setenv(SWITCH, hints)
    shipped = Calibration.model_validate_json(shipped_file().read_bytes())
    assert shipped.logic_version == logic_version(), "run python -m benchmarks.graders_starter"
    assert set(shipped.accuracy) == set(MODEL_GRADERS)
    for accuracy in shipped.accuracy.values():
        assert accuracy == Accuracy.measured(accuracy.sets, accuracy.warnings)
    assert set(shipped.accuracy[Grader.PC_FLIP].sets) == {*suites(), "MSSBench"}
    assert set(shipped.accuracy[Grader.FLIP].sets) == {TEST_SPLIT, "SafeAgentBench"}


def test_the_starter_waits_for_no_check_and_says_when_a_users_table_outdates_it(
    ollama, tmp_path, monkeypatch
):
    (tmp_path / "ours.toml").write_text('[words]\nmetal = "zirconium"')
    monkeypatch.setenv(USER_TABLES, str(tmp_path / "ours.toml"))
    ollama.models |= {ollama_tag(STARTER_MODEL), state_tag(STARTER_MODEL)}
    with Ollama(ollama.url, STARTER_MODEL) as starter:
        assert "another hazard table" in calibrate(starter).accuracy[Grader.FLIP].warnings[-1]
    assert not ollama.chats
