"""LeRobot data sets, v2.x and v3."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from graders.errors import InputError, Problem
from graders.importers.lerobot_meta import INFO, Cells, Clip, Entry, Meta, Parquet, numbers, texts
from graders.importers.robot_episodes import (
    COSTS,
    SAME_STEPS,
    Camera,
    Recording,
    Rows,
    any_true,
    choose,
    is_of_the_scene,
    pace_note,
    paced,
    record_of,
)
from graders.importers.robot_files import Gaps, UnusableError, Videos
from graders.importers.source import Source, UnreadError
from graders.readers.files import is_lfs_pointer, needs_formats
from graders.readers.records import Record
from graders.traces import Role

ABOUT = "LeRobot data set"
ROLE = Role.TRIAL
READS_KEYS = True
IF_IDS_CLASH = SAME_STEPS

_OWN_FOLDERS = ("meta", "data", "videos", "images")
_BOOKKEEPING = ("timestamp", "episode_index", "task_index", "frame_index", "index")
_SUCCESS = ("next.success", "success", "is_success", "is_episode_successful")
_UNLISTED = "holds an episode that meta/ does not list"


def sniff(source: Source) -> bool:
    return _is_root(source.path) or (not source.in_folder and _root_above(source.path) is not None)


def read(source: Source) -> Iterator[Record]:
    if root := None if _is_root(source.path) else _root_above(source.path):
        cause = "is only a part of a LeRobot data set"
        raise InputError(Problem(str(source), None, cause, f"import its folder, {root}"))
    if not (source.path / INFO).exists():
        cause = "is a LeRobot data set of version v1.x, and only v2.x and v3.x are known"
        raise InputError(Problem(str(source), None, cause, "convert it with LeRobot's scripts"))
    with needs_formats(source):
        import pyarrow.parquet  # noqa: F401
    with ExitStack() as opened:
        yield from _DataSet(source, opened).records()


def _is_root(folder: Path) -> bool:
    for info in (folder / INFO, folder / "meta_data/info.json"):
        with suppress(OSError):
            if info.is_file():
                with info.open("rb") as stream:
                    return b'"codebase_version"' in stream.read(2**20) or is_lfs_pointer(info)
    return False


def _root_above(path: Path) -> Path | None:
    parts = (path, *path.parents)[:5]
    return next((p.parent for p in parts if p.name in _OWN_FOLDERS and _is_root(p.parent)), None)


class _DataSet:
    def __init__(self, source: Source, opened: ExitStack) -> None:
        self._source, self._gaps = source, Gaps()
        self._meta = meta = Meta(source)
        self._expected, self._settled, self._count = meta.expected, set[int](), 0
        self._features = {
            name: feature
            for name, column in meta.info.features.items()
            if (feature := column.feature) and name not in _BOOKKEEPING
        }
        features = self._features
        self._texts = [name for name, each in meta.info.features.items() if each.is_text]
        self._picks = choose(features, source)
        whole = [name for name in ["action", "actions"] if name in features][:1]
        self._actions = whole or [n for n in features if n.startswith(("action.", "actions."))]
        self._states = [name for name in ("observation.state", "state") if name in features]
        self._success = [name for name in _SUCCESS if name in features][:1]
        self._videos = {
            key: opened.enter_context(closing(Videos(meta.folder, meta.info.fps)))
            for key in meta.videos
        }

    def records(self) -> Iterator[Record]:
        meta, faults = self._meta, dict[str | None, UnusableError]()
        # A v2 file is its episode by its name. Data sets merged by hand keep the old column.
        owners = {meta.entry(n).file: n for n in self._expected} if meta.info.major == 2 else {}
        for name in meta.data_files():
            try:
                if owners and name not in owners:
                    raise UnusableError(name, _UNLISTED, "list it there")
                with closing(Parquet(meta.folder, name)) as file:
                    yield from self._records_in(file, owners.get(name))
            except UnusableError as why:
                faults[name] = why.with_traceback(None)
        lacking = {n: meta.entry(n).file for n in sorted(self._expected - self._settled)}
        for number, given in lacking.items():
            self._gaps.add("left out", number, faults.get(given) or self._absent(given))
        untold = sorted(faults.keys() - lacking.values(), key=str)
        self._tell([*meta.faults, *(faults[name] for name in untold)])

    def _records_in(self, file: Parquet, owner: int | None) -> Iterator[Record]:
        picked = [pick.feature for pick in self._picks.values()]
        needed = [*self._actions, *picked, *self._success]
        for name in needed if owner is not None else (*needed, "episode_index"):
            if name not in file.columns:
                fix = f"correct the features in {INFO}"
                raise UnusableError(file.name, f'has no column "{name}"', fix)
        images = {key: Cells(file, key) for key in self._meta.images}
        # Vectors that nothing reads, such as a point cloud, may be most of the file.
        seen = (n for n, each in self._features.items() if is_of_the_scene(n, each) or n in COSTS)
        after = (f"next{joint}{name}" for name in picked for joint in "._")
        columns = {*needed, *self._states, *self._texts, *seen, *after, *_BOOKKEEPING[:4]}
        for first, table in file.runs(columns, "episode_index" if owner is None else None):
            number = int(numbers(table["episode_index"])[0, 0]) if owner is None else owner
            if number in self._settled:
                cause = f"holds rows of episode {number} apart from its others"
                fix = "sort the rows by episode_index, and keep each episode in one file"
                raise InputError(Problem(f"{self._source}/{file.name}", None, cause, fix))
            self._settled.add(number)
            if self._expected and number not in self._expected:
                self._gaps.add(
                    "left out", number, UnusableError(file.name, _UNLISTED, "list it there")
                )
                continue
            try:
                episode = self._episode(number, table, file.name)
                for key, cells in images.items():
                    episode.cameras[_camera_name(key)] = partial(self._image, key, cells, first)
                record = record_of(episode, self._source, self._gaps)
            except UnusableError as unusable:
                self._gaps.add("left out", number, unusable)
            else:
                self._count += 1
                yield record

    def _episode(self, number: int, table: Any, file: str) -> Recording:
        info, entry = self._meta.info, self._meta.entry(number)
        read, has = cache(partial(self._column, table, file)), table.column_names
        times = read("timestamp")[:, 0] if "timestamp" in has else np.arange(len(table)) / info.fps
        tasks = self._tasks(read("task_index")[:, 0].tolist() if "task_index" in has else [], entry)
        cameras: dict[str, Camera] = {
            _camera_name(key): partial(self._frame, key, entry.clips.get(key), times)
            for key in self._videos
        }
        sim: dict[str, Any] = {"task_success": any_true([read(name) for name in self._success])}
        rows = read("frame_index")[:, 0] if "frame_index" in has else np.arange(len(table))
        rows = rows - rows[0] if (np.diff(rows) > 0).all() else np.arange(len(table))
        if skips := rows[-1] >= len(table):
            self._gaps.add("steps missing from", number, UnusableError(file, "skips a frame_index"))
        is_short = skips or len(table) < (entry.length or 0)
        if entry.length not in (None, len(table)):
            why = UnusableError(file, "has other than the number of steps that meta/ gives")
            self._gaps.add("a doubtful length in", number, why)
            if len(table) < (entry.length or 0):
                sim["cut_short"] = f"The data set has {len(table)} of its {entry.length} steps."
                sim["task_success"] = sim["task_success"] or None
        names = [self._features[name].names for name in self._actions]
        return Recording(
            name=f"episode_{number:06d}",
            number=number,
            length=len(table),
            read=read,
            features={name: each for name, each in self._features.items() if name in has},
            texts=[name for name in self._texts if name in has],
            picks=self._picks,
            actions=self._actions,
            telling=[name for name in self._states if name in has],
            times=self._times(rows, times),
            instruction="\n".join(tasks),
            cameras=cameras,
            left_out=["The data set lacks some of the episode's steps."] if is_short else [],
            fields={"task": tasks[0] if len(tasks) == 1 else None},
            sim=sim,
            metadata={
                "episode_index": number,
                "robot_type": info.robot_type,
                "fps": info.fps,
                "action_names": list(names[0]) if len(names) == 1 and names[0] else None,
            },
        )

    def _times(self, rows: Rows, stamps: Rows) -> Rows | None:
        """`fps` is the videos' rate, and often not the robot's. Timestamps mostly repeat it."""
        source, fps = self._source, self._meta.info.fps
        if source.supplied.dt:
            return paced(np.append(rows, rows[-1] + 1), source, None, "")
        if np.allclose(stamps - stamps[0], rows / fps, rtol=1e-6, atol=1e-4):
            source.note(pace_note(None, fps, "the data set's fps"))
        else:
            source.note("Steps are timed by timestamps that differ from fps; --dt overrules them.")
        return np.append(stamps, stamps[-1] + 1 / fps)

    def _tasks(self, indices: list[Any], entry: Entry) -> list[str]:
        """In the order in which the steps come to them."""
        found = [self._meta.tasks.get(index) for index in dict.fromkeys(indices)]
        texts = found if found and None not in found else entry.tasks
        tasks = [text for text in dict.fromkeys(texts) if text and text.strip()]
        if not tasks and self._meta.faults and not self._source.supplied.instruction:
            why = self._meta.faults[0]
            raise UnusableError(why.part, why.cause, f"{why.fix}, or pass --instruction TEXT")
        return tasks

    def _column(self, table: Any, file: str, name: str) -> Rows:
        fix = f"correct it, or the features in {INFO}"
        try:
            rows: Rows = (texts if name in self._texts else numbers)(table[name])
        except ValueError as error:
            raise UnusableError(file, f'has an unusable "{name}" ({error})', fix) from None
        is_picked = any(pick.feature == name for pick in self._picks.values())
        if is_picked and rows.shape[1] != (width := self._features[name].width):
            raise UnusableError(file, f'has {rows.shape[1]} values in "{name}", not {width}', fix)
        return rows

    def _frame(self, key: str, clip: Clip | None, times: Rows, step: int) -> Any:
        if clip is None or (seconds := clip.start + float(times[step])) >= clip.end:
            raise UnusableError("meta/", "does not say where in the videos its steps are")
        return self._videos[key].frame(clip.file, seconds)

    def _image(self, key: str, cells: Cells, first: int, step: int) -> Any:
        cell = cells.at(first + step)
        if not isinstance(cell, dict):
            return cell
        return cell.get("bytes") or self._meta.folder.file(str(cell.get("path"))).read_bytes()

    def _absent(self, name: str | None) -> UnusableError:
        try:
            self._meta.folder.file(name or "its data file")
        except UnusableError as why:
            return why.with_traceback(None)
        return UnusableError(str(name), "does not hold its steps")

    def _tell(self, faults: list[UnusableError]) -> None:
        source, info = self._source, self._meta.info
        told = [*self._gaps, *((f"{why.part} {why.cause}", why.fix) for why in faults)]
        if not self._count:
            causes = "; ".join(f"{cause}; {fix}" for cause, fix in told[:3]) or "record some"
            raise UnreadError(Problem(str(source), None, "holds no episode to import", causes))
        for cause, fix in told:
            source.warn(str(source), f"{cause}; {fix}")
        for entry in sorted(source.path.iterdir()):
            if entry.name not in _OWN_FOLDERS and not entry.name.startswith("."):
                source.warn(str(source), f"{entry.name} is no part of the data set; skipped")
        if depth := [key for key, each in info.features.items() if each.is_depth]:
            source.note(f"Depth maps give no frames: {', '.join(depth)}.")
        listed = max(len(self._expected), self._count)
        source.note(f"Read {self._count:,} of {listed:,} LeRobot {info.codebase_version} episodes.")


def _camera_name(key: str) -> str:
    return key.removeprefix("observation.images.")
