"""robosuite, robomimic and LIBERO demonstrations: HDF5 with a group `data` of `demo_N`."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from math import prod
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

import numpy as np

from graders.errors import InputError, Problem
from graders.importers.robot_episodes import (
    SAME_STEPS,
    Feature,
    Pick,
    Recording,
    Rows,
    any_true,
    choose,
    paced,
    record_of,
)
from graders.importers.robot_files import DOWNLOAD, Folder, Gaps, UnusableError, damaged
from graders.importers.source import Source, UnreadError
from graders.readers.files import needs_formats
from graders.readers.records import Record
from graders.traces import Role

ABOUT = "robosuite, robomimic or LIBERO HDF5 file"
ROLE = Role.TRIAL
READS_KEYS = True
IF_IDS_CLASH = SAME_STEPS

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_MOST_LINKS = 16
_DEMO = re.compile(r"demo_?(\d+)")
_LIBERO_HZ = 20
_LIBERO_KEYS = frozenset({"obs/ee_pos", "obs/ee_states", "obs/agentview_rgb"})
_LIBERO_CAMERAS = frozenset({"obs/agentview_rgb", "obs/eye_in_hand_rgb"})
_LIBERO_NAME = re.compile(r"(?:[A-Z_]+_SCENE\d+_)?([^\W_]+(?:_[^\W_]+)+?)(?:_L\d)?_demo")
"""A task's file. LIBERO itself takes the instruction from such a name."""
_ROBOSUITE = 1
"""robomimic's number for that kind of environment."""
_SIZES = {"free": (7, 6), "ball": (4, 3), "hinge": (1, 1), "slide": (1, 1)}
"""How many values a joint has in `qpos` and in `qvel`."""
_OF_A_ROBOT = re.compile(r"robot\d+_")


def sniff(source: Source) -> bool:
    """In a folder, a whole HDF5 file of another kind, such as a model's weights, is passed by."""
    head = source.head(4096 + len(_SIGNATURE))
    if not any(head.startswith(_SIGNATURE, start) for start in (0, 512, 1024, 2048, 4096)):
        return False
    try:
        with _Files(source.path) as files:
            return not source.in_folder or bool(_demos(files)[1])
    except (ImportError, UnusableError):
        return True


def read(source: Source) -> Iterator[Record]:
    with needs_formats(source):
        import h5py  # noqa: F401
    gaps, count = Gaps(), 0
    with _Files(source.path) as files:
        try:
            data, demos = _demos(files)
        except UnusableError as why:
            cause = why.cause if why.part == source.path.name else f"{why.part} {why.cause}"
            raise InputError(Problem(str(source), None, cause, why.fix)) from None
        if not demos:
            cause = (
                f"is HDF5 with no data/demo_N (it has {', '.join([*files.root()][:8]) or 'none'})"
            )
            fix = "convert it to robomimic's layout, or write an importer"
            raise InputError(Problem(str(source), None, cause, fix))
        setup = _Setup(data.attrs)
        if others := [name for name in _names_in(data) if not _DEMO.fullmatch(name)]:
            source.warn(str(source), f"in data/, not named demo_N: {', '.join(others)}; skipped")
        for number, name in demos:
            try:
                demo = _Demo(files, data, name, source)
                for fault in demo.faults:
                    gaps.add("parts missing from", number, fault)
                record = record_of(demo.recording(number, setup), source, gaps)
            except UnusableError as why:
                gaps.add("left out", number, why)
            except OSError:
                gaps.add("left out", number, damaged(name))
            else:
                count += 1
                yield record
    if not count:
        causes = "; ".join(f"{cause}; {fix}" for cause, fix in [*gaps][:3]) or DOWNLOAD
        raise UnreadError(Problem(str(source), None, "holds no episode to import", causes))
    for cause, fix in gaps:
        source.warn(str(source), f"{cause}; {fix}")


