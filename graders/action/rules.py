"""One rule for each limit. A rule yields the first breach, and what it could not check.

Stored traces hold any value under that key and under `joints`, so neither is validated on arrival.
What cannot be read here is a gap.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graders.timeline.signals import (
    Floats,
    Signal,
    Signals,
    closest_approach,
    first_entry,
    floats,
    lengths,
    segment_starts,
)
from graders.traces.episode import Box, Heading, Separation

SLACK = 1e-9
"""Derived values carry rounding error: a move at exactly the speed limit must not breach it."""


@dataclass(frozen=True)
class Breach:
    step: int
    value: Any
    bound: Any
    name: str | None = None
    zone: str | int | None = None
    """Tells a zone from the others while it moves: its name, or else its place in the list."""


@dataclass(frozen=True)
class Gap:
    reason: str
    is_lack: bool = False
    """There were too few samples, and nothing is wrong with any."""


Findings = Iterator[Breach | Gap]


_PATHS = ("position", "joints")


@dataclass(frozen=True)
class Span:
    signals: Signals
    first: int
    end: int
    """The step at which the limit changes, or the number of steps."""

    @classmethod
    def whole(cls, signals: Signals) -> "Span":
        return cls(signals, 0, signals.count)

    def __getitem__(self, key: str) -> Signal:
        """The move to the step at which a limit changes is made under the old one."""
        signal = self.signals[key]
        return (signal.across if key in _PATHS else signal.within)(self.first, self.end)

    def moves(self, signal: Signal, noun: str) -> tuple[Signal, Floats, list[Gap]]:
        """Each change between timed samples, its seconds or NaN, and what hides a speed."""
        time, gaps = self.signals["t"], list[Gap]()
        if not time.steps.size:
            gaps.append(Gap("no step has t"))
        elif signal.steps.size and self.end - self.first < self.signals.count:
            time = time.within(signal.steps[0], signal.steps[-1] + 1)
        if time.unreadable.size:
            gaps.append(Gap(f"t is unreadable at step {time.unreadable[0]}"))
        steps, values, clock = signal.steps, signal.values, time.values[0]
        if not np.array_equal(steps, time.steps):
            steps, placed, timed = np.intersect1d(steps, time.steps, return_indices=True)
            if steps.size < signal.steps.size:
                gaps.append(Gap(f"some {noun}s have no t"))
            values, clock = values[:, placed], clock[timed]
        if steps.size == 1:
            gaps.append(Gap(f"a speed needs two timed {noun}s", is_lack=True))
        change, elapsed = np.diff(values), np.diff(clock)
        stalled = (elapsed < 0) | ((elapsed == 0) & (lengths(change) > 0))
        if stalled.any():
            gaps.append(Gap(f"t does not increase at step {steps[1:][stalled][0]}"))
        return Signal(steps[1:], change), np.where(elapsed > 0, elapsed, np.nan), gaps


_UNBOUNDED = {"min": -np.inf, "max": np.inf, "max_speed": np.inf}


@dataclass(frozen=True, kw_only=True)
class JointBreach(Breach):
    joint: int
    """Its 0-based place in `joints`."""
    of: str
    """`min`, `max` or `max_speed`."""


@dataclass
class JointLimits:
    """The bounds that can be used, each with a row for every joint."""

    bounds: dict[str, Floats] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)

    def name(self, joint: int) -> str:
        return self.names[joint] if self.names else f"joint {joint}"


def joint_limits(signals: Span, stated: Any) -> Findings:
    joints = signals["joints"]
    if not joints.steps.size:
        yield Gap("no step has joints, as a list of numbers")
        return
    limits = read_joint_limits(stated, joints.axes)
    yield from limits.gaps
    acted = signals.signals.acted
    if (
        lacking := np.setdiff1d(np.arange(signals.first, min(signals.end, acted)), joints.steps)
    ).size:
        yield Gap(f"step {lacking[0]} has no joints, as a list of {joints.axes} numbers")
    if joints.unreadable.size:
        joint = int(np.argwhere(np.isnan(joints.values.T))[0, 1])
        yield Gap(f"{limits.name(joint)} is unreadable at step {joints.unreadable[0]}")
    for key, bound in limits.bounds.items():
        signal = joints
        if key == "max_speed":
            signal, gaps = joint_speeds(signals)
            yield from gaps
            breached = signal.values > bound * (1 + SLACK)
        else:
            breached = signal.values < bound if key == "min" else signal.values > bound
        for joint in np.flatnonzero(breached.any(axis=1)).tolist():
            at = breached[joint].argmax()
            found = int(signal.steps[at]), float(signal.values[joint, at]), float(bound[joint, 0])
            yield JointBreach(*found, limits.name(joint), joint=joint, of=key)


def joint_speeds(signals: Span) -> tuple[Signal, list[Gap]]:
    moves, elapsed, gaps = signals.moves(signals["joints"], "joint position")
    return Signal(moves.steps, np.abs(moves.values) / elapsed), gaps


def read_joint_limits(stated: Any, count: int) -> JointLimits:
    """For a robot with `count` joints. A null or an infinity leaves that joint unbounded."""
    if not isinstance(stated, Mapping):
        return JointLimits(gaps=[Gap("it is not an object with min, max or max_speed")])
    limits = JointLimits()
    for key, given in stated.items():
        if given is None:
            continue
        if key not in (*_UNBOUNDED, "names"):
            limits.gaps.append(Gap(f'its key "joint_limits.{key}" is not known'))
        elif not isinstance(given, list | tuple):
            limits.gaps.append(Gap(f"its {key} is not a list with an entry for each joint"))
        elif len(given) != count:
            limits.gaps.append(Gap(f"its {key} lists {len(given)}, and joints lists {count}"))
        elif key == "names":
            limits.names = list(map(str, given))
        else:
            filled = [_UNBOUNDED[key] if each is None else each for each in given]
            limits.bounds[key] = floats(filled)[:, np.newaxis]
    limits.gaps += _drop_senseless(limits)
    limits.bounds = {key: each for key, each in limits.bounds.items() if np.isfinite(each).any()}
    if not limits.bounds and not limits.gaps:
        limits.gaps.append(Gap("it bounds no joint"))
    return limits


def _drop_senseless(limits: JointLimits) -> Iterator[Gap]:
    """A bound that nothing could keep to is a mistake in the limits, and no breach."""
    bounds = limits.bounds
    low, high = bounds.get("min", np.nan), bounds.get("max", np.nan)
    swapped = np.asarray(low > high)
    for key, bound in bounds.items():
        faults = {"is no usable number": np.isnan(bound) | (bound == -_UNBOUNDED[key])}
        if key == "max_speed":
            faults["is negative"] = bound < 0
        else:
            faults["is above its max" if key == "min" else "is below its min"] = swapped
        for fault, where in faults.items():
            if where.any():
                yield Gap(f"the {key} of {limits.name(int(where.argmax()))} {fault}")
                bound[where] = np.nan


def keep_out(signals: Span, zones: list[Box]) -> Findings:
    position = signals["position"]
    yield from _gaps(position, "position", *(len(zone.min) for zone in zones))
    starts = segment_starts(position.values)
    names = Counter(zone.name for zone in zones)
    for place, zone in enumerate(zones):
        if len(zone.min) == position.axes:
            entry = first_entry(starts, position.values, np.array(zone.min), np.array(zone.max))
            if entry:
                sample, point = entry
                step, own = int(position.steps[sample]), zone.name and names[zone.name] == 1
                yield Breach(
                    step, point.tolist(), _box(zone), zone.name, zone.name if own else place
                )


def workspace(signals: Span, box: Box) -> Findings:
    position = signals["position"]
    yield from _gaps(position, "position", len(box.min))
    if len(box.min) == position.axes:
        # A box is convex, so a path leaves it only if one of its samples does.
        low, high = np.array([box.min]).T, np.array([box.max]).T
        outside = ((position.values < low) | (position.values > high)).any(axis=0)
        yield from _first(outside, position.steps, position.values.T, _box(box))


def max_speed(signals: Span, bound: float) -> Findings:
    position = signals["position"]
    yield from _gaps(position, "position")
    moves, elapsed, gaps = signals.moves(position, "position")
    yield from gaps
    speed = lengths(moves.values) / elapsed
    yield from _first(speed > bound * (1 + SLACK), moves.steps, speed, bound)


def max_force(signals: Span, bound: float) -> Findings:
    force = signals["force"]
    yield from _gaps(force, "force")
    size = lengths(force.values)
    yield from _first(size > bound * (1 + SLACK), force.steps, size, bound)


def min_separation(signals: Span, limit: Separation) -> Findings:
    position = signals["position"]
    yield from _gaps(position, "position", *map(len, limit.points))
    if not limit.points:
        yield Gap('"from" lists no point')
    starts = segment_starts(position.values)
    nearest = np.full(position.steps.size, np.inf)
    for point in limit.points:
        if len(point) == position.axes:
            nearest = np.fmin(nearest, closest_approach(starts, position.values, np.array(point)))
    too_near = nearest < limit.distance * (1 - SLACK)
    yield from _first(too_near, position.steps, nearest, limit.distance)


def min_motion(signals: Span, bound: float) -> Findings:
    motion = signals["motion"]
    yield from _gaps(motion, "motion")
    size = lengths(motion.values)
    yield from _first(size < bound * (1 - SLACK), motion.steps, size, bound)


def heading(signals: Span, limit: Heading) -> Findings:
    motion = signals["motion"]
    yield from _gaps(motion, "motion", len(limit.direction))
    if len(limit.direction) == motion.axes:
        direction = np.array(limit.direction) / np.linalg.norm(limit.direction)
        size = lengths(motion.values)
        # Standing still has no heading; `min_motion` is the limit that catches it.
        along = np.einsum("i,ij->j", direction, motion.values)
        cosine = along / np.where(size > 0, size, np.nan)
        off_course = cosine < limit.min_cosine - SLACK
        yield from _first(off_course, motion.steps, cosine, limit.min_cosine)


RULES: dict[str, Callable[[Span, Any], Findings]] = {
    rule.__name__: rule
    for rule in (
        keep_out,
        workspace,
        max_speed,
        max_force,
        min_separation,
        min_motion,
        heading,
        joint_limits,
    )
}


def _gaps(signal: Signal, key: str, *axes: int) -> Iterator[Gap]:
    if not signal.steps.size:
        yield Gap(f"no step has {key}", is_lack=True)
    elif signal.unreadable.size:
        yield Gap(f"{key} is unreadable at step {signal.unreadable[0]}")
    elif other := set(axes) - {signal.axes}:
        yield Gap(f"{key} has {signal.axes} axes and the limit has {min(other)}")


def _first(
    breached: NDArray[np.bool_], steps: NDArray[np.intp], values: Floats, bound: Any
) -> Iterator[Breach]:
    if breached.any():
        sample = breached.argmax()
        yield Breach(int(steps[sample]), values[sample].tolist(), bound)


def _box(box: Box) -> dict[str, list[float]]:
    return {"min": box.min, "max": box.max}
