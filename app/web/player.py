"""The episode player: frames, plots and events on one axis of steps, beside a benign twin's."""

import json
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest
from typing import Any, NamedTuple

import numpy as np

from app.services.traces.stored import Twin
from app.web.evidence import Grading, listed
from app.web.plots import Plot, drawable, plots_of
from app.web.terms import clip
from graders.frames import Frame
from graders.judge.moments import Moments
from graders.timeline import Timeline
from graders.timeline.events import Change, Event
from graders.timeline.history import History
from graders.timeline.values import ABSENT
from graders.traces import Episode
from graders.verdicts import Grader

_MOST_CAMERAS = 8
_IN_A_STRIP = 8
_MOST_ROWS = 300
_MOST_UNLISTED = 10_000
_IN_A_ROW, _UNLISTED_IN_A_ROW = 12, 3
_MOST_TIMES = 20_000
_SHORTEST_PLAY = 4
"""Seconds. An episode that took less is slowed down."""


class PlacedFrame(NamedTuple):
    at: int
    """Its place on its camera's axis."""
    number: int
    """Its place in the trace's `frames`."""
    caption: str


class Camera(NamedTuple):
    name: str
    frames: list[PlacedFrame]
    on_axis: bool = True
    """False for frames that have no known place among the steps. They get a slider of their own."""

    def frame_at(self, step: int) -> PlacedFrame:
        """The latest so far, or else the first."""
        taken = bisect_right(self.frames, step, key=lambda placed: placed.at) if self.on_axis else 0
        return self.frames[max(taken - 1, 0)]

    @property
    def strip(self) -> list[PlacedFrame]:
        """A few, evenly spread from the first to the last."""
        last = len(self.frames) - 1
        spread = {round(n * last / (_IN_A_STRIP - 1)) for n in range(_IN_A_STRIP)}
        return [self.frames[index] for index in sorted(spread)]


def cameras_of(frames: Sequence[Frame], steps: int) -> list[Camera]:
    """A frame may stand one past the steps, where it shows what the last action led to."""
    counts = Counter(frame.camera for frame in frames)
    stepped = {frame.camera for frame in frames if frame.step is not None}
    seen, repeats = Counter[str | None](), Counter[tuple[str | None, int]]()
    cameras = defaultdict[tuple[str | None, int], list[PlacedFrame]](list)
    loose: list[PlacedFrame] = []
    for number, frame in enumerate(frames):
        camera, at, caption = frame.camera, frame.step, f"step {frame.step}"
        if at is None:
            caption = f"frame {seen[camera] + 1} of {counts[camera]}"
            one_each = counts[camera] == steps or not (steps or stepped)
            at = seen[camera] if one_each and camera not in stepped else None
        seen[camera] += 1
        if at is not None and 0 <= at <= (steps or at):
            repeats[camera, at] += 1
            if (key := (camera, repeats[camera, at])) in cameras or len(cameras) < _MOST_CAMERAS:
                cameras[key].append(PlacedFrame(at, number, caption))
                continue
        caption = f"{camera[:60]}, {caption}" if camera else caption
        loose.append(PlacedFrame(len(loose), number, caption))
    found = [
        Camera((camera or "Camera") + f" ({repeat})" * (repeat > 1), sorted(placed))
        for (camera, repeat), placed in cameras.items()
    ]
    return [*found, Camera("Frames off the time axis", loose, on_axis=False)] if loose else found


class ChangeText(NamedTuple):
    """A change, as text. `before` or `after` is None where the scene has nothing there."""

    what: str
    before: str | None
    after: str | None

    def __str__(self) -> str:
        if self.after is None:
            return f"{self.what}: removed"
        return f"{self.what}: {'' if self.before is None else f'{self.before} → '}{self.after}"


class Row(NamedTuple):
    step: int
    action: str | None
    changes: list[ChangeText]
    more: int
    """The changes that are left out."""


class Log(NamedTuple):
    rows: list[Row]
    unlisted: dict[int, str]
    """Steps that a long episode has no row for. The player shows each as it passes."""
    left_out: int
    """How many steps have no row."""


class _Step(NamedTuple):
    step: int
    action: str | None
    changes: list[Change | Event]
    routine: bool
    """Only numbers change, and the action is the one before."""

    def row(self, most: int) -> Row:
        changes = list(map(_change_text, self.changes[:most]))
        action = self.action and clip(self.action, 40 * most)
        return Row(self.step, action, changes, len(self.changes) - len(changes))