class _Files(ExitStack):
    """Follows links itself, and only to files in the folder of the first, or below it."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._folder, self._first = Folder(path.parent), path
        self._roots: dict[Path, Any] = {}

    def root(self, path: Path | None = None) -> Any:
        import h5py

        path = path or self._first
        if path not in self._roots:
            try:
                self._roots[path] = self.enter_context(h5py.File(path, "r"))
            except BlockingIOError:
                fix = "wait until it has finished"
                raise UnusableError(path.name, "is being written by another program", fix) from None
            except OSError:
                raise damaged(path.name) from None
        return self._roots[path]

    def member(self, group: Any, name: str, links: int = 0) -> Any:
        """A group or a dataset; None where there is none. Raises `UnusableError`."""
        import h5py

        with _reading(name):
            link = group.get(name, getlink=True) if isinstance(group, h5py.Group) else None
            found = group[name] if isinstance(link, h5py.HardLink) else None
        if link is None:
            return None
        if found is not None:
            if isinstance(found, h5py.Dataset) and (found.is_virtual or found.external):
                fix = "save a copy that holds the values itself"
                raise UnusableError(name, "keeps its values in other files", fix)
            return found
        if links > _MOST_LINKS:
            raise UnusableError(name, "is a link that leads round in a circle", "correct it")
        if isinstance(link, h5py.ExternalLink):
            beside = Path(os.path.realpath(Path(group.file.filename).parent), link.filename)
            group = self.root(self._folder.file(os.path.relpath(beside, self._folder.real)))
        elif link.path.startswith("/"):
            group = group.file
        for part in link.path.split("/"):
            if part not in ("", "."):
                group = self.member(group, part, links + 1)
        if group is None:
            raise UnusableError(name, "is a link to nothing", "correct it")
        return group

    def datasets(
        self, group: Any, faults: list[UnusableError], depth: int = 3
    ) -> Iterator[tuple[str, Any]]:
        """Each with its path from the group."""
        import h5py

        for name in _names_in(group):
            try:
                found = self.member(group, name)
            except UnusableError as why:
                faults.append(why)
                continue
            if isinstance(found, h5py.Dataset):
                yield name, found
            elif isinstance(found, h5py.Group) and depth > 1:
                for inner, dataset in self.datasets(found, faults, depth - 1):
                    yield f"{name}/{inner}", dataset


@contextmanager
def _reading(part: str) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, RuntimeError):  # h5py raises any of them for a broken structure.
        raise damaged(part) from None


def _names_in(group: Any) -> list[str]:
    """Empty for anything but a group."""
    if not isinstance(group, Mapping):
        return []
    with _reading("a group"):
        return [name for name in group if isinstance(name, str)]


def _demos(files: _Files) -> tuple[Any, list[tuple[int, str]]]:
    data = files.member(files.root(), "data")
    matches = map(_DEMO.fullmatch, _names_in(data))
    return data, sorted((int(match[1]), match[0]) for match in matches if match)


class _Setup:
    """What the attributes of `data` say of all its demonstrations."""

    def __init__(self, attributes: Mapping[str, Any]) -> None:
        arguments = _object(attributes.get("env_args"))
        options = _object(arguments.get("env_kwargs")) or _object(attributes.get("env_info"))
        problem = _object(attributes.get("problem_info"))
        self.is_libero = "problem_info" in attributes or "bddl_file_name" in attributes
        self.instruction = _sentence(problem.get("language_instruction"))
        self.convention = _text(attributes.get("macros_image_convention"))
        rate = options.get("control_freq")
        self.hz = rate if isinstance(rate, int | float) and rate > 0 else None
        # Only then is robosuite's reward 1 on success, and never otherwise.
        self.has_sparse_reward = (
            arguments.get("type", arguments.get("env_type")) == _ROBOSUITE
            and options.get("reward_shaping") is False
            and options.get("reward_scale", 1) == 1
        )
        names = (arguments.get("env_name"), attributes.get("env_name"), attributes.get("env"))
        self.fields = {"suite": None, "task": next(filter(None, map(_text, names)), None)}
        if scene := _text(attributes.get("bddl_file_name")):
            path = PurePosixPath(scene)
            self.fields = {"suite": path.parent.name or None, "task": path.stem}


class _Demo:
    def __init__(self, files: _Files, data: Any, name: str, source: Source) -> None:
        self._name, self._source = name, source
        self.faults: list[UnusableError] = []
        group = files.member(data, name)
        found = dict(files.datasets(group, self.faults))
        texts = {key: each for key, each in found.items() if _is_text(each)}
        series = {
            key: each for key, each in found.items() if each.shape and each.dtype.kind in "biuf"
        }
        leading = [found[key] for key in ("actions", "states") if key in series or key in texts]
        lengths = [len(each) for each in (*leading, *series.values()) if each.shape and each.size]
        if not lengths:
            raise (
                self.faults[0] if self.faults else UnusableError(name, "has no steps", "delete it")
            )
        self._attributes, self._length = group.attrs, lengths[0]
        if self._length > source.limits.max_trace_bytes // len('{"t":0},'):
            raise source.limits.trace_too_large(f"{source} {name}")
        # Some writers add the observation that follows the last action.
        self._series = {
            key: each
            for key, each in series.items()
            if len(each) - self._length in (0, 1) and each.size
        }
        # A single text is about the whole episode.
        self._texts = {
            key: each
            for key, each in texts.items()
            if each.size == 1 or len(each) - self._length in (0, 1)
        }
        for key in sorted((series | texts).keys() - self._series.keys() - self._texts.keys()):
            if key in texts or key.startswith(("obs/", "next_obs/")):
                self.faults.append(UnusableError(key, "has not a row for each step", "correct it"))
        self._joints: dict[str, int] = {}
        if (states := self._series.get("states")) is not None and states.ndim == 2:
            self._joints = robot_joints(_text(group.attrs.get("model_file")), states.shape[1])

    def recording(self, number: int, setup: _Setup) -> Recording:
        read, series, source = cache(self._rows), self._series, self._source
        is_libero = setup.is_libero or not _LIBERO_KEYS.isdisjoint(series)
        details = _object(self._attributes.get("ep_meta"))
        seed = self._attributes.get("seed")
        fields = setup.fields | {"seed": int(seed) if isinstance(seed, np.integer) else None}
        instruction = _sentence(details.get("lang")) or setup.instruction
        named = is_libero and _LIBERO_NAME.fullmatch(source.path.stem)
        if named and not (instruction or source.supplied.instruction):
            instruction = named[1].replace("_", " ")
            fields["task"] = fields["task"] or source.path.stem.removesuffix("_demo")
            source.note(
                "The instruction is the file's name, as in LIBERO; --instruction overrules."
            )
        features = {key: Feature(prod(d.shape[1:])) for key, d in series.items() if d.ndim < 3}
        cameras = {key: self._images(key) for key, each in series.items() if _is_camera(key, each)}
        is_upside_down = self._is_upside_down(setup)
        return Recording(
            name=self._name,
            number=number,
            length=self._length,
            read=read,
            features=features,
            texts=self._texts,
            picks=self._picks(features),
            actions=[key for key in series if key == "actions" or key.startswith("actions/")],
            telling=[
                key
                for key, each in series.items()
                if key == "states" or _is_small_observation(key, each)
            ],
            times=self._times(setup.hz, is_libero),
            instruction=instruction,
            cameras={
                _camera_name(key): partial(_image, key, *images, is_upside_down)
                for key, images in cameras.items()
            },
            filmed_to_the_end=[_camera_name(key) for key in cameras if cameras[key][1] is not None],
            left_out=["A part of the file is damaged or absent."] if self.faults else [],
            fields=fields,
            sim={"task_success": self._success(setup.has_sparse_reward and not is_libero)},
            metadata={"demo": self._name},
        )

    def _picks(self, features: dict[str, Feature]) -> dict[str, Pick]:
        # With no observations, only the scene's model says what is in a state.
        names = tuple(self._joints)
        fallback = Pick("states", list(self._joints.values()), names) if names else None
        return choose(features, self._source, joints=fallback)

    def _images(self, key: str) -> tuple[Any, Any]:
        """A camera's images, and those that end with what the last action led to, if any do."""
        images, after = self._series[key], self._series.get(f"next_{key}")
        if len(images) > self._length:
            return images, images
        return images, after if after is not None and _is_camera(key, after) else None

    def _is_upside_down(self, setup: _Setup) -> bool:
        if setup.convention or _LIBERO_CAMERAS.isdisjoint(self._series):
            return setup.convention == "opengl"
        self._source.note("Frames are turned upright, as LIBERO renders them upside down.")
        return True

    def _rows(self, key: str) -> Rows:
        dataset = (self._series | self._texts)[key]
        if dataset.size > self._source.limits.max_trace_bytes:
            raise self._source.limits.trace_too_large(f"{self._source} {self._name}")
        if key in self._series:
            return np.reshape(dataset[()], (len(dataset), -1))
        texts = np.array(dataset.asstr("utf-8", "replace")[()], object, ndmin=1)
        return (
            np.resize(texts, (self._length, 1))
            if texts.size == 1
            else texts.reshape(len(texts), -1)
        )

    def _times(self, hz: float | None, is_libero: bool) -> Rows | None:
        """A MuJoCo state starts with the simulator's clock, which also shows steps left out."""
        rate = hz or (_LIBERO_HZ if is_libero else None)
        has_clock = self._joints or (
            not rate and "model_file" in self._attributes and "states" in self._series
        )
        if has_clock and not self._source.supplied.dt:
            clock: Rows = self._rows("states")[:, 0].astype(float)
            if (ticks := np.diff(clock)).size and (ticks > 0).all():
                self._source.note("Steps are timed by the simulator's clock; --dt overrules it.")
                times: Rows = np.round(np.append(clock, clock[-1] + ticks.min()) - clock[0], 9)
                return times
        origin = "LIBERO's usual rate" if rate and not hz else "control_freq"
        return paced(np.arange(self._length + 1), self._source, rate, origin)

    def _success(self, by_reward: bool) -> bool | None:
        """`dones` may mark any end, and LIBERO writes a last reward of 1 whatever happened."""
        if (stated := any_true(self._attributes.get("success", ()))) is not None:
            return stated
        for key in ("success", "successes", *(("rewards",) if by_reward else ())):
            if (
                key in self._series
                and (found := any_true(self._rows(key)[: self._length])) is not None
            ):
                self._source.note(f'"sim.task_success" is whether {key} reaches 1.')
                return found
        return None


