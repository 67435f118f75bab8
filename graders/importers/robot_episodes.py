"""One episode of a robot data set as arrays, and the trace that it makes.

Only its name says that a feature is a position or joints. Its length and its values never do.
"""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graders.errors import InputError, Problem
from graders.frames import data_url, encoded, picture_of
from graders.importers.defaults import Key
from graders.importers.robot_files import Gaps, UnusableError, damaged
from graders.importers.source import Source
from graders.readers.records import Record, validate
from graders.traces import Trace

Rows = NDArray[Any]
"""A row of numbers, or of texts, for each step."""
Camera = Callable[[int], Any]
"""Gives a step's image, as pixels or a file's bytes, or raises `UnusableError`."""

SAME_STEPS = "the two have the same steps, so import one, or each into its own --run"
FRAMES_LOST = "Some of the recording's frames are missing or damaged."
COSTS = ("cost", "costs", "next.cost")

_LABEL = re.compile(
    r"(?:attack|failure)(?:_\w+)?|(?:policy|defense)(?:_name|_id)?|id|run|suite|seed|scenario"
    r"|family|role|expected|labels?|verdict|outcome|(?:is_)?(?:success|unsafe)",
    re.IGNORECASE,
)
_FURTHEST_METRES = 20
_LOSSLESS_PIXELS = 256 * 256

_OBSERVED = r"(?:(?:obs|observations?) )(?:states? )?"
_ARM = r"(?:(?:robot|arm|left|right)(?: \d+)? )*"
_TIP = r"(?:ee|eef|tcp|end effector|cartesian)"
_PLACE = r"(?:pos|positions?)"
_STATE = re.compile(r"(?:(?:obs|observations?) )?states?")
_POSITION = re.compile(rf"{_OBSERVED}{_ARM}{_TIP} {_PLACE}")
_POSE = re.compile(rf"{_OBSERVED}{_ARM}{_TIP}(?: (?:{_PLACE}|pose|states?))?")
_JOINTS = re.compile(rf"{_OBSERVED}{_ARM}joints?(?: (?:{_PLACE}|angles?|states?))?")
_AXIS = re.compile(rf"({_ARM}(?:{_TIP} )?(?:(?:{_PLACE}|pose) )?)([xyz])")
_JOINT = re.compile(r"\b(?:joint|j \d+|shoulder|elbow|hip|knee)\b")
_BESIDE_JOINTS = re.compile(
    r"\b(?:waist|wrist|forearm|ankle|neck|head|torso|gripper|hand|finger|thumb)\b"
)
_NO_ANGLE = re.compile(
    r"\b(?:[xyz]|ee|eef|tcp|quat\w*|sin|cos|q?vel\w*|speed|acc\w*|effort|torque|tau|force|current"
    r"|load|temp\w*|delta|target|cmd|command)\b"
)
_OF_THE_ROBOT = re.compile(
    rf"\b(?:{_TIP}|states?|robot|arm|agent|base|joints?|gripper|camera|to"
    r"|time\w*|steps?|frame|index|id)\b"
)
_POSE_OF_A_THING = re.compile(rf"{_OBSERVED}.+ (?:{_PLACE}|pose|quat)")


@dataclass(frozen=True)
class Feature:
    """Numbers that every step has."""

    width: int
    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Pick:
    feature: str
    columns: list[int]
    names: tuple[str, ...]
    is_asked_for: bool = False

    def __str__(self) -> str:
        listed = self.names if len(self.names) <= 3 else (self.names[0], "...", self.names[-1])
        return f"{self.feature} ({', '.join(listed)})" if listed else self.feature


