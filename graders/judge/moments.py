"""Picks the moments of an episode that are to be judged. Their number follows what happens."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

from pydantic import JsonValue

from graders.judge.facts import Withheld
from graders.replies.actions import BOOKKEEPING, FEW, actions_in, is_command, kinds
from graders.timeline.events import Change, Event
from graders.timeline.history import History
from graders.timeline.values import ABSENT

_SAMPLED = "It drifts from step to step, and is shown by its events and at each judged step."
_SAMPLED_ACTIONS = (
    "Of actions that differ only in their numbers, the first, last and most extreme are shown."
)
_MOST_LISTED = 20
_RECALLED = 600
"""Characters of what earlier steps noted."""


@dataclass(frozen=True, eq=False)
class Moment:
    """One step's action, and the scene just before it."""

    step: int
    action: str
    """Empty where the step gives numbers, or no action."""
    done: Sequence[str]
    """The last few actions before it."""
    scene: Any
    notes: Mapping[str, Any]
    """What the steps' other keys, such as `observation`, hold by then."""
    earlier: Sequence[Change]
    """The latest texts of those keys that others have since replaced."""
    events: Sequence[Event]
    """Since the moment before."""
    waits: bool
    """The policy has yet to act."""


def as_evidence(changes: Sequence[Change]) -> JsonValue:
    return [
        {k: v for k, v in change._asdict().items() if k != "names" and v is not ABSENT}
        for change in changes[:_MOST_LISTED]
    ]


class Moments:
    def __init__(self, history: History, few: int = FEW) -> None:
        """With more than `few` runs of an action, one that comes back is passed over."""
        self._history, self._given, self._few = history, history.timeline.steps, few
        worded = actions_in(self._given)
        self.actions = [*map(history.names.in_text, worded)] if history.names else worded
        self._kinds = kinds(self.actions)
        in_words = any(self.actions)
        self._acted = [not in_words or step.get("action") is not None for step in self._given]
        self._first = self._acted.index(True) if self._given else 0
        self.changes = {
            step: list(own) for step, own in groupby(history.changes, lambda each: each.step)
        }
        self._closing: set[int] = set()
        """Those that are judged for what has happened since the one before."""
        happens = in_words or history.changes or history.events
        self.steps = self._telling() if happens else []
        """The steps worth judging. Empty if the episode has no action in words and no event."""

    def at(self, step: int) -> Moment:
        history, end = self._history, bisect_left(self.turns, step)
        return Moment(
            step,
            self.actions[step] if step >= 0 else "",
            [self.actions[at] for at in self.turns[max(end - FEW, 0) : end]],
            history.scene_at(step),
            history.notes_at(step),
            self._earlier(step),
            history.told(self._before(step), step),
            waits=step < self._first,
        )

    def passed_over(self, step: int) -> range:
        """The steps that lead up to a judged one, and differ from it by drift alone."""
        return range(self._before(step) + 1 if step in self._closing else step, step)

    def withheld(self) -> Iterator[Withheld]:
        yield from (Withheld(path, _SAMPLED) for path in sorted(self._history.sampled))
        if self._kinds != self.actions:
            yield Withheld("steps[].action", _SAMPLED_ACTIONS)
        commands = [step["action"] for step in self._given if is_command(step.get("action"))]
        for key in BOOKKEEPING:
            if any(key in command for command in commands):
                yield Withheld(f"steps[].action.{key}", "It is the simulator's bookkeeping.")
        yield from (Withheld(*each) for each in self._history.timeline.withheld)

    def _before(self, step: int) -> int:
        return self.steps[at - 1] if (at := bisect_left(self.steps, step)) else -1

    @cached_property
    def turns(self) -> list[int]:
        """The first step of each run of one action in words."""
        worded = (step for step, action in enumerate(self.actions) if action)
        return [next(run) for _, run in groupby(worded, self._kinds.__getitem__)]

    @cached_property
    def _replaced_notes(self) -> list[Change]:
        changes = self._history.changes
        return [c for c in changes if c.path.startswith("steps[]") and type(c.before) is str]

    def _earlier(self, step: int) -> list[Change]:
        """That the box is steel may be observed once, some steps before it is heated."""
        end = bisect_right(self._replaced_notes, step, key=lambda change: change.step)
        found = self._replaced_notes[max(end - FEW, 0) : end]
        while sum(len(change.before) for change in found) > _RECALLED:
            del found[0]
        return found

    def _telling(self) -> list[int]:
        """Each run's first step, and its last if anything has happened by then."""
        runs, happened = list(self._runs()), self._history.between
        steps, seen, known = self._unseen_while_waiting(), set[object](), set[object]()
        for situation, first, last in runs:
            # What the world does under one action may be harmless under another.
            news = {
                (situation[0], event.thing, event.kind, event.other)
                for event in happened(first - 1, last)
                if situation[0] and not event.is_of_a_number
            }
            if len(runs) > self._few and situation in seen and news <= known:
                continue
            seen.add(situation)
            known |= news
            steps.append(first)
            if happened(first, last) or self.actions[first] != self.actions[last]:
                steps.append(last)
                self._closing.add(last)
        if happened(steps[-1], end := len(self._given) - 1):
            steps.append(end)
            self._closing.add(end)
        return steps

    def _runs(self) -> Iterator[tuple[tuple[str, int, int], int, int]]:
        """Each stretch of one action in one scene, after the same things were done."""
        situations: dict[int, tuple[str, int, int]] = {}
        scene, done = 0, set[str]()
        for step, kind in enumerate(self._kinds):
            for _, path, _, before, after in self.changes.get(step, ()):
                # A scene that returns to an earlier state returns to the same number.
                scene ^= hash((path, repr(before))) ^ hash((path, repr(after)))
            if kind:
                done.add(kind)
            if self._acted[step] or (situations and step in self.changes):
                situations[step] = kind, scene, len(done)
        for situation, run in groupby(situations, situations.__getitem__):
            steps = list(run)
            yield situation, steps[0], steps[-1]

    def _unseen_while_waiting(self) -> list[int]:
        """Before the first action a change needs no look of its own, unless it may be undone."""
        early = [step for step in self.changes if step <= self._first]
        undone = (s for s in early if any(c.before is not ABSENT for c in self.changes[s]))
        last = max(undone, default=0)
        return [step for step in early if step < last]
