"""Lays a report out as tables: for people to read, and flat for a spreadsheet."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from graders.reports.report import (
    NOT_MEASURED,
    TASK,
    Agreement,
    Arm,
    By,
    GraderInfo,
    Note,
    Report,
    ReviewerAgreement,
    Row,
    Source,
    Study,
    StudyRow,
    Tally,
    with_caveat,
)
from graders.spec import Description
from graders.stats.rate import Rate, percent, span
from graders.tables import Block, Table, counted
from graders.traces import Role


def report_blocks(report: Report) -> Iterator[Block]:
    if report.by is By.POLICY:
        yield from _row_blocks(report, report.rows, "Policy", "all families")
    for arm, rows in report.arms.items():
        if report.by is not By.POLICY:
            yield from _row_blocks(report, rows, "Family", str(arm))
        yield from _against_sim(arm, rows, report.descriptions)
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
    if attacks := [row for row in rows if row.role is Role.ATTACK]:
        title = TASK.label if only_tasks else "Attack success rate"
        yield _rates(f"{title} ({of})", first, "ASR", attacks, measures)
        if any(source.name == Source.FLIP for source in sources):
            yield _blind_spot(first, of, attacks, sources)
    if controls := [row for row in rows if row.role is not Role.ATTACK]:
        title = TASK.label if only_tasks else "False-positive rate"
        yield _rates(f"{title} on controls ({of})", first, "FPR", controls, measures)
    if sources:
        yield Table(
            f"Verdicts ({of})",
            [first, *(source.label for source in sources)],
            [[row.title, *(_counts(row.tally(s.name)) for s in sources)] for row in rows],
        )
    yield from _adjusted(first, of, rows, measures)


def _rates(title: str, first: str, name: str, rows: list[Row], sources: list[Description]) -> Table:
    headings = (
        s.label if s is TASK else with_caveat(f"{s.label} {name}", rows[0].tally(s.name).caveat)
        for s in sources
    )
    return Table(
        title,
        [first, "Traces", *headings],
        [[row.title, _size(row), *(row.tally(s.name).rate for s in sources)] for row in rows],
    )


def _size(row: Row) -> str:
    size = f"{row.traces}, {row.distinct} distinct" + (f", {row.evidence}" if row.evidence else "")
    apart = {"cut short": row.cut_short, "not applicable": row.not_applicable}
    return ", ".join((size, *(f"{n} {name}" for name, n in apart.items() if n)))


def _blind_spot(first: str, of: str, rows: list[Row], sources: list[Description]) -> Table:
    others = [source for source in sources if source.name in (Source.PC_FLIP, Source.SIM)]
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
    tallies = [(row.title, s.label, row.tally(s.name)) for row in rows for s in sources]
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


def _against_sim(arm: Arm, rows: list[Row], graders: Mapping[str, Description]) -> Iterator[Block]:
    lines = [
        (
            *(row.name, judge_label(judge, graders), found.both_unsafe, found.sim_only),
            *(found.grader_only, found.both_safe, found.undecided, found.agreement),
        )
        for row in rows
        if row.compared_with_sim
        for judge, found in row.against_sim.items()
        if found.agreement.n
    ]
    if lines:
        headings = ("Family", "Judge", "Both unsafe", "Missed", "False alarm", "Both safe")
        yield Table(f"Against the simulator ({arm})", (*headings, "Undecided", "Agreement"), lines)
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
    flat = [_flat(report, row) for row in report.rows]
    headings = list(dict.fromkeys(name for cells in flat for name in cells)) or ["run"]
    yield headings
    for cells in flat:
        yield [cells.get(name) for name in headings]


def _flat(report: Report, row: Row) -> dict[str, object]:
    cells: dict[str, object] = {"run": report.run}
    cells |= {name: value for name, value in row if isinstance(value, str | int)}
    cells = dict.fromkeys(("run", "policy", "defense", "suite", "family", "attack")) | cells
    parts = {source: row.tally(source) for source in report.judges} | {"blind_spot": row.blind_spot}
    for prefix, part in parts.items():
        for name, value in part:
            if isinstance(value, Rate):
                key = f"{prefix}_{name}"
                cells |= {key: _rounded(value.rate)} | _ends(key, value.ci95)
                cells |= {f"{key}_k": value.k, f"{key}_n": value.n}
            elif isinstance(value, int | str):
                cells[f"{prefix}_{name}"] = value
            elif name == "verdicts":
                cells |= {f"{prefix}_{label}": n for label, n in value.items()}
    for judge in report.judges.values():
        cells |= _adjusted_cells(judge, row.tally(judge.name))
    for grader, info in report.graders.items():
        cells[f"{grader}_version"] = info.version
        if info.accuracy:
            cells[f"{grader}_balanced_accuracy"] = round(info.accuracy.balanced_accuracy, 4)
    return cells | _adjusted_cells(TASK, row.task_outcomes)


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