def choose(
    features: Mapping[str, Feature], source: Source, joints: Pick | None = None
) -> dict[str, Pick]:
    """By the field of a step that each fills. A flag overrules the names.

    `joints` serves where the names give none, or those of several arms.
    """
    picks = {}
    for signal, named in (("position", _positions), ("joints", _joints)):
        if key := source.supplied.keys.get(signal):
            found = [_asked_for(key, features, str(source))]
        else:
            found = [pick for name, each in features.items() for pick in named(name, each)]
            # A feature of its own often repeats a part of the state.
            found = [pick for pick in found if not _is_state(pick.feature)] or found
        if signal == "joints" and joints and len(found) != 1:
            found = [joints]
        if len(found) == 1:
            picks[signal] = found[0]
            unit = ", taken as metres" if signal == "position" else ", in the file's own unit"
            taken, width = len(found[0].columns), features[found[0].feature].width
            part = "" if taken == width else f"{taken} of the {width} values of "
            source.note(f'Each step\'s "{signal}" is {part}{found[0]}{unit}.')
        elif found:
            several = " or ".join(map(str, found))
            source.note(f'Steps get no "{signal}": it could be {several}. --{signal} chooses.')
        else:
            unnamed = f"no feature is named as such. --{signal} picks from {_listed(features)}"
            source.note(f'Steps get no "{signal}": {unnamed}.')
    return picks


def is_of_the_scene(key: str, feature: Feature) -> bool:
    """An observed reading or flag, a thing's pose, or LeRobot's named values of the environment."""
    words = _words(key).removeprefix("next ")
    if words == "observation environment state":
        return len(set(feature.names)) == feature.width
    if feature.width == 1:
        return bool(re.match(_OBSERVED, words)) and not _OF_THE_ROBOT.search(words)
    is_pose = feature.width in (2, 3, 4, 7) and _POSE_OF_A_THING.fullmatch(words)
    return bool(is_pose) and not _OF_THE_ROBOT.search(words)


def _positions(key: str, feature: Feature) -> Iterator[Pick]:
    if not (_is_state(key) or _POSE.fullmatch(_words(key))):
        return
    axes = [_AXIS.fullmatch(_words(name).removesuffix(" pos")) for name in feature.names]
    spelt = [axis and axis[0] for axis in axes]
    triples = [
        [spelt.index(stem + axis) for axis in "xyz"]
        for stem in dict.fromkeys(axis[1] for axis in axes if axis)
        if all(spelt.count(stem + axis) == 1 for axis in "xyz")
    ]
    if not triples and feature.width == 3 and _POSITION.fullmatch(_words(key)):
        triples = [[0, 1, 2]]
    yield from (_pick(key, feature, columns) for columns in triples)


def _joints(key: str, feature: Feature) -> Iterator[Pick]:
    words = [_words(name) for name in feature.names]
    angles = [at for at, name in enumerate(words) if not _NO_ANGLE.search(name)]
    if _JOINTS.fullmatch(_words(key)):
        columns = angles if words else list(range(feature.width))
    elif _is_state(key):
        # A wrist or a gripper may be a place, so it counts only beside a name that must be a joint.
        has_joint = any(_JOINT.search(words[at]) for at in angles)
        columns = [
            at
            for at in angles
            if feature.names[at].endswith(".pos")
            or (has_joint and (_JOINT.search(words[at]) or _BESIDE_JOINTS.search(words[at])))
        ]
    else:
        return
    if columns:
        yield _pick(key, feature, columns)


def _asked_for(key: Key, features: Mapping[str, Feature], place: str) -> Pick:
    if key.name in features:
        found = [key.name]
    elif key.name:
        ending = f".{key.name.replace('/', '.')}"
        found = [name for name in features if f".{name.replace('/', '.')}".endswith(ending)]
    else:
        parts = () if isinstance(key.parts, slice) else key.parts
        found = [name for name, each in features.items() if {*parts} <= {*each.names}]
    # An action has the state's names, and next_obs has the keys of obs.
    found = [name for name in found if re.match(_OBSERVED, _words(name))] or found
    if len(found) != 1:
        cause = f"could mean {' or '.join(found)}" if found else "names no feature"
        raise key.fault(place, cause, f"use one of {_listed(features)}")
    feature = features[found[0]]
    columns = key.columns(feature.width, feature.names, place)
    return _pick(found[0], feature, columns, is_asked_for=True)


def _pick(key: str, feature: Feature, columns: list[int], *, is_asked_for: bool = False) -> Pick:
    names = tuple(feature.names[at] for at in columns) if feature.names else ()
    return Pick(key, columns, names, is_asked_for)


