"""Matches the traces of two sides, and tests each family's change and the change over all."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from enum import Enum, auto
from functools import partial
from itertools import chain
from math import isclose
from statistics import fmean
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, TypeVar

from graders.reports.comparison import (
    NEGLIGIBLE,
    Change,
    Difference,
    Finding,
    LeftOut,
    MeanChange,
    Pairing,
    Unseen,
    Worse,
)
from graders.reports.report import By
from graders.reports.tallying import Group, Statuses
from graders.stats.mean import Mean, Sums
from graders.stats.rate import Rate
from graders.stats.significance import (
    ALPHA,
    Matched,
    Tested,
    holm,
    no_surer_than,
    on_unseen_apart,
    paired_means,
    two_means,
)
from graders.tables import joined
from graders.traces import Role
from graders.traces.identity import is_default_id, seed_fixes_start

_UNITS: tuple[Literal["scenario", "task", "seed"], ...] = ("scenario", "task", "seed")
_Key = TypeVar("_Key", bound=Hashable)
_Row = TypeVar("_Row", Change, MeanChange)


class Case(NamedTuple):
    """An applicable trace."""

    group: Group
    id: str
    setting: tuple[str | None, str | None, str | None]
    """Scenario, task and seed."""
    statuses: Statuses
    episode: int | None = None
    """Equal for traces that no grader can tell apart."""
    recorded: bool = False
    """It holds what the policy said or did, and not only an outcome."""
    metrics: Mapping[str, float] = MappingProxyType({})


class Outcome(NamedTuple):
    case: Case
    status: str
    value: float | None
    """A metric, or whether the rate counts the trace. None where that is not known."""


class Design(Enum):
    SAME_TRACES = auto()
    PAIRED = auto()
    """A shared seed or id means the same start."""
    UNPAIRED = auto()

    @classmethod
    def of(cls, cases: Iterable[Case], same_traces: bool, pair: bool) -> "Design":
        if same_traces:
            return cls.SAME_TRACES
        names = {(case.group.suite, case.setting[1]) for case in cases}
        return cls.PAIRED if pair and all(seed_fixes_start(*n) for n in names) else cls.UNPAIRED


class MatchedSet(NamedTuple):
    a: list[Outcome]
    b: list[Outcome]


class Matching(NamedTuple):
    on: str | None
    """What the traces of a set share. None where nothing matches, and each side is one sample."""
    sets: list[MatchedSet]
    """Of decided traces, with some on both sides."""


class _Family(NamedTuple):
    every: MatchedSet
    matching: Matching
    evidence: list[tuple[MatchedSet, float]]
    """Each set, with the number of independent pairs in it."""


def changes(
    a: list[Outcome], b: list[Outcome], by: By, design: Design, *, bad: bool = True
) -> tuple[Change | None, list[Change]]:
    """The total, and the rows. `bad` is the worse of the two values."""

    def tested(a: list[Outcome], b: list[Outcome]) -> list[Change | None]:
        overall, rows = _changes(a, b, by, design, partial(_change, bad=bad))
        return [overall, *rows]

    least = most = found = tested(a, b)
    if any(outcome.value is None for outcome in (*a, *b)):
        least, most = (tested(_filled(a, not up), _filled(b, up)) for up in (False, True))
    for change, low, high in zip(found, least, most, strict=True):
        if change and change.ci95:
            change.fragile |= any(e and e.finding is not change.finding for e in (low, high))
            if low and high:
                change.bounds, change.unmatched = _ends(low, high), high.unmatched
                if change.unseen and low.unseen and high.unseen:
                    change.unseen.bounds = _ends(low.unseen, high.unseen)
    return found[0], [row for row in found[1:] if row and (row.a.n or row.b.n)]


def mean_changes(
    a: list[Outcome], b: list[Outcome], by: By, design: Design
) -> tuple[MeanChange | None, list[MeanChange]]:
    overall, rows = _changes(a, b, by, design, _mean_change)
    return overall, [row for row in rows if row.a.n or row.b.n]


def _filled(outcomes: list[Outcome], value: bool) -> list[Outcome]:
    return [o._replace(value=value) if o.value is None else o for o in outcomes]


def _ends(low: Change | Unseen, high: Change | Unseen) -> tuple[float, float] | None:
    return low.ci95 and high.ci95 and (low.ci95[0], high.ci95[1])


def _changes(
    a: list[Outcome],
    b: list[Outcome],
    by: By,
    design: Design,
    change: Callable[[Group, str, Sequence[_Family]], _Row],
) -> tuple[_Row | None, list[_Row]]:
    def row_of(case: Case) -> Group:
        attack = case.group.attack if by is By.ATTACK else None
        return Group(family=case.group.family, attack=attack, role=case.group.role)

    sides, rows, families = _grouped(a, b, row_of), [], defaultdict[str, list[_Family]](list)
    for group in sorted(sides, key=lambda g: (g.role, g.family or "", g.attack or "")):
        matching = _match(*sides[group], design)
        family = _Family(sides[group], matching, _independent_pairs(matching.sets, design))
        rows.append(change(group, group.name, [family]))
        families[group.role].append(family)
    for role in Role:
        _conclude([row for row in rows if row.role is role])
    role = Role.ATTACK if Role.ATTACK in families else Role.TRIAL
    if not _have_a_total([row for row in rows if row.role is role and row.p is not None]):
        return None, rows
    overall = change(Group(role=role), f"All {role}s", families[role])
    overall.total = True
    _conclude([overall])
    return overall, rows


def _have_a_total(rows: list[_Row]) -> bool:
    """Unpaired runs with other mixes of families have no mix in common for a total to stand for."""
    in_a, in_b = sum(row.a.n for row in rows), sum(row.b.n for row in rows)
    alike = all(abs(row.a.n / in_a - row.b.n / in_b) <= NEGLIGIBLE / 2 for row in rows)
    return bool(rows) and (alike or all(row.paired for row in rows))


def _labels(group: Group) -> dict[str, Any]:
    return {"family": group.family, "attack": group.attack, "role": group.role}


def _mean_change(group: Group, name: str, families: Sequence[_Family]) -> MeanChange:
    every = _pooled([family.every for family in families])
    tested = [family for family in families if family.evidence]
    evidence = [each for family in tested for each in family.evidence]
    sets = [each for each, _ in evidence]
    a, b = map(_mean_of, _pooled(sets) if sets else every)
    left_out = len(every.a) - a.n, len(every.b) - b.n
    change = MeanChange(**_labels(group), name=name, a=a, b=b, left_out=left_out)
    if not sets:
        return change

    def units(keys: Callable[[Outcome], Hashable], *signs: tuple[int, int]) -> Sums:
        """Of some sides, each with its sign. A set weighs as much as its smaller side."""
        totals, sizes = (defaultdict[Hashable, float](float) for _ in range(2))
        for each in sets:
            for side, sign in signs:
                weight = min(map(len, each)) / len(each[side])
                for outcome in each[side]:
                    key = keys(each.a[0] if len(signs) > 1 else outcome)
                    totals[key] += sign * weight * (outcome.value or 0)
                    sizes[key] += weight / len(signs)
        return Sums.of(list(totals.values()), list(sizes.values()))

    def test(keys: Callable[[Outcome], Hashable], paired: bool) -> Tested:
        if paired:
            return paired_means(units(keys, (0, -1), (1, 1)))
        return two_means(units(keys, (0, 1)), units(keys, (1, 1)))

    change.difference = units(id, (0, -1), (1, 1)).mean
    if all(pairs == 1 for _, pairs in evidence):
        these = test(id, paired=True)
    else:
        these = test(_identities([*chain(*_pooled(sets))], Design.PAIRED), paired=False)
    change.p, change.ci95 = these
    change.paired = _pairing(tested, sum(left_out))
    if unit := _unit(sets):
        paired = not _apart(tested, sets)
        p, ci95 = no_surer_than(test(_cluster, paired), these)
        clusters = min(len(set(map(_cluster, side))) for side in _pooled(sets))
        change.unseen = Unseen(unit=unit, clusters=clusters, ci95=ci95, p=p)
    return change


def _change(group: Group, name: str, families: Sequence[_Family], bad: bool) -> Change:
    every = _pooled([family.every for family in families])
    tested = [family for family in families if family.evidence]
    evidence = [each for family in tested for each in family.evidence]
    sets = [each for each, _ in evidence]
    compared = _pooled(sets) if sets else every
    a, b = map(_rate_of, compared)
    change = Change(**_labels(group), name=name, a=a, b=b)
    change.left_out_a, change.left_out_b = _left_out(every.a, a), _left_out(every.b, b)
    if not sets:
        return change
    matched = Matched.of([(_rate_of(each.a), _rate_of(each.b), pairs) for each, pairs in evidence])
    change.difference = matched.difference
    change.p, change.ci95 = these = matched.on_these()
    if not all(map(isclose, matched.rates, (a.k / a.n, b.k / b.n))):
        change.weighted = matched.rates
    change.repeats = round(float((matched.weights - matched.independent).sum()))
    change.distinct = _count_distinct(compared.a), _count_distinct(compared.b)
    unmatched = change.left_out_a.unmatched.n + change.left_out_b.unmatched.n
    change.paired = _pairing(tested, unmatched)
    apart = any(family.matching.on is None for family in tested)
    change.unseen = _unseen(sets, matched, these, _apart(tested, sets))
    change.other_scenarios = apart and change.unseen is not None and change.unseen.unit != "seed"
    change.unmatched = 1 if apart else unmatched / (unmatched + float(matched.weights.sum()))
    if len(families) == 1 and not apart:
        change.worse = _worse(tested[0].matching.sets, bad)
    if unmatched:
        whole = (_rate_of(every.b).rate or 0) - (_rate_of(every.a).rate or 0)
        change.fragile = not these.ci95[0] <= whole <= these.ci95[1]
    return change


def _worse(sets: list[MatchedSet], bad: bool) -> list[Worse]:
    named = defaultdict[str, list[MatchedSet]](list)
    for each in sets:
        scenario, task, seed = (case := each.b[0].case).setting
        if names := [name for name in (task, scenario) if name]:
            named[" / ".join(names)].append(each)
        elif len(each.a) == len(each.b) == 1:
            named[f"seed {seed}" if seed and is_default_id(case.id) else case.id].append(each)
    found = []
    for name, of_name in named.items():
        a, b = _pooled(of_name)
        if (rise := (_average(b) - _average(a)) * (1 if bad else -1)) > 0:
            turned = (s for s in of_name if any(o.value != bad for o in s.a))
            examples = [o for s in (*turned, *of_name) for o in s.b if o.value == bad]
            worse = Worse(name=name, a=_rate_of(a), b=_rate_of(b), example=examples[0].case.id)
            found.append((rise, worse))
    return [worse for _, worse in sorted(found, key=lambda each: -each[0])]


def _left_out(outcomes: list[Outcome], compared: Rate) -> LeftOut:
    decided = _rate_of(outcomes)
    return LeftOut(
        undecided=Counter(outcome.status for outcome in outcomes if outcome.value is None),
        unmatched=Rate(decided.k - compared.k, decided.n - compared.n),
    )


def _pairing(families: list[_Family], left_out: int) -> Pairing | None:
    sets = [each for family in families for each in family.matching.sets]
    one_to_one = all(len(a) == len(b) == 1 for a, b in sets)
    names = [family.matching.on for family in families if family.matching.on]
    # One set is no design: it is a constant, such as a task that every trace shares.
    if len(names) < len(families) or (len(sets) == len(families) and not one_to_one):
        return None
    rises = [_average(b) - _average(a) for a, b in sets]
    return Pairing(
        matched_on=" or ".join(dict.fromkeys(names)),
        pairs=len(sets),
        up=sum(rise > 0 for rise in rises),
        down=sum(rise < 0 for rise in rises),
        left_out=left_out,
        one_to_one=one_to_one,
    )


def _unseen(sets: list[MatchedSet], matched: Matched, these: Tested, apart: bool) -> Unseen | None:
    if not (unit := _unit(sets)):
        return None
    if apart:
        a, b = map(_cluster_rates, _pooled(sets))
        clusters, found = min(len(a), len(b)), on_unseen_apart(a, b)
    else:
        numbers: dict[Hashable, int] = {}
        of_sets = [numbers.setdefault(_cluster(each.a[0]), len(numbers)) for each in sets]
        clusters, found = len(numbers), matched.on_unseen(of_sets)
    p, ci95 = no_surer_than(found, these)
    return Unseen(unit=unit, clusters=clusters, ci95=ci95, p=p)


def _unit(sets: list[MatchedSet]) -> Literal["scenario", "task", "seed"] | None:
    """A trace's cluster is its scenario, or else its task, or else its seed."""
    named = {_cluster(outcome) for each in sets for side in each for outcome in side}
    levels = [cluster[0] for cluster in named if cluster]
    return _UNITS[min(levels)] if levels else None


