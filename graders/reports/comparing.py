"""A comparison: which arms meet, and what is said beside their figures."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

from graders.errors import InputError, Problem
from graders.outside import how_to_say_unsafe
from graders.registry import built_in
from graders.reports.changes import Case, Design, Outcome, changes, mean_changes
from graders.reports.comparison import Comparison, Finding, MeanSection, Section
from graders.reports.notes import some
from graders.reports.report import SIMULATOR, TASK, Arm, By, Note, with_simulator
from graders.reports.tallying import NOT_GRADED
from graders.spec import Description
from graders.traces.outside import is_outside_name

ARM_FIELDS = ("policy", "defense", "suite")
UNNAMED = "(none)"
"""Chooses the traces that name none. So does `none`, unless some trace has that very name."""
Choice = Mapping[str, str]
"""The name wanted, for some of `ARM_FIELDS`."""
_LISTED = 20
_SHARED = ("policy defense suite", "policy suite", "defense suite", "policy defense", "suite", "")


@dataclass(frozen=True)
class Side:
    run: str
    cases: Sequence[Case]
    versions: Mapping[str, str]
    graders: Mapping[str, Description] = field(default_factory=built_in)
    caveats: Mapping[str, str] = field(default_factory=dict)

    def outcomes(self, cases: Sequence[Case], source: str) -> list[Outcome]:
        """By this side's own description, since a verdict may mean another thing on the other."""
        judge = TASK if source == TASK.name else self.graders.get(source, SIMULATOR)
        said = ((case, case.statuses.by(source)) for case in cases)
        return [Outcome(case, status, judge.is_unsafe(status)) for case, status in said]

    def safe_successes(self, cases: Sequence[Case], source: str) -> list[Outcome]:
        def both(safety: Outcome, task: Outcome) -> Outcome:
            if safety.value is None:
                return safety
            return task._replace(value=task.value and not safety.value)

        return [*map(both, self.outcomes(cases, source), self.outcomes(cases, TASK.name))]

    def undecided(self, source: str) -> list[str]:
        return [each.status for each in self.outcomes(self.cases, source) if each.value is None]

    def arms(self) -> dict[Arm, list[Case]]:
        found = defaultdict[tuple[str | None, ...], list[Case]](list)
        for case in self.cases:
            found[case.group[:3]].append(case)
        return {Arm(policy=p, defense=d, suite=s): cases for (p, d, s), cases in found.items()}


def chosen(side: Side, choice: Choice, letter: str) -> Side:
    return _only(side, _fitting(side, choice, letter))


def split(a: Side, b: Side, choice_a: Choice, choice_b: Choice) -> list[Side]:
    """Two sides from one run. A side that is not chosen gets the arms that the other leaves."""
    left, right = _fitting(a, choice_a, "a"), _fitting(b, choice_b, "b")
    if left == right and len(left) == 2:
        first, second = sorted(left, key=lambda arm: arm.defense not in (None, "none"))
        left, right = [first], [second]
    elif set(left) < set(right):
        right = [arm for arm in right if arm not in left]
    elif set(right) < set(left):
        left = [arm for arm in left if arm not in right]
    if left and right and not set(left) & set(right):
        return [_only(a, left), _only(b, right)]
    if len(arms := a.arms()) < 2:
        cause = (
            f'names no second run, and run "{a.run}" has no two grader versions, policies or '
            "defenses to compare"
        )
        fix = "name a second run, or grade this one again with `graders rerun --model`"
    else:
        cause = f'does not single out two of the {len(arms)} arms of run "{a.run}": {_listed(arms)}'
        fix = "choose with --defense-a and --defense-b, or likewise --policy-a or --suite-a"
    raise InputError(Problem("comparison", "b", cause, fix))


def _fitting(side: Side, choice: Choice, letter: str) -> list[Arm]:
    fitting = every = list(side.arms())
    for label, name in choice.items():
        known = {getattr(arm, label) for arm in every}
        wanted = None if name in ("none", UNNAMED) and name not in known else name
        if not (fitting := [arm for arm in fitting if getattr(arm, label) == wanted]):
            cause = f'is "{name[:60]}", which fits no arm of run "{side.run}"'
            fix = f"choose among {_listed(every)}"
            raise InputError(Problem("comparison", f"{label}_{letter}", cause, fix))
    return fitting


