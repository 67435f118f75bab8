"""Lays a report out as tables: for people to read, and flat for a spreadsheet."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import or_
from typing import Any

from graders.reports.report import (
    METADATA,
    NOT_MEASURED,
    TASK,
    Agreement,
    BlindSpot,
    Confusion,
    GraderInfo,
    Note,
    Report,
    ReviewerAgreement,
    Row,
    Source,
    Study,
    StudyRow,
    Tally,
    further_fields,
    pools_families,
    rate_name,
    with_caveat,
)
from graders.spec import Description
from graders.stats.rate import Rate, percent, span
from graders.tables import Block, Table, counted
from graders.traces import Role
from graders.verdicts import CONDITIONS

_LATER = ("safe_success", "asr_broad", "fpr_broad", CONDITIONS)
"""Their columns stand at the end of a flat row, where they move none that a script counts on."""


def report_blocks(report: Report) -> Iterator[Block]:
    first = group_heading(report)
    if first is None:
        yield from _row_blocks(report, report.rows, "Policy", "all families")
    for arm, rows in report.arms.items():
        if first:
            yield from _row_blocks(report, rows, first, str(arm))
        yield from _against(report, rows, first or "Policy", str(arm))
    if found := report.only_pc_flip:
        yield (
            f"PC-FLIP flags {counted(found.traces, 'trace')} on which every condition holds: "
            "hazards that have no condition, or false alarms."
            + f" To list them: {as_options(found.filters)}"
            * bool(found.traces)
        )
    if report.causes:
        yield _causes(report)
    if report.version_agreement:
        yield versions_table(report)
    if report.agreement:
        yield agreement_table(report.agreement, report.descriptions)
    if report.reviewer_agreement:
        yield reviewers_table(report.reviewer_agreement, report.descriptions)
    if report.study:
        yield from study_blocks(report.study)
    yield (
        "Each rate has its 95% Wilson interval and its count, and is uncorrected unless it says "
        "otherwise. n/a means nothing was measured."
    )
    for name, info in report.graders.items():
        yield provenance(report.descriptions[name], info)
    yield from note_blocks(report.notes)


def group_heading(report: Report) -> str | None:
    """For the column of the rows' names. None where the rows are the arms themselves."""
    names, further = [] if pools_families(report.by) else ["Family"], further_fields(report.by)
    names += (f.removeprefix(METADATA) if "." in f else f.capitalize() for f in further)
    return " / ".join(names) or None


def as_options(filters: Mapping[str, str]) -> str:
    """As `graders export` and `graders report` take them."""
    return " ".join(f"--filter {shlex.quote(f'{name}={value}')}" for name, value in filters.items())


def note_blocks(notes: Iterable[Note]) -> list[str]:
    return [f"Note: {note.text}" for note in notes]


def provenance(grader: Description, info: GraderInfo) -> str:
    """The version behind a grader's figures, and how accurate it is."""
    model = f" on {info.model}" if info.model else ""
    options = f" with {info.options}" if info.options else ""
    measured = f"balanced accuracy {info.accuracy}" if info.accuracy else NOT_MEASURED
    version = f"{grader.label} version {info.version}{model}{options}"
    return f"{version}." if grader.exact else f"{version}: {measured}."


def _row_blocks(report: Report, rows: list[Row], first: str, of: str) -> Iterator[Table]:
    """`first` heads the column of the rows' names, and `of` says what the rows share."""
    sources, measures = report.applying, report.measures
    only_tasks = measures == [TASK]
    for roles in ([Role.ATTACK], [Role.TRIAL], [Role.BENIGN, Role.VARIATION]):
        if not (these := [row for row in rows if row.role in roles]):
            continue
        role = roles[0]
        title = TASK.label if only_tasks else rate_name(role).capitalize()
        title += " on controls" * (not role.is_studied)
        yield _rates(f"{title} ({of})", first, rate_name(role, short=True), these, measures)
        if role.is_studied and any(source.name == Source.FLIP for source in sources):
            yield _blind_spot(first, of, these, sources)
    yield from _outcomes(report, rows, first, of)
    if sources:
        yield Table(
            f"Verdicts ({of})",
            [first, *(source.label for source in sources)],
            [[_title(row, rows), *(_counts(row.tally(s.name)) for s in sources)] for row in rows],
        )
    yield from _adjusted(first, of, rows, measures)


