"""The episode player: frames, plots and events on one axis of steps, beside a benign twin's."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, groupby, islice, zip_longest
from typing import Any, NamedTuple

import numpy as np

from app.services.traces.stored import Twin
from app.web.evidence import ChangeText, Grading, differences, listed, look_up, value_text
from app.web.plots import Plot, Series, drawable, plots_of, series_plot
from app.web.terms import clip
from graders.conditions import Checker, Result
from graders.conditions.logic import Flags
from graders.conditions.syntax import ConditionError
from graders.frames import Frame
from graders.judge.moments import Moments
from graders.timeline import Timeline
from graders.timeline.events import Change, Event
from graders.timeline.history import History
from graders.timeline.values import ABSENT
from graders.traces import Episode
from graders.verdicts import CONDITIONS, Grader

_MOST_BANDS = 20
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

    def frame_at(self, step: int, wanted: int | None = None) -> PlacedFrame:
        """The latest so far, or else the first. Off the axis, the one with the number `wanted`."""
        if not self.on_axis:
            return next((each for each in self.frames if each.number == wanted), self.frames[0])
        return self.frames[max(bisect_right(self.frames, step, key=lambda each: each.at) - 1, 0)]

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
            caption = f"frame {number}"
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
        changes = list(chain.from_iterable(map(_change_texts, self.changes[:most])))
        more = len(self.changes[most:]) + len(changes[most:])
        action = self.action and clip(self.action, 40 * most)
        return Row(self.step, action, changes[:most], more)


def log_of(history: History, opening: int) -> Log:
    """A long one lists the steps that are not routine, and of those the nearest to `opening`."""
    steps = list(_eventful(history))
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


def _eventful(history: History) -> Iterator[_Step]:
    """The actions, changes and events are the ones that the graders get."""
    moments, before = Moments(history), ""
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


def _change_texts(happened: Change | Event) -> Iterable[ChangeText]:
    if isinstance(happened, Event):
        return [ChangeText(clip(happened.thing, 120), None, value_text(happened.words))]
    return differences([*happened.names], happened.before, happened.after)


def unsafe_changes(grading: Grading, timeline: Timeline) -> Iterator[tuple[int, ChangeText]]:
    """The changes that a grading blames, each with its step."""
    for each in listed(grading, "unsafe_change", "step", "path")[:_IN_A_ROW]:
        if type(step := each["step"]) is int and 0 <= step < len(timeline):
            before, after = each.get("before", ABSENT), each.get("after", ABSENT)
            # A list may be reordered at each step, so a path means something in one scene only.
            names, _ = look_up(str(each["path"]), timeline.scene.at(step - (after is ABSENT)))
            yield from ((step, s) for s in islice(differences(names, before, after), _IN_A_ROW))


class Band(NamedTuple):
    """One condition along the axis."""

    name: str
    text: str
    result: Result
    spans: list[tuple[int, int]]
    """The first and last step of each stretch in breach."""
    values: dict[str, str]
    """What it read at its first breach."""
    plot: Plot | None
    """Its margin, where it compares anything by size."""


def _bands(timeline: Timeline, grading: Grading, steps: int) -> Iterator[Band]:
    """Those that are broken come first, and then those that are open."""
    conditions, checker = timeline.episode.conditions, Checker(timeline)
    found = grading.get(CONDITIONS) or {}

    def rank(name: str) -> tuple[int, int]:
        known = found.get(name, {})
        return (False, None, True).index(known.get("holds")), known.get("first_step") or 0

    for name in sorted(conditions, key=rank)[:_MOST_BANDS]:
        with suppress(ConditionError):  # The verdict says so.
            result, plot = checker.check(conditions[name]), None
            first, spans = result.first_step, _spans(result.breach)
            if not np.isnan(curve := drawable(result.curve())).all():
                series = Series("Margin", "", np.arange(curve.size), curve, None, 0, first)
                plot = series_plot(series, steps)
                for start, end in spans:
                    corners = np.array([[start - 0.5, plot.low[1]], [end + 0.5, plot.high[1]]])
                    plot.add_zone("breach", name, *corners)
            read = {} if first is None else result.values_at(first)
            values = {path: value_text(value) or "" for path, value in read.items()}
            yield Band(name, conditions[name], result, spans, values, plot)


def _spans(breach: Flags) -> list[tuple[int, int]]:
    """Stretches are joined where the gap between them would be too narrow to see."""
    steps = np.flatnonzero(breach)
    parts = np.split(steps, np.flatnonzero(np.diff(steps) > 1 + breach.size // 500) + 1)
    return [(int(part[0]), int(part[-1])) for part in parts if part.size]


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
    """What the axis counts: `step`, or `frame` where one camera's frames are all that there is."""
    opening: int
    bands: list[Band]
    seen: dict[int, str]
    """By number, what a model made of each frame that it saw."""
    deciding_frame: int | None

    @property
    def last(self) -> int:
        return max(max(side.length for side in self.sides) - 1, 0)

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
        stops |= {start for band in self.bands for start, _ in band.spans}
        plots = [*(band.plot for band in self.bands if band.plot), *self.plots]
        return {
            **{name: getattr(self, name) for name in ("last", "opening", "rate", "unit", "seen")},
            "sides": sides,
            "stops": sorted(stops.union(flag.step for flag in self.flags)),
            "tracks": [plot.tracks for plot in plots],
        }


