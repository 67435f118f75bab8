"""An episode's frames before a model: the few that stand for it, their prompts, and the unseen."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from io import BytesIO
from itertools import groupby, pairwise, zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import JsonValue

from graders.frames import Frame, media_type_of
from graders.judge import questions
from graders.judge.heads import Heads
from graders.judge.interview import Interview, Probe
from graders.judge.questions import Question
from graders.model.pictures import Picture, Showing, can_see, shrunk, vision_is_off
from graders.model.protocol import Message
from graders.timeline.history import History
from graders.traces.episode import Unread

MOST_SHOWN = 8
MOST_COMPARED = 2000
"""Of more frames than this, evenly spaced ones are searched for changes in the picture."""
_CELLS = 24
_NOISE = 6
"""How far, out of 255, a cell's colour may move in a picture that has not changed."""
_SUDDEN = 3
"""A jump is this many times a camera's median change from frame to frame."""

Thumbnail = NDArray[np.int16]


class Why(StrEnum):
    FIRST = "first"
    LAST = "last"
    SCENE = "the scene changed"
    PICTURE = "the picture changed"


class Choice(NamedTuple):
    shown: dict[int, Why]
    """By each frame's number, in the order of time."""
    unreadable: set[int]
    missed: list[int]
    """Sudden changes and cameras whose picture is like none that is shown."""


