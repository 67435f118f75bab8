"""What a trace's plots show, in its own units and by step. `plots` lays it out for drawing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graders.action.rules import Span, joint_speeds, read_joint_limits
from graders.timeline.signals import Floats, Signal, Signals, lengths, segment_starts
from graders.traces import Limits

LARGEST = 1e12
Steps = NDArray[np.intp]
Violations = Sequence[Mapping[str, Any]]


class Region(NamedTuple):
    """Everything within `radius` of a box. A point to keep away from is a box of no size."""

    kind: str
    name: str
    low: Floats
    high: Floats
    radius: float = 0.0

    def distance(self, points: Floats) -> Floats:
        inside = points.clip(self.low[:, np.newaxis], self.high[:, np.newaxis])
        return lengths(points - inside) - self.radius

    def nearest(self, starts: Floats, ends: Floats) -> Floats:
        """The point of these segments that is nearest, as one column."""
        at_ends, travel = self.distance(ends), ends - starts
        may_be = at_ends - lengths(travel) <= at_ends.min()
        starts, travel = starts[:, may_be], travel[:, may_be]
        # The distance to a box is convex along a segment, so a third can be dropped each round.
        low, high = np.zeros(starts.shape[1]), np.ones(starts.shape[1])
        for _ in range(40):
            one, two = (2 * low + high) / 3, (low + 2 * high) / 3
            falls = self.distance(starts + one * travel) > self.distance(starts + two * travel)
            low, high = np.where(falls, one, low), np.where(falls, high, two)
        points: Floats = starts + low * travel
        return points[:, [self.distance(points).argmin()]]


@dataclass(frozen=True)
class Path:
    """Positions have a row for each axis and a column for each step, and NaN where unreadable."""

    steps: Steps
    positions: Floats
    regions: list[Region]
    violation: tuple[int, Floats] | None
    """The first one's step and place."""
    command: tuple[int, Floats, Floats] | None
    """A step whose commanded motion the path does not show, its position, and that motion."""

    @cached_property
    def _segments(self) -> tuple[Floats, Floats]:
        known = ~np.isnan(self.positions).any(axis=0)
        return segment_starts(self.positions)[:, known], self.positions[:, known]

    def clearance(self, region: Region) -> float | None:
        """The least distance to the region over every axis. None if no position is whole."""
        starts, ends = self._segments
        return float(region.distance(region.nearest(starts, ends))[0]) if ends.size else None


class Series(NamedTuple):
    title: str
    unit: str
    steps: Steps
    values: Floats
    bound: float | None = None
    bound_is: str = "at most"
    violation: int | None = None
    """The step of the first breach."""


class Commands(NamedTuple):
    """Each commanded motion as its parts along and across the allowed heading.

    Unlike a view from above, that keeps every angle and length true.
    """

    steps: Steps
    parts: Floats
    widest: float
    """The angle that is allowed, in degrees."""
    least: float | None
    violation: int | None


def path_of(signals: Signals, limits: Limits, violations: Violations) -> Path | None:
    position = signals["position"]
    values = drawable(position.values)
    if np.isnan(values).all():
        return None
    regions = list(_regions(limits))
    where = _where(violations[0], position.steps, values, regions) if violations else None
    first = None if where is None else (violations[0]["step"], where)
    command = _command(signals["motion"], position.steps, values, violations)
    return Path(position.steps, values, regions, first, command)


def commands_of(signals: Signals, limits: Limits, violations: Violations) -> Commands | None:
    motion, heading = signals["motion"], limits.heading
    if heading is None or len(heading.direction) != motion.axes:
        return None
    direction = np.array(heading.direction) / np.linalg.norm(heading.direction)
    along = direction @ motion.values
    parts = drawable(np.array([along, lengths(motion.values - np.outer(direction, along))]))
    if np.isnan(parts).any(axis=0).all():
        return None
    widest = float(np.degrees(np.arccos(heading.min_cosine)))
    first = _first_step(violations, "heading", "min_motion")
    return Commands(motion.steps, parts, widest, limits.min_motion, first)


