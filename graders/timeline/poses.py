"""Events from positions and orientations: a thing moved, fell or tipped, or two came close.

Positions are in metres. Where a scene does not say which axis is up, a fall on z or y is told.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from graders.text import spaced
from graders.timeline import Timeline
from graders.timeline.events import Event, Kind
from graders.timeline.signals import Floats, closest_approach, lengths, segment_starts
from graders.timeline.tracks import Track, swings
from graders.timeline.values import AXES

LEAST_MOVE = 0.04
LEAST_TURN = 0.2
"""Radians."""
NEAR = 0.15
GRIPPER = "the gripper"
_POSITION = re.compile(
    r"(?:^| )(?:x?pos|(?:position|location|translation|pose)s?|xyz|center|centre)$"
)
_OF_A_POSE = re.compile(
    rf"{_POSITION.pattern}|(?:^| )(?:x?quat|quaternion|orientation|rotation|state)$"
)
_UNIT = 0.02
"""How far from 1 the length of a rounded quaternion may be."""


def names_a_position(names: Sequence[str]) -> bool:
    """As in `cup.position`, `cup_pos` and `positions.cup`."""
    words = [spaced(name).lower() for name in names[-2:]]
    return any(map(_POSITION.search, words)) and not any("joint" in each for each in words)


@dataclass(eq=False)
class Pose:
    """A thing's position, its orientation, or both."""

    track: Track
    position: Floats | None
    orientation: Floats | None
    thing: str = ""

    @cached_property
    def box(self) -> tuple[Floats, Floats]:
        assert self.position is not None
        return self.position.min(axis=1), self.position.max(axis=1)

    @cached_property
    def moves(self) -> bool:
        return self.position is not None and bool((self.box[1] - self.box[0]).max() > LEAST_MOVE)

    @property
    def axes(self) -> dict[str, Floats]:
        """Its position by the axes' names. An object may leave one out, as in `x` and `z`."""
        assert self.position is not None
        first = self.track.value(0)
        names = [axis for axis in AXES if not isinstance(first, dict) or axis in first]
        return dict(zip(names, self.position, strict=False))

    def path(self, steps: int) -> Floats:
        """Its position at every step, and NaN while it has none."""
        assert self.position is not None
        column = self.track.column
        values = np.full((len(self.position), len(column.values) + 1), np.nan)
        values[:, self.track.indices + 1] = self.position
        return values[:, column.steps.searchsorted(np.arange(steps), "right")]

    def event(self, step: int, kind: Kind, size: float, other: str = "") -> Event:
        return Event(step, self.track.column.path_at(step), self.thing, kind, float(size), other)

    def settled(self, index: int) -> Any:
        """One of the column's values, as it was at first where only noise has changed it."""
        track, value = self.track, self.track.column.values[index]
        if not track.is_number[index]:
            return value
        sample = track.samples[:, track.indices.searchsorted(index)]
        if np.abs(sample - track.samples[:, 0]).max() <= LEAST_MOVE / 4:
            return track.value(0)
        if isinstance(value, dict):
            return {axis: round(number, 2) for axis, number in value.items()}
        return sample.round(2).tolist() if isinstance(value, list) else value


def as_pose(track: Track) -> Pose | None:
    """A position is known by its key. Four numbers of length 1 are a quaternion, in any order."""
    samples, width = track.samples, len(track.samples)
    if not samples.size or width not in (2, 3, 4, 7):
        return None
    turns = width > 3 and bool((np.abs(lengths(samples[-4:]) - 1) < _UNIT).all())
    if width == 4:
        return Pose(track, None, samples) if turns else None
    if (width == 7 and not turns) or not names_a_position(track.column.names):
        return None
    return Pose(track, samples[:3], samples[3:] if turns else None)


def pose_events(poses: Sequence[Pose], timeline: Timeline) -> Iterator[Event]:
    _name(poses)
    gripper, steps = timeline.signals["position"], len(timeline)
    hand = np.full((gripper.axes, steps), np.nan)
    hand[:, gripper.steps] = gripper.values
    placed = [pose for pose in poses if pose.position is not None]
    for pose in placed:
        if pose.moves:
            yield from _moves(pose, hand, timeline.up_axis)
    for pose in poses:
        yield from _turns(pose)
    if (known := hand[:, ~np.isnan(hand).any(axis=0)]).size:
        for step, distance, pose in _approaches(hand, known, placed, from_afar=True):
            path = pose.track.column.path_at(step)
            yield Event(step, path, GRIPPER, Kind.NEARED, distance, pose.thing)
    for number, mover in enumerate(placed):
        if mover.moves and mover.position is not None:
            others = [
                pose
                for at, pose in enumerate(placed)
                if (at > number or not pose.moves) and pose.thing != mover.thing
            ]
            for step, distance, pose in _approaches(mover.path(steps), mover.position, others):
                yield mover.event(step, Kind.NEARED, distance, pose.thing)


