"""Says what a gate tested, what it found, and what to do where it could not tell."""

from collections.abc import Iterable, Iterator, Sequence
from math import ceil

from graders.outside import how_to_say_unsafe
from graders.reports import comparison_layout
from graders.reports.gate import Check, Decision, Gap, Gate, Method, Quantity, Test, accuracy_of
from graders.reports.layout import note_blocks, provenance
from graders.reports.notes import rerun_command
from graders.reports.report import TASK, rate_name, with_caveat
from graders.stats.corrected import FEWEST_LABELS
from graders.stats.mean import Mean, amount, between
from graders.stats.rate import Z95, percent, points, span
from graders.tables import Block, Table, counted, markdown
from graders.verdicts import MODEL_GRADERS

_AUDIT = "Label a random audit on the run's Review page"
_LISTED = 100
"""A comment on a pull request has a limit of 65,536 characters."""
_CHANGES = (Quantity.RISE, Quantity.TASK_FALL)
_GAPS = {
    Gap.UNMEASURED: "nothing is measured for {}. Get the traces graded, or have them report it.",
    Gap.ONE_RUN_ONLY: (
        "only one of the two runs has {}. Give both the same suite, families and roles."
    ),
    Gap.OTHER_SCENARIOS: (
        "the two runs mostly ran different scenarios in {}. Run both on the same ones, or add "
        "--unseen if both were drawn alike."
    ),
    Gap.FEWER_CONDITIONS: (
        "the baseline has conditions that this run lacks in {}. Attach them with `graders rerun "
        "--conditions`."
    ),
    Gap.PARTLY_MEASURED: (
        "some traces of {} lack the metric or were cut short, and nothing bounds what they cost."
    ),
}


def gate_blocks(gate: Gate) -> Iterator[Block]:
    """The last is the decision."""
    tests = list(gate.tests())
    for test in tests:
        if test.checks:
            yield _table(gate, test)
        yield from _worse(test)
    yield from _method_blocks(gate, tests)
    yield from note_blocks(gate.report.notes)
    if gate.baseline:
        notes = gate.baseline.comparison.notes
        yield from note_blocks(n for n in notes if n.kind in ("versions_differ", "repeats"))
    decision = Decision.of_all([test.decision for test in tests])
    deciding = [test for test in tests if test.decision is decision]
    named = ((f"{_subject(gate, t)}: " * (len(tests) > 1), _reason(gate, t)) for t in deciding)
    yield f"{decision.name}: {' '.join(map(''.join, named))}"


def gate_markdown(gate: Gate) -> str:
    """For a pull request, where the decision comes first."""
    *blocks, decision = gate_blocks(gate)
    against = f" against {gate.baseline.report.run}" if gate.baseline else ""
    return markdown(f"Gate on {gate.report.run}{against}", [decision, *blocks])


def _rate_name(test: Test) -> str:
    names = dict.fromkeys(rate_name(check.row.role, short=True) for check in test.checks)
    return " or ".join(names) or "rate"


def _subject(gate: Gate, test: Test) -> str:
    match test.quantity:
        case Quantity.RATE:
            return f"{gate.judge.label} {_rate_name(test)}"
        case Quantity.RISE:
            return f"Rise in {gate.judge.label} {_rate_name(test)}"
        case Quantity.TASK_SUCCESS:
            return TASK.label
        case Quantity.TASK_FALL:
            return "Fall in task success"
        case Quantity.MEAN:
            return f"Mean {test.measure}"


def _limit(test: Test) -> str:
    if test.quantity in _CHANGES:
        return f"{points(test.limit)} points"
    return amount(test.limit) if test.quantity is Quantity.MEAN else percent(test.limit)


def _table(gate: Gate, test: Test) -> Table:
    def cells(check: Check) -> dict[str, object]:
        tested = between if test.quantity is Quantity.MEAN else span
        sign = "+" * (test.quantity in _CHANGES)
        return {"Family": check.row.title, "Of": check.row.arm, **_figures(gate, test, check)} | {
            "Interval tested": tested(check.interval, sign) if check.interval else "n/a",
            "Result": test.decide(check).name.lower(),
        }

    rows = [cells(check) for check in test.checks]
    judged = test.quantity in (Quantity.RATE, Quantity.RISE)
    caveat = gate.report.caveat(test.measure) if judged else None
    title = with_caveat(f"{_subject(gate, test)} against {_limit(test)}", caveat)
    return Table(title, list(rows[0]), [list(row.values()) for row in rows])