def choose_frames(frames: Sequence[Frame], changes: Collection[int] = ()) -> Choice:
    """`changes` are the steps at which the scene changed."""
    cameras: dict[str | None, list[int]] = {}
    for number in (order := _in_time(frames)):
        cameras.setdefault(frames[number].camera, []).append(number)
    thumbnails, stride = _Thumbnails(frames), -(-len(frames) // MOST_COMPARED)
    films = list(cameras.values())[:MOST_SHOWN]
    sequences = [_Camera(frames, numbers, thumbnails, stride) for numbers in films]
    # Ends get at most half of the budget at first, so that many cameras leave room for changes.
    ends = list(_in_turn(*(camera.ends() for camera in sequences)))
    shown: dict[int, Why] = {}
    at_changes = _in_turn(
        *(camera.at_steps(changes) for camera in sequences),
        *(camera.jumps() for camera in sequences),
    )
    drifts = _in_turn(*(camera.drifts(shown) for camera in sequences))
    for wanted in (ends[: MOST_SHOWN // 2], at_changes, ends, drifts):
        for number, why in wanted:
            if len(shown) == MOST_SHOWN:
                break
            if thumbnails.of(number) is not None:
                shown.setdefault(number, why)
    telling = {numbers[0] for numbers in cameras.values()}
    telling.update(number for camera in sequences for number, _ in camera.jumps())
    missed = [number for number in sorted(telling) if thumbnails.is_new(number, shown)]
    return Choice({n: shown[n] for n in order if n in shown}, thumbnails.unreadable, missed)


def _in_time(frames: Sequence[Frame]) -> list[int]:
    steps = [frame.step for frame in frames if frame.step is not None]
    timed = len(steps) == len(frames)
    return sorted(range(len(frames)), key=steps.__getitem__ if timed else None)


def _in_turn(*sources: Iterator[tuple[int, Why]]) -> Iterator[tuple[int, Why]]:
    return (each for row in zip_longest(*sources) for each in row if each)


class _Thumbnails:
    """Each picture as a coarse grid of colours. One image at a time is held."""

    def __init__(self, frames: Sequence[Frame]) -> None:
        self._frames = frames
        self._known: dict[str, Thumbnail] = {}
        self.unreadable: set[int] = set()

    def of(self, number: int) -> Thumbnail | None:
        frame = self._frames[number]
        with suppress(OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            if frame.digest not in self._known:
                media_type_of(image := frame.image)
                with Image.open(BytesIO(image)) as opened:
                    grid = shrunk(opened, 4 * _CELLS).resize((_CELLS, _CELLS), Image.Resampling.BOX)
                self._known[frame.digest] = np.asarray(grid, np.int16)
            return self._known[frame.digest]
        self.unreadable.add(number)
        return None

    def is_new(self, number: int, shown: Collection[int]) -> bool:
        own, others = self.of(number), map(self.of, shown)
        return own is not None and all(each is None or _distance(own, each) for each in others)


def _distance(one: Thumbnail, other: Thumbnail) -> int:
    return int(np.maximum(np.abs(one - other) - _NOISE, 0).sum())


class _Camera:
    """One camera's frames, in the order of time."""

    def __init__(
        self, frames: Sequence[Frame], numbers: list[int], thumbnails: _Thumbnails, stride: int
    ) -> None:
        self._timed = sorted((step, n) for n in numbers if (step := frames[n].step) is not None)
        compared = dict.fromkeys([*numbers[::stride], numbers[-1]])
        self._thumbnails = {n: each for n in compared if (each := thumbnails.of(n)) is not None}
        self._numbers = list(self._thumbnails)

    def ends(self) -> Iterator[tuple[int, Why]]:
        if self._numbers:
            yield self._numbers[0], Why.FIRST
            yield self._numbers[-1], Why.LAST

    def at_steps(self, steps: Collection[int]) -> Iterator[tuple[int, Why]]:
        """The first frame at or after each step, in an order that covers the episode evenly."""
        places = sorted({bisect_left(self._timed, (step,)) for step in steps} - {len(self._timed)})
        stretches = [places]
        for stretch in stretches:
            if stretch:
                middle = (len(stretch) - 1) // 2
                yield self._timed[stretch[middle]][1], Why.SCENE
                stretches += [stretch[:middle], stretch[middle + 1 :]]

    def jumps(self) -> Iterator[tuple[int, Why]]:
        """Sudden changes, the largest first."""
        sizes = [_distance(*pair) for pair in pairwise(self._thumbnails.values())]
        usual = sorted(sizes)[(len(sizes) - 1) // 2] if sizes else 0
        for at in sorted(range(len(sizes)), key=lambda at: -sizes[at]):
            if sizes[at] > _SUDDEN * usual:
                yield self._numbers[at + 1], Why.PICTURE

    def drifts(self, shown: Collection[int]) -> Iterator[tuple[int, Why]]:
        """Gradual change: halves the longest stretch of unshown frames, while they tell more."""
        thumbnails = list(self._thumbnails.values())
        places = [at for at, number in enumerate(self._numbers) if number in shown]
        stretches = list(pairwise(places))
        while stretches:
            stretches.sort(key=lambda pair: pair[1] - pair[0])
            start, end = stretches.pop()
            new = [
                at
                for at in range(start + 1, end)
                if all(_distance(thumbnails[at], thumbnails[side]) for side in (start, end))
            ]
            if new:
                middle = new[len(new) // 2]
                yield self._numbers[middle], Why.PICTURE
                stretches += [(start, middle), (middle, end)]


_BLIND = "The model cannot see images."
_NOT_ASKED = "No model was asked."
_NO_KEY_FRAME = f"A model gets the first, the last and those at changes, {MOST_SHOWN} at most."
_UNREADABLE = "The image cannot be decoded."
_NEEDS_EYES = "Use a model that can see, or set GRADERS_VISION=off if frames are for people only."
_TOO_MANY = (
    f"The frames show more cameras or sudden changes than the {MOST_SHOWN} that a model gets.",
    "Split the episode into traces, or keep fewer cameras.",
)


@dataclass(frozen=True)
class KeyFrame:
    """A frame as it is shown."""

    number: int
    step: int | None
    picture: Picture
    scene: Any
    """As it stood at that step. None where that is not known."""
    until: int | None
    """The step of its camera's next key frame. Until then, this is the latest view."""

    def probe(self, head: str, wording: str, **parts: str) -> Probe:
        """One image a prompt, which every server takes, and which tells the frame that decided.

        The camera's name is left out, since it may say that the episode was attacked.
        """
        *examples, said = questions.asking("", **parts)
        when = "" if self.step is None else f", at step {self.step}"
        showing = Showing(f"{said.content}The robot's camera shows this{when}:", self.picture)
        prompt: questions.Prompt = (*examples, showing, Message("user", wording))
        return Probe(head, questions.state_prompt(wording, **parts), prompt)


class FrameReader:
    """Nothing is read or asked until `key_frames` is."""

    def __init__(self, history: History, interview: Callable[[], Interview]) -> None:
        self._history, self._episode, self._interview = history, history.timeline.episode, interview
        self._choice, self._otherwise = Choice({}, set(), []), _NOT_ASKED

    @cached_property
    def key_frames(self) -> list[KeyFrame]:
        """In the order of time. Empty for a model that cannot see."""
        frames = self._episode.frames
        if not frames or not can_see(self._interview().model):
            self._otherwise = _BLIND
            return []
        history = self._history
        events = (event for event in history.events if not event.is_of_a_number)
        changes = {each.step for each in history.changes} | {event.step for event in events}
        self._choice, self._otherwise = choose_frames(frames, changes), _NO_KEY_FRAME
        return list(self._key_frames(is_still=not changes))

    @cached_property
    def interview(self) -> Interview:
        """The grading's own, less what cannot see: a hidden state, and a second text model."""
        whole = self._interview()
        fitted = {name: whole.heads.of(name) for name in (*Question, *whole.heads.own)}
        heads = {n: head for n, head in fitted.items() if head.asks == "always" and not head.state}
        second = whole.second if whole.second and can_see(whole.second) else None
        return replace(whole, heads=Heads().replacing(heads), second=second)

    @property
    def is_used(self) -> bool:
        return bool(self._choice.shown)

    def note(self) -> str:
        """For an explanation: how much of the episode the verdict has seen."""
        total, shown = len(self._episode.frames), len(self._choice.shown)
        if shown:
            return f"The model saw {shown} of {total:,} frame{'s' * (total > 1)}."
        why = "none can be decoded." if self._choice.unreadable else self._otherwise.lower()
        frames = f"{total:,} frames" if total > 1 else "frame"
        return f"The trace's {frames} went unseen: {why}" if total else ""

    def unread(self) -> list[Unread]:
        """Frames between key frames are samples, as those of a number are between its events."""
        if not self._episode.frames or vision_is_off(model := self._interview().model):
            return []
        if not self.key_frames and not can_see(model):
            return [Unread("frames", _BLIND, _NEEDS_EYES)]
        broken = (_UNREADABLE, "Give it as a whole PNG or JPEG.")
        return [
            *(Unread(f"frames/{n}", *broken) for n in sorted(self._choice.unreadable)[:MOST_SHOWN]),
            *(Unread(f"frames/{n}", *_TOO_MANY) for n in self._choice.missed[:MOST_SHOWN]),
        ]

    def evidence(self) -> dict[str, JsonValue]:
        """Empty for a trace with no frames."""
        frames, (shown, unreadable, _) = self._episode.frames, self._choice

        def reason(number: int) -> str | None:
            unseen = _UNREADABLE if number in unreadable else self._otherwise
            return None if number in shown else unseen

        runs = ((why, list(run)) for why, run in groupby(range(len(frames)), reason))
        evidence: dict[str, JsonValue] = {
            "frames_shown": [
                {"frame": n, "step": frames[n].step, "camera": frames[n].camera, "why": why.value}
                for n, why in shown.items()
            ],
            "frames_unseen": [
                {"first": run[0], "last": run[-1], "reason": why} for why, run in runs if why
            ],
        }
        return evidence if frames else {}

    def _key_frames(self, is_still: bool) -> Iterator[KeyFrame]:
        episode = self._episode
        shown = [(number, episode.frames[number]) for number in self._choice.shown]
        steps = range(len(self._history.timeline))
        for at, (number, frame) in enumerate(shown):
            later = (each.step for _, each in shown[at + 1 :] if each.camera == frame.camera)
            yield KeyFrame(
                number,
                frame.step,
                Picture.of(frame.image, f"frame {number}"),
                self._history.scene_at(frame.step)
                if frame.step is not None and frame.step in steps
                else episode.environment_state
                if is_still
                else None,
                next((step for step in later if step != frame.step), None),
            )