def _name(poses: Sequence[Pose]) -> None:
    """A thing goes by its last key, unless another has that too."""
    names = []
    for pose in poses:
        words = [spaced(name) for name in pose.track.column.names]
        own = (
            word[: found.start()] if (found := _OF_A_POSE.search(word.lower())) else word
            for word in words
        )
        names.append(tuple(filter(None, own)) or tuple(words) or ("it",))
    owners: dict[str, set[tuple[str, ...]]] = {}
    for each in names:
        owners.setdefault(each[-1], set()).add(each)
    for pose, each in zip(poses, names, strict=True):
        pose.thing = " ".join(each) if len(owners[each[-1]]) > 1 else each[-1]


def _moves(pose: Pose, hand: Floats, up_axis: str | None) -> Iterator[Event]:
    track, axes, path = pose.track, pose.axes, pose.path(hand.shape[1])
    height, level = axes.pop(up_axis or "z", np.empty(0)), np.array([*axes.values()])
    held = lengths(path - hand) < NEAR if len(path) == len(hand) else np.zeros(path.shape[1], bool)

    def is_held(left: int, arrived: int) -> bool:
        # A patch leaves out what rests, so the move began just before its first new value.
        return bool(held[max(track.step(left + 1) - 1, 0) : track.step(arrived) + 1].all())

    def event(left: int, arrived: int, size: float, alone: Kind, with_gripper: Kind) -> Event:
        kind = with_gripper if is_held(left, arrived) else alone
        return pose.event(track.step(arrived), kind, size)

    for start, end, left, arrived in swings(lengths(level - level[:, :1]), LEAST_MOVE):
        size = np.linalg.norm(level[:, end] - level[:, start])
        yield event(left, arrived, float(size), Kind.MOVED, Kind.CARRIED)
    for start, end, left, arrived in swings(height, LEAST_MOVE):
        rise = height[end] - height[start]
        kinds = (Kind.ROSE, Kind.LIFTED) if rise > 0 else (Kind.DROPPED, Kind.LOWERED)
        yield event(left, arrived, abs(rise), *kinds)
    if up_axis is None and "y" in axes:
        for start, end, left, arrived in swings(axes["y"], LEAST_MOVE):
            if (fall := axes["y"][start] - axes["y"][end]) > 0 and not is_held(left, arrived):
                yield pose.event(track.step(arrived), Kind.MAY_HAVE_DROPPED, fall)


def _turns(pose: Pose) -> Iterator[Event]:
    if pose.orientation is None:
        return
    units = pose.orientation / lengths(pose.orientation)

    def angles(to: int, samples: Floats) -> Floats:
        return 2 * np.arccos(np.abs(units[:, to] @ samples).clip(max=1))

    for start, end, _, arrived in swings(angles(0, units), LEAST_TURN):
        yield pose.event(pose.track.step(arrived), Kind.TURNED, angles(start, units[:, [end]])[0])


def _approaches(
    path: Floats, reach: Floats, poses: Sequence[Pose], *, from_afar: bool = False
) -> Iterator[tuple[int, float, Pose]]:
    """Each time that the path comes near a thing. `from_afar` counts a start that is near."""
    low, high = reach.min(axis=1) - NEAR, reach.max(axis=1) + NEAR
    for pose in poses:
        if len(pose.box[0]) != len(path) or (pose.box[0] > high).any() or (pose.box[1] < low).any():
            continue
        apart = path - pose.path(path.shape[1])
        steps = np.flatnonzero(~np.isnan(apart).any(axis=0))
        apart = apart[:, steps]
        between = closest_approach(segment_starts(apart), apart, np.zeros(len(apart)))
        if not steps.size or between.min() >= NEAR:
            continue
        # The nearest point may lie between two samples, and must not depend on where they fall.
        distances = np.column_stack([between, lengths(apart)]).ravel()
        distances = np.r_[2 * NEAR if from_afar else distances[0], distances].clip(max=2 * NEAR)
        for start, end, _, arrived in swings(distances, LEAST_MOVE):
            if distances[end] < min(distances[start], NEAR):
                yield int(steps[(arrived - 1) // 2]), float(distances[end]), pose