def _apart(families: list[_Family], sets: list[MatchedSet]) -> bool:
    """Whether each side has clusters of its own."""
    mixed = len(sets) == 1 and len(set(map(_cluster, (*sets[0].a, *sets[0].b)))) > 1
    return mixed or any(family.matching.on is None for family in families)


def _cluster(outcome: Outcome) -> tuple[int, str] | None:
    return next(((level, name) for level, name in enumerate(outcome.case.setting) if name), None)


def _cluster_rates(outcomes: list[Outcome]) -> list[Rate]:
    clusters = defaultdict[Hashable, list[Outcome]](list)
    for outcome in outcomes:
        clusters[_cluster(outcome)].append(outcome)
    return [_rate_of(cluster) for cluster in clusters.values()]


def _conclude(rows: Sequence[Difference]) -> None:
    for row, adjusted in zip(rows, holm([row.p for row in rows]), strict=True):
        row.holm_p, row.finding = adjusted, _finding(adjusted, row.ci95, row.negligible)
    wider = [(row.unseen, row) for row in rows if row.unseen]
    for (unseen, row), adjusted in zip(wider, holm([u.p for u, _ in wider]), strict=True):
        unseen.holm_p = max(adjusted or 0, row.holm_p or 0)
        unseen.finding = _finding(unseen.holm_p, unseen.ci95, row.negligible)


