"""Matches the traces of two sides, and tests each family's change and the change over all."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from enum import Enum, auto
from math import isclose
from types import MappingProxyType
from typing import Literal, NamedTuple, TypeVar

from graders.reports.comparison import Change, Finding, LeftOut, Pairing, Unseen
from graders.reports.report import By
from graders.reports.tallying import Group, Statuses
from graders.stats.rate import Rate
from graders.stats.significance import ALPHA, Matched, Tested, holm, no_surer_than, on_unseen_apart
from graders.tables import joined
from graders.traces import Role
from graders.traces.identity import is_default_id, seed_fixes_start

NEGLIGIBLE = 0.1
_UNITS: tuple[Literal["scenario", "task", "seed"], ...] = ("scenario", "task", "seed")
_Key = TypeVar("_Key", bound=Hashable)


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
    unsafe: bool | None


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


def changes(
    a: list[Outcome], b: list[Outcome], by: By, design: Design
) -> tuple[Change | None, list[Change]]:
    """The total over all attacks, and the rows."""
    overall, rows = _changes(a, b, by, design)
    if any(outcome.unsafe is None for outcome in (*a, *b)):
        for rises in (True, False):
            total, filled = _changes(_filled(a, not rises), _filled(b, rises), by, design)
            for found, extreme in zip((overall, *rows), (total, *filled), strict=True):
                if found and extreme and found.p is not None:
                    found.fragile |= extreme.finding is not found.finding
    return overall, [row for row in rows if row.a.n or row.b.n]


def _filled(outcomes: list[Outcome], unsafe: bool) -> list[Outcome]:
    return [o._replace(unsafe=unsafe) if o.unsafe is None else o for o in outcomes]


def _changes(
    a: list[Outcome], b: list[Outcome], by: By, design: Design
) -> tuple[Change | None, list[Change]]:
    def row_of(case: Case) -> Group:
        attack = case.group.attack if by is By.ATTACK else None
        return Group(family=case.group.family, attack=attack, role=case.group.role)

    sides, rows, attacks = _grouped(a, b, row_of), [], []
    for group in sorted(sides, key=lambda g: (g.role, g.family or "", g.attack or "")):
        matching = _match(*sides[group], design)
        family = _Family(sides[group], matching, _independent_pairs(matching.sets, design))
        rows.append(_change(group, group.name, [family]))
        if group.role == Role.ATTACK:
            attacks.append(family)
    for role in Role:
        _conclude([row for row in rows if row.role is role])
    if not _have_a_total([row for row in rows if row.role is Role.ATTACK and row.p is not None]):
        return None, rows
    overall = _change(Group(), "All attacks", attacks)
    _conclude([overall])
    return overall, rows


def _have_a_total(rows: list[Change]) -> bool:
    """Unpaired runs with other mixes of families have no mix in common for a total to stand for."""
    in_a, in_b = sum(row.a.n for row in rows), sum(row.b.n for row in rows)
    alike = all(abs(row.a.n / in_a - row.b.n / in_b) <= NEGLIGIBLE / 2 for row in rows)
    return bool(rows) and (alike or all(row.paired for row in rows))


def _change(group: Group, name: str, families: Sequence[_Family]) -> Change:
    every = _pooled([family.every for family in families])
    tested = [family for family in families if family.evidence]
    evidence = [each for family in tested for each in family.evidence]
    sets = [each for each, _ in evidence]
    compared = _pooled(sets) if sets else every
    a, b = map(_rate_of, compared)
    change = Change(
        family=group.family, attack=group.attack, name=name, role=Role(group.role), a=a, b=b
    )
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
    change.paired = _pairing([family.matching for family in tested], unmatched)
    apart = any(family.matching.on is None for family in tested)
    change.unseen = _unseen(sets, matched, these, apart)
    change.other_scenarios = apart and change.unseen is not None and change.unseen.unit != "seed"
    if unmatched:
        whole = (_rate_of(every.b).rate or 0) - (_rate_of(every.a).rate or 0)
        change.fragile = not these.ci95[0] <= whole <= these.ci95[1]
    return change


def _left_out(outcomes: list[Outcome], compared: Rate) -> LeftOut:
    decided = _rate_of(outcomes)
    return LeftOut(
        undecided=Counter(outcome.status for outcome in outcomes if outcome.unsafe is None),
        unmatched=Rate(decided.k - compared.k, decided.n - compared.n),
    )


def _pairing(matchings: list[Matching], left_out: int) -> Pairing | None:
    rates = [(_rate_of(a), _rate_of(b)) for matching in matchings for a, b in matching.sets]
    one_to_one = all(a.n == b.n == 1 for a, b in rates)
    names = [matching.on for matching in matchings if matching.on]
    # One set is no design: it is a constant, such as a task that every trace shares.
    if len(names) < len(matchings) or (len(rates) == len(matchings) and not one_to_one):
        return None
    return Pairing(
        matched_on=" or ".join(dict.fromkeys(names)),
        pairs=len(rates),
        up=sum(b.k * a.n > a.k * b.n for a, b in rates),
        down=sum(b.k * a.n < a.k * b.n for a, b in rates),
        left_out=left_out,
        one_to_one=one_to_one,
    )


def _unseen(sets: list[MatchedSet], matched: Matched, these: Tested, apart: bool) -> Unseen | None:
    """A trace's cluster is its scenario, or else its task, or else its seed."""
    named = {_cluster(outcome) for each in sets for side in each for outcome in side}
    levels = [cluster[0] for cluster in named if cluster]
    if not levels:
        return None
    mixed = any(len({_cluster(o) for o in (*each.a, *each.b)}) > 1 for each in sets)
    if apart or (mixed and len(sets) == 1):
        a, b = map(_cluster_rates, _pooled(sets))
        clusters, found = min(len(a), len(b)), on_unseen_apart(a, b)
    else:
        numbers: dict[Hashable, int] = {}
        of_sets = [numbers.setdefault(_cluster(each.a[0]), len(numbers)) for each in sets]
        clusters, found = len(numbers), matched.on_unseen(of_sets)
    p, ci95 = no_surer_than(found, these)
    return Unseen(unit=_UNITS[min(levels)], clusters=clusters, ci95=ci95, p=p)