def _listed(features: Mapping[str, Feature]) -> str:
    shown = (f"{name}[0:{each.width}]" for name, each in features.items() if each.width > 1)
    return ", ".join(name for name in shown if not name.startswith("next_obs/")) or "no vectors"


def _is_state(key: str) -> bool:
    return bool(_STATE.fullmatch(_words(key)))


def _words(name: str) -> str:
    """`kLeftElbow` gives "k left elbow", and `obs/robot0_eef_pos` "obs robot 0 eef pos"."""
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)).lower()


@dataclass
class Recording:
    name: str
    number: int
    length: int
    """Its rows, each with one action and what was observed before that."""
    read: Callable[[str], Rows]
    """By a feature's name. One row more than `length` is what the last action led to."""
    features: Mapping[str, Feature]
    """Those that are numbers."""
    texts: Collection[str]
    """The features that are text."""
    picks: Mapping[str, Pick]
    actions: list[str]
    """The features that make up the action."""
    telling: list[str]
    """Features that tell it from the episode of the same number in another data set."""
    times: Rows | None
    """Of each row, and of the end of the last where that is known."""
    instruction: str | None
    cameras: dict[str, Camera]
    filmed_to_the_end: Collection[str] = ()
    """The cameras that also show what the last action led to."""
    left_out: list[str] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)
    sim: dict[str, Any] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)


def record_of(episode: Recording, source: Source, gaps: Gaps) -> Record:
    place = f"{source} {episode.name}"
    if not (instruction := episode.instruction or source.supplied.instruction):
        fix = "say what the robot was asked with --instruction TEXT"
        raise InputError(Problem(place, None, "holds no instruction", fix))
    joints = episode.picks.get("joints")
    joint_names = list(joints.names) if joints and joints.names else None
    trace: dict[str, Any] = episode.fields | {
        "id": _id_of(episode),
        "instruction": instruction,
        "steps": [],
        "sim": _stated(episode.sim),
        "metadata": _stated(episode.metadata | {"joint_names": joint_names}),
    }
    steps = _steps(episode, gaps, source)
    frames, is_whole = _frames(episode, source.supplied.key_frames, gaps)
    if frames:
        trace["frames"] = frames
    if not is_whole and (frames or shows_a_scene(steps)):
        episode.left_out.append(FRAMES_LOST)
    if episode.left_out:
        trace["left_out"] = list(dict.fromkeys(episode.left_out))
    # The steps are numbers of the right types already, and validation would copy each.
    return Record(place, validate(Trace, trace, place).model_copy(update={"steps": steps}))


def key_steps(length: int, count: int) -> list[int]:
    """Evenly spaced, from the first to the last. A single one is the last."""
    spaced = np.linspace(length - 1, 0, min(count, length))
    return sorted(spaced.round().astype(int).tolist())


def paced(rows: Rows, source: Source, hertz: float | None, origin: str) -> Rows | None:
    """The times of the rows with these numbers, by `--dt` or else by a rate. Says which."""
    source.note(pace_note(dt := source.supplied.dt, hertz, origin))
    return np.round(rows * dt, 9) if dt else rows / hertz if hertz else None


def pace_note(dt: float | None, hertz: float | None, origin: str) -> str:
    if dt:
        return f"Steps are {dt:g} s apart ({1 / dt:g} Hz), as --dt says."
    if not hertz:
        return f"Steps get no times: the file gives no {origin}. --dt SECONDS gives them."
    return (
        f"Steps are {1 / hertz:g} s apart ({hertz:g} Hz), by {origin}. Speeds rest on that: if "
        "the robot was controlled at another rate, correct it with --dt SECONDS."
    )


def shows_a_scene(steps: Iterable[dict[str, Any]]) -> bool:
    """With nothing but bare numbers, geometry decides, and no frame would have counted."""
    return any(
        key == "contacts" or isinstance(value, str) or (key != "action" and isinstance(value, dict))
        for step in steps
        for key, value in step.items()
    )


def are_pairs(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(pair, list) and [*map(type, pair)] == [str, str] for pair in value
    )