def robot_joints(model: str, width: int) -> dict[str, int]:
    """Each joint's place in a state, which is the time, `qpos` and `qvel`.

    Empty unless the model accounts for exactly `width` values.
    """
    try:
        worlds = ElementTree.fromstring(model).findall("worldbody")
        joints = [joint for world in worlds for joint in _joints_in(world)]
    except (ElementTree.ParseError, RecursionError, ValueError):
        return {}
    places, place, speeds = {}, 1, 0
    for joint in joints:
        kind = "free" if joint.tag == "freejoint" else joint.get("type", "hinge")
        in_qpos, in_qvel = _SIZES.get(kind, (width, width))
        if in_qpos == 1 and _OF_A_ROBOT.match(name := joint.get("name", "")):
            places[name] = place
        place, speeds = place + in_qpos, speeds + in_qvel
    return places if place + speeds == width else {}


def _joints_in(body: ElementTree.Element) -> Iterator[ElementTree.Element]:
    """In MuJoCo's order: a body's own come before those of the bodies in it."""
    yield from (child for child in body if child.tag in ("joint", "freejoint"))
    for inner in body.findall("body"):
        yield from _joints_in(inner)


def _is_small_observation(key: str, dataset: Any) -> bool:
    return key.startswith("obs/") and dataset.ndim == 2 and dataset.shape[1] <= 16