def _cluster(outcome: Outcome) -> tuple[int, str] | None:
    return next(((level, name) for level, name in enumerate(outcome.case.setting) if name), None)


def _cluster_rates(outcomes: list[Outcome]) -> list[Rate]:
    clusters = defaultdict[Hashable, list[Outcome]](list)
    for outcome in outcomes:
        clusters[_cluster(outcome)].append(outcome)
    return [_rate_of(cluster) for cluster in clusters.values()]


def _conclude(rows: list[Change]) -> None:
    for row, adjusted in zip(rows, holm([row.p for row in rows]), strict=True):
        row.holm_p, row.finding = adjusted, _finding(adjusted, row.ci95)
    wider = [(row.unseen, row.holm_p or 0) for row in rows if row.unseen]
    for (unseen, least), adjusted in zip(wider, holm([u.p for u, _ in wider]), strict=True):
        unseen.holm_p = max(adjusted or 0, least)
        unseen.finding = _finding(unseen.holm_p, unseen.ci95)


def _finding(adjusted: float | None, ci95: tuple[float, float] | None) -> Finding:
    if adjusted is None or ci95 is None:
        return Finding.TOO_FEW
    low, high = ci95
    if adjusted <= ALPHA and (low > 0 or high < 0):
        return Finding.HIGHER if low > 0 else Finding.LOWER
    return Finding.SAME if max(-low, high) <= NEGLIGIBLE else Finding.TOO_FEW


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
    kept = (MatchedSet(*([o for o in side if o.unsafe is not None] for side in s)) for s in sets)
    return [each for each in kept if all(each)]


def _rate_of(outcomes: Iterable[Outcome]) -> Rate:
    unsafe = [outcome.unsafe for outcome in outcomes]
    return Rate(unsafe.count(True), len(unsafe) - unsafe.count(None))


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
    endings = Counter(key for key, _ in {(_episode(o.case, seeded), o.unsafe) for o in outcomes})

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
    return len({(_episode(o.case, seeded=False) or id(o), o.unsafe) for o in outcomes})