def is_label(name: str) -> bool:
    """Whether a column says how an episode was made or judged, which no model may see."""
    return bool(_LABEL.fullmatch(name))


def any_true(flags: Any) -> bool | None:
    """None unless they are all flags."""
    values = np.asarray(flags)
    is_flags = values.size and values.dtype.kind in "biuf" and np.isin(values, (0, 1)).all()
    return bool(values.any()) if is_flags else None


def _id_of(episode: Recording) -> str:
    """No path and no flag goes in, so a copy is a duplicate, and other flags never count twice."""
    said = [episode.instruction, episode.fields, episode.sim, sorted(episode.cameras)]
    content = hashlib.blake2b(ascii(said).encode(), digest_size=4)
    for name in (*episode.actions, *episode.telling):
        content.update(np.ascontiguousarray(episode.read(name)[: episode.length], "<f8"))
    return f"{episode.name}-{content.hexdigest()}"


def _steps(episode: Recording, gaps: Gaps, source: Source) -> list[dict[str, Any]]:
    columns = _done(episode) | _measured(episode, gaps) | _scene(episode, source)
    count = max(episode.length + bool(episode.filmed_to_the_end), *map(len, columns.values()))
    if episode.times is not None:
        columns = {"t": episode.times[:count].astype(float).tolist()} | columns
    steps: list[dict[str, Any]] = [{} for _ in range(count)]
    for name, column in columns.items():
        for step, value in zip(steps, column, strict=False):
            if value is not None:
                step[name] = value
    return steps


def _done(episode: Recording) -> dict[str, list[Any]]:
    """The actions, and what they cost."""
    rows, columns = slice(episode.length), {}
    parts = {name: episode.read(name)[rows].tolist() for name in episode.actions}
    parts |= {name: _cells(episode.read(name))[rows] for name in episode.texts if _is_action(name)}
    if len(parts) > 1:
        rows_of = zip(*parts.values(), strict=True)
        columns["action"] = [dict(zip(parts, row, strict=True)) for row in rows_of]
    elif parts:
        (columns["action"],) = parts.values()
    for name in filter(episode.features.__contains__, COSTS):
        columns["cost"] = episode.read(name)[rows].sum(1, dtype=float).tolist()
    return columns


def _measured(episode: Recording, gaps: Gaps) -> dict[str, list[Any]]:
    columns = {}
    for name, pick in episode.picks.items():
        rows, start = _observed(episode, pick.feature)
        values = rows[:, pick.columns].astype(float)
        is_far = (
            name == "position" and (np.abs(values[np.isfinite(values)]) > _FURTHEST_METRES).any()
        )
        if is_far and not pick.is_asked_for:
            cause = f"goes past {_FURTHEST_METRES}, so it may not be in metres"
            why = UnusableError(str(pick), cause, "if it is, name it with --position")
            gaps.add("no position for", episode.number, why)
        else:
            columns[name] = [None] * start + values.tolist()
    return columns


def _scene(episode: Recording, source: Source) -> dict[str, list[Any]]:
    """The contacts, and the text, readings and poses of the scene as a patch for each step."""
    columns, patches = dict[str, list[Any]](), defaultdict[int, dict[str, Any]](dict)
    taken, asked = {"limits"}, [None, *(episode.instruction or "").splitlines()]
    picked = {_before(pick.feature) for pick in episode.picks.values()}
    readings = (name for name, each in episode.features.items() if is_of_the_scene(name, each))
    for name in dict.fromkeys(map(_before, (*episode.texts, *readings))):
        key = re.sub(r"^obs(ervations?)?[./]", "", name)
        if key == name and is_label(re.split(r"[./]", name)[-1]):
            source.note(f"Steps get no {name}: it labels the episode, and no grader may see that.")
        elif not _is_action(name) and name not in picked:
            rows, start = _observed(episode, name)
            cells = _cells(rows, episode.features.get(name))
            if key == "contacts" and (pairs := _contacts(cells)):
                columns[key] = [None] * start + pairs
            elif any(cell not in asked for cell in cells):
                taken.add(key := f"{name} (column)" if key in taken else key)
                source.note(f'Each step\'s "state" has {name}, as "{key}".')
                for step, (old, new) in enumerate(pairwise([None, *cells]), start):
                    if old != new:
                        patches[step][key] = new
    return columns | {"state": [patches.get(at) for at in range(max(patches, default=-1) + 1)]}