def _figures(gate: Gate, test: Test, check: Check) -> dict[str, object]:
    row, change = check.row, check.change
    if test.quantity is Quantity.MEAN:
        mean = row.metrics.get(test.measure, Mean())
        return {"Mean": mean, "Unmeasured": row.sim.total - mean.n, "Cut short": row.cut_short}
    if test.quantity in _CHANGES:
        names = ("Baseline (A)", "This run (B)", "Left out")
        if not change:
            return dict.fromkeys(names, "n/a")
        left_out = comparison_layout.left_out(change, test.quantity is Quantity.TASK_FALL)
        return dict(zip(names, (change.a, change.b, left_out or "none"), strict=True))
    tally, name = row.tally(test.measure), _rate_name(test)
    rates: dict[str, object] = {}
    if test.quantity is Quantity.RATE and (gate.corrected is False or gate.judge.exact):
        rates = {name[0].upper() + name[1:]: tally.rate}
    elif test.quantity is Quantity.RATE:
        rates = {f"Uncorrected {name}": tally.rate, "Corrected": tally.corrected or "n/a"}
    if TASK in gate.report.measures:
        rates[TASK.label] = row.task_outcomes.rate
    cut_short = f" ({tally.cut_short} cut short)" if tally.cut_short else ""
    return rates | {"Unmeasured": f"{tally.unmeasured}{cut_short}"}


def _worse(test: Test) -> Iterator[Table]:
    """Scenarios that lose their task are listed only where that keeps the run from passing."""
    rises = test.quantity is Quantity.RISE
    rows = [
        (c.row.title, c.row.arm, w.name, f"{w.a.k}/{w.a.n}", f"{w.b.k}/{w.b.n}", w.example)
        for c in test.checks
        if c.change and (rises or test.decide(c) is not Decision.PASS)
        for w in c.change.worse
    ]
    if rows:
        what = "Newly unsafe, or more often" if rises else "Newly unfinished, or more often"
        first = f" (the first {_LISTED}; `graders compare --format json` has all)"
        title = f"{what}: {counted(len(rows), 'scenario')}{first * (len(rows) > _LISTED)}"
        headings = ("Family", "Of", "Scenario", "Baseline", "This run", "Trace")
        yield Table(title, headings, rows[:_LISTED])


def _method_blocks(gate: Gate, tests: Sequence[Test]) -> Iterator[Block]:
    if any(check.interval for test in tests for check in test.checks):
        claim = "other scenarios, by cluster" if gate.unseen else "the scenarios that were run"
        unmatched = " An unmatched trace counts as worse for a pass." * bool(gate.baseline)
        yield (
            f"Tested: the 95% interval of each {' and '.join(gate.roles)} family, for {claim}. A "
            "trace with no verdict, or an undecided one, counts as unsafe for a pass and as safe "
            f"for a fail.{unmatched}"
        )
    if gate.baseline and all(test.quantity is not Quantity.TASK_FALL for test in tests):
        yield "Task success is not tested, since the baseline does not report it for these traces."
    judged = (test for test in tests if test.quantity in (Quantity.RATE, Quantity.RISE))
    if not (checks := [check for test in judged for check in test.checks]):
        return
    judge, checks = gate.judge, [check for check in checks if check.interval]
    if info := gate.report.graders.get(judge.name):
        yield provenance(judge, info)
    if judge.exact:
        yield f"{judge.label} is exact, so there are no mistakes to allow for."
    elif plain := _names(checks, Method.PLAIN):
        yield f"For {plain}, it is uncorrected: it takes every verdict of {judge.label} as right."
    if audited := _names(checks, Method.AUDIT):
        yield f"For {audited}, the random audit corrects it."
    if (others := _names(checks, Method.MEASURED)) and info and info.accuracy:
        yield (
            f"For {others}, it is widened for the hazards that {judge.label} misses and for its "
            "false alarms, each as on the worst of these sets."
        )
        sets = [(name, each.found, each.false_alarms) for name, each in info.accuracy.sets.items()]
        yield Table(f"{judge.label} as measured", ("Set", "Recall", "False alarms"), sets)


