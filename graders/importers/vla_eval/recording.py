"""An episode's steps and video, from the harness's SQLite file or the result's own folder."""

import json
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from graders.errors import InputError, Problem
from graders.frames import encoded, picture_of
from graders.importers.robot_episodes import key_steps
from graders.importers.robot_files import Folder, UnusableError, Videos, length_of
from graders.importers.source import Source, json_values
from graders.importers.vla_eval.results import Episode, Result, Rows, result_of
from graders.readers.files import refuse_lfs_pointer
from graders.traces.turns import mapping

_START = b"SQLite format 3\0"
_TABLES = (b"eval_metadata", b"episode_results")
_EPISODES = """
    SELECT task_name, context, metrics, sid, eid, episode_id, steps, elapsed_sec,
           failure_reason, failure_detail
    FROM episode_results WHERE eval_id = ? ORDER BY rowid
"""


def is_recording(source: Source) -> bool:
    """By the schema on its first pages, which a damaged file still has."""
    try:
        head = source.head(len(_START)) == _START and source.head(64 * 1024)
    except InputError:
        return False
    return bool(head and all(table in head for table in _TABLES))


def recordings_in(source: Source) -> Iterator[Source]:
    """Those beside a file."""
    paths = sorted(source.path.parent.glob("*.sqlite"))
    return filter(is_recording, (replace(source, path=path, name=str(path)) for path in paths))


@contextmanager
def opened(source: Source) -> Iterator["Recording"]:
    path = source.path.resolve()
    # With no journal beside it, a file in WAL mode would otherwise need a writable folder.
    is_settled_wal = (
        source.head(19)[18:] == b"\2" and not path.with_name(f"{path.name}-wal").exists()
    )
    address = f"{path.as_uri()}?mode=ro{'&immutable=1' * is_settled_wal}"
    try:
        with closing(sqlite3.connect(address, uri=True, timeout=30)) as connection:
            connection.row_factory = sqlite3.Row
            yield Recording(connection, str(source))
    except (sqlite3.Error, json.JSONDecodeError) as error:
        cause, fix = (
            f"is cut short or damaged ({error})",
            "copy it again once the harness has ended",
        )
        if str(error).startswith("no such"):
            cause = f"is a recording in a layout that is not known here ({error})"
            fix = "run `vla-eval export`, and import what that writes without this file"
        raise InputError(Problem(str(source), None, cause, fix)) from None


class Recording:
    """No transaction spans its queries, so that a running harness is not kept waiting."""

    def __init__(self, connection: sqlite3.Connection, place: str) -> None:
        self._connection, self._place = connection, place

    def holds(self, eval_id: str | None) -> bool:
        return bool(self._all("SELECT 1 FROM eval_metadata WHERE eval_id = ?", eval_id))

    def results(self) -> Iterator[tuple[str, Result]]:
        """Each benchmark's, after its name in file names."""
        for eval_id, name, stated in self._all(
            "SELECT eval_id, safe_name, metadata FROM eval_metadata"
        ):
            own = {"eval_id": eval_id, "tasks": self._tasks(eval_id)}
            fields = {"benchmark": name, **json.loads(stated), **own}
            yield name, result_of(fields | {"partial": self._is_partial(eval_id)}, self._place)

    def rows(self, episode: Episode) -> Rows:
        query = "SELECT step_id, fields FROM step_rows WHERE sid = ? AND eid = ? ORDER BY step_id"
        return [{"step": step, **json.loads(row)} for step, row in self._of(episode, query)]

    def path(self, episode: Episode) -> str | None:
        """Where an export puts its steps."""
        query = "SELECT jsonl_path FROM episode_results WHERE sid = ? AND eid = ?"
        return next((path for (path,) in self._of(episode, query)), None)

    def _tasks(self, eval_id: str) -> list[dict[str, Any]]:
        latest: dict[Any, tuple[str, dict[str, Any]]] = {}
        for number, row in enumerate(self._all(_EPISODES, eval_id)):
            episode = dict(row)
            task = episode.pop("task_name") or "_unknown"
            episode["metrics"] = json.loads(episode["metrics"] or "{}")
            episode |= json.loads(episode.pop("context") or "{}")
            episode["failure_detail"] = episode["failure_detail"] or None
            episode["failure_reason"] = episode["failure_reason"] or None
            # A retry replaces the attempt before it. Older rows do not say which task they are of.
            item = (task, str(episode.get("task_idx")), row["episode_id"])
            latest[item if "task_idx" in episode else number] = task, episode
        tasks = defaultdict[str, list[dict[str, Any]]](list)
        # In an export's order, so that episodes of one name are numbered alike in both.
        for task, episode in sorted(latest.values(), key=_order):
            tasks[task].append(episode)
        return [{"task": task, "episodes": episodes} for task, episodes in tasks.items()]

    def _is_partial(self, eval_id: str) -> bool:
        tables = {name for (name,) in self._all("SELECT name FROM sqlite_master")}
        queued = "SELECT DISTINCT done FROM work_queue WHERE eval_id = ?"
        if "work_queue" in tables and (states := self._all(queued, eval_id)):
            return not all(done for (done,) in states)
        listed = "SELECT complete, num_shards FROM eval_shards WHERE eval_id = ?"
        shards = self._all(listed, eval_id) if "eval_shards" in tables else []
        return any(not complete or len(shards) < total for complete, total in shards)

    def _of(self, episode: Episode, query: str) -> list[sqlite3.Row]:
        return self._all(query, str(episode.context.get("sid")), str(episode.context.get("eid")))

    def _all(self, query: str, *values: object) -> list[sqlite3.Row]:
        return self._connection.execute(query, values).fetchall()