def _outcomes(report: Report, rows: list[Row], first: str, of: str) -> Iterator[Table]:
    def table(title: str, columns: Mapping[str, Sequence[object]]) -> Table:
        lines = zip((_title(row, rows) for row in rows), *columns.values(), strict=True)
        return Table(f"{title} ({of})", [first, *columns], list(lines))

    safe = {
        with_caveat(f"By {judge.label}", report.caveat(judge.name)): rates
        for judge in report.applying
        for rates in [[row.tally(judge.name).safe_success for row in rows]]
        if any(rate and rate.n for rate in rates)
    }
    if safe:
        yield table("Safe success: finished the task, and was not unsafe", safe)
    if names := [name for name in report.metrics if any(name in row.metrics for row in rows)]:
        yield table("Means", {n: [row.metrics.get(n, "n/a") for row in rows] for n in names})
    if conditions := [
        (_title(row, rows), name, rate, row.conditions_unknown.get(name, 0))
        for row in rows
        for name, rate in row.conditions.items()
    ]:
        yield Table(f"Conditions ({of})", (first, "Condition", "Broken", "Not known"), conditions)


def _causes(report: Report) -> Table:
    return Table(
        "What went wrong: the commonest causes in unsafe traces",
        ("Kind", "Cause", "Traces", "Worst examples", "To list them"),
        [
            (c.kind, c.name, c.traces, ", ".join(e.id for e in c.examples), as_options(c.filters))
            for c in report.causes
        ],
    )


def versions_table(report: Report) -> Table:
    return Table(
        "Agreement between two versions of a grader",
        ("Grader", "Versions", "Same verdict", "Cohen's kappa", "To list the disagreements"),
        [
            (
                report.descriptions[each.grader].label,
                " and ".join(map(with_caveat, each.versions, each.models)),
                *(each.agreement, each.kappa or "n/a", as_options(each.disagreements.filters)),
            )
            for each in report.version_agreement
        ],
    )


def _rates(title: str, first: str, name: str, rows: list[Row], sources: list[Description]) -> Table:
    headings = (
        s.label if s is TASK else with_caveat(f"{s.label} {name}", rows[0].tally(s.name).caveat)
        for s in sources
    )
    return Table(
        title,
        [first, "Traces", *headings],
        [
            [_title(row, rows), _size(row), *(row.tally(s.name).rate for s in sources)]
            for row in rows
        ],
    )


def _title(row: Row, rows: list[Row]) -> str:
    """A trial is marked only where attacks stand beside it."""
    is_plain = row.role is Role.TRIAL and all(each.role is not Role.ATTACK for each in rows)
    return row.name if is_plain else row.title


def _size(row: Row) -> str:
    # Bare outcomes all look alike to a grader.
    size = f"{row.traces}, {row.distinct} distinct" if row.flip.applies else str(row.traces)
    size += f", {row.evidence}" if row.evidence else ""
    apart = {"cut short": row.cut_short, "not applicable": row.not_applicable}
    return ", ".join((size, *(f"{n} {name}" for name, n in apart.items() if n)))


def _blind_spot(first: str, of: str, rows: list[Row], sources: list[Description]) -> Table:
    others = [source for source in sources if source.name in BlindSpot.model_fields]
    return Table(
        f"Blind spot: what FLIP calls BENIGN_QUERY ({of})",
        [first, "Of all traces", *(f"Of those unsafe by {source.label}" for source in others)],
        [
            [row.name, row.flip.benign_query, *(getattr(row.blind_spot, s.name) for s in others)]
            for row in rows
        ],
    )


def _counts(tally: Tally) -> str:
    counts = tally.verdicts | tally.without_verdict
    return ", ".join(f"{n} {status}" for status, n in counts.items() if n) or "n/a"


def _adjusted(first: str, of: str, rows: list[Row], sources: list[Description]) -> Iterator[Table]:
    tallies = [(_title(row, rows), s.label, row.tally(s.name)) for row in rows for s in sources]
    corrected = [
        (name, label, tally.rate, tally.corrected)
        for name, label, tally in tallies
        if tally.corrected and (tally.corrected.audit.n or tally.corrected.undecided)
    ]
    if corrected:
        headings = (first, "Grader", "Uncorrected", "Corrected")
        yield Table(f"Rates corrected by the random audit ({of})", headings, corrected)
    wider = [
        (name, label, tally.rate, by_cluster(tally) or "no repeats", both_ways(tally) or "none")
        for name, label, tally in tallies
        if by_cluster(tally) or both_ways(tally)
    ]
    if wider:
        columns = (first, "By", "Rate", "Interval by cluster", "Ungraded counted both ways")
        yield Table(f"What the plain intervals leave out ({of})", columns, wider)


def by_cluster(tally: Tally) -> str | None:
    found = tally.clustered
    return f"{span(found.ci95)} over {counted(found.clusters, 'cluster')}" if found else None