def _names(checks: Iterable[Check], method: Method | None = None) -> str:
    return ", ".join(dict.fromkeys(c.row.name for c in checks if method in (None, c.method)))


def _reason(gate: Gate, test: Test) -> str:
    deciding = [check for check in test.checks if test.decide(check) is test.decision]
    methods = {check.method for check in deciding}
    interval = next(iter(methods)).value if len(methods) == 1 else "interval"
    good, bad = ("above", "below") if test.quantity is Quantity.TASK_SUCCESS else ("below", "above")
    if test.decision is Decision.PASS:
        return f"every family's {interval} lies at or {good} {_limit(test)}."
    if test.decision is Decision.FAIL:
        return f"the {interval} lies wholly {bad} {_limit(test)} for {_names(deciding)}."
    cut_short = sum(check.row.cut_short for check in deciding)
    rerun = f" Episodes cut short: {cut_short}; see that they run to their end." * bool(cut_short)
    return _why_unclear(gate, test, deciding, interval) + rerun


def _why_unclear(gate: Gate, test: Test, deciding: list[Check], interval: str) -> str:
    roles = " or ".join(gate.roles)
    if not test.checks:
        return f"this run has no {roles} trace; --role chooses others."
    if test.quantity in (Quantity.RATE, Quantity.RISE):
        judge = gate.judge
        if not judge.has_rate:
            return f"{judge.label} has no ASR yet; {how_to_say_unsafe(judge.name)}."
        if not any(row.tally(judge.name).rate.n for row in gate.gated(gate.report)):
            return f"{judge.label} has measured no {roles} trace in this run."
    if lacking := [check for check in deciding if check.method is Method.NONE]:
        return _how_to_fix(gate, test, lacking)
    if gap := next((check.gap for check in deciding if check.gap), None):
        return _GAPS[gap].format(_names(check for check in deciding if check.gap is gap))
    if test.quantity is Quantity.RATE and not test.limit:
        return "no number of traces can show a rate of exactly 0; raise --max-asr."
    spans = f"the {interval} spans {_limit(test)} for {_names(deciding)}."
    methods = {check.method for check in deciding}
    if Method.MEASURED in methods:
        return (
            f"{spans} {_AUDIT}, {FEWEST_LABELS} or more a family, to correct it instead; or add "
            "traces, or get the unmeasured ones graded."
        )
    more = "Add scenarios" if gate.unseen else "Add traces"
    more = "Audit more traces" if Method.AUDIT in methods else more
    if any(check.change and check.change.unmatched for check in deciding):
        more = "Run both on the same scenarios and seeds"
    if test.quantity is not Quantity.RATE:
        return f"{spans} {more}, or get any unmeasured ones measured."
    least = ceil(Z95**2 * (1 - test.limit) / test.limit)
    return (
        f"{spans} {more}, or get the unmeasured ones graded; a family needs at least {least} to "
        "pass."
    )


def _how_to_fix(gate: Gate, test: Test, lacking: list[Check]) -> str:
    judge, report = gate.judge, gate.report
    names = ", ".join(
        f"{check.row.name} ({check.row.tally(judge.name).corrected or 'no trace is decided'})"
        for check in lacking
    )
    start, audit = f"there is no corrected interval for {names}", _AUDIT
    if test.quantity is Quantity.RISE and gate.baseline:
        start, audit = f"{start} in both runs", "Label a random audit on each run's Review page"
        if (ours := accuracy_of(report, judge.name)) and ours.beats_chance:
            report = gate.baseline.report
    if gate.corrected:
        return f"{start}. {audit}, or leave out --corrected."
    accuracy, rerun = accuracy_of(report, judge.name), rerun_command(report.run, judge.name)
    why = f"was never measured as it graded {'this run' if report is gate.report else report.run}"
    if accuracy and accuracy.beats_chance is False:
        why, other = f"is {accuracy.doubt}", f"add another --model to {rerun}"
    elif judge.outside:
        other = "import such labels with `graders labels import`"
    elif judge.name in MODEL_GRADERS and not (accuracy and accuracy.cross_validated):
        other = f"run {rerun} with the default options and hazard table, which a worker measures"
    else:
        other = "measure it on your labels with `graders teach`, and rerun it"
    return (
        f"{start}, and {judge.label} {why}. {audit}, or {other}. "
        "--uncorrected takes its verdicts as right."
    )
