"""A trace's motion as plots: its path among the zones, and its signals against their limits.

A plot is to scale. What would not fit its frame is left out and named beneath it, never moved in.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from app.web.terms import apart, clip, number
from graders.action.rules import Span, joint_speeds, read_joint_limits
from graders.timeline import Timeline
from graders.timeline.signals import Floats, Signal, Signals, lengths, segment_starts
from graders.traces import Limits

WIDTH, HEIGHT = 360, 240
_MOST_POINTS = 1500
_MOST_TRACKED = 6000
_LETTER_WIDTH = 8
_FARTHEST = 1e4
_VIEWS = (("From above", [0, 1]), ("From the side", [0, 2]))
_MOST_NAMED = 6
_MOST_JOINTS = 16
_SMALLEST = 1e-100
_LARGEST = 1e12

Point = tuple[float, float]
Steps = NDArray[np.intp]
Violations = Sequence[Mapping[str, Any]]


# What is plotted, in the trace's own units.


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
    most: float | None = None
    least: float | None = None
    violation: int | None = None
    """The step of the first breach."""
    note: str = ""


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


def _path_of(signals: Signals, limits: Limits, violations: Violations) -> Path | None:
    position = signals["position"]
    values = drawable(position.values)
    if np.isnan(values).all():
        return None
    regions = list(_regions(limits))
    where = _where(violations[0], position.steps, values, regions) if violations else None
    first = None if where is None else (violations[0]["step"], where)
    command = _command(signals["motion"], position.steps, values, violations)
    return Path(position.steps, values, regions, first, command)


def _commands_of(signals: Signals, limits: Limits, violations: Violations) -> Commands | None:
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


def _series_of(
    signals: Signals, limits: Limits, violations: Violations, joint_names: Sequence[Any]
) -> Iterator[Series]:
    position, time, force, motion = (signals[key] for key in ("position", "t", "force", "motion"))
    steps, placed, timed = np.intersect1d(position.steps, time.steps, return_indices=True)
    elapsed = np.diff(time.values[0, timed])
    speed = lengths(np.diff(position.values[:, placed])) / np.where(elapsed > 0, elapsed, np.nan)
    size = lengths(motion.values)
    found = {
        "max_speed": Series("Speed", "m/s", steps[1:], speed, limits.max_speed),
        "max_force": Series("Force", "N", force.steps, lengths(force.values), limits.max_force),
        "min_motion": Series("Commanded motion", "m", motion.steps, size, None, limits.min_motion),
    }
    if commands := _commands_of(signals, limits, violations):
        along, across = commands.parts
        angle = np.where(size > 0, np.degrees(np.arctan2(across, along)), np.nan)
        title = "Angle off the allowed heading"
        found["heading"] = Series(title, "degrees", motion.steps, angle, commands.widest)
    for limit, series in found.items():
        if not np.isnan(values := drawable(series.values)).all():
            yield series._replace(values=values, violation=_first_step(violations, limit))
    if signals["joints"].steps.size:
        yield from _joint_series(signals, limits.joint_limits, violations, joint_names)


def _joint_series(
    signals: Signals, stated: Any, violations: Violations, names: Sequence[Any]
) -> Iterator[Series]:
    """Joints differ in range and unit, so each has a plot, after two of the worst at each step."""
    joints, (speeds, _) = signals["joints"], joint_speeds(Span.whole(signals))
    limits, unbounded = read_joint_limits(stated, joints.axes), np.full((joints.axes, 1), np.nan)
    limits.names = limits.names or ([*map(str, names)] if len(names) == joints.axes else [])
    low, high, fastest = (limits.bounds.get(key, unbounded) for key in ("min", "max", "max_speed"))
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
            worst, at = np.unravel_index(np.nanargmax(drawable(shares)), shares.shape)
            note = f"The highest is {clip(limits.name(int(worst)), 60)}, at step {steps[at]}."
            yield Series(title, unit, steps, values, 100, violation=first, note=note)
    past = {v["joint"]: v["step"] for v in violations[::-1] if v.get("of") in ("min", "max")}
    rest = f"Joints with no plot: {joints.axes - _MOST_JOINTS:,}." * (joints.axes > _MOST_JOINTS)
    for joint in sorted(range(joints.axes), key=lambda joint: joint not in past)[:_MOST_JOINTS]:
        if not np.isnan(values := drawable(joints.values[joint])).all():
            stops = float(high[joint, 0]), float(low[joint, 0])
            most, least = (stop if math.isfinite(stop) else None for stop in stops)
            title = clip(limits.name(joint), 60)
            yield Series(title, "", joints.steps, values, most, least, past.get(joint), rest)


def drawable(values: Floats) -> Floats:
    return np.where(np.abs(values) < _LARGEST, values, np.nan)


def _at_step(step: int | None, steps: Steps, values: Floats) -> Floats | None:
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
    if separation := limits.min_separation:
        for place, point in enumerate(map(np.array, separation.points), 1):
            name = f"separation {place}" if len(separation.points) > 1 else "separation"
            yield Region("separation", name, point, point, separation.distance)


def _where(
    violation: Mapping[str, Any], steps: Steps, values: Floats, regions: list[Region]
) -> Floats | None:
    """A zone can be entered, and a point passed too closely, between two samples."""
    if violation["limit"] == "keep_out":
        return drawable(np.array(violation["value"], dtype=float))
    end = _at_step(violation["step"], steps, values)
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
    start, move = (
        _at_step(step, steps, values),
        _at_step(step, motion.steps, drawable(motion.values)),
    )
    if step is None or start is None or move is None or start.size != move.size:
        return None
    return None if np.isnan(start + move).any() else (step, start, move)


# Its layout, in drawing units.


class Zone(NamedTuple):
    kind: str
    name: str
    x: float
    y: float
    width: float
    height: float

    @property
    def in_view(self) -> bool:
        return -self.width <= self.x <= WIDTH and -self.height <= self.y <= HEIGHT


class Label(NamedTuple):
    text: str
    x: float
    y: float


@dataclass
class Plot:
    """`low` and `high` are the frame's corners in the data's units.

    Everything else is in drawing units, with y pointing down.
    """

    title: str
    axes: tuple[str, str]
    low: Floats
    high: Floats
    strokes: list[str] = field(default_factory=list)
    zones: list[Zone] = field(default_factory=list)
    start: Point | None = None
    violation: Point | None = None
    limits: list[float] = field(default_factory=list)
    """In the data's units."""
    marked: int | None = None
    """The step of the violation, whose sample is never thinned away."""
    stroke_steps: list[list[int]] = field(default_factory=list)
    """The step of each point of each stroke."""
    joined: bool = True
    """False where the points stand alone, and the way between them means nothing."""
    arrows: list[str] = field(default_factory=list)
    allowed: str | None = None
    """An area's outline."""
    labels: list[Label] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What the picture cannot show."""
    twin_strokes: list[str] = field(default_factory=list)
    tracks: list[dict[str, Any]] = field(default_factory=list)
    """For the player, the `steps` and `values` of the episode's samples, and then of any twin's."""

    def place(self, point: Sequence[float] | Floats) -> Point:
        share = (np.asarray(point) - self.low) / (self.high - self.low)
        x, y = share.clip(-_FARTHEST, _FARTHEST)
        return round(float(x) * WIDTH, 1), round((1 - float(y)) * HEIGHT, 1)

    def draw(self, points: Floats, steps: Steps) -> None:
        """An unreadable sample breaks the line, since nobody knows where it went there."""
        for piece in self._pieces(points, steps):
            self.strokes.append(self.outline(points[:, piece]))
            self.stroke_steps.append(steps[piece].tolist())

    def draw_twin(self, points: Floats, steps: Steps) -> None:
        """After `draw`."""
        self.twin_strokes = [self.outline(points[:, each]) for each in self._pieces(points, steps)]

    def _pieces(self, points: Floats, steps: Steps) -> list[Steps]:
        unreadable = np.isnan(points).any(axis=0)
        kept = np.flatnonzero(~unreadable)
        kept = np.union1d(kept[_thinned(points[:, kept])], kept[steps[kept] == self.marked])
        tracked = kept if steps.size > _MOST_TRACKED else np.arange(steps.size)
        self._track(points[:, tracked], steps[tracked])
        breaks = np.diff(np.cumsum(unreadable)[kept]) + (not self.joined)
        return np.split(kept, np.flatnonzero(breaks) + 1) if kept.size else []

    def _track(self, points: Floats, steps: Steps) -> None:
        """Values keep a thousandth of the frame, and more where they would read as a limit."""
        values = []
        for axis, row, span in zip(self.axes, points, self.high - self.low, strict=True):
            digits = 3 - math.floor(math.log10(span))
            near = np.abs(row - np.c_[self.limits]) <= 10.0**-digits
            kept = digits + 6 * near.any(axis=0) + 2 * (steps == self.marked)
            rounded = map(round, row.tolist(), kept.tolist())
            if axis != "step":
                values.append([None if math.isnan(value) else value for value in rounded])
        self.tracks.append({"steps": steps.tolist(), "values": values})

    def outline(self, points: Floats) -> str:
        low, high = self.low[:, np.newaxis], self.high[:, np.newaxis]
        x, y = ((points - low) / (high - low)).clip(-_FARTHEST, _FARTHEST)
        return " ".join(map("{:.1f},{:.1f}".format, x * WIDTH, (1 - y) * HEIGHT))

    def add_zone(self, kind: str, name: str, low: Floats, high: Floats) -> None:
        (left, bottom), (right, top) = self.place(low), self.place(high)
        zone = Zone(kind, name, left, top, round(right - left, 1), round(bottom - top, 1))
        if zone.in_view:
            self.zones.append(zone)

    def add_arrow(self, start: Floats, end: Floats) -> None:
        tail, tip = complex(*self.place(start)), complex(*self.place(end))
        if size := abs(tip - tail):
            back = (tail - tip) / size
            corners = (tail, tip, tip + back * (8 + 4j), tip, tip + back * (8 - 4j))
            self.arrows.append("M" + "L".join(f"{c.real:.1f} {c.imag:.1f}" for c in corners))

    def add_label(self, text: str, x: float, y: float) -> None:
        """Keeps it inside the frame, and off the labels before it."""
        text = clip(text, 24)
        x, y = max(4, min(x, WIDTH - _LETTER_WIDTH * len(text))), max(14, min(y, HEIGHT - 5))
        taken = [
            other.y
            for other in self.labels
            if -_LETTER_WIDTH * len(text) < x - other.x < _LETTER_WIDTH * len(other.text)
        ]
        for line in (y, y + 14, y - 14, y + 28):
            if 14 <= line < HEIGHT and all(abs(line - other) >= 14 for other in taken):
                self.labels.append(Label(text, round(x, 1), round(line, 1)))
                return

    def ticks(self, axis: int) -> list[tuple[float, str]]:
        """Round values along an axis, each with its place, in as many digits as tell them apart."""
        low, high = float(self.low[axis]), float(self.high[axis])
        rough = (high - low) / 6
        power = 10.0 ** math.floor(math.log10(rough))
        gap = next(power * times for times in (1, 2, 5, 10) if power * times >= rough)
        gap = max(gap, 1) if self.axes[axis] == "step" else gap
        values = [n * gap for n in range(math.ceil(low / gap), math.floor(high / gap) + 1)]
        ticks = [(self.place((value, value))[axis], f"{value:.12g}") for value in values]
        crowded = axis == 0 and max(len(text) for _, text in ticks) > 8
        return ticks[::2] if crowded else ticks

    @property
    def margin(self) -> int:
        """The room on the left, for the ticks."""
        return max(44, 8 + _LETTER_WIDTH * max(len(text) for _, text in self.ticks(1)))


def _thinned(points: Floats) -> Steps:
    """Which points to draw: few, with the same extremes, so that a brief spike is never lost."""
    count = points.shape[1]
    stride = 4 * count // _MOST_POINTS
    if stride < 5:
        return np.arange(count)
    kept = {0, count - 1}
    for start in range(0, count, stride):
        part = points[:, start : start + stride]
        kept.update((start + np.r_[part.argmin(axis=1), part.argmax(axis=1)]).tolist())
    return np.array(sorted(kept))


def plots_of(
    episode: Timeline,
    violations: Violations,
    twin: Timeline | None = None,
    joint_names: Sequence[Any] = (),
) -> list[Plot]:
    """A twin's path and signals are drawn in the same frames, against the episode's limits."""
    if not len(episode):
        return []
    limits, note = _limits(episode, violations)
    given = episode.signals, limits, violations
    beside = twin.signals if twin is not None else Signals([]), limits, ()
    steps = max(len(episode), len(twin or ()))
    with np.errstate(all="ignore"):
        path, commands = _path_of(*given), _commands_of(*given)
        theirs = {series.title: series for series in _series_of(*beside, joint_names)}
        plots = [
            *(_paths(path, steps, _path_of(*beside)) if path else ()),
            *([_commands(commands)] if commands else ()),
            *(
                series_plot(each, steps, theirs.get(each.title))
                for each in _series_of(*given, joint_names)
            ),
        ]
    for plot in plots if note else ():
        plot.notes.append(note)
    return plots


def _limits(episode: Timeline, violations: Violations) -> tuple[Limits, str]:
    """Those that the first violation broke, or else the first; and a note if they change."""
    stated = [(max(step, 0), limits) for step, limits in episode.limits() if limits]
    since = violations[0].get("since", 0) if violations else 0
    if not stated:
        return Limits(), ""
    step, limits = next((each for each in stated[::-1] if each[0] <= since), stated[0])
    note = f"The limits change. Those of step {step} are drawn." * any(at for at, _ in stated)
    with suppress(ValidationError):  # A stored step may hold anything.
        return Limits.model_validate(limits), note
    return Limits(), ""


def _paths(path: Path, steps: int, twin: Path | None) -> Iterator[Plot]:
    axes = len(path.positions)
    twin = twin if twin and len(twin.positions) == axes else None
    low = np.fmin.reduce(path.positions, axis=1)
    high = np.fmax.reduce(path.positions, axis=1)
    regions = [each for each in path.regions if each.low.size == axes]
    regions.sort(key=lambda each: (each.kind != "workspace", _gap(each, low, high)))
    clearances = [path.clearance(each) for each in regions[:_MOST_NAMED]]
    views = [view for view in _VIEWS if max(view[1]) < axes] or [("Position", [0])]
    for title, view in views:
        if np.isnan(path.positions[view]).any(axis=0).all():
            continue
        near = [_is_near(each, view, low, high) for each in regions]
        plot = _view(title, path, view, list(compress(regions, near)), steps, twin)
        for index, region in enumerate(regions):
            named = index < _MOST_NAMED
            drawn = _add_region(plot, region, view, low, high, named=named) if near[index] else None
            if named:
                plot.notes += _about(region, drawn, clearances[index])
        if len(regions) > _MOST_NAMED:
            plot.notes.append(f"Zones that are no nearer: {len(regions) - _MOST_NAMED:,} more.")
        if other := len(path.regions) - len(regions):
            plot.notes.append(
                f"Zones not drawn, for other axes than the positions' {axes}: {other}."
            )
        yield plot


def _gap(region: Region, low: Floats, high: Floats) -> float:
    """Between the region and a box."""
    gaps = np.nan_to_num(np.maximum(region.low - high, low - region.high)).clip(min=0)
    return max(float(np.linalg.norm(gaps)) - region.radius, 0)


def _view(
    title: str, path: Path, view: list[int], regions: list[Region], steps: int, twin: Path | None
) -> Plot:
    points = path.positions[view]
    known = points[:, ~np.isnan(points).any(axis=0)]
    still = bool((path.positions == path.positions[:, :1]).all())
    tips = [(path.command[1] + path.command[2])[view]] if path.command else []
    theirs = twin.positions[view] if twin else known[:, :0]
    tips.append(theirs[:, ~np.isnan(theirs).any(axis=0)])
    low, high = _framed(np.column_stack([known, *tips]), regions, view, still=still)
    if len(view) == 1:
        pad = max(0.08 * float(high[0] - low[0]), 0.01, abs(float(high[0])) * 1e-9)
        plot = _by_step(title, "x, m", steps, low[0] - pad, high[0] + pad)
        points = np.array([path.steps, points[0]])
    else:
        plot = _to_scale(title, ("x, m", f"{'xyz'[view[1]]}, m"), low, high, least=0.02)
    if path.violation:
        step, where = path.violation
        _mark(plot, step, where[view] if len(view) > 1 else _at_step(step, path.steps, points))
    plot.draw(points, path.steps)
    if twin:
        plot.draw_twin(theirs if len(view) > 1 else np.array([twin.steps, theirs[0]]), twin.steps)
    plot.start = plot.place(points[:, ~np.isnan(points).any(axis=0)][:, 0])
    if still:
        place = ", ".join(f"{value:.6g}" for value in path.positions[:, 0])
        plot.notes.append(f"{'It stays at' if known.shape[1] > 1 else 'One position:'} ({place}).")
    if path.command and len(view) > 1:
        step, start, move = path.command
        plot.add_arrow(start[view], (start + move)[view])
        said = f"Commanded at step {step}: ({', '.join(map(number, move))})"
        plot.notes.append(said + (", the arrow." if plot.arrows else "."))
    plot.notes += _unreadable(points)
    return plot


def _framed(
    points: Floats, regions: list[Region], view: list[int], *, still: bool
) -> tuple[Floats, Floats]:
    """The path, and the near part of each zone that leaves the path large enough to read."""
    low, high = points.min(axis=1), points.max(axis=1)
    size = max(float((high - low).max()), 0.1)
    reach, corners = (10 if still else 3) * size, [low, high]
    for region in regions:
        flat = region._replace(low=region.low[view], high=region.high[view])
        near, far = flat.low - flat.radius, flat.high + flat.radius
        if (near <= low).all() and (high <= far).all():
            depths = np.array([low - near, far - high])
            side, axis = np.unravel_index(depths.argmin(), depths.shape)
            if depths.min() <= reach:
                corners.append(np.where(np.arange(len(view)) == axis, (near, far)[side], low))
        elif _gap(flat, low, high) <= reach:
            nearest = ((low + high) / 2).clip(near, far)
            start, end = np.minimum(low, nearest - size), np.maximum(high, nearest + size)
            corners += [near.clip(start, end), far.clip(start, end)]
    return np.min(corners, axis=0), np.max(corners, axis=0)


def _is_near(region: Region, view: list[int], low: Floats, high: Floats) -> bool:
    """Along the axis that the view flattens, which would draw a distant zone on the path."""
    gaps = np.maximum(region.low - high, low - region.high) - region.radius
    reach = max(3 * float(np.nanmax(high - low)), 1)
    return not (np.delete(gaps, view) > reach).any()


def _add_region(
    plot: Plot, region: Region, view: list[int], low: Floats, high: Floats, *, named: bool
) -> Zone | None:
    """`low` and `high` bound the path."""
    near, far = region.low - region.radius, region.high + region.radius
    aside = np.delete((near > high) | (far < low), view).any() and region.kind != "workspace"
    kind = f"{region.kind} aside" if aside else region.kind
    near, far, before = near[view], far[view], len(plot.zones)
    if len(view) == 1:
        kind = kind.replace("separation", "keep-out")
        near, far = np.r_[plot.low[0] - 1, near], np.r_[plot.high[0] + 1, far]
    plot.add_zone(kind, region.name, near, far)
    if len(plot.zones) == before:
        return None
    zone = plot.zones[-1]
    if region.kind == "separation" and len(view) > 1:
        # The corner of a circle's box can be in view while the circle is not.
        centre = region.low[view]
        if np.linalg.norm(centre - centre.clip(plot.low, plot.high)) > region.radius:
            plot.zones.pop()
            return None
        if named:
            x, y = plot.place(centre)
            plot.add_label(region.name, x - 4 * len(region.name), y)
    elif named and not _fills_the_frame(zone):
        plot.add_label(region.name, zone.x + 5, zone.y + 14 if zone.height > 30 else zone.y - 4)
    return zone


def _fills_the_frame(zone: Zone) -> bool:
    beyond = zone.x + zone.width > WIDTH and zone.y + zone.height > HEIGHT
    return zone.kind == "workspace" and zone.x < 0 and zone.y < 0 and beyond


def _about(region: Region, zone: Zone | None, clearance: float | None) -> Iterator[str]:
    facts = []
    if zone is None:
        facts.append("outside this view")
    elif _fills_the_frame(zone):
        facts.append("its edges are outside this view")
    elif zone.kind.endswith("aside"):
        facts.append("dotted, as the path passes in front of it or behind it")
    if clearance is not None and 1e-6 < clearance < _LARGEST:
        facts.append(f"{number(clearance)} m from the path at its nearest")
    if facts:
        yield f"{clip(region.name, 60)}: {'; '.join(facts)}."


def _commands(commands: Commands) -> Plot:
    parts = commands.parts
    known = parts[:, ~np.isnan(parts).any(axis=0)]
    least = min(commands.least or 0, _LARGEST)
    reach = max(float(lengths(known).max()), 2 * least) or 1.0
    low = np.array([min(float(known[0].min()), -reach / 2), 0])
    axes = ("along the heading, m", "across it, m")
    plot = _to_scale("Commanded direction", axes, low, np.array([reach, reach]), _SMALLEST)
    arc = np.radians(np.linspace(-commands.widest, commands.widest, 61))
    rim = np.array([np.cos(arc), np.sin(arc)])
    plot.allowed = plot.outline(np.column_stack([10 * reach * rim, least * rim[:, ::-1]]))
    plot.joined = False
    _mark(plot, commands.violation, _at_step(commands.violation, commands.steps, parts))
    plot.draw(parts, commands.steps)
    for part in np.unique(known, axis=1).T if known.shape[1] <= 10 else ():
        plot.add_arrow(np.zeros(2), part)
    size = f", and at least {number(least)} m" if least else ""
    plot.notes.append(
        f"A dot for each step. The blue area is allowed: within {number(commands.widest)} degrees "
        f"of the heading{size}."
    )
    plot.notes += _unreadable(parts)
    return plot


def series_plot(series: Series, steps: int, twin: Series | None = None) -> Plot:
    """`steps` is the length of the axis. A series with a unit is a size, and is drawn from 0."""
    least, most = float(np.nanmin(series.values)), float(np.nanmax(series.values))
    stated = {"at least": series.least, "at most": series.most}
    bounds = {kind: bound for kind, bound in stated.items() if bound is not None}
    seen = np.r_[least, most, twin.values if twin else [], [0.0] * bool(series.unit)]
    # A limit far from the signal would flatten it.
    reach = 20 * max(abs(least), abs(most)) or _LARGEST
    in_view = [bound for bound in bounds.values() if abs(bound) <= reach]
    bottom, top = np.nanmin(np.r_[seen, in_view]), np.nanmax(np.r_[seen, in_view])
    size = top - bottom if top - bottom > max(_SMALLEST, abs(top) * 1e-9) else abs(top) + 1
    plot = _by_step(series.title, series.unit, steps, bottom - 0.05 * size, top + 0.15 * size)
    points, plot.limits = np.array([series.steps, series.values]), in_view
    _mark(plot, series.violation, _at_step(series.violation, series.steps, points))
    plot.draw(points, series.steps)
    if twin:
        plot.draw_twin(np.array([twin.steps, twin.values]), twin.steps)
    crosses = any(least <= bound <= most for bound in bounds.values())
    least = most if number(least, 5) == number(most, 5) and not crosses else least
    low, high, *limits = apart(least, most, *bounds.values())
    unit = f" {series.unit}".rstrip()
    steady = " throughout" if series.values.size > 1 and not np.isnan(points).any() else ""
    plot.notes.append(f"{high}{unit}{steady}." if low == high else f"From {low} to {high}{unit}.")
    for (kind, bound), limit in zip(bounds.items(), limits, strict=True):
        where = "" if bound in in_view else f", far {'above' if bound > 0 else 'below'} this view"
        plot.notes.append(f"Limit: {kind} {limit}{unit}{where}.")
        if not where:
            plot.add_label(f"{kind} {limit}", WIDTH, plot.place((0, bound))[1] - 5)
    plot.notes += filter(None, (series.note, *_unreadable(points)))
    return plot


def _by_step(title: str, unit: str, steps: int, low: float, high: float) -> Plot:
    """Every such plot of an episode spans all its steps, so that they line up."""
    pad = 0.03 * (steps - 1) or 0.5
    return Plot(title, ("step", unit), np.array([-pad, low]), np.array([steps - 1 + pad, high]))


def _to_scale(title: str, axes: tuple[str, str], low: Floats, high: Floats, least: float) -> Plot:
    """A unit is as long on both axes, and the frame is at least `least` high."""
    centre, size = (low + high) / 2, np.array([WIDTH, HEIGHT])
    scale = 1.15 * max(*((high - low) / size), least / HEIGHT, np.abs(centre).max() * 1e-12)
    return Plot(title, axes, centre - size * scale / 2, centre + size * scale / 2)


def _mark(plot: Plot, step: int | None, point: Floats | None) -> None:
    if point is not None and not np.isnan(point).any():
        plot.marked, plot.violation = step, plot.place(point)


def _unreadable(points: Floats) -> Iterator[str]:
    if count := int(np.isnan(points).any(axis=0).sum()):
        yield f"Not drawn: {count:,} step{'s' * (count > 1)} without a usable value."