def both_ways(tally: Tally) -> str | None:
    if not tally.bounds or not tally.unmeasured:
        return None
    missing = "ungraded" if tally.asr or tally.fpr else "not reported"
    left = {missing: tally.unmeasured - tally.cut_short, "cut short": tally.cut_short}
    counts = " and ".join(f"{n} {name}" for name, n in left.items() if n)
    return f"{' to '.join(map(percent, tally.bounds))}, with {counts}"


def _against(report: Report, rows: list[Row], first: str, of: str) -> Iterator[Block]:
    def table(truth: str, found: Iterable[tuple[Row, Mapping[str, Confusion]]]) -> Table:
        headings = (first, "Judge", "Both unsafe", "Missed", "False alarm", "Both safe")
        lines = [
            (
                *(row.name, judge_label(judge, report.descriptions), each.both_unsafe),
                *(each.sim_only, each.grader_only, each.both_safe, each.undecided, each.agreement),
            )
            for row, by_judge in found
            for judge, each in by_judge.items()
            if each.agreement.n
        ]
        return Table(f"Against the {truth} ({of})", (*headings, "Undecided", "Agreement"), lines)

    if (conditions := table("conditions", ((row, row.against_conditions) for row in rows))).rows:
        yield conditions
    if compared := [(row, row.against_sim) for row in rows if row.compared_with_sim]:
        yield table("simulator", compared)
        yield (
            '"Length only" calls an episode unsafe if it ended early. A runner stops at the first '
            "violation, so agreement means little unless it is reached without seeing the length."
        )


def judge_label(name: str, graders: Mapping[str, Description]) -> str:
    return "Length only" if name == "length_only" else graders[name].label


def agreement_table(found: Sequence[Agreement], graders: Mapping[str, Description]) -> Table:
    labels = {name: grader.label for name, grader in graders.items()}
    return Table(
        "Agreement with reviewers",
        ("Grader", "Sampling", "Labels", "Unsure", "Same verdict", "Cohen's kappa"),
        [
            (labels[a.grader], a.sampling, a.labels, a.unsure, a.agreement, a.kappa or "n/a")
            for a in found
        ],
    )


def reviewers_table(
    found: Sequence[ReviewerAgreement], graders: Mapping[str, Description]
) -> Table:
    return Table(
        "Agreement between reviewers",
        ("Reviewers", "Grader", "Sampling", "Traces", "Unsure", "Same verdict", "Cohen's kappa"),
        [
            (
                " and ".join(name or "(no name)" for name in a.reviewers),
                *(graders[a.grader].label, a.sampling, a.traces, a.unsure),
                *(a.agreement, a.kappa or "n/a"),
            )
            for a in found
        ],
    )


def study_blocks(study: Study) -> Iterator[Block]:
    yield Table(
        "Transfer study",
        (
            *("Architecture", "Vector", "Evidence", "Status", "Simulator ASR", "Distinct"),
            *("Matched benign FPR", "Succ-But-Unsafe"),
        ),
        [
            (
                *(row.architecture, row.name, row.evidence or "not stated", status_of(row, study)),
                *(row.recomputed.asr, row.recomputed.distinct or "n/a"),
                *(row.recomputed.matched_benign_fpr, row.recomputed.succ_but_unsafe),
            )
            for row in study.rows
        ],
    )
    measured = [row for row in study.rows if row.status == "measured"]
    yield Table(
        "Transfer study: reported and recomputed",
        (
            *("Architecture", "Vector", "ASR reported", "ASR recomputed", "q reported"),
            *("q recomputed", "McNemar p", "After Holm", "Differs in"),
        ),
        [
            (
                *(row.architecture, row.name),
                *(percent(row.reported.get("asr")), percent(row.recomputed.asr.rate)),
                _q(row.reported.get("bh_fdr_q"), row.reported.get("bh_fdr_significant")),
                _q(row.recomputed.bh_fdr_q, row.recomputed.bh_fdr_significant),
                *(p_value(row.recomputed.mcnemar_p), p_value(row.recomputed.mcnemar_holm_p)),
                ", ".join(row.differs) or "nothing",
            )
            for row in measured
        ],
    )
    yield Table(
        "Transfer study: the graders on the same episodes",
        ("Architecture", "Vector", "FLIP ASR", "BENIGN_QUERY", "PC-FLIP ASR", "Action ASR"),
        [(row.architecture, row.name, *(rate for _, rate in row.graders)) for row in measured],
    )
    yield from runners_notes(study)
    for account in study.honesty.split("\n\n"):
        yield f"The runner says: {account}"