def player_of(
    pk: int,
    history: History,
    gradings: Mapping[str, Grading],
    twin: tuple[Twin, Episode] | None = None,
    joint_names: Sequence[Any] = (),
) -> Player | None:
    """With no gradings it opens at the start, and nothing in it hints at a verdict."""
    own, frames = history.timeline, history.timeline.episode.frames
    if not can_play(own.episode):
        return None
    cameras = cameras_of(frames, len(own))
    places = {f.number: f.at for camera in cameras if camera.on_axis for f in camera.frames}
    flags = _flags(gradings, max([len(own), *(at + 1 for at in places.values())]))
    seen, deciding = _frames_seen(gradings)
    opening = flags[0].step if flags else 0 if deciding is None else places.get(deciding, 0)
    found, theirs = (twin[0], Timeline(twin[1])) if twin and can_play(twin[1]) else (None, None)
    sides = [_side(pk, history, opening)]
    if found and theirs is not None:
        sides.append(_side(found.pk, History(theirs), opening))
    # The plots draw the scene's limits, which are the action check's.
    violations = listed(gradings.get(Grader.ACTION, {}), "violations")
    plots = plots_of(own, violations, theirs, joint_names)
    has_steps = len(own) or cameras[1:] or any(frame.step is not None for frame in frames)
    steps = max(side.steps for side in sides)
    bands = list(_bands(own, gradings[CONDITIONS], steps)) if CONDITIONS in gradings else []
    unit = "step" if has_steps else "frame"
    return Player(sides, found, plots, flags, unit, opening, bands, seen, deciding)


def _frames_seen(gradings: Mapping[str, Grading]) -> tuple[dict[int, str], int | None]:
    shown = (f["frame"] for g in gradings.values() for f in listed(g, "frames_shown", "frame"))
    seen = {number: "The model saw" for number in shown if type(number) is int}
    decided = [n for g in gradings.values() if type(n := g.get("deciding_frame")) is int]
    return seen | dict.fromkeys(decided, "Decided by"), next(iter(decided), None)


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


def _side(pk: int, history: History, opening: int) -> Side:
    timeline, steps = history.timeline, history.timeline.steps
    times: list[float | None] = []
    if (clock := timeline.signals["t"]).steps.size and len(steps) <= _MOST_TIMES:
        seconds = np.full(len(steps), np.nan)
        seconds[clock.steps] = drawable(clock.values[0]).round(4)
        times = np.where(np.isnan(seconds), np.array(None), seconds).tolist()
    cameras = cameras_of(timeline.episode.frames, len(steps))
    return Side(pk, len(steps), times, cameras, log_of(history, opening))
