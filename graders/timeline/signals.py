"""The typed keys of steps as arrays, and where a path meets a box or nears a point.

A path has one row per axis and one column per sample. Segment i ends at sample i; segment 0 is the
first sample alone. A segment with an unreadable end shrinks to its readable end.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graders.traces import Step

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Signal:
    """The samples of one key. A step without the key has no sample; an unreadable one is NaN."""

    steps: NDArray[np.intp]
    """The step that each sample came from."""
    values: Floats
    """One row per axis and one column per sample, which keeps reductions over axes fast."""

    @property
    def axes(self) -> int:
        return int(self.values.shape[0])

    @cached_property
    def unreadable(self) -> NDArray[np.intp]:
        """The steps whose sample is null, NaN, infinite or short of an axis."""
        return self.steps[np.isnan(self.values).any(axis=0)]

    def within(self, first: int, end: int) -> "Signal":
        """The samples from one step up to another."""
        return self._cut(*self.steps.searchsorted([first, end]))

    def across(self, first: int, end: int) -> "Signal":
        """The path from one step to another, with the samples that it starts and ends at."""
        start, stop = self.steps.searchsorted([first + 1, end])
        return self._cut(max(start - 1, 0), stop + 1)

    def _cut(self, start: int, stop: int) -> "Signal":
        is_all = not start and stop >= self.steps.size
        return self if is_all else Signal(self.steps[start:stop], self.values[:, start:stop])


class Signals:
    """Reads each key of the steps at most once."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps: Sequence[Any] = steps
        self._read: dict[str, Signal] = {}
        self.count = len(steps)

    def __getitem__(self, key: str) -> Signal:
        if key not in self._read:
            self._read[key] = self._joints() if key == "joints" else _signal_in(self._steps, key)
        return self._read[key]

    @cached_property
    def acted(self) -> int:
        """The number of steps, less a last one that only holds the final state."""
        if self.count < 2:
            return self.count
        before, last = (self._steps[at].get("action") for at in (-2, -1))
        return self.count - (before is not None and last is None)

    def _joints(self) -> Signal:
        """The key may hold anything. Only the lists of its usual length are samples."""

        def given() -> Iterator[tuple[int, Sequence[Any]]]:
            each = enumerate(step.get("joints") for step in self._steps)
            return ((at, row) for at, row in each if isinstance(row, list | tuple) and row)

        widths = {at: len(row) for at, row in given()}
        if not widths:
            return Signal(np.empty(0, np.intp), np.empty((1, 0)))
        ((width, _),) = Counter(widths.values()).most_common(1)
        rows = (row for _, row in given() if len(row) == width)
        values = floats([*chain.from_iterable(rows)])
        values[np.isinf(values)] = np.nan
        steps = np.array([at for at, its in widths.items() if its == width])
        return Signal(steps, np.ascontiguousarray(values.reshape(-1, width).T))


def _signal_in(steps: Sequence[Any], key: str) -> Signal:
    try:
        samples = [step[key] for step in steps]
        present = np.arange(len(samples))
    except KeyError:
        present = np.flatnonzero([key in step for step in steps])
        samples = [steps[index][key] for index in present.tolist()]
    values = _matrix(samples)
    values[np.isinf(values)] = np.nan
    return Signal(present, values)


def _matrix(samples: list[Any]) -> Floats:
    if not samples:
        return np.empty((1, 0))
    try:
        if not isinstance(samples[0], list):
            return np.fromiter(samples, float, len(samples))[np.newaxis]
        (width,) = set(map(len, samples))
        flat = np.fromiter(chain.from_iterable(samples), float, width * len(samples))
        return np.ascontiguousarray(flat.reshape(-1, width).T)
    except (TypeError, ValueError):
        return _uneven_matrix(samples)


def _uneven_matrix(samples: list[Any]) -> Floats:
    rows = [sample if isinstance(sample, list | tuple) else [sample] for sample in samples]
    values = np.full((max(1, *map(len, rows)), len(rows)), np.nan)
    for column, row in enumerate(rows):
        values[: len(row), column] = np.array(row, dtype=float)
    return values


def floats(values: Sequence[Any]) -> Floats:
    """NaN for each that is no number. An infinity is stored as text, so text is read too."""
    if set(map(type, values)) <= {float}:
        return np.array(values)
    return np.fromiter(map(_float, values), float, len(values))


def _float(value: Any) -> float:
    try:
        return np.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return np.nan


def lengths(vectors: Floats) -> Floats:
    """The length of each column."""
    return np.asarray(np.sqrt(np.einsum("ij,ij->j", vectors, vectors)))


def segment_starts(path: Floats) -> Floats:
    starts = np.concatenate([path[:, :1], path[:, :-1]], axis=1)
    unreadable = np.isnan(starts).any(axis=0)
    return np.where(unreadable, path, starts) if unreadable.any() else starts


def first_entry(
    starts: Floats, ends: Floats, low: Floats, high: Floats
) -> tuple[int, Floats] | None:
    """The first segment that touches the box, and the point where it does."""
    low, high = low[:, np.newaxis], high[:, np.newaxis]
    overlaps = (np.minimum(starts, ends) <= high) & (np.maximum(starts, ends) >= low)
    near = np.flatnonzero(overlaps.all(axis=0))
    if not near.size:
        return None
    origin = starts[:, near]
    travel = ends[:, near] - origin
    # An axis with no travel already lies within the box's span, or the segment would not be near.
    still = travel == 0
    divisor = np.where(still, 1.0, travel)
    at_low, at_high = (low - origin) / divisor, (high - origin) / divisor
    enters = np.where(still, 0.0, np.minimum(at_low, at_high)).max(axis=0).clip(min=0.0)
    leaves = np.where(still, 1.0, np.maximum(at_low, at_high)).min(axis=0).clip(max=1.0)
    hits = np.flatnonzero(enters <= leaves)
    if not hits.size:
        return None
    first = hits[0]
    return int(near[first]), origin[:, first] + enters[first] * travel[:, first]


def closest_approach(starts: Floats, ends: Floats, point: Floats) -> Floats:
    """The least distance between each segment and the point."""
    travel = ends - starts
    offset = point[:, np.newaxis] - starts
    squared = np.einsum("ij,ij->j", travel, travel)
    along = np.einsum("ij,ij->j", offset, travel) / np.where(squared == 0, 1.0, squared)
    return lengths(offset - along.clip(0.0, 1.0) * travel)