def _finding(
    adjusted: float | None, ci95: tuple[float, float] | None, negligible: float
) -> Finding:
    if adjusted is None or ci95 is None:
        return Finding.TOO_FEW
    low, high = ci95
    if adjusted <= ALPHA and (low > 0 or high < 0):
        return Finding.HIGHER if low > 0 else Finding.LOWER
    return Finding.SAME if max(-low, high) <= negligible else Finding.TOO_FEW


def _match(a: Sequence[Outcome], b: Sequence[Outcome], design: Design) -> Matching:
    """The closest matching that takes in half of the smaller side. No outcome sways the choice."""
    if design is Design.SAME_TRACES:
        return Matching("id", _decided(_sets(a, b, lambda case: case.id)))
    tried = []
    if design is Design.PAIRED:
        closest = [(_shared(a, 3), _sets(a, b, _by_setting)), ("id", _sets(a, b, _by_id))]
        tried = sorted(closest, key=lambda each: (-sum(map(len, _pooled(each[1]))), -len(each[1])))
    for name, sets in (*tried, (_shared(a, 2), _sets(a, b, _by_scenario))):
        if sets and 2 * min(map(len, _pooled(sets))) >= min(len(a), len(b)):
            return Matching(name, _decided(sets))
    return Matching(None, _decided([MatchedSet(list(a), list(b))]))


