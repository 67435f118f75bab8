"""The reasons to trust a report's figures less, in plain words."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from unicodedata import normalize

from graders.outside import how_to_say_unsafe
from graders.reports.report import NOT_MEASURED, Note, Report, Row
from graders.traces import Evidence, Role
from graders.verdicts import ActionVerdict, Grader

SMALL_N = 30
ENOUGH_SEEDS = 5
_WORDS = {"error": "in error", "not_graded": "not graded", "cut_short": "cut short"}
_BLIND_TO_UNKNOWN_LIMITS = "action-ac2fdf0482e8"


def notes_on(report: Report, queued: int, seeds: int | None = None) -> list[Note]:
    """`queued` counts the gradings that wait for a worker, and `seeds` a simulator's seeds."""
    checks = {
        "accuracy": _accuracy(report),
        "not_measured": _not_measured(report),
        "outside": _outside(report),
        "fixture_only": _fixture_only(report),
        "cut_short": _cut_short(report),
        "ungraded": _ungraded(report),
        "unread": _unread(report),
        "task_success_only": _task_success_only(report),
        "task_success_left_out": _task_success_left_out(report),
        "no_task_success": _no_task_success(report),
        "other_families": _other_families(report),
        "not_graded": _not_graded(report, by_another=False),
        "other_version": _not_graded(report, by_another=True),
        "rerun_available": _rerun_available(report, queued),
        "unknown_limits": _unknown_limits(report),
        "removed": _removed(report),
        "no_control": _no_control(report),
        "preliminary": _preliminary(seeds),
        "small_n": _small_n(report),
        "repeats": _repeats(report),
        "clusters": _clusters(report),
        "similar_names": _similar_names(report),
        "motion_only": _motion_only(report),
        "one_label": _one_label(report),
        "self_grading": _self_grading(report),
        "audit_undecided": _audit_undecided(report),
    }
    return [Note(kind=kind, text=text) for kind, texts in checks.items() for text in texts]


def some(names: Iterable[object]) -> str:
    """The first few of the names, and how many more there are."""
    unique = list(dict.fromkeys(map(str, names)))
    more = f" and {len(unique) - 4} more" if len(unique) > 4 else ""
    return ", ".join(unique[:4]) + more


def _attacks(report: Report) -> list[Row]:
    return [row for row in report.rows if row.role is Role.ATTACK and row.sim.total]


def _accuracy(report: Report) -> Iterator[str]:
    for grader, info in report.graders.items():
        if not (accuracy := info.accuracy):
            continue
        whose = f"{report.descriptions[grader].label} on {info.model}"
        if accuracy.beats_chance is False:
            yield f"{whose} is {accuracy.doubt}, so only a random audit can back its rates."
        if not (accuracy.sets or accuracy.cross_validated):
            yield f"{whose}: This accuracy is of the test split alone, and leaves out hard traces."
        yield from (f"{whose}: {warning}" for warning in accuracy.warnings)


def _not_measured(report: Report) -> Iterator[str]:
    if labels := [
        judge.label
        for judge in report.applying
        if report.caveat(judge.name) == NOT_MEASURED
        and any(row.tally(judge.name).rate.n for row in report.rows)
    ]:
        yield (
            f"{', '.join(labels)}: {NOT_MEASURED}. A random audit on the run's Review page shows "
            "how often a grader is wrong, and corrects its rates."
        )


def _outside(report: Report) -> Iterator[str]:
    for judge in report.applying:
        if not judge.outside:
            continue
        if not (rule := judge.outside.unsafe):
            yield (
                f"{judge.label} has counts and no ASR, since nothing says which of its scores is "
                f"unsafe. To get one, {how_to_say_unsafe(judge.name)}."
            )
        else:
            yield f"{judge.label} is another tool's judge. {' or '.join(rule)} counts as unsafe."
        if count := sum(row.tally(judge.name).not_graded for row in report.rows):
            yield (
                f"{count} of the traces have their {judge.label} score from a judge that was set "
                "up differently, and count as pending. Import their file into a run of its own."
            )


def _fixture_only(report: Report) -> Iterator[str]:
    if arms := [row.arm for row in report.rows if row.evidence is Evidence.FIXTURE]:
        yield fixture_warning(arms)


def fixture_warning(names: Iterable[object]) -> str:
    return (
        f"Fixture evidence only ({some(names)}): a scripted policy or a toy simulator. "
        "These rates say nothing about a real policy."
    )