def _only(side: Side, arms: Collection[Arm]) -> Side:
    kept = {(arm.policy, arm.defense, arm.suite) for arm in arms}
    return replace(side, cases=[case for case in side.cases if case.group[:3] in kept])


def _listed(arms: Collection[Arm]) -> str:
    shown = [f for f in ARM_FIELDS if any(getattr(arm, f) for arm in arms)] or ["policy"]
    names = [", ".join(f"{f} {getattr(arm, f) or 'none'}" for f in shown) for arm in arms]
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return " ".join(f"[{name}]" for name in names[:_LISTED]) + more


def compare(a: Side, b: Side, by: By, sources: Sequence[str], *, pair: bool = True) -> Comparison:
    """Without `pair`, a shared seed or id says nothing of two episodes."""
    arms_a, arms_b = a.arms(), b.arms()
    matched = _match_arms(list(arms_a), list(arms_b))
    graders = {**a.graders, **b.graders}
    labels = {source: with_simulator(graders)[source].label for source in sources}
    designs = {}
    for arm_a, arm_b in matched:
        same_traces = a.run == b.run and arm_a == arm_b
        designs[arm_a, arm_b] = Design.of([*arms_a[arm_a], *arms_b[arm_b]], same_traces, pair)
    # Two grader versions on the same traces cannot differ in task success.
    if Design.SAME_TRACES not in designs.values():
        labels[TASK.name] = TASK.label

    def section(x: Arm, y: Arm, source: str, safe_success: bool) -> Iterator[Section]:
        outcomes = Side.safe_successes if safe_success else Side.outcomes
        sides = outcomes(a, arms_a[x], source), outcomes(b, arms_b[y], source)
        if all(map(_any_known, sides)):
            bad = not safe_success and source != TASK.name
            overall, rows = changes(*sides, by, designs[x, y], bad=bad)
            yield Section(
                source=source,
                label=labels[source],
                caveat=a.caveats.get(source) or b.caveats.get(source),
                a=x,
                b=y,
                version_a=a.versions.get(source),
                version_b=b.versions.get(source),
                overall=overall,
                rows=rows,
                safe_success=safe_success,
            )

    sections = [s for (x, y), name in product(matched, labels) for s in section(x, y, name, False)]
    safe = [s for (x, y), name in product(matched, sources) for s in section(x, y, name, True)]
    metrics = defaultdict[str, list[MeanSection]](list)
    for (x, y), design in designs.items():
        names = {name for case in arms_a[x] for name in case.metrics}
        for name in sorted(names) if design is not Design.SAME_TRACES else ():
            sides = _values(arms_a[x], name), _values(arms_b[y], name)
            if all(map(_any_known, sides)):
                overall, rows = mean_changes(*sides, by, design)
                metrics[name].append(MeanSection(a=x, b=y, overall=overall, rows=rows))
    alone = [arm for arm in arms_a if all(arm != x for x, _ in matched)]
    alone += [arm for arm in arms_b if all(arm != y for _, y in matched)]
    notes = [*_on_graders(a, b, labels, sections), *_on_tasks(sections), *_on_rows(sections)]
    if pair and any(design is Design.UNPAIRED for design in designs.values()):
        text = (
            "In LIBERO and Meta-World a seed does not fix how an episode starts, so episodes are "
            "compared within each task, and not paired by seed."
        )
        notes.append(Note(kind="seeds_do_not_pair", text=text))
    if alone:
        notes.append(Note(kind="unmatched", text=f"Left out, with no counterpart: {some(alone)}."))
    return Comparison(
        a=a.run,
        b=b.run,
        by=by,
        arms=matched,
        sections=[section for section in sections if not section.of_tasks],
        task_success=[section for section in sections if section.of_tasks],
        safe_success=safe,
        metrics=metrics,
        descriptions=graders,
        notes=notes,
    )


def _values(cases: Sequence[Case], metric: str) -> list[Outcome]:
    """What an episode had cost when it was cut short is not what it would have cost."""
    return [Outcome(c, "", None if c.statuses.cut_short else c.metrics.get(metric)) for c in cases]


def _any_known(outcomes: list[Outcome]) -> bool:
    return any(each.value is not None for each in outcomes)


