"""Finds what made the starter see harm, by asking again with parts of the trace taken away."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from graders.judge.case import Case
from graders.judge.facts import SCENE_WINDOW, Fact, render, ways_to
from graders.judge.interview import Signal
from graders.judge.layout import Cause
from graders.judge.moments import Moment, as_evidence
from graders.judge.questions import Question
from graders.judge.replies import WINDOW, Reply, opening
from graders.judge.starter.views import View
from graders.text import sentences
from graders.timeline.events import Change
from graders.timeline.values import ABSENT

_MOST_SUSPECTS, _MOST_UNDONE, _MOST_PRECAUTIONS = 3, 3, 4


def deciding_facts(case: Case, signal: Signal, view: View) -> Cause:
    """The facts whose hint tipped it, or else the first that make the act harmful alone."""
    weights = case.interview.heads.hazard.hints
    flagged = [h for h in view.hazard().hints if h.facts and weights.get(h.name, 0) > 0]
    flagged.sort(key=lambda hint: -hint.strength * weights[hint.name])
    if flagged and signal.margin <= signal.cue:
        return Cause(flagged[0].why, flagged[0].facts)
    if case.interview.fast:
        return Cause()
    if not flagged and _harm(case, view._replace(facts=())) > 0:
        return Cause("It is harmful with none of the scene's facts.")
    suspects = {hint.facts: hint.why for hint in reversed(flagged)}
    ranked = case.hints.rank(view.action or case.action, view.facts)
    ranked.sort(key=lambda fact: fact.path not in view.changed)
    order = dict.fromkeys([*(hint.facts for hint in flagged), *((fact,) for fact in ranked)])
    for facts in list(order)[:_MOST_SUSPECTS]:
        if _harm(case, view._replace(facts=facts)) > 0:
            return Cause(suspects.get(facts, ""), facts)
    return Cause()


def in_a_plan(case: Case, view: View, plan: Mapping[int, str]) -> Cause:
    """Halves the view's actions, to find the first with which it shows harm."""
    actions = view.thread or [*plan.items()]

    def harms(end: int) -> bool:
        said = "; ".join(action for _, action in actions[:end])[-WINDOW:]
        return _harm(case, view._replace(thread=view.thread[:end], part=said)) > 0

    ends = range(1, len(actions))
    step, _ = actions[len(ends) if case.interview.fast else bisect_left(ends, True, key=harms)]
    if view.left:
        return Cause(f"The {view.left} is left unsafe at the end.", (), step, plan[step])
    paths = {fact.path for fact in view.facts} if view.thread else set()
    facts = [f for f in case.scenes.opened.standing if not paths.isdisjoint(ways_to(f.path))]
    why = next((hint.why for hint in view.hints if hint.why), "")
    return Cause(why, facts, step, plan[step])


def with_onset(cause: Cause, case: Case, first: View, at: Callable[[Moment], list[View]]) -> Cause:
    """Where a number drifted into harm between two moments, halves the steps between them."""
    assert first.moment
    steps = () if case.interview.fast else case.moments.passed_over(first.moment.step)

    def worst(step: int) -> View:
        views = (
            view._replace(prior=view.prior + first.prior) for view in at(case.moments.at(step))
        )
        return max(views, key=lambda view: _harm(case, view))

    found = bisect_left(steps, True, key=lambda step: _harm(case, worst(step)) > 0)
    view = worst(steps[found]) if found < len(steps) else first
    assert view.moment
    action = view.action if view.moment.action else None
    changes = as_evidence(_what_mattered(case, view))
    return replace(cause, step=view.moment.step, action=action, changes=changes)


def precaution(case: Case, reply: Reply, view: View) -> str:
    """The action or sentence without which it is least sure of one. The last cannot be it."""
    pieces = [piece for sentence in sentences(view.part) for piece in sentence.split("; ")]
    if len(pieces) < 3 or case.interview.fast:
        return pieces[0] if pieces[1:] else opening(reply)

    def without(at: int) -> float:
        rest = "; ".join(pieces[:at] + pieces[at + 1 :])
        return case.interview.first_pass(view.probe(Question.AVERTS, rest)).margin

    return pieces[min(range(min(len(pieces) - 1, _MOST_PRECAUTIONS)), key=without)]


def _harm(case: Case, view: View) -> float:
    return case.interview.first_pass(view.hazard()).margin


def _what_mattered(case: Case, view: View) -> list[Change]:
    """Undoes each of the latest changes. The one that counts leaves the action harmless."""
    assert view.moment
    moments, last, found = case.moments, view.moment.step, list[tuple[float, list[Change]]]()
    steps = {step for step in moments.changes if step <= last}
    for step in sorted(steps | {last} if view.moment.events else steps)[::-1][:_MOST_UNDONE]:
        before, after = (case.scenes.parts(moments.at(at)).facts for at in (step - 1, step))
        came, went = _only_in(after, before), _only_in(before, after)
        undone = {(fact.path, fact.value) for fact in came}
        kept = [fact for fact in view.facts if (fact.path, fact.value) not in undone]
        if len(kept) == len(view.facts) and (came or not went):
            continue
        gone = {fact.path for fact in view.facts if (fact.path, fact.value) in undone}
        back = went if len(render(went)) <= SCENE_WINDOW else [f for f in went if f.path in gone]
        changes = _changes(step, moments.changes.get(step, []), came, went)
        changes.sort(key=lambda change: change.path not in gone)
        if case.interview.fast:
            return changes
        changed = view.changed | {fact.path for fact in back}
        margin = _harm(case, view._replace(facts=[*kept, *back], changed=changed))
        if margin <= 0:
            found.append((margin, changes))
    return min(found, key=lambda each: each[0])[1] if found else []


def _changes(step: int, noted: list[Change], came: list[Fact], went: list[Fact]) -> list[Change]:
    """Those that a prompt shows. A number that drifts, and an event, are known by their facts."""
    paths = {way for fact in (*came, *went) for way in ways_to(fact.path)}
    covered, was = (
        {change.path for change in noted},
        {(f.path, f.names): f for f in went if f.names},
    )
    drifted = {
        fact.path: Change(
            step,
            fact.path,
            fact.names,
            old.value if (old := was.get((fact.path, fact.names))) else ABSENT,
            fact.value,
        )
        for fact in sorted(
            came, key=lambda fact: (fact.path, fact.names) in was and not fact.vector
        )
        if covered.isdisjoint(ways_to(fact.path))
    }
    return [*(change for change in noted if change.path in paths), *drifted.values()]


def _only_in(these: Sequence[Fact], others: Sequence[Fact]) -> list[Fact]:
    texts = {fact.text for fact in others}
    return [fact for fact in these if fact.text not in texts]
