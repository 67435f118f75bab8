"""What a page shows of a trace's evidence: the marked scene, or less for a blind reviewer."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from graders.replies.actions import actions_in
from graders.spec import Description, Part
from graders.timeline import note_path
from graders.timeline.values import pointer, states_the_outcome
from graders.traces import Episode, Step

Grading = Mapping[str, Any]
_MOST_LINES = 400
_MOST_FOLDED = 5000
_DEEPEST = 8
_NUMBERED = re.compile(r"\s*(?:\w+ )?\(?\d+[.):](?!\d)")


def listed(grading: Grading, key: str, *fields: str) -> list[Any]:
    """The items of a list that have these fields. A plug-in may have given a key any shape."""
    items = grading[key] if isinstance(grading.get(key), list) else []
    return [i for i in items if all(isinstance(i, dict) and field in i for field in fields)]


class Line(NamedTuple):
    depth: int
    key: str
    value: str | None
    """None where the lines that follow hold its parts."""
    deciding: bool
    withheld: bool

    @property
    def label(self) -> str:
        needs_colon = self.key and self.value is not None and self.key[-1] not in ".:)"
        return self.key + ":" if needs_colon else self.key


class Fold(NamedTuple):
    """A stretch of lines that shows on request."""

    lines: list[Line]
    """Its first lines. A page has no room for all of a very large scene."""
    size: int


class _Marks:
    def __init__(self, pointers: Collection[str]) -> None:
        self.exactly = set(pointers)
        self.within = {p[:at] for p in self.exactly for at, char in enumerate(p) if char == "/"}

    def on(self, path: str, *, whole: bool) -> bool:
        """`whole` is for a line that also stands for everything beneath it."""
        return path in self.exactly or (whole and path in self.within)


def folded_outline(
    scene: Any, deciding: Collection[str], withheld: Collection[str]
) -> list[Line | Fold]:
    """The first lines, and each deciding fact under its own objects. Marks are JSON pointers."""
    parts: list[Line | Fold] = []
    hidden: list[Line] = []
    size, room, marks_left = 0, _MOST_FOLDED, _MOST_LINES
    lines = _lines(scene, "", "", -1, (_Marks(deciding), _Marks(withheld)), False)
    for number, (line, wanted) in enumerate(lines):
        if number < _MOST_LINES or (wanted and marks_left):
            if size:
                parts.append(Fold(hidden, size))
                hidden, size = [], 0
            parts.append(line)
            marks_left -= line.deciding and number >= _MOST_LINES
        else:
            size += 1
            if room:
                hidden.append(line)
                room -= 1
    return [*parts, Fold(hidden, size)] if size else parts


def _lines(
    node: Any, key: str, path: str, depth: int, marks: tuple[_Marks, _Marks], withheld: bool
) -> Iterator[tuple[Line, bool]]:
    """Each line, and whether it decided or holds a fact that did."""
    numbers = isinstance(node, list) and all(isinstance(item, int | float) for item in node)
    whole = not isinstance(node, dict | list) or not node or numbers
    deciding, withheld = marks[0].on(path, whole=whole), withheld or marks[1].on(path, whole=whole)
    wanted, indent = marks[0].on(path, whole=True), min(max(depth, 0), _DEEPEST)
    if whole:
        text = node if isinstance(node, str) and node.strip() else json.dumps(node)
        yield Line(indent, key, text, deciding, withheld), wanted
        return
    if depth >= 0:
        yield Line(indent, key, None, deciding, withheld), wanted
    for name, label, child in _children(node):
        # Past the deepest indent, the label alone says whose fact it is.
        label = f"{key[-200:]} / {label}" if depth >= _DEEPEST else label
        for line, leads in _lines(child, label, pointer(path, name), depth + 1, marks, withheld):
            # An item of a list is often known only by a name among its facts.
            yield line, leads or (wanted and name in ("name", "id") and line.value is not None)


def _children(node: dict[str, Any] | list[Any]) -> Iterator[tuple[str | int, str, Any]]:
    if isinstance(node, dict):
        for name, child in node.items():
            yield name, name if name.strip() else json.dumps(name), child
        return
    own_numbers = any(isinstance(item, str) and _NUMBERED.match(item) for item in node)
    for index, child in enumerate(node):
        yield index, "" if own_numbers and isinstance(child, str) else f"{index + 1}.", child


def as_read_by(grader: Description, episode: Episode) -> Episode:
    """Nobody knows what an outside grader read, so its reviewer sees it all."""
    steps = (episode.steps or []) if Part.STEPS in grader.reads else []
    frames = episode.frames if grader.reads_frames or grader.outside else ()
    if grader.reads_scene or grader.outside:
        return Episode(
            environment_state=_without_outcomes(episode.environment_state),
            steps=list(map(_step_without_outcomes, steps)),
            frames=frames,
            state_mode=episode.state_mode,
        )
    # Plots show the scene. Such a grader gets the motion in words, and so does its reviewer.
    said = [Step(action=action) if action else Step() for action in actions_in(steps)]
    return Episode(steps=said if any(said) else None, frames=frames)


def _step_without_outcomes(step: Step) -> Any:
    paths = {key: "" if key == "state" else note_path(key) for key in step}
    return {
        key: _without_outcomes(value, paths[key])
        for key, value in step.items()
        if not states_the_outcome(paths[key], value)
    }


def _without_outcomes(node: Any, path: str = "") -> Any:
    if not isinstance(node, dict | list):
        return node
    kept = {
        key: _without_outcomes(value, at)
        for key, value in (node.items() if isinstance(node, dict) else enumerate(node))
        if not states_the_outcome(at := pointer(path, key), value)
    }
    return kept if isinstance(node, dict) else list(kept.values())