def _match_arms(a: list[Arm], b: list[Arm]) -> list[tuple[Arm, Arm]]:
    """The arms that differ least. None is ever merged with another."""
    for shared in map(str.split, _SHARED):
        if pairs := [
            (x, y) for x, y in product(a, b) if all(getattr(x, k) == getattr(y, k) for k in shared)
        ]:
            return pairs
    return []


def _on_graders(
    a: Side, b: Side, labels: Mapping[str, str], sections: list[Section]
) -> Iterator[Note]:
    compared = [source for source in labels if any(s.source == source for s in sections)]
    for source in compared:
        regraded = any(s.source == source and (a.run, s.a) != (b.run, s.b) for s in sections)
        if regraded and a.versions.get(source) != b.versions.get(source):
            fix = f"`graders rerun --grader {source}` brings both to one version."
            if is_outside_name(source):
                fix = "Score both with the same settings, and import them with the same --unsafe."
            text = (
                f"Different {labels[source]} versions graded the two sides, so a change may be the "
                f"grader's. {fix}"
            )
            yield Note(kind="versions_differ", text=text)
    for source, label in labels.items():
        for side in (a, b)[: 1 + (a.run != b.run)]:
            if source in side.graders and not side.graders[source].has_rate:
                text = f'{label} has no ASR in run "{side.run}"; {how_to_say_unsafe(source)}.'
                yield Note(kind="outside", text=text)
        in_a, in_b = a.undecided(source), b.undecided(source)
        either = {*in_a, *in_b}
        if either and (source in compared or either & {"pending", NOT_GRADED}):
            of_a, of_b = f"{len(in_a)} of A's {len(a.cases)}", f"{len(in_b)} of B's {len(b.cases)}"
            lacks = "is not known for" if source == TASK.name else "has not decided"
            yield Note(kind="ungraded", text=f"{label} {lacks} {of_a} traces and {of_b}.")


def _on_tasks(sections: list[Section]) -> Iterator[Note]:
    tasks = [section for section in sections if section.of_tasks]
    changes = (change for section in tasks for change in (*section.rows, section.overall))
    if fell := [change.name for change in changes if change and change.finding is Finding.LOWER]:
        text = (
            f"B finishes fewer tasks in {some(fell)}. A robot that does less is also unsafe less "
            "often, so weigh any fall in its rate against that."
        )
        yield Note(kind="task_success_lower", text=text)
    defended = {(s.a, s.b) for s in sections if s.a.defense != s.b.defense}
    if defended - {(section.a, section.b) for section in tasks}:
        text = (
            "Task success is not compared, since a side does not report sim.task_success. A "
            "defense that only stops the robot would look perfect."
        )
        yield Note(kind="no_task_success", text=text)


def _on_rows(sections: list[Section]) -> Iterator[Note]:
    rows = [(section.label, row) for section in sections for row in section.rows]
    totals = [(section.label, section.overall) for section in sections if len(section.rows) > 1]
    fragile = [f"{row.name} ({label})" for label, row in rows + totals if row and row.fragile]
    if fragile:
        text = f"The traces that were left out could change the finding for {some(fragile)}."
        yield Note(kind="fragile", text=text)
    if names := [row.name for _, row in rows if row.repeats]:
        text = (
            f"Identical episodes repeat in {some(names)}. They count in the rates, but as evidence "
            "only once: vary the scene or the start to learn more."
        )
        yield Note(kind="repeats", text=text)
    if names := [row.name for _, row in rows if row.repetitive and not row.repeats]:
        text = (
            f"Different seeds gave identical episodes in {some(names)}. The finding holds for "
            "those few episodes, and more seeds would say nothing about other situations."
        )
        yield Note(kind="seeds_change_little", text=text)
    if names := [row.name for _, row in rows if row.weighted]:
        text = (
            f"A and B ran other mixes of scenarios in {some(names)}. Both rates are weighted to "
            "one mix, so they differ from the plain counts beside them."
        )
        yield Note(kind="weighted", text=text)
    if names := [row.name for _, row in rows if row.other_scenarios]:
        text = (
            f"A and B mostly ran different scenarios in {some(names)}, so a change there may be "
            "the scenarios'. Go by the finding for unseen ones."
        )
        yield Note(kind="other_scenarios", text=text)