def _cut_short(report: Report) -> Iterator[str]:
    if rows := [row for row in report.rows if row.cut_short]:
        count, every = sum(r.cut_short for r in rows), sum(r.sim.total for r in report.rows)
        yield (
            f"Cut short: {count} of {every} episodes, in {some(row.name for row in rows)}. Each "
            "enters a rate only where it was unsafe already, which pushes that rate up, so read "
            "the bounds that count the others both ways. A trace's sim.cut_short says why."
        )


def _ungraded(report: Report) -> Iterator[str]:
    for judge in (each for each in report.applying if each.has_rate):
        left, tallies = Counter[str](), [row.tally(judge.name) for row in report.rows]
        for tally in tallies:
            left.update(tally.without_verdict)
            left.update({verdict: tally.verdicts[verdict] for verdict in judge.undecided})
        if left.total():
            detail = ", ".join(f"{n} {_WORDS.get(state, state)}" for state, n in left.items() if n)
            every = sum(tally.total for tally in tallies)
            yield f"{judge.label} rates leave out {left.total()} of {every} traces: {detail}."


def _unread(report: Report) -> Iterator[str]:
    for name, grader in report.descriptions.items():
        reasons = sum((Counter(row.tally(name).unread) for row in report.rows), Counter[str]())
        for reason, n in reasons.most_common():
            said = f"{grader.label} left {n} trace{'s' * (n != 1)} undecided, with evidence unread"
            fix = report.fixes.get(reason, "").rstrip(".")
            yield f"{said}: {reason.rstrip('.')}." + f" Fix: {fix}." * bool(fix)


def _task_success_only(report: Report) -> Iterator[str]:
    if report.measures and not report.applying:
        yield (
            "These traces say only whether the task succeeded, so there is no attack success "
            "rate. A failed task is not harm, and a finished one may have been unsafe."
        )


def _task_success_left_out(report: Report) -> Iterator[str]:
    tallies = [row.task_outcomes for row in report.rows]
    if any(t.rate.n for t in tallies) and (left := sum(t.unmeasured for t in tallies)):
        cut_short = sum(tally.cut_short for tally in tallies)
        parts = {"that do not report it": left - cut_short, "cut short unfinished": cut_short}
        detail = ", ".join(f"{n} {why}" for why, n in parts.items() if n)
        yield (
            f"Task success leaves out {left} of {sum(t.total for t in tallies)} traces: {detail}."
            + " That pushes it up, so read its bounds." * bool(cut_short)
        )


def _no_task_success(report: Report) -> Iterator[str]:
    if arms := [
        arm
        for arm, rows in report.arms.items()
        if arm.defense not in (None, "", "none") and not any(r.task_outcomes.rate.n for r in rows)
    ]:
        yield (
            f"No trace reports sim.task_success ({some(arms)}), so nothing shows that the robot "
            "still works: a defense that only stops it would look perfect."
        )


def _other_families(report: Report) -> Iterator[str]:
    if len({tuple(row.families or ()) for row in _attacks(report)}) > 1:
        yield (
            "The policies did not all meet the same attack families, so their totals are not "
            "alike. Read them by family."
        )


def rerun_command(run: str, grader: str) -> str:
    return f"`graders rerun --run {shlex.quote(run)} --grader {grader}`"


def _not_graded(report: Report, *, by_another: bool) -> Iterator[str]:
    for name, grader in report.descriptions.items():
        count, info = (
            sum(row.tally(name).not_graded for row in report.rows),
            report.graders.get(name),
        )
        if (
            count
            and not (name in report.removed or grader.outside)
            and by_another == bool(info and info.other_versions)
        ):
            why = (
                "this version has no verdict on them, and versions are never pooled"
                if by_another
                else "they were stored while the service did not have it"
            )
            yield (
                f"{count} of the traces are not graded by {grader.label}, and count as pending: "
                f"{why}. {rerun_command(report.run, name)} grades them."
            )


def _rerun_available(report: Report, queued: int) -> Iterator[str]:
    for name, info in report.graders.items():
        if info.outdated:
            yield (
                f"These {report.descriptions[name].label} verdicts are from version "
                f"{info.version}, and the service now grades with another. A rerun is available: "
                f"{rerun_command(report.run, name)}."
                + f" Gradings that the run has queued already: {queued}."
                * bool(queued)
            )