def _order(entry: tuple[str, dict[str, Any]]) -> tuple[Any, ...]:
    task, episode = entry
    return task, episode["episode_id"] or 0, episode["sid"], episode["eid"]


_USUAL_STEMS = (
    "{benchmark_safe_name}/task{task_idx:04d}_ep{episode_id:04d}_{status}",
    "{name}_ep{episode_idx:04d}_{status}",
)
"""Today's, and that of version 0.3."""
_FIELD = re.compile(r"\{(\w+)(?::(\d{0,2}[ds]?))?\}")


def rows_in(source: Source) -> Rows:
    refuse_lfs_pointer(source.path, source)
    rows = []
    for place, row in json_values(source):
        if not isinstance(row, dict):
            raise InputError(Problem(place, None, "is no step", "run `vla-eval export` again"))
        rows.append(row)
    return rows


def _key_frames(path: Path, steps: int, wanted: int) -> Iterator[dict[str, Any]]:
    folder = Folder(path.resolve().parent)
    length, rate = length_of(folder, name := path.resolve().name)
    # Most benchmarks film the scene once before the first step, and then after each.
    before = length - steps
    with closing(Videos(folder, rate)) as videos:
        for number in key_steps(length, wanted):
            frame: dict[str, Any] = {
                "image": encoded(picture_of(videos.frame(name, number / rate)))
            }
            if steps and before in (0, 1):
                frame["step"] = number + 1 - before
            yield frame


class EpisodeFiles:
    def __init__(self, source: Source, result: Result, recording: Recording | None) -> None:
        self._source, self._recording = source, recording
        self._folder = source.path.parent
        self._name = re.sub(r"[^\w\-.]", "_", result.benchmark)[:96]
        self._config = result.config or {}
        self._is_recorded = result.eval_id is not None

    def rows(self, episode: Episode) -> Rows:
        if file := self._find(episode, ".jsonl"):
            self._source.used(file.path)
        if self._recording:
            return self._recording.rows(episode)
        if not file and self._is_recorded and episode.steps:
            self._source.note(
                f"{self._source}: some episodes have no steps beside it, and bring only their "
                "outcome. The harness's recording-*.sqlite has any that were recorded."
            )
        return rows_in(file) if file else []

    def frames(self, episode: Episode, steps: int) -> Rows | None:
        if not (file := self._find(episode, ".mp4")):
            return []
        self._source.used(file.path)
        if not (wanted := self._source.supplied.key_frames):
            return []
        try:
            return list(_key_frames(file.path, steps, wanted))
        except UnusableError as why:
            self._source.warn(str(file), f"{why.cause}, so its episode has no frames; {why.fix}")
            return None

    def _find(self, episode: Episode, suffix: str) -> Source | None:
        for name in self._names(episode) if self._is_recorded else ():
            # It may be a container's path or another machine's, so any of its ends may be here.
            parts = PurePosixPath(f"{name}{suffix}").parts
            for start in range(len(parts)):
                if self._holds(path := self._folder.joinpath(*parts[start:])):
                    return replace(self._source, path=path, name=str(path))
        return None

    def _holds(self, path: Path) -> bool:
        try:
            return path.resolve().is_relative_to(self._folder.resolve()) and path.is_file()
        except (OSError, ValueError):
            return False

    def _names(self, episode: Episode) -> Iterator[str]:
        """Paths with no suffix."""
        if self._recording and (recorded := self._recording.path(episode)):
            yield recorded.removesuffix(".jsonl")
            return
        status = "error" if episode.failure_reason else "success" if episode.succeeded else "fail"
        values = episode.context | {"benchmark_safe_name": self._name, "status": status}
        values["episode_id"] = episode.episode_id
        # Some versions name a file by the task's place in the list, and do not record that place.
        if not self._config.get("tasks"):
            values.setdefault("task_idx", values.get("task_id"))
        settings = mapping(self._config.get("recording"))
        own, folder = settings.get("filename_stem"), settings.get("output_dir") or "episodes"
        for template in [str(own)] if own else _USUAL_STEMS:
            with suppress(KeyError, TypeError, ValueError):
                stem = _FIELD.sub(lambda field: format(values[field[1]], field[2] or ""), template)
                yield f"{folder}/{stem}"
