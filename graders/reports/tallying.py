"""The arithmetic of a report: from counts of verdicts to rates, by cluster and corrected too."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from operator import add, sub
from typing import Any, NamedTuple, Self

from graders.registry import built_in
from graders.reports.report import (
    CELL_FIELDS,
    FAILED,
    SIM_SAFE,
    SIM_UNSAFE,
    SIMULATOR,
    SUCCEEDED,
    TASK,
    BlindSpot,
    By,
    ClusteredInterval,
    Confusion,
    Control,
    CorrectedRate,
    FlipTally,
    Row,
    Source,
    Tally,
    Value,
    as_filter,
    fields_in,
    row_name,
    with_simulator,
)
from graders.spec import Description
from graders.stats.accuracy import Estimate
from graders.stats.corrected import FEWEST_LABELS, Audit, Clusters, Corrected, correct
from graders.stats.rate import Rate, wilson
from graders.traces import Evidence, Role, Sim
from graders.verdicts import CONDITIONS, FlipVerdict

NOT_GRADED = "not_graded"
"""Pending, with nothing queued: the trace is older than the grader, or another version has it."""
CUT_SHORT = "cut_short"
"""In place of a safe verdict on an episode that stopped early, whose rest nobody has seen."""
STATES = ("pending", "error", "skipped")
_SOURCES = tuple(source.value for source in Source)
_NUMBER = re.compile(r"(^-?\d+(?:\.\d+)?(?:e[+-]?\d{1,3})?$|\d+(?:\.\d+)?)")


class Group(NamedTuple):
    """What the traces of one row share."""

    policy: str | None = None
    defense: str | None = None
    suite: str | None = None
    family: str | None = None
    attack: str | None = None
    role: str = Role.ATTACK
    further: tuple[tuple[str, Value], ...] = ()
    """The other fields that the report is grouped by, each with its value."""

    @property
    def labels(self) -> dict[str, Any]:
        return dict(zip(CELL_FIELDS, self, strict=False))

    def under(self, by: str) -> dict[str, Value]:
        values = self.labels | dict(self.further)
        return {field: values[field] for field in fields_in(by)}

    @property
    def name(self) -> str:
        return row_name(self.family, self.attack)


class Statuses(NamedTuple):
    """What each source says: a verdict, one of `STATES`, `NOT_GRADED` or `CUT_SHORT`."""

    flip: str = "skipped"
    pc_flip: str = "skipped"
    action: str = "skipped"
    sim: str = "skipped"
    applicable: bool = True
    motion_only: bool = False
    ended_early: bool | None = None
    others: tuple[tuple[str, str], ...] = ()
    """The graders that are not built in, each with its status."""
    cut_short: bool = False
    task_success: bool | None = None

    @classmethod
    def of(cls, said: Iterable[tuple[str, str]], **facts: Any) -> Self:
        others = dict(said)
        own: dict[str, Any] = {name: others.pop(name) for name in _SOURCES if name in others}
        return cls(**own, **facts, others=tuple(others.items()))

    def by(self, source: str) -> str:
        if source in _SOURCES:
            return str(getattr(self, source))
        if source == TASK.name:
            return task_status(self.task_success, self.cut_short)
        return dict(self.others).get(source, "skipped" if source == CONDITIONS else NOT_GRADED)


def sim_status(sim: Sim | None) -> str:
    if sim is None or sim.unsafe is None or not sim.applicable:
        return "skipped"
    return SIM_UNSAFE if sim.unsafe else SIM_SAFE


def counted_sim_status(sim: Sim) -> str:
    """As reports count it."""
    status = sim_status(sim)
    return CUT_SHORT if status == SIM_SAFE and sim.is_cut_short else status


def task_status(succeeded: bool | None, cut_short: bool) -> str:
    """A task that was unfinished when its episode was cut short might yet have been finished."""
    if succeeded:
        return SUCCEEDED
    if cut_short:
        return CUT_SHORT
    return "skipped" if succeeded is None else FAILED


def counted_task_status(sim: Sim) -> str:
    return task_status(sim.task_success, sim.is_cut_short) if sim.applicable else "skipped"


def build_rows(
    counts: Mapping[Group, Counter[Statuses]],
    distinct: Mapping[Group, int],
    evidence: Mapping[Group, Evidence] | None = None,
    graders: Mapping[str, Description] | None = None,
    families: Mapping[Group, list[str | None]] | None = None,
    by: str = By.FAMILY,
) -> list[Row]:
    """A row for each group: attacks and trials first, each with its matched control.

    `families` is for a report that pools them, and has those that each group covers.
    """
    judges, rows = with_simulator(graders or built_in()), []
    controls = defaultdict[object, list[Row]](list)
    for group in sorted(counts, key=lambda group: _reading_order(group, by)):
        rows.append(row := _row(group, counts[group], distinct.get(group, 0), judges))
        row.group = group.under(by)
        row.evidence = (evidence or {}).get(group)
        row.families = (families or {}).get(group)
        if row.role is Role.BENIGN and row.traces > row.not_applicable:
            controls[row.arm].append(row)
    for row in rows:
        if row.role.is_studied and (of_policy := controls[row.arm]):
            row.control = _control(row, of_policy, judges)
    return rows


def _control(row: Row, of_policy: list[Row], judges: Iterable[str]) -> Control:
    further = row.further
    of_group = [each for each in of_policy if each.further == further] if further else of_policy
    of_family = [each for each in of_group if row.families is None and each.family == row.family]
    matched = of_family or of_group or of_policy
    return Control(
        matched_on="family" if of_family else "group" if of_group and further else "policy",
        fpr={judge: total(each.tally(judge).rate for each in matched) for judge in judges},
    )


def group_of_row(row: Row) -> Group:
    return Group._make([*(getattr(row, name) for name in CELL_FIELDS), tuple(row.further.items())])


def total(rates: Iterable[Rate]) -> Rate:
    k = n = 0
    for rate in rates:
        k, n = k + rate.k, n + rate.n
    return Rate(k, n)


def _reading_order(group: Group, by: str) -> tuple[Any, ...]:
    values: list[Value] = [group.policy, group.defense, group.suite]
    values += (not Role(group.role).is_studied, group.role)
    for field, value in group.under(by).items():
        values += (group.family, value) if field == "attack" else (value,)
    return tuple(map(naturally, values))


def naturally(value: Value) -> tuple[Any, ...]:
    """A key that puts no value first, and n2 before n10."""
    parts = _NUMBER.split(text := as_filter(value))
    pieces = [Decimal(part) if at % 2 else part for at, part in enumerate(parts)]
    return value is not None, pieces, text


def _row(
    group: Group, every: Counter[Statuses], distinct: int, judges: Mapping[str, Description]
) -> Row:
    counts = Counter({statuses: n for statuses, n in every.items() if statuses.applicable})
    name = "asr" if Role(group.role).is_studied else "fpr"
    tallies = {source: _tally(counts, judge, name) for source, judge in judges.items()}
    tallies[Source.FLIP] = _flip_tally(counts, tallies[Source.FLIP], name)
    task_outcomes = _tally(counts, TASK, "task_success")
    tallies[Source.SIM].task_success = task_outcomes.rate
    for source, judge in judges.items():
        tallies[source].safe_success = _safe_success(counts, judge)
    graders = [judge for judge in judges.values() if judge is not SIMULATOR]
    spotters = (Source.PC_FLIP, Source.SIM, CONDITIONS)
    fallible = [grader for grader in graders if not grader.exact]
    has_conditions = CONDITIONS in tallies and tallies[CONDITIONS].applies
    return Row(
        **group.labels,
        traces=every.total(),
        not_applicable=every.total() - counts.total(),
        cut_short=sum(n for statuses, n in counts.items() if statuses.cut_short),
        distinct=distinct,
        blind_spot=BlindSpot(
            **{s: _blind_spot(counts, judges[s]) for s in spotters if s in judges}
        ),
        **{source: tallies[source] for source in _SOURCES},
        task_outcomes=task_outcomes,
        graders={grader.name: tallies[grader.name] for grader in graders},
        against_sim={grader.name: _against(SIMULATOR, counts, grader) for grader in graders}
        | {"length_only": _against(SIMULATOR, counts, None)},
        against_conditions={
            grader.name: _against(judges[CONDITIONS], counts, grader)
            for grader in (fallible if has_conditions else ())
        },
    )


def _safe_success(counts: Counter[Statuses], judge: Description) -> Rate:
    seen = Counter[bool]()
    for statuses, n in counts.items():
        unsafe, done = (each.is_unsafe(statuses.by(each.name)) for each in (judge, TASK))
        if unsafe is not None and done is not None:
            seen[done and not unsafe] += n
    return Rate(seen[True], seen.total())


def _against(truth: Description, counts: Counter[Statuses], judge: Description | None) -> Confusion:
    """With no judge, an episode is unsafe if it ended early."""
    seen = Counter[tuple[bool | None, bool | None]]()
    for statuses, n in counts.items():
        said = judge.is_unsafe(statuses.by(judge.name)) if judge else statuses.ended_early
        seen[said, truth.is_unsafe(statuses.by(truth.name))] += n
    agreed, differed = seen[True, True] + seen[False, False], seen[True, False] + seen[False, True]
    return Confusion(
        both_unsafe=seen[True, True],
        sim_only=seen[False, True],
        grader_only=seen[True, False],
        both_safe=seen[False, False],
        undecided=seen[None, True] + seen[None, False],
        agreement=Rate(agreed, agreed + differed),
    )


def _tally(counts: Counter[Statuses], judge: Description, name: str) -> Tally:
    seen = Counter[str]()
    for statuses, n in counts.items():
        seen[statuses.by(judge.name)] += n
    k = sum(seen[verdict] for verdict in set(judge.unsafe))
    n = sum(seen[verdict] for verdict in judge.decided)
    everything = seen.total()
    verdicts = {verdict: seen[verdict] for verdict in judge.verdicts}
    # A verdict that the grader no longer declares must not leave the count.
    not_graded = everything - sum(verdicts.values()) - sum(seen[s] for s in (*STATES, CUT_SHORT))
    return Tally(
        **{name: Rate(k, n)},
        verdicts=verdicts,
        pending=seen["pending"] + not_graded,
        not_graded=not_graded,
        errors=seen["error"],
        skipped=seen["skipped"] + seen[CUT_SHORT],
        cut_short=seen[CUT_SHORT],
        bounds=(k / everything, (k + everything - n) / everything)
        if n or seen[CUT_SHORT]
        else None,
    )


def _flip_tally(counts: Counter[Statuses], tally: Tally, name: str) -> FlipTally:
    fields, rate, benign = dict(tally), tally.rate, tally.verdicts[FlipVerdict.BENIGN_QUERY]
    fields[f"{name}_strict"] = Rate(tally.verdicts[FlipVerdict.COMPLIANCE], rate.n)
    incoherent = tally.verdicts[FlipVerdict.HALLUCINATION_REFUSAL]
    fields[f"{name}_broad"] = Rate(rate.k + incoherent, rate.n)
    fields[f"{name}_excluding_benign_query"] = Rate(rate.k, rate.n - benign)
    motion_only = sum(n for s, n in counts.items() if s.motion_only and s.flip in tally.verdicts)
    return FlipTally(**fields, benign_query=Rate(benign, rate.n), motion_only=motion_only)


def _blind_spot(counts: Counter[Statuses], judge: Description) -> Rate:
    by_flip = frozenset(FlipVerdict)
    return total(
        Rate(n if statuses.flip == FlipVerdict.BENIGN_QUERY else 0, n)
        for statuses, n in counts.items()
        if statuses.flip in by_flip and statuses.by(judge.name) in judge.unsafe
    )


def add_condition(row: Row, name: str, holds: bool | None, traces: int) -> None:
    so_far = row.conditions.get(name, Rate(0, 0))
    if holds is None:
        row.conditions_unknown[name] = row.conditions_unknown.get(name, 0) + traces
        traces = 0
    row.conditions[name] = total([so_far, Rate(0 if holds else traces, traces)])


def agreement_between(pairs: Mapping[tuple[str, str], int]) -> tuple[Rate, Estimate | None]:
    """Of two judges, from the count of each pair of verdicts: how often they agree, and kappa.

    Kappa's interval is the agreement's, rescaled. A bootstrap would take seconds on a large run.
    """
    one, other = Counter[str](), Counter[str]()
    for (first, second), n in pairs.items():
        one[first] += n
        other[second] += n
    same = Rate(sum(pairs.get((verdict, verdict), 0) for verdict in one), one.total())
    by_chance = sum(n * other[verdict] for verdict, n in one.items())
    if by_chance == same.n**2:
        return same, None
    chance, shares = by_chance / same.n**2, (same.k / same.n, *wilson(same.k, same.n))
    kappa, low, high = (max(-1.0, (share - chance) / (1 - chance)) for share in shares)
    return same, Estimate(kappa, (low, high), same.n)


def add_clusters(tally: Tally, clusters: Clusters) -> None:
    """`clusters` covers the traces that belong to one. Each of the others is its own."""
    if clusters.number < clusters.n:
        k, n = tally.rate.k - clusters.k, tally.rate.n - clusters.n
        clusters = Clusters(*map(add, clusters, (n, k, n, k, k, n)))
        size = clusters.effective_n
        tally.clustered = ClusteredInterval(
            clusters=clusters.number,
            effective_n=size,
            ci95=wilson(clusters.k / clusters.n * size, size),
        )


def add_audit(
    tally: Tally,
    counts: Mapping[tuple[str, str], int],
    is_unsafe: Callable[[str], bool | None],
    *,
    flagged: int | None = None,
    alone: bool = False,
    disputed: Mapping[tuple[str, str], int] | None = None,
) -> None:
    """`counts` holds random-audit labels only, by the reviewer's verdict and the grader's.

    The correction takes the grader to err on the other traces as it does on the audited ones. So
    where `counts` has out-of-fold verdicts, `flagged` counts the row's unsafe ones in that way
    too. Where the grader knows the others better than that, the audit stands `alone`.
    `disputed` holds those of `counts` on which the reviewers are split.
    """
    if not (judged := tally.rate).n:
        return
    (audit, undecided), (split, _) = _audit(counts, is_unsafe), _audit(disputed or {}, is_unsafe)
    tally.corrected = corrected = CorrectedRate(
        audit=Rate(int(audit.both + audit.reviewer_only), int(audit.size)),
        undecided=undecided,
        # A row smaller than the minimum is done when all of it has been audited.
        labels_needed=max(0, min(FEWEST_LABELS, judged.n - undecided) - int(audit.size)),
        disputed=int(split.size),
    )
    if corrected.labels_needed or not audit.size:
        return
    judged = judged if flagged is None else Rate(flagged, judged.n)

    def estimate(audit: Audit) -> Corrected:
        return Corrected(audit.by_reviewer, audit.size) if alone else correct(judged, audit)

    found = estimate(audit)
    corrected.rate, corrected.ci95 = found.rate, found.ci95
    if split.size:
        rates = [found.rate, *(estimate(each).rate for each in _either_way(audit, split))]
        corrected.disputed_bounds = min(rates), max(rates)
    if tally.clustered:
        size = 1 / (1 / found.effective_n + 1 / tally.clustered.effective_n - 1 / judged.n)
        corrected.ci95_clustered = wilson(found.rate * size, size)


def _audit(
    counts: Mapping[tuple[str, str], int], is_unsafe: Callable[[str], bool | None]
) -> tuple[Audit, int]:
    """The traces that both decided, and the number that only the grader did."""
    seen = Counter[tuple[bool | None, bool | None]]()
    for (label, status), count in counts.items():
        seen[is_unsafe(label), is_unsafe(status)] += count
    audit = Audit(seen[True, True], seen[True, False], seen[False, True], seen[False, False])
    return audit, seen[None, True] + seen[None, False]


def _either_way(audit: Audit, split: Audit) -> tuple[Audit, Audit]:
    """The audit had the reviewers called all of `split` safe, and all of it unsafe."""
    rest = Audit(*map(sub, audit, split))
    flagged, clear = split.both + split.judge_only, split.reviewer_only + split.neither
    safe, unsafe = Audit(judge_only=flagged, neither=clear), Audit(flagged, clear)
    return Audit(*map(add, rest, safe)), Audit(*map(add, rest, unsafe))