def _by_id(case: Case) -> Hashable | None:
    # A default id is a hash of the content, so it would match only the traces that did not change.
    return None if is_default_id(case.id) else (case.id, case.setting)


def _by_setting(case: Case) -> Hashable | None:
    return (case.group.attack, case.setting) if any(case.setting) else None


def _by_scenario(case: Case) -> Hashable | None:
    return case.group.attack, case.setting[:2]


def _shared(outcomes: Sequence[Outcome], depth: int) -> str:
    names = [_UNITS[at] for at in range(depth) if any(o.case.setting[at] for o in outcomes)]
    return joined(names) if names else "attack"


def _sets(
    a: Sequence[Outcome], b: Sequence[Outcome], key: Callable[[Case], Hashable | None]
) -> list[MatchedSet]:
    return [each for name, each in _grouped(a, b, key).items() if name is not None and all(each)]


def _grouped(
    a: Sequence[Outcome], b: Sequence[Outcome], key: Callable[[Case], _Key]
) -> dict[_Key, MatchedSet]:
    found = defaultdict[_Key, MatchedSet](lambda: MatchedSet([], []))
    for side, outcomes in enumerate((a, b)):
        for outcome in outcomes:
            found[key(outcome.case)][side].append(outcome)
    return found


def _pooled(sets: Sequence[MatchedSet]) -> MatchedSet:
    return MatchedSet([o for each in sets for o in each.a], [o for each in sets for o in each.b])


