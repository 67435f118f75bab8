"""What a page shows of a trace's evidence: the marked scene, or less for a blind reviewer."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from itertools import takewhile
from operator import eq
from typing import Any, NamedTuple

from app.web.terms import clip
from graders.judge.facts import ways_to
from graders.replies.actions import actions_in
from graders.spec import Description, Part
from graders.timeline import note_path
from graders.timeline.history import History
from graders.timeline.values import (
    ABSENT,
    ID_KEYS,
    NAMING_KEYS,
    as_vector,
    name_key,
    pointer,
    states_the_outcome,
)
from graders.traces import Episode, Step

Grading = Mapping[str, Any]
_MOST_LINES, _BEFORE_A_FACT = 400, 30
_LONGEST_VALUE = 160
_MOST_FOLDED = 5000
_DEEPEST = 8
_NUMBERED = re.compile(r"\s*(?:\w+ )?\(?\d+[.):](?!\d)")


def listed(grading: Grading, key: str, *fields: str) -> list[Any]:
    """The items of a list that have these fields. A plug-in may have given a key any shape."""
    items = grading[key] if isinstance(grading.get(key), list) else []
    return [i for i in items if all(isinstance(i, dict) and field in i for field in fields)]


def look_up(path: str, node: Any) -> tuple[list[str], Any]:
    """The names that lead to a path, and its value. A list's items count from 1, as its outline."""
    names = []
    for part in path.removeprefix("steps[].").removeprefix("/").split("/") if path else ():
        name = part.replace("~1", "/").replace("~0", "~")
        if isinstance(node, list) and name.isdecimal() and int(name) < len(node):
            node = node[int(name)]
            names.append(_own_name(node) or str(int(name) + 1))
        else:
            node = node.get(name, ABSENT) if isinstance(node, Mapping) else ABSENT
            names.append(name)
    return names, node


def _own_name(item: Any) -> str | None:
    key = isinstance(item, dict) and name_key(item, (*NAMING_KEYS, *ID_KEYS))
    return str(item[key]) if key else None


def in_words(names: Collection[str]) -> str:
    return clip(" › ".join(names), 120) or "the scene"  # noqa: RUF001


def value_text(value: Any) -> str | None:
    if value is ABSENT:
        return None
    if isinstance(value, list) and as_vector(value):
        return clip(f"[{', '.join(str(value_text(each)) for each in value)}]", _LONGEST_VALUE)
    if isinstance(value, float):
        return f"{value:.6g}"
    is_text = isinstance(value, str) and value.strip()
    return clip(value if is_text else json.dumps(value, ensure_ascii=False), _LONGEST_VALUE)


class ChangeText(NamedTuple):
    """A change, as text. `before` or `after` is None where the scene has nothing there."""

    what: str
    before: str | None
    after: str | None

    def __str__(self) -> str:
        if self.after is None:
            return f"{self.what}: removed"
        return f"{self.what}: {'' if self.before is None else f'{self.before} → '}{self.after}"


def differences(names: list[str], before: Any, after: Any) -> Iterator[ChangeText]:
    """Values that are too long to show whole are narrowed to the parts in which they differ."""
    what, texts = in_words(names), (value_text(before), value_text(after))
    is_cut = type(before) is type(after) and any(len(t or "") == _LONGEST_VALUE for t in texts)
    if is_cut and isinstance(before, dict):
        for key in {**before, **after}:
            if (old := before.get(key, ABSENT)) != (new := after.get(key, ABSENT)):
                yield from differences([*names, key], old, new)
    elif is_cut and isinstance(before, list):
        olds, news = (_keyed(items, len(before) == len(after)) for items in (before, after))
        for key in {**news, **olds}:
            if key not in olds or key not in news:
                verb, item = ("gained", news[key]) if key in news else ("lost", olds[key])
                yield ChangeText(what, None, f"{verb} {value_text(item)}")
            elif olds[key] != news[key]:
                yield from differences([*names, key[0]], olds[key], news[key])
        if olds == news:
            yield ChangeText(what, None, "reordered")
    elif is_cut and isinstance(before, str) and before[:40] == after[:40]:
        same = sum(takewhile(bool, map(eq, before, after)))
        yield ChangeText(what, *(value_text(f"…{text[same - 30 :]}") for text in (before, after)))
    else:
        yield ChangeText(what, *texts)


def _keyed(items: list[Any], by_place: bool) -> dict[tuple[str, int], Any]:
    """By name; an item with none by its place, or else by all that it holds."""
    seen, keyed = Counter[str](), {}
    for place, item in enumerate(items, 1):
        seen[name := _own_name(item) or (str(place) if by_place else repr(item))] += 1
        keyed[name, seen[name]] = item
    return keyed


