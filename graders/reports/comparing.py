"""The arithmetic of a comparison: matches traces, and tests each family's change."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from graders.reports.comparison import Change, Comparison, Finding, Pairing, Section
from graders.reports.notes import some
from graders.reports.report import Arm, By, Note, Source
from graders.reports.tallying import Group, Statuses, is_unsafe, total
from graders.stats.difference import paired_difference, unpaired_difference
from graders.stats.rate import Rate
from graders.stats.significance import ALPHA, fisher_p, holm, mcnemar_p
from graders.traces import Role
from graders.traces.identity import is_default_id

NEGLIGIBLE = 0.1


class Case(NamedTuple):
    """An applicable trace."""

    group: Group
    id: str
    setting: tuple[str | None, str | None, str | None]
    """Scenario, task and seed."""
    statuses: Statuses


@dataclass(frozen=True)
class Side:
    run: str
    cases: Sequence[Case]
    versions: Mapping[Source, str]

    def arms(self) -> dict[Arm, list[Case]]:
        found = defaultdict[tuple[str | None, ...], list[Case]](list)
        for case in self.cases:
            found[case.group[:3]].append(case)
        return {Arm(policy=p, defense=d, suite=s): cases for (p, d, s), cases in found.items()}


Key = Callable[[Case], Hashable | None]
_KEYS: dict[str, Key] = {
    "scenario, task and seed": lambda c: (c.group.attack, c.setting) if any(c.setting) else None,
    # A default id is a hash of the content, so it would match only the traces that did not change.
    "id": lambda case: None if is_default_id(case.id) else case.id,
}
_SAME_RUN: dict[str, Key] = {"id": lambda case: case.id}


def compare(a: Side, b: Side, by: By, sources: Sequence[Source]) -> Comparison:
    arms_a, arms_b = a.arms(), b.arms()
    matched = _match_arms(list(arms_a), list(arms_b))
    keys = _SAME_RUN if a.run == b.run else _KEYS
    sections = []
    for (arm_a, arm_b), source in product(matched, sources):
        overall, rows = _changes(arms_a[arm_a], arms_b[arm_b], by, source, keys)
        if any(row.a.n for row in rows) and any(row.b.n for row in rows):
            sections.append(
                Section(
                    source=source,
                    a=arm_a,
                    b=arm_b,
                    version_a=a.versions.get(source),
                    version_b=b.versions.get(source),
                    overall=overall,
                    rows=rows,
                )
            )
    alone = [arm for arm in (*arms_a, *arms_b) if not any(arm in pair for pair in matched)]
    notes = list(_notes(a, b, sources, sections, alone))
    return Comparison(a=a.run, b=b.run, by=by, sections=sections, notes=notes)


def _match_arms(a: list[Arm], b: list[Arm]) -> list[tuple[Arm, Arm]]:
    """The arms that differ least. None is ever merged with another."""
    for shared in ({"policy", "defense", "suite"}, {"policy", "suite"}, {"suite"}, set()):
        if pairs := [
            (x, y) for x, y in product(a, b) if all(getattr(x, k) == getattr(y, k) for k in shared)
        ]:
            return pairs
    return []


@dataclass
class _Tested:
    change: Change
    changes: list[float] | None = None
    """Of each pair."""


def _changes(
    a: list[Case], b: list[Case], by: By, source: Source, keys: Mapping[str, Key]
) -> tuple[Change | None, list[Change]]:
    sides = defaultdict[Group, tuple[list[Case], list[Case]]](lambda: ([], []))
    for side, cases in enumerate((a, b)):
        for case in cases:
            attack = case.group.attack if by is By.ATTACK else None
            row = Group(family=case.group.family, attack=attack, role=case.group.role)
            sides[row][side].append(case)
    order = sorted(sides, key=lambda group: (group.role, group.family or "", group.attack or ""))
    tested = [_family(group, *sides[group], source, keys) for group in order]
    for role in Role:
        rows = [each.change for each in tested if each.change.role is role]
        for change, adjusted in zip(rows, holm([change.p for change in rows]), strict=True):
            _conclude(change, adjusted)
    shared = [t for t in tested if t.change.role is Role.ATTACK and t.change.p is not None]
    return _overall(shared), [t.change for t in tested if t.change.a.n or t.change.b.n]


def _family(
    group: Group, a: list[Case], b: list[Case], source: Source, keys: Mapping[str, Key]
) -> _Tested:
    before, after = _rate(a, source), _rate(b, source)
    named = {"family": group.family, "attack": group.attack, "name": group.name}
    change = Change(**named, role=Role(group.role), a=before, b=after)
    if not before.n or not after.n:
        return _Tested(change)
    found = {name: _pairs(a, b, source, key) for name, key in keys.items()}
    name, pairs = max(found.items(), key=lambda item: len(item[1]))
    in_a, in_b = (sum(pair[side].n for pair in pairs) for side in (0, 1))
    # One pair is no design: it is a constant, such as a task that every trace shares.
    if 2 * min(in_a, in_b) < min(before.n, after.n) or len(pairs) == 1 < min(in_a, in_b):
        return _test(change, None)
    left_out = before.n + after.n - in_a - in_b
    change.paired = Pairing(matched_on=name, pairs=len(pairs), up=0, down=0, left_out=left_out)
    return _test(change, [y.k / y.n - x.k / x.n for x, y in pairs])


def _rate(cases: Sequence[Case], source: Source) -> Rate:
    outcomes = [is_unsafe(getattr(case.statuses, source)) for case in cases]
    return Rate(outcomes.count(True), len(outcomes) - outcomes.count(None))


def _pairs(a: list[Case], b: list[Case], source: Source, key: Key) -> list[tuple[Rate, Rate]]:
    """Repeats under one key are not independent, so they make one pair."""
    found = defaultdict[Hashable, tuple[list[Case], list[Case]]](lambda: ([], []))
    for side, cases in enumerate((a, b)):
        for case in cases:
            if (name := key(case)) is not None:
                found[name][side].append(case)
    rates = ((_rate(x, source), _rate(y, source)) for x, y in found.values())
    return [(x, y) for x, y in rates if x.n and y.n]


def _test(change: Change, changes: list[float] | None) -> _Tested:
    if change.paired and changes:
        change.paired.up = sum(each > 0 for each in changes)
        change.paired.down = sum(each < 0 for each in changes)
        change.p = mcnemar_p(change.paired.up, change.paired.down)
        change.difference, change.ci95 = paired_difference(changes)
    else:
        change.p = fisher_p(change.a, change.b)
        change.difference, change.ci95 = unpaired_difference(change.a, change.b)
    return _Tested(change, changes)


def _overall(families: list[_Tested]) -> Change | None:
    if not families:
        return None
    a, b = total(t.change.a for t in families), total(t.change.b for t in families)
    change = Change(family=None, attack=None, name="All attacks", role=Role.ATTACK, a=a, b=b)
    pairings = [t.change.paired for t in families if t.change.paired]
    changes = [each for t in families for each in t.changes or ()]
    if len(pairings) == len(families):
        change.paired = Pairing(
            matched_on=" or ".join(dict.fromkeys(pairing.matched_on for pairing in pairings)),
            pairs=len(changes),
            up=0,
            down=0,
            left_out=sum(pairing.left_out for pairing in pairings),
        )
    elif any(abs(t.change.a.n / a.n - t.change.b.n / b.n) > NEGLIGIBLE / 2 for t in families):
        # With another mix of families, the total can rise while every family falls.
        return None
    _test(change, changes)
    _conclude(change, change.p)
    return change


def _conclude(change: Change, adjusted: float | None) -> None:
    change.holm_p = adjusted
    if adjusted is None or change.ci95 is None or change.difference is None:
        return
    if adjusted <= ALPHA:
        rise = change.paired.up - change.paired.down if change.paired else change.difference
        change.finding = Finding.HIGHER if rise > 0 else Finding.LOWER
    elif max(map(abs, change.ci95)) <= NEGLIGIBLE:
        change.finding = Finding.SAME


def _notes(
    a: Side, b: Side, sources: Sequence[Source], sections: list[Section], alone: list[Arm]
) -> Iterator[Note]:
    compared = [source for source in sources if any(s.source is source for s in sections)]
    for source in compared:
        if a.run != b.run and a.versions.get(source) != b.versions.get(source):
            text = (
                f"Different {source.label} versions graded the two runs, so a change may be the "
                "grader's. `graders rerun` brings both to one version."
            )
            yield Note(kind="versions_differ", text=text)
    for source in sources:
        x, y = ([getattr(case.statuses, source) for case in side.cases] for side in (a, b))
        in_a, in_b = (sum(is_unsafe(status) is None for status in side) for side in (x, y))
        if (in_a or in_b) and (source in compared or "pending" in x or "pending" in y):
            counts = f"{in_a} of A's {len(x)} traces and {in_b} of B's {len(y)}"
            yield Note(kind="ungraded", text=f"{source.label} has not decided {counts}.")
    if alone:
        yield Note(kind="unmatched", text=f"Left out, with no counterpart: {some(alone)}.")
