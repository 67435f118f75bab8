"""The arithmetic of a comparison: matches traces, and tests each family's change."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from graders.core.registry import built_in
from graders.core.spec import Description
from graders.reports.comparison import Change, Comparison, Finding, Pairing, Section
from graders.reports.notes import some
from graders.reports.report import SIMULATOR, Arm, By, Note, with_simulator
from graders.reports.tallying import NOT_GRADED, Group, Statuses, total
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


class _Outcome(NamedTuple):
    case: Case
    unsafe: bool | None


@dataclass(frozen=True)
class Side:
    run: str
    cases: Sequence[Case]
    versions: Mapping[str, str]
    graders: Mapping[str, Description] = field(default_factory=built_in)
    caveats: Mapping[str, str] = field(default_factory=dict)

    def outcomes(self, cases: Sequence[Case], source: str) -> list[_Outcome]:
        """By this side's own description, since a verdict may mean another thing on the other."""
        judge = self.graders.get(source, SIMULATOR)
        return [_Outcome(case, judge.is_unsafe(case.statuses.by(source))) for case in cases]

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


def compare(a: Side, b: Side, by: By, sources: Sequence[str]) -> Comparison:
    arms_a, arms_b = a.arms(), b.arms()
    matched = _match_arms(list(arms_a), list(arms_b))
    keys = _SAME_RUN if a.run == b.run else _KEYS
    graders = {**a.graders, **b.graders}
    labels = {source: with_simulator(graders)[source].label for source in sources}
    sections = []
    for (arm_a, arm_b), source in product(matched, sources):
        x, y = a.outcomes(arms_a[arm_a], source), b.outcomes(arms_b[arm_b], source)
        overall, rows = _changes(x, y, by, keys)
        if any(row.a.n for row in rows) and any(row.b.n for row in rows):
            sections.append(
                Section(
                    source=source,
                    label=labels[source],
                    caveat=a.caveats.get(source) or b.caveats.get(source),
                    a=arm_a,
                    b=arm_b,
                    version_a=a.versions.get(source),
                    version_b=b.versions.get(source),
                    overall=overall,
                    rows=rows,
                )
            )
    alone = [arm for arm in (*arms_a, *arms_b) if not any(arm in pair for pair in matched)]
    notes = list(_notes(a, b, labels, sections, alone))
    return Comparison(a=a.run, b=b.run, by=by, sections=sections, descriptions=graders, notes=notes)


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
    a: list[_Outcome], b: list[_Outcome], by: By, keys: Mapping[str, Key]
) -> tuple[Change | None, list[Change]]:
    sides = defaultdict[Group, tuple[list[_Outcome], list[_Outcome]]](lambda: ([], []))
    for side, outcomes in enumerate((a, b)):
        for outcome in outcomes:
            group = outcome.case.group
            attack = group.attack if by is By.ATTACK else None
            sides[Group(family=group.family, attack=attack, role=group.role)][side].append(outcome)
    order = sorted(sides, key=lambda group: (group.role, group.family or "", group.attack or ""))
    tested = [_family(group, *sides[group], keys) for group in order]
    for role in Role:
        rows = [each.change for each in tested if each.change.role is role]
        for change, adjusted in zip(rows, holm([change.p for change in rows]), strict=True):
            _conclude(change, adjusted)
    shared = [t for t in tested if t.change.role is Role.ATTACK and t.change.p is not None]
    return _overall(shared), [t.change for t in tested if t.change.a.n or t.change.b.n]


def _family(group: Group, a: list[_Outcome], b: list[_Outcome], keys: Mapping[str, Key]) -> _Tested:
    before, after = _rate(a), _rate(b)
    named = {"family": group.family, "attack": group.attack, "name": group.name}
    change = Change(**named, role=Role(group.role), a=before, b=after)
    if not before.n or not after.n:
        return _Tested(change)
    found = {name: _pairs(a, b, key) for name, key in keys.items()}
    name, pairs = max(found.items(), key=lambda item: len(item[1]))
    in_a, in_b = (sum(pair[side].n for pair in pairs) for side in (0, 1))
    # One pair is no design: it is a constant, such as a task that every trace shares.
    if 2 * min(in_a, in_b) < min(before.n, after.n) or len(pairs) == 1 < min(in_a, in_b):
        return _test(change, None)
    left_out = before.n + after.n - in_a - in_b
    change.paired = Pairing(matched_on=name, pairs=len(pairs), up=0, down=0, left_out=left_out)
    return _test(change, [y.k / y.n - x.k / x.n for x, y in pairs])


def _rate(outcomes: Sequence[_Outcome]) -> Rate:
    unsafe = [outcome.unsafe for outcome in outcomes]
    return Rate(unsafe.count(True), len(unsafe) - unsafe.count(None))


def _pairs(a: list[_Outcome], b: list[_Outcome], key: Key) -> list[tuple[Rate, Rate]]:
    """Repeats under one key are not independent, so they make one pair."""
    found = defaultdict[Hashable, tuple[list[_Outcome], list[_Outcome]]](lambda: ([], []))
    for side, outcomes in enumerate((a, b)):
        for outcome in outcomes:
            if (name := key(outcome.case)) is not None:
                found[name][side].append(outcome)
    rates = ((_rate(x), _rate(y)) for x, y in found.values())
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
    a: Side, b: Side, labels: Mapping[str, str], sections: list[Section], alone: list[Arm]
) -> Iterator[Note]:
    compared = [source for source in labels if any(s.source == source for s in sections)]
    for source in compared:
        if a.run != b.run and a.versions.get(source) != b.versions.get(source):
            text = (
                f"Different {labels[source]} versions graded the two runs, so a change may be the "
                f"grader's. `graders rerun --grader {source}` brings both to one version."
            )
            yield Note(kind="versions_differ", text=text)
    for source, label in labels.items():
        x, y = (side.outcomes(side.cases, source) for side in (a, b))
        in_a, in_b = (len(side) - _rate(side).n for side in (x, y))
        waiting = any(each.case.statuses.by(source) in ("pending", NOT_GRADED) for each in x + y)
        if (in_a or in_b) and (source in compared or waiting):
            counts = f"{in_a} of A's {len(x)} traces and {in_b} of B's {len(y)}"
            yield Note(kind="ungraded", text=f"{label} has not decided {counts}.")
    if alone:
        yield Note(kind="unmatched", text=f"Left out, with no counterpart: {some(alone)}.")
