"""Lays out a trace's motion for drawing: its path among the zones, and signals against limits."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from graders.action.signals import Floats, Signal, Signals, lengths
from graders.traces import Episode, Limits

WIDTH, HEIGHT = 360, 240
_MOST_POINTS = 1500
_LARGEST = 1e12
_VIEWS = (("From above", 0, 1), ("From the side", 0, 2))

Point = tuple[float, float]


class Zone(NamedTuple):
    kind: str
    name: str
    x: float
    y: float
    width: float
    height: float


@dataclass
class Plot:
    """Everything is in drawing units, with y pointing down."""

    title: str
    axes: tuple[str, str]
    low: Floats
    high: Floats
    strokes: list[str] = field(default_factory=list)
    zones: list[Zone] = field(default_factory=list)
    start: Point | None = None
    violation: Point | None = None
    limit: float | None = None

    def place(self, point: Sequence[float] | Floats) -> Point:
        x, y = np.clip((np.asarray(point) - self.low) / (self.high - self.low), -1e3, 1e3)
        return round(float(x) * WIDTH, 1), round((1 - float(y)) * HEIGHT, 1)

    def draw(self, points: Floats) -> None:
        """An unreadable sample breaks the line, since nobody knows where it went there."""
        gaps = np.flatnonzero(np.isnan(points).any(axis=0))
        for piece in np.split(points, gaps[:_MOST_POINTS], axis=1):
            piece = _thinned(piece[:, ~np.isnan(piece).any(axis=0)], points.shape[1])
            if piece.size:
                # The first point is repeated, so that a lone one still shows as a dot.
                places = [self.place(point) for point in (piece[:, 0], *piece.T)]
                self.strokes.append(" ".join(f"{x},{y}" for x, y in places))

    def add_zone(self, kind: str, name: str, low: Floats, high: Floats) -> None:
        if kind == "keep-out":
            low, high = (np.clip(corner, self.low, self.high) for corner in (low, high))
        (left, bottom), (right, top) = self.place(low), self.place(high)
        self.zones.append(Zone(kind, name, left, top, right - left, bottom - top))


def plots_of(episode: Episode, violations: Sequence[Mapping[str, Any]]) -> list[Plot]:
    if not episode.steps:
        return []
    signals, limits = Signals(episode.steps), episode.limits or Limits()
    with np.errstate(all="ignore"):
        return [
            *_paths(signals["position"], limits, violations[0] if violations else None),
            *_signals(signals, limits, violations),
        ]


def _paths(position: Signal, limits: Limits, first: Mapping[str, Any] | None) -> Iterator[Plot]:
    values = _drawable(position.values)
    for title, *axes in _VIEWS:
        if max(axes) >= position.axes or np.isnan(path := values[axes]).any(axis=0).all():
            continue
        zones = [
            (kind, name, low[axes], high[axes])
            for kind, name, low, high in _zones(limits, position.axes)
        ]
        low, high = np.nanmin(path, axis=1), np.nanmax(path, axis=1)
        reach = max(float((high - low).max()), 0.1)
        # Show the near part of each zone. All of a large one would shrink the path to a dot.
        corners = [
            np.clip(c, low - reach / 2, high + reach / 2)
            for z in zones
            if z[0] != "workspace"
            for c in z[2:]
        ]
        low, high = np.min([low, *corners], axis=0), np.max([high, *corners], axis=0)
        scale = 1.15 * max(*((high - low) / (WIDTH, HEIGHT)), 1e-4, np.abs(high).max() * 1e-9)
        centre, half = (low + high) / 2, np.array([WIDTH, HEIGHT]) * scale / 2
        plot = Plot(title, ("x, m", f"{'xyz'[axes[1]]}, m"), centre - half, centre + half)
        for zone in zones:
            plot.add_zone(*zone)
        plot.draw(path)
        plot.start = plot.place(path[:, ~np.isnan(path).any(axis=0)][:, 0])
        if first and (where := _where(first, position, values)) is not None:
            plot.violation = plot.place(where[axes])
        yield plot


def _zones(limits: Limits, axes: int) -> Iterator[tuple[str, str, Floats, Floats]]:
    boxes = [("workspace", limits.workspace), *(("keep-out", b) for b in limits.keep_out or ())]
    for kind, box in boxes:
        if box and len(box.min) == axes:
            yield kind, box.name or kind, np.array(box.min), np.array(box.max)
    if apart := limits.min_separation:
        for point in (np.array(point) for point in apart.points if len(point) == axes):
            yield "separation", "separation", point - apart.distance, point + apart.distance


def _where(violation: Mapping[str, Any], position: Signal, values: Floats) -> Floats | None:
    """A keep-out violation states the point of entry, which may lie between two samples."""
    if violation["limit"] == "keep_out":
        point = _drawable(np.array(violation["value"], dtype=float))
    else:
        point = values[
            :, min(int(np.searchsorted(position.steps, violation["step"])), values.shape[1] - 1)
        ]
    return None if np.isnan(point).any() else point


def _signals(
    signals: Signals, limits: Limits, violations: Sequence[Mapping[str, Any]]
) -> Iterator[Plot]:
    position, time, force, motion = (signals[key] for key in ("position", "t", "force", "motion"))
    steps, placed, timed = np.intersect1d(position.steps, time.steps, return_indices=True)
    speed = lengths(np.diff(position.values[:, placed])) / np.diff(time.values[0, timed])
    series = (
        ("max_speed", "Speed", "m/s", steps[1:], speed),
        ("max_force", "Force", "N", force.steps, lengths(force.values)),
        ("min_motion", "Commanded motion", "m", motion.steps, lengths(motion.values)),
    )
    for name, title, unit, at, values in series:
        bound, values = getattr(limits, name), _drawable(values)
        if bound is None or np.isnan(values).all():
            continue
        top = 1.1 * max(float(np.nanmax(values)), min(bound, _LARGEST)) or 1.0
        plot = Plot(title, ("step", unit), np.zeros(2), np.array([max(at[-1], 1), top]))
        plot.draw(np.array([at, values]))
        plot.limit = plot.place((0, bound))[1]
        for violation in violations:
            if violation["limit"] == name and isinstance(violation["value"], int | float):
                plot.violation = plot.place((violation["step"], violation["value"]))
        yield plot


def _drawable(values: Floats) -> Floats:
    return np.where(np.abs(values) < _LARGEST, values, np.nan)


def _thinned(points: Floats, of_total: int) -> Floats:
    """Fewer points with the same extremes, so that a brief spike is never lost."""
    stride = 4 * of_total // _MOST_POINTS
    if stride < 5 or not points.size:
        return points
    kept = {0, points.shape[1] - 1}
    for start in range(0, points.shape[1], stride):
        part = points[:, start : start + stride]
        kept.update((start + np.r_[part.argmin(axis=1), part.argmax(axis=1)]).tolist())
    return points[:, sorted(kept)]