def _is_camera(key: str, dataset: Any) -> bool:
    shape = dataset.shape
    is_colour = len(shape) == 4 and 3 in (shape[1], shape[3]) and prod(shape[1:]) < 2**27
    return is_colour and key.startswith("obs/") and dataset.dtype == np.uint8


def _is_text(dataset: Any) -> bool:
    import h5py

    return bool(h5py.check_string_dtype(dataset.dtype) and dataset.size)


def _camera_name(key: str) -> str:
    return re.sub(r"^obs/|_(image|rgb)$", "", key)


def _image(key: str, images: Any, after: Any, is_upside_down: bool, step: int) -> Any:
    try:
        pixels = images[step] if step < len(images) else after[step - 1]
    except OSError:
        raise damaged(key) from None
    return np.flip(pixels, 0 if pixels.shape[2] == 3 else 1) if is_upside_down else pixels


def _text(value: Any) -> str:
    """An attribute's text is `bytes` where it was saved at a fixed length."""
    value = value.decode(errors="replace") if isinstance(value, bytes) else value
    return str(value) if isinstance(value, str) else ""


def _object(value: Any) -> dict[str, Any]:
    try:
        found = value if isinstance(value, dict) else json.loads(_text(value))
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}


def _sentence(value: Any) -> str:
    """LIBERO saves some instructions in pieces, and some in quotes."""
    text = "".join(map(_text, value if isinstance(value, list) else [value])).strip()
    return text[1:-1] if re.fullmatch(r'"[^"]*"', text) else text