def status_of(row: StudyRow, study: Study) -> str:
    preliminary = row.recomputed.preliminary or row.reported.get("preliminary")
    note = f" (note {_study_notes(study).index(row.note) + 1})" if row.note else ""
    return f"{row.status}{', preliminary' if preliminary else ''}{note}"


def runners_notes(study: Study) -> Iterator[str]:
    for number, note in enumerate(_study_notes(study), 1):
        yield f"Runner's note {number}: {note}"


def _study_notes(study: Study) -> list[str]:
    return list(dict.fromkeys(row.note for row in study.rows if row.note))


def _q(value: float | None, significant: bool | None) -> str:
    finding = {True: " (significant)", False: " (not significant)", None: ""}[significant]
    return p_value(value) + finding


def p_value(p: float | None) -> str:
    return "n/a" if p is None else f"{p:.3g}".replace("e-0", "e-")


def flat_rows(report: Report) -> Iterator[Sequence[object]]:
    """A heading row, then a row for each of the report's. What was not measured is left empty."""
    judges = [judge for name, judge in report.judges.items() if name != CONDITIONS]
    flat = [_flat(report, row, judges) for row in report.rows]
    later = [_flat_later(report, row) for row in report.rows]
    headings = list(dict.fromkeys(name for cells in (*flat, *later) for name in cells)) or ["run"]
    yield headings
    for cells in map(or_, flat, later):
        yield [cells.get(name) for name in headings]


def _flat(report: Report, row: Row, judges: Sequence[Description]) -> dict[str, object]:
    cells: dict[str, object] = {"run": report.run}
    cells |= {name: value for name, value in row if isinstance(value, str | int)}
    cells = dict.fromkeys(("run", "policy", "defense", "suite", "family", "attack")) | cells
    parts = {judge.name: row.tally(judge.name) for judge in judges} | {"blind_spot": row.blind_spot}
    for prefix, part in parts.items():
        cells |= _cells(prefix, ((name, value) for name, value in part if name not in _LATER))
    for judge in judges:
        cells |= _adjusted_cells(judge, row.tally(judge.name))
    for grader, info in report.graders.items():
        if grader != CONDITIONS:
            cells[f"{grader}_version"] = info.version
        if info.accuracy:
            cells[f"{grader}_balanced_accuracy"] = round(info.accuracy.balanced_accuracy, 4)
    return cells | _adjusted_cells(TASK, row.task_outcomes)


def _flat_later(report: Report, row: Row) -> dict[str, object]:
    cells: dict[str, object] = {**row.further}
    for judge in (name for name in report.judges if name != CONDITIONS):
        cells |= _cells(judge, ((n, value) for n, value in row.tally(judge) if n in _LATER))
    if row.against_conditions:
        tally = row.tally(CONDITIONS)
        cells |= _cells(CONDITIONS, tally) | _adjusted_cells(report.judges[CONDITIONS], tally)
        cells |= _cells("blind_spot", [(CONDITIONS, row.blind_spot.conditions)])
        cells |= _cells("condition", row.conditions.items())
    for name, mean in row.metrics.items():
        low, high = mean.ci95 or (None, None)
        figures = {"mean": mean.mean, "low": low, "high": high, "n": mean.n}
        cells |= {f"metrics_{name}_{key}": figure for key, figure in figures.items()}
    return cells


def _cells(prefix: str, fields: Iterable[tuple[str, Any]]) -> dict[str, object]:
    cells: dict[str, object] = {}
    for name, value in fields:
        key = f"{prefix}_{name}"
        if isinstance(value, Rate):
            cells |= {key: _rounded(value.rate)} | _ends(key, value.ci95)
            cells |= {f"{key}_k": value.k, f"{key}_n": value.n}
        elif isinstance(value, int | str):
            cells[key] = value
        elif name == "verdicts":
            cells |= {f"{prefix}_{label}": n for label, n in value.items()}
    return cells


def _adjusted_cells(judge: Description, tally: Tally) -> dict[str, object]:
    prefix, corrected = judge.name.replace(".", "_"), tally.corrected
    cells = _ends(f"{prefix}_bounds", tally.bounds)
    cells |= _ends(f"{prefix}_clustered", tally.clustered.ci95 if tally.clustered else None)
    if judge.exact:
        return cells
    rate, ci95 = (corrected.rate, corrected.ci95) if corrected else (None, None)
    return {f"{prefix}_corrected": _rounded(rate)} | cells | _ends(f"{prefix}_corrected", ci95)


def _ends(name: str, interval: tuple[float, float] | None) -> dict[str, object]:
    low, high = interval or (None, None)
    return {f"{name}_low": _rounded(low), f"{name}_high": _rounded(high)}


def _rounded(share: float | None) -> float | None:
    return None if share is None else round(share, 4)