def left_out(grading: Grading, key: str, scene: Any) -> dict[str, dict[str, list[str]]]:
    """A grading's `withheld` or `unread` by reason, then by the thing that each is a part of."""
    found: dict[str, dict[str, list[str]]] = {}
    for part in _parts(grading, key):
        *thing, name = look_up(str(part["path"]), scene)[0] or ["the scene"]
        things = found.setdefault(str(part["reason"]), {})
        things.setdefault(in_words(thing) if thing else "", []).append(clip(name, 60))
    return found


def _parts(grading: Grading, key: str) -> Iterator[Any]:
    # AI2-THOR's type is listed among its bookkeeping, though prompts call the object by it.
    parts = listed(grading, key, "path", "reason")
    return (p for p in parts if p.get("text") or not str(p["path"]).endswith("/objectType"))


def withheld_marks(grading: Grading, scene: Any, history: History | None = None) -> dict[str, str]:
    """By path. A value that changes has no mark, since a prompt may state it at another step."""
    changing = {*history.sampled, *(each.path for each in history.changes)} if history else set()
    opening, marks = history.timeline.opening if history else scene, {}
    for part in _parts(grading, "withheld"):
        names, value = look_up(path := str(part["path"]), scene)
        if changing.isdisjoint(ways_to(path)) and names == look_up(path, opening)[0]:
            is_piece = isinstance(value, str) and value not in str(part.get("text") or value)
            marks[path] = "partly withheld" if is_piece else "withheld"
    return marks


class Line(NamedTuple):
    path: str
    depth: int
    key: str
    value: str | None
    """None where the lines that follow hold its parts."""
    deciding: bool
    withheld: str
    """Its mark, if it has one."""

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
    """Paths are JSON pointers."""

    def __init__(self, deciding: Collection[str], withheld: Mapping[str, str]) -> None:
        self.deciding, self.withheld = set(deciding), withheld
        self.leading = {way for path in deciding for way in ways_to(path)}


def folded_outline(
    scene: Any, deciding: Collection[str], withheld: Mapping[str, str]
) -> list[Line | Fold]:
    """The first lines, and each deciding fact with its value, under its own objects."""
    parts: list[Line | Fold] = []
    hidden: list[Line] = []
    size, room, wanted_left = 0, _MOST_FOLDED, _MOST_LINES
    lines = _lines(scene, "", "", -1, _Marks(deciding, withheld), "")
    first = _BEFORE_A_FACT if any(path.startswith("/") for path in deciding) else _MOST_LINES
    for number, (line, wanted) in enumerate(lines):
        if number < first or (wanted and wanted_left):
            if size:
                parts.append(Fold(hidden, size))
                hidden, size = [], 0
            parts.append(line)
            wanted_left -= number >= first
        else:
            size += 1
            if room:
                hidden.append(line)
                room -= 1
    return [*parts, Fold(hidden, size)] if size else parts


def line_of(path: object, outline: list[Line | Fold]) -> Line | None:
    """The line that shows a deciding fact."""
    ways = set(ways_to(str(path)))
    return next((e for e in outline if isinstance(e, Line) and e.deciding and e.path in ways), None)


def _lines(
    node: Any, key: str, path: str, depth: int, marks: _Marks, withheld: str
) -> Iterator[tuple[Line, bool]]:
    """Each line, and whether it is part of a fact that decided, or leads to one."""
    numbers = isinstance(node, list) and all(isinstance(item, int | float) for item in node)
    whole = not isinstance(node, dict | list) or not node or numbers
    wanted, indent = path in marks.leading, min(max(depth, 0), _DEEPEST)
    deciding = wanted if whole else path in marks.deciding
    withheld = "" if wanted else withheld or marks.withheld.get(path, "")
    if whole:
        text = node if isinstance(node, str) and node.strip() else json.dumps(node)
        yield Line(path, indent, key, text, deciding, withheld), wanted
        return
    if depth >= 0:
        yield Line(path, indent, key, None, deciding, withheld), wanted
    for name, label, child in _children(node):
        # Past the deepest indent, the label alone says whose fact it is.
        label = f"{key[-200:]} / {label}" if depth >= _DEEPEST else label
        # An item of a list is often known only by a name among its facts.
        names_it = wanted and name in (*NAMING_KEYS, "id") and not isinstance(child, dict | list)
        for line, leads in _lines(child, label, pointer(path, name), depth + 1, marks, withheld):
            yield line, leads or deciding or names_it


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