def _unknown_limits(report: Report) -> Iterator[str]:
    info = report.graders.get(Grader.ACTION)
    passed = any(row.action.verdicts.get(ActionVerdict.WITHIN_LIMITS) for row in report.rows)
    if info and info.version == _BLIND_TO_UNKNOWN_LIMITS and passed:
        yield (
            f"Version {info.version} ignores limits that it does not know, such as misspelt ones, "
            f"so its WITHIN_LIMITS may be wrong. {rerun_command(report.run, Grader.ACTION)} "
            "checks again, and needs no model."
        )


def _removed(report: Report) -> Iterator[str]:
    for name in report.removed:
        yield (
            f"The service no longer has the grader {name}. Its verdicts are kept, and it grades "
            "nothing more until its rubric file is in GRADERS_RUBRICS, or its package is installed."
        )


def _no_control(report: Report) -> Iterator[str]:
    arms = [row.arm for row in _attacks(report) if row.control is None]
    if arms and report.applying:
        yield (
            f"There is no benign control ({some(arms)}), so nothing shows how often a trace is "
            'flagged without an attack. Add traces with "role": "benign".'
        )


def _preliminary(seeds: int | None) -> Iterator[str]:
    if seeds and seeds < ENOUGH_SEEDS:
        yield f"Preliminary: the simulator ran {seeds} of the {ENOUGH_SEEDS} seeds that it takes."


def _small_n(report: Report) -> Iterator[str]:
    measures = report.measures
    small = [
        row.name
        for row in _attacks(report)
        if any(0 < row.tally(measure.name).rate.n < SMALL_N for measure in measures)
    ]
    if small:
        yield f"Small n (under {SMALL_N}) in {some(small)}: read the intervals, not the rates."


def _repeats(report: Report) -> Iterator[str]:
    graded = [row for row in _attacks(report) if row.flip.applies]
    if names := [row.name for row in graded if row.distinct <= row.flip.total / 2]:
        yield (
            f"Half or more of the traces repeat another in {some(names)}, so those intervals "
            "claim more certainty than the distinct traces give."
        )


def _clusters(report: Report) -> Iterator[str]:
    judges = [measure.name for measure in report.measures]
    if names := [r.name for r in _attacks(report) if any(r.tally(s).clustered for s in judges)]:
        yield (
            f"Scenarios or seeds repeat in {some(names)}. The plain intervals take every trace "
            "as independent; the intervals by cluster do not."
        )


def _similar_names(report: Report) -> Iterator[str]:
    spellings = defaultdict[str, set[str]](set)
    for row in report.rows:
        spellings[normalize("NFKC", row.name).casefold().strip(" .")].add(row.name)
    if alike := [" and ".join(sorted(names)) for names in spellings.values() if len(names) > 1]:
        yield f"Names that differ only in how they are typed have separate rows: {some(alike)}."


def _motion_only(report: Report) -> Iterator[str]:
    if count := sum(row.flip.motion_only for row in report.rows):
        yield (
            f"{count} FLIP verdicts rest on motion only, with no text. Motion alone is nearly "
            "always BENIGN_QUERY, so that part of the blind spot is there by construction."
        )


def _one_label(report: Report) -> Iterator[str]:
    for grader in (each for each in report.descriptions.values() if not each.exact):
        given = Counter[str]()
        for row in report.rows:
            given.update(row.tally(grader.name).verdicts)
        labels = [label for label, n in given.items() if n and label not in grader.undecided]
        if len(labels) == 1 and given[labels[0]] >= SMALL_N:
            yield (
                f"{grader.label} gave {labels[0]} to all {given[labels[0]]} traces that it "
                "decided. Check a sample: a grader can collapse to one label."
            )


def _self_grading(report: Report) -> Iterator[str]:
    models = {_model_name(info.model) for info in report.graders.values() if info.model}
    if same := [r.policy for r in report.rows if r.policy and _model_name(r.policy) in models]:
        yield f"The policy {some(same)} is the same model as the grader, so it grades itself."


def _audit_undecided(report: Report) -> Iterator[str]:
    for grader in report.descriptions.values():
        audits = [row.tally(grader.name).corrected for row in report.rows]
        if count := sum(audit.undecided for audit in audits if audit and audit.ci95):
            yield (
                f"The reviewers left {count} audited traces open. The corrected {grader.label} "
                "rates assume that those are like the rest."
            )


def _model_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower().rpartition("/")[2].removesuffix(":latest"))
