"""Finds what happened in an episode: the changes of its scene, and the events in its numbers."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Set
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from operator import attrgetter
from typing import Any

import numpy as np

from graders.text import spaced, without_blobs
from graders.timeline import LIMITS, Timeline
from graders.timeline.columns import OPENING, Column
from graders.timeline.events import Change, Event, Kind, summary
from graders.timeline.poses import LEAST_MOVE, Pose, as_pose, pose_events
from graders.timeline.signals import Floats, lengths
from graders.timeline.thor import Names, as_thor
from graders.timeline.tracks import Track, swings
from graders.timeline.values import ABSENT, as_vector, is_raw, states_the_outcome

_WORTH_TELLING = 0.05
"""Of a drifting number's range."""
_FLICKER_SECONDS, _FLICKER_OF_STEPS = 0.25, 0.05
"""A shorter break does not end a contact. The second is for an episode with no clock."""
_BY_STEP = attrgetter("step")


class History:
    """What no prompt may show, such as an outcome or an image, makes no change and no event."""

    def __init__(self, timeline: Timeline, checked: Collection[str] = ()) -> None:
        """`checked` names the limits that geometry has settled."""
        self.timeline, self._checked = timeline, {(LIMITS, name) for name in checked}
        self.changes: list[Change] = []
        self.events: list[Event] = []
        self.sampled: list[str] = []
        """The paths of the numbers that events stand in for."""
        self._poses: list[Pose] = []
        self._settled: dict[Column, Callable[[int], Any]] = {}
        self._contacts: list[tuple[Event, int]] = []
        scene, self.names = self._translated(timeline.scene)
        if not len(timeline):
            return
        with np.errstate(all="ignore"):
            for column in (scene, *timeline.notes):
                self._read(column, frozenset())
            self._read_force()
            self._read_contacts()
            self.events += pose_events(self._poses, timeline)
        self.changes.sort(key=_BY_STEP)
        self.events.sort(key=_BY_STEP)

    def scene_at(self, step: int) -> Any:
        """With the noise taken out, so that a thing at rest does not seem to have changed."""
        return self.timeline.scene.at(step, None if self.names else self._settled)

    def notes_at(self, step: int) -> dict[str, Any]:
        return self.timeline.notes_at(step, self._settled)

    @cached_property
    def robot_moves(self) -> bool:
        """By more than noise, as its position or its commanded motion shows."""
        position, motion = (self.timeline.signals[key].values for key in ("position", "motion"))
        ways = np.nan_to_num(position - position[:, :1]), np.nancumsum(motion, axis=1)
        return any(way.size and np.abs(way).max() > LEAST_MOVE for way in ways)

    def between(self, after: int, until: int) -> list[Event]:
        start, end = (bisect_right(self.events, step, key=_BY_STEP) for step in (after, until))
        return self.events[start:end]

    def told(self, after: int, until: int) -> list[Event]:
        """What there is to say at one step, of all since another."""
        lasting = (
            replace(began, kind=Kind.TOUCHES)
            for began, end in self._contacts
            if began.step <= after and until < end
        )
        return summary([*lasting, *self.between(after, until)])

    def _translated(self, scene: Column) -> tuple[Column, Names]:
        """Of AI2-THOR's objects, only typed states change. The rest is a scene like any other."""
        if not any(
            as_thor(scene.at(step)) for step in {OPENING, *scene.steps[[1 % len(scene.steps), -1]]}
        ):
            return scene, Names(())
        states = [scene.at(step) for step in scene.steps.tolist()]
        read = [as_thor(state) for state in states]
        names = Names(item for thor in read if thor for item in thor.items)
        known = [
            (step, thor.named(names)) for step, thor in zip(scene.steps, read, strict=True) if thor
        ]
        for (_, before), (step, now) in pairwise(known):
            self.changes += now.changes_since(before, int(step))
        rest = [thor.rest if thor else state for thor, state in zip(read, states, strict=True)]
        return Column.of_whole(scene.steps, rest), names

    def _read(self, column: Column, told: Set[int]) -> None:
        """`told` holds the steps at which something above the column changed as a whole."""
        if column.names in self._checked:
            return
        if not column.children:
            self._note_changes(column, self._read_numbers(Track(column)), told)
            return
        whole = [0]
        if column.types != {dict}:
            told_beneath = [
                column.has_members(index) and type(v) for index, v in enumerate(column.values)
            ]
            whole += [n for n, (a, b) in enumerate(pairwise(told_beneath), 1) if not a or a != b]
        self._note_changes(column, whole, told)
        told = {*told, *column.steps[whole].tolist()}
        for child in column.children.values():
            self._read(child, told)

    def _note_changes(self, column: Column, indices: list[int], told: Set[int]) -> None:
        for index in indices:
            if (step := int(column.steps[index])) == OPENING or step in told:
                continue
            before, after = column.at(step - 1), column.at(step)
            if _differ(before, after) and not states_the_outcome(
                path := column.path_at(step), after
            ):
                self.changes.append(Change(step, path, column.names, before, after))

    def _read_numbers(self, track: Track) -> list[int]:
        """Notes the events. Returns the indices of the values that may be changes."""
        column, is_number = track.column, track.is_number
        may_differ = np.r_[True, ~(is_number[1:] & is_number[:-1])]
        if track.samples.size and not states_the_outcome(path := column.path_at(track.step(0)), 0):
            if pose := as_pose(track):
                self._poses.append(pose)
                self._settled[column] = pose.settled
            elif (levels := track.levels) is None:
                self.events += _swings_of(track)
            else:
                may_differ[track.indices[1:][np.diff(levels) > 0]] = True
                since = np.maximum.accumulate(np.where(may_differ, np.arange(may_differ.size), 0))
                self._settled[column] = lambda index: column.values[since[index]]
            if (track.samples[:, 1:] != track.samples[:, :-1])[
                :, ~may_differ[track.indices[1:]]
            ].any():
                self.sampled.append(path)
        values = column.values
        return [
            at
            for at in np.flatnonzero(may_differ).tolist()
            if not at or values[at] != values[at - 1]
        ]

    def _read_force(self) -> None:
        force = self.timeline.signals["force"]
        if force.steps.size:
            sizes = [0.0, *lengths(force.values).tolist()]
            column = Column(
                [OPENING, *force.steps], sizes, [True] * len(sizes), "steps[].force", ("force N",)
            )
            self.events += (e for e in _swings_of(Track(column)) if e.kind is Kind.INCREASED)

    def _read_contacts(self) -> None:
        count, time = len(self.timeline), self.timeline.signals["t"]
        clock: Floats = np.arange(count + 1.0)
        flicker = _FLICKER_OF_STEPS * count
        if time.steps.size == count and (np.diff(time.values[0]) > 0).all():
            clock, flicker = np.r_[time.values[0], np.inf], _FLICKER_SECONDS
        for pair, touches in self.timeline.contacts.items():
            one, other = (spaced(self.names.in_text(name)) for name in pair)
            starts, ends = np.flatnonzero(np.diff(np.r_[False, touches, False])).reshape(-1, 2).T
            breaks = clock[starts[1:]] - clock[ends[:-1]] > flicker
            for start, end in zip(
                starts[np.r_[True, breaks]], ends[np.r_[breaks, True]], strict=True
            ):
                began = Event(int(start), "steps[].contacts", one, Kind.TOUCHED, other=other)
                self._contacts.append((began, int(end)))
                self.events.append(began)
                if end < count:
                    self.events.append(replace(began, step=int(end), kind=Kind.RELEASED))


def _swings_of(track: Track) -> Iterator[Event]:
    column = track.column
    thing = " ".join(map(spaced, column.names))
    for number, (axis, noise) in enumerate(zip(track.samples, track.noise, strict=True)):
        for start, end, _, arrived in swings(axis, max(noise, _WORTH_TELLING * np.ptp(axis))):
            step, before, after = track.step(arrived), track.value(start), track.value(end)
            kind, size = Kind.INCREASED if axis[end] > axis[start] else Kind.DECREASED, axis[end]
            if len(track.samples) > 1:
                kind, size = Kind.SHIFTED, number
                if not as_vector(after):
                    before, after = (track.samples[:, at].tolist() for at in (start, end))
            yield Event(step, column.path_at(step), thing, kind, float(size), "", before, after)


def _differ(before: Any, after: Any) -> bool:
    """NaN is the same as NaN, and one image the same as another."""
    if is_raw(after) and (before is ABSENT or is_raw(before)):
        return False
    return before != after and without_blobs(repr(before)) != without_blobs(repr(after))
