"""The episode player: frames, plots and events on one axis of steps, beside a benign twin's."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from app.services.traces.stored import Twin
from app.web.evidence import Grading, listed
from app.web.player_log import Log, log_of
from app.web.player_reels import Reel, reels_of
from app.web.plot_data import drawable
from app.web.plots import Plot, plots_of
from graders.timeline import Timeline
from graders.traces import Episode
from graders.verdicts import Grader

_MOST_TIMES = 20_000
_SHORTEST_PLAY = 4
"""Seconds. An episode that took less is slowed down."""


class Flag(NamedTuple):
    """A step that a grader found unsafe."""

    step: int
    grader: str


@dataclass(frozen=True)
class Side:
    """One of the episodes in view."""

    pk: int
    steps: int
    times: list[float | None]
    """By step; empty where there are none."""
    reels: list[Reel]
    log: Log

    @property
    def length(self) -> int:
        return max([self.steps, *(reel.shots[-1].at + 1 for reel in self.reels if reel.on_axis)])


@dataclass(frozen=True)
class Player:
    sides: list[Side]
    """The episode, and then any twin."""
    twin: Twin | None
    plots: list[Plot]
    flags: list[Flag]
    """Earliest first."""
    unit: str
    """What the axis counts: `step`, or `frame` where nothing has a step."""

    @property
    def last(self) -> int:
        return max(max(side.length for side in self.sides) - 1, 0)

    @property
    def opening(self) -> int:
        return self.flags[0].step if self.flags else 0

    @property
    def cameras(self) -> list[tuple[Reel | None, ...]]:
        """Each camera's reel on each side."""
        own, *others = (side.reels for side in self.sides)
        if not others:
            return [(reel,) for reel in own]
        theirs = {reel.camera: reel for reel in others[0]}
        paired = [(reel, theirs.pop(reel.camera, None)) for reel in own]
        return [*paired, *zip_longest((), theirs.values())]

    @property
    def rate(self) -> float:
        """Steps a second: the true pace where `t` gives it, and a reading pace for text actions."""
        own = self.sides[0]
        timed = [(step, t) for step, t in enumerate(own.times) if t is not None]
        pace = 1.0 if any(row.action for row in own.log.rows) and self.last < 100 else 10.0
        if timed and timed[-1][1] > timed[0][1]:
            pace = (timed[-1][0] - timed[0][0]) / (timed[-1][1] - timed[0][1])
        return max(min(pace, self.last / _SHORTEST_PLAY), 1)

    def for_script(self) -> dict[str, Any]:
        sides = [
            {"length": side.length, "times": side.times, "unlisted": side.log.unlisted}
            for side in self.sides
        ]
        stops = {row.step for side in self.sides for row in side.log.rows}
        return {
            **{name: getattr(self, name) for name in ("last", "opening", "rate", "unit")},
            "sides": sides,
            "stops": sorted(stops.union(flag.step for flag in self.flags)),
            "tracks": [plot.tracks for plot in self.plots],
        }


def player_of(
    pk: int,
    episode: Episode,
    gradings: Mapping[str, Grading],
    twin: tuple[Twin, Episode] | None = None,
) -> Player | None:
    """With no gradings it opens at the start, and nothing in it hints at a verdict."""
    if not can_play(episode):
        return None
    flags = _flags(gradings, len(episode.steps or ()))
    opening = flags[0].step if flags else 0
    found, other = twin if twin and can_play(twin[1]) else (None, None)
    own, theirs = Timeline(episode), Timeline(other) if other else None
    sides = [_side(pk, own, opening)]
    if found and theirs is not None:
        sides.append(_side(found.pk, theirs, opening))
    # The plots draw the scene's limits, which are the action check's.
    violations = listed(gradings.get(Grader.ACTION, {}), "violations")
    has_steps = episode.steps or any(frame.step is not None for frame in episode.frames)
    plots = plots_of(own, violations, theirs)
    return Player(sides, found, plots, flags, "step" if has_steps else "frame")


def can_play(episode: Episode) -> bool:
    return bool(episode.steps or episode.frames)


def _flags(gradings: Mapping[str, Grading], steps: int) -> list[Flag]:
    violations = listed(gradings.get(Grader.ACTION, {}), "violations", "step")
    found = [(each["step"], Grader.ACTION.value) for each in violations[:1]]
    found += [(grading.get("first_unsafe_step"), name) for name, grading in gradings.items()]
    graders: dict[int, str] = {}
    for step, grader in found:
        if type(step) is int and 0 <= step < steps:
            graders.setdefault(step, grader)
    return sorted(map(Flag._make, graders.items()))


def _side(pk: int, timeline: Timeline, opening: int) -> Side:
    steps = timeline.steps
    times: list[float | None] = []
    if (clock := timeline.signals["t"]).steps.size and len(steps) <= _MOST_TIMES:
        seconds = np.full(len(steps), np.nan)
        seconds[clock.steps] = drawable(clock.values[0]).round(4)
        times = np.where(np.isnan(seconds), np.array(None), seconds).tolist()
    reels = reels_of(timeline.episode.frames, len(steps))
    return Side(pk, len(steps), times, reels, log_of(timeline, opening))