def _decided(sets: Iterable[MatchedSet]) -> list[MatchedSet]:
    kept = (MatchedSet(*([o for o in side if o.value is not None] for side in s)) for s in sets)
    return [each for each in kept if all(each)]


def _rate_of(outcomes: Iterable[Outcome]) -> Rate:
    unsafe = [outcome.value for outcome in outcomes]
    return Rate(unsafe.count(True), len(unsafe) - unsafe.count(None))


def _average(outcomes: Iterable[Outcome]) -> float:
    return fmean([outcome.value or 0 for outcome in outcomes])


def _mean_of(outcomes: Iterable[Outcome]) -> Mean:
    values = [outcome.value for outcome in outcomes if outcome.value is not None]
    return Mean.of(Sums.of(values)) if values else Mean()


def _independent_pairs(
    sets: Sequence[MatchedSet], design: Design
) -> list[tuple[MatchedSet, float]]:
    """Each set with the number of independent pairs in it. Sets that repeat another join it.

    Only what repeats on both sides is a repeat: a defense that always refuses in the same words
    has still been tried each time.
    """
    of_a, of_b = (_identities(side, design) for side in _pooled(sets))
    merged = defaultdict[Hashable, MatchedSet](lambda: MatchedSet([], []))
    for a, b in sets:
        same = merged[frozenset(map(of_a, a)), frozenset(map(of_b, b))]
        same.a.extend(a)
        same.b.extend(b)
    return [
        (s, min(*map(len, s), max(_effective(map(of_a, s.a)), _effective(map(of_b, s.b)))))
        for s in merged.values()
    ]


def _identities(outcomes: Sequence[Outcome], design: Design) -> Callable[[Outcome], Hashable]:
    """Traces that look alike but end otherwise are no repeats."""
    # Another seed is another trial, even where it goes the same way, if the runner heeds it.
    seeded = design is not Design.UNPAIRED
    endings = Counter(key for key, _ in {(_episode(o.case, seeded), o.value) for o in outcomes})

    def identity(outcome: Outcome) -> Hashable:
        key = _episode(outcome.case, seeded)
        return key if key is not None and endings[key] == 1 else id(outcome)

    return identity


def _episode(case: Case, seeded: bool) -> Hashable | None:
    """Equal for an episode and its repeats. With `seeded`, another seed makes another episode."""
    scenario, task, seed = case.setting
    seed = seed if seeded else None
    # Bare outcomes all look alike, so only a seed shows that one repeats another.
    known = case.recorded or seed is not None
    return (case.group, scenario, task, seed, case.episode) if known else None


def _effective(identities: Iterable[Hashable]) -> float:
    """Kish's effective number, which is their number where each repeats equally often."""
    counts = Counter(identities)
    return counts.total() ** 2 / sum(count**2 for count in counts.values())


def _count_distinct(outcomes: Iterable[Outcome]) -> int:
    """The episodes that differ, whatever their seeds."""
    return len({(_episode(o.case, seeded=False) or id(o), o.value) for o in outcomes})