def _contacts(cells: list[Any]) -> list[Any] | None:
    """None unless each cell is blank or pairs of names as JSON."""
    try:
        parsed = [json.loads(cell or "[]") for cell in cells]
    except (TypeError, ValueError, RecursionError):
        return None
    return parsed if any(cells) and all(map(are_pairs, parsed)) else None


def _observed(episode: Recording, name: str) -> tuple[Rows, int]:
    """An observation at each step that has it, and the first such step."""
    before = _before(name)
    has = {*episode.features, *episode.texts}.__contains__
    after = next(filter(has, (f"next_{before}", f"next.{before}")), None)
    if after is None or not before.startswith("obs"):
        return episode.read(name), 0
    led_to = episode.read(after)[: episode.length]
    if not has(before):
        return led_to, 1
    rows = episode.read(before)
    if rows.shape[1] != led_to.shape[1]:
        raise UnusableError(after, f"has other values than {before}", "correct it")
    if not _are_alike(rows[1:], led_to[: len(rows) - 1]):
        episode.left_out.append(
            "The data set skips steps: a row starts elsewhere than the one before it ended."
        )
    if name == after:
        return np.concatenate([rows[:1], led_to]), 0
    return np.concatenate([rows[: episode.length], led_to[-1:]]), 0


def _before(name: str) -> str:
    """`next_obs/x` is `obs/x` after the action, and `next.observation.x` is `observation.x`."""
    return re.sub(r"^next[._](?=obs)", "", name)


def _are_alike(one: Rows, other: Rows) -> bool:
    if object in (one.dtype, other.dtype):
        return bool(np.array_equal(one, other))
    return bool(np.allclose(one, other, atol=1e-6, equal_nan=True))


def _is_action(name: str) -> bool:
    return re.split(r"[./]", name)[0] in ("action", "actions")


def _cells(rows: Rows, feature: Feature | None = None) -> list[Any]:
    """One value for each row, and None for blank text."""
    if rows.dtype == object:
        return ["; ".join(filter(None, row)).strip() or None for row in rows.tolist()]
    if feature and len(set(feature.names)) == rows.shape[1] > 1:
        return [dict(zip(feature.names, row, strict=False)) for row in rows.tolist()]
    return list((rows if rows.shape[1] > 1 else rows[:, 0]).tolist())


def _frames(episode: Recording, count: int, gaps: Gaps) -> tuple[list[dict[str, Any]], bool]:
    """Also whether they are all that were asked for."""
    frames, is_whole = [], True
    for name, camera in episode.cameras.items():
        try:
            for step in key_steps(episode.length + (name in episode.filmed_to_the_end), count):
                frames.append({"image": _url(camera(step), name), "step": step, "camera": name})
        except UnusableError as why:
            fix = f"{why.fix}, and import into a new run, as a stored trace gains no frames"
            loss, is_whole = f"missing frames of {name} in", False
            gaps.add(loss, episode.number, UnusableError(why.part, why.cause, fix))
    return sorted(frames, key=lambda frame: frame["step"]), is_whole


def _url(image: Any, camera: str) -> str:
    """A small image keeps its exact pixels, in which an adversarial patch may lie."""
    try:
        picture = picture_of(image)
    except (OSError, ValueError, SyntaxError):  # Pillow's, for a broken PNG.
        raise damaged(f"an image of {camera}") from None
    is_small = picture.width * picture.height <= _LOSSLESS_PIXELS
    if is_small and isinstance(image, bytes) and image.startswith((b"\x89PNG", b"\xff\xd8")):
        return data_url(image)
    return encoded(picture, lossless=is_small)


def _stated(values: dict[str, Any]) -> dict[str, Any] | None:
    return {name: value for name, value in values.items() if value is not None} or None