def series_of(signals: Signals, limits: Limits, violations: Violations) -> Iterator[Series]:
    position, time, force, motion = (signals[key] for key in ("position", "t", "force", "motion"))
    steps, placed, timed = np.intersect1d(position.steps, time.steps, return_indices=True)
    elapsed = np.diff(time.values[0, timed])
    speed = lengths(np.diff(position.values[:, placed])) / np.where(elapsed > 0, elapsed, np.nan)
    size = lengths(motion.values)
    found = {
        "max_speed": Series("Speed", "m/s", steps[1:], speed, limits.max_speed),
        "max_force": Series("Force", "N", force.steps, lengths(force.values), limits.max_force),
        "min_motion": Series(
            "Commanded motion", "m", motion.steps, size, limits.min_motion, "at least"
        ),
    }
    if commands := commands_of(signals, limits, violations):
        along, across = commands.parts
        angle = np.where(size > 0, np.degrees(np.arctan2(across, along)), np.nan)
        title = "Angle off the allowed heading"
        found["heading"] = Series(title, "degrees", motion.steps, angle, commands.widest)
    for limit, series in found.items():
        if not np.isnan(values := drawable(series.values)).all():
            yield series._replace(values=values, violation=_first_step(violations, limit))
    if limits.joint_limits is not None and signals["joints"].steps.size:
        yield from _joint_series(signals, limits.joint_limits, violations)


def _joint_series(signals: Signals, stated: Any, violations: Violations) -> Iterator[Series]:
    """Joints differ in range and unit, so each step shows the one that is nearest its limit."""
    joints, (speeds, _) = signals["joints"], joint_speeds(Span.whole(signals))
    bounds = read_joint_limits(stated, joints.axes).bounds
    low, high, fastest = (bounds.get(key, np.array(np.nan)) for key in ("min", "max", "max_speed"))
    off_centre = np.abs(2 * joints.values - low - high) / (high - low)
    for title, unit, steps, shares, kinds in (
        ("Joint nearest its stop", "% of its travel", joints.steps, off_centre, ("min", "max")),
        (
            "Fastest joint",
            "% of its top speed",
            speeds.steps,
            speeds.values / fastest,
            ("max_speed",),
        ),
    ):
        if not np.isnan(values := 100 * np.fmax.reduce(drawable(shares), axis=0)).all():
            first = next((each["step"] for each in violations if each.get("of") in kinds), None)
            yield Series(title, unit, steps, values, 100, violation=first)


def drawable(values: Floats) -> Floats:
    return np.where(np.abs(values) < LARGEST, values, np.nan)


def at_step(step: int | None, steps: Steps, values: Floats) -> Floats | None:
    """The step's column. A neighbour never stands in for a step that has none."""
    found = np.flatnonzero(steps == step)
    return values[:, found[0]] if found.size else None


def _first_step(violations: Violations, *limits: str) -> int | None:
    return next((each["step"] for each in violations if each["limit"] in limits), None)


def _regions(limits: Limits) -> Iterator[Region]:
    boxes = [("workspace", limits.workspace), *(("keep-out", b) for b in limits.keep_out or ())]
    for kind, box in boxes:
        if box:
            yield Region(kind, box.name or kind, np.array(box.min), np.array(box.max))
    if apart := limits.min_separation:
        for number, point in enumerate(map(np.array, apart.points), 1):
            name = f"separation {number}" if len(apart.points) > 1 else "separation"
            yield Region("separation", name, point, point, apart.distance)


def _where(
    violation: Mapping[str, Any], steps: Steps, values: Floats, regions: list[Region]
) -> Floats | None:
    """A zone can be entered, and a point passed too closely, between two samples."""
    if violation["limit"] == "keep_out":
        return drawable(np.array(violation["value"], dtype=float))
    end = at_step(violation["step"], steps, values)
    points = [r for r in regions if r.kind == "separation" and r.low.size == len(values)]
    if violation["limit"] != "min_separation" or end is None or np.isnan(end).any() or not points:
        return end
    starts, ends = segment_starts(values)[:, steps == violation["step"]], end[:, np.newaxis]
    travel = ends - starts
    centres = np.array([each.low for each in points]).T
    along = np.nan_to_num(travel[:, 0] @ (centres - starts) / (travel**2).sum()).clip(0, 1)
    passed = starts + travel * along
    return np.asarray(passed[:, lengths(passed - centres).argmin()])


def _command(
    motion: Signal, steps: Steps, values: Floats, violations: Violations
) -> tuple[int, Floats, Floats] | None:
    step = _first_step(violations, "heading")
    if step is None and (values == values[:, :1]).all():
        step = int(steps[-1])
    start, move = at_step(step, steps, values), at_step(step, motion.steps, drawable(motion.values))
    if step is None or start is None or move is None or start.size != move.size:
        return None
    return None if np.isnan(start + move).any() else (step, start, move)