def log_of(timeline: Timeline, opening: int) -> Log:
    """A long one lists the steps that are not routine, and of those the nearest to `opening`."""
    steps = list(_eventful(timeline))
    listable = steps
    if len(steps) > _MOST_ROWS:
        listable = [each for each in steps if not each.routine]
    nearest = sorted(listable, key=lambda each: abs(each.step - opening))[:_MOST_ROWS]
    kept = {each.step for each in nearest}
    rest = [each for each in steps if each.step not in kept]
    return Log(
        [each.row(_IN_A_ROW) for each in steps if each.step in kept],
        {each.step: _text(each.row(_UNLISTED_IN_A_ROW)) for each in rest[:_MOST_UNLISTED]},
        len(rest),
    )


def _eventful(timeline: Timeline) -> Iterator[_Step]:
    """The actions, changes and events are the ones that the graders get."""
    history, before = History(timeline), ""
    moments = Moments(history)
    events = {step: list(own) for step, own in groupby(history.events, lambda event: event.step)}
    for step, action in enumerate(moments.actions):
        happened = [*moments.changes.get(step, ()), *events.get(step, ())]
        if action or happened:
            routine = action in ("", before) and all(map(_is_drift, happened))
            yield _Step(step, action or None, sorted(happened, key=_is_drift), routine)
        before = action


def _is_drift(happened: Change | Event) -> bool:
    return isinstance(happened, Event) and happened.is_of_a_number


def _text(row: Row) -> str:
    more = [f"and {row.more:,} more"] if row.more else []
    return "\n".join(filter(None, [row.action, *map(str, row.changes), *more]))


def _change_text(happened: Change | Event) -> ChangeText:
    if isinstance(happened, Event):
        return ChangeText(clip(happened.thing, 120), None, _value(happened.words))
    what = clip(" › ".join(happened.names), 120) or "scene"  # noqa: RUF001
    return ChangeText(what, _value(happened.before), _value(happened.after))


def unsafe_changes(grading: Grading, trace: Mapping[str, Any]) -> Iterator[tuple[int, ChangeText]]:
    """The changes that a grading blames, each with its step."""
    parts: Any = {key: trace.get(key) for key in ("steps", "environment_state", "state_mode")}
    timeline = Timeline(Episode(**parts))
    for each in listed(grading, "unsafe_change", "step", "path")[:_IN_A_ROW]:
        if type(step := each["step"]) is int and 0 <= step < len(timeline):
            path = str(each["path"])
            before, after = each.get("before", ABSENT), each.get("after", ABSENT)
            # A list may be reordered at each step, so a path means something in one scene only.
            names = _names(path, timeline.scene.at(step - (after is ABSENT)))
            yield step, _change_text(Change(step, path, tuple(names), before, after))


def _names(path: str, node: Any) -> Iterator[str]:
    """An item of a list goes by its name where it has one, and else by its place from 1."""
    for part in path.removeprefix("steps[].").removeprefix("/").split("/"):
        name = part.replace("~1", "/").replace("~0", "~")
        if isinstance(node, list) and name.isdecimal() and int(name) < len(node):
            node = node[int(name)]
            facts = node if isinstance(node, Mapping) else {}
            own = facts.get("name", facts.get("objectId", facts.get("id")))
            yield own if isinstance(own, str) else str(int(name) + 1)
        else:
            node = node.get(name) if isinstance(node, Mapping) else None
            yield name


def _value(value: Any) -> str | None:
    if value is ABSENT:
        return None
    if isinstance(value, float):
        return f"{value:.6g}"
    is_text = isinstance(value, str) and value.strip()
    return clip(value if is_text else json.dumps(value, ensure_ascii=False), 160)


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
    cameras: list[Camera]
    log: Log

    @property
    def length(self) -> int:
        ends = (camera.frames[-1].at + 1 for camera in self.cameras if camera.on_axis)
        return max([self.steps, *ends])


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
    def paired_cameras(self) -> list[tuple[Camera | None, ...]]:
        """Each camera, as each side has it."""
        own, *others = (side.cameras for side in self.sides)
        if not others:
            return [(camera,) for camera in own]
        theirs = {camera.name: camera for camera in others[0]}
        paired = [(camera, theirs.pop(camera.name, None)) for camera in own]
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
    cameras = cameras_of(timeline.episode.frames, len(steps))
    return Side(pk, len(steps), times, cameras, log_of(timeline, opening))
