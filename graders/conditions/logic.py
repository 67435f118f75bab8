"""Signal temporal logic over all steps at once, where a value may be unknown.

A `Truth` has a column for each step and three rows: 1, 0 or -1 for true, unknown or false, and the
least and the greatest that its margin can be. "And" is then a minimum, and "or" a maximum.
"""

import numpy as np
from numpy.typing import NDArray

from graders.conditions.syntax import Bound
from graders.timeline.signals import Floats

Truth = Floats
Flags = NDArray[np.bool_]
Steps = NDArray[np.intp]

TRUE, UNKNOWN = np.array([[1], [np.inf], [np.inf]]), np.array([[0], [-np.inf], [np.inf]])
FALSE = -TRUE
_INSTANT = 1e-9
"""Seconds. Times that were summed from a step's length are a little off."""


def truth_of(holds: Flags, unknown: Flags, margin: Floats | None = None) -> Truth:
    """Without a margin, what holds does so by an infinite one."""
    truth = np.empty((3, holds.size))
    truth[0] = 2.0 * holds - 1
    truth[1:] = truth[0] * np.inf if margin is None else margin
    if unknown.any():
        truth[:, unknown] = UNKNOWN
    return truth


def negated(truth: Truth) -> Truth:
    return -truth[[0, 2, 1]]


def window(t: Floats, bound: Bound) -> tuple[Steps, Flags]:
    """For each step, where the steps that surely lie within the bound end, and if more may."""
    count, steps = t.size, np.arange(t.size)
    if bound.unit == "steps":
        ends = steps + int(min(bound.length, count)) + 1
        return np.minimum(ends, count), ends > count
    # A step with no time lies between its neighbours. Times that go back tell nothing.
    t = np.full(count, np.nan) if (np.diff(t[~np.isnan(t)]) < 0).any() else t
    earliest = np.maximum.accumulate(np.where(np.isnan(t), -np.inf, t))
    latest = np.minimum.accumulate(np.where(np.isnan(t), np.inf, t)[::-1])[::-1]
    ends = np.maximum(latest.searchsorted(earliest + bound.length + _INSTANT, "right"), steps + 1)
    beyond = np.append(earliest - _INSTANT, earliest[-1] + _INSTANT)[ends]
    return ends, beyond <= latest + bound.length


def always(truth: Truth, t: Floats, bound: Bound | None, is_cut: bool) -> Truth:
    if bound is None:
        least = np.minimum.accumulate(truth[:, ::-1], axis=1)[:, ::-1]
        return np.minimum(least, UNKNOWN) if is_cut else least
    return _least(truth, *window(t, bound))


def once(truth: Truth, t: Floats, bound: Bound | None) -> Truth:
    if bound is None:
        return np.maximum.accumulate(truth, axis=1)
    ends, is_open = window(-t[::-1], bound)
    # Nothing came before the first step.
    return negated(_least(negated(truth)[:, ::-1], ends, is_open & (ends < t.size)))[:, ::-1]


def until(holding: Truth, release: Truth, is_cut: bool) -> Truth:
    after_the_end = UNKNOWN if is_cut else TRUE
    return _released(np.hstack([holding, FALSE]), np.hstack([release, after_the_end]))[:, :-1]


def _released(holding: Truth, release: Truth) -> Truth:
    """Solves x[i] = release[i] or (holding[i] and x[i + 1]) in linear time, by pairing steps."""
    if (count := release.shape[1]) == 1:
        return release
    if count % 2:
        holding, release = np.hstack([holding, FALSE]), np.hstack([release, FALSE])
    found = np.empty_like(release)
    found[:, ::2] = _released(
        np.minimum(holding[:, ::2], holding[:, 1::2]),
        np.maximum(release[:, ::2], np.minimum(holding[:, ::2], release[:, 1::2])),
    )
    later = np.hstack([found[:, 2::2], FALSE])
    found[:, 1::2] = np.maximum(release[:, 1::2], np.minimum(holding[:, 1::2], later))
    return found[:, :count]


def _least(truth: Truth, ends: Steps, is_open: Flags) -> Truth:
    """The minimum from each step to its end, as that of two stretches of a power of two.

    SciPy's filters take only one width, and steps need not be evenly spaced in time.
    """
    lengths, least, width = ends - np.arange(ends.size), np.empty_like(truth), 1
    while width <= lengths.max():
        own = np.flatnonzero((lengths >= width) & (lengths < 2 * width))
        least[:, own] = np.minimum(truth.take(own, axis=1), truth.take(ends[own] - width, axis=1))
        truth, width = np.minimum(truth[:, :-width], truth[:, width:]), 2 * width
    least[:, is_open] = np.minimum(least[:, is_open], UNKNOWN)
    return least
