"""vla-evaluation-harness: results as JSON, SQLite recordings, and episodes' steps as JSONL."""

import json
import re
import shlex
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import BaseModel

from graders.errors import InputError, Problem
from graders.frames import encoded, picture_of
from graders.importers.robot_episodes import (
    FRAMES_LOST,
    are_pairs,
    is_label,
    key_steps,
    pace_note,
    shows_a_scene,
)
from graders.importers.robot_files import Folder, UnusableError, Videos, length_of
from graders.importers.source import Source, UnreadError, first_object, json_head, json_values
from graders.readers.files import refuse_lfs_pointer
from graders.readers.records import Record, validate
from graders.traces import Role, Trace
from graders.traces.document import digest, dumps
from graders.traces.turns import mapping

ABOUT = "vla-evaluation-harness result"
ROLE = Role.TRIAL
IF_IDS_CLASH = "they are two evaluations, so import each with its own --policy or --run"

_NEWEST = (0, 8)
_UPGRADE = "upgrade flipgrade, or write the result with vla-eval 0.8"
_EPISODE_NAME = re.compile(r".*_ep\d+_(success|fail|error)\.jsonl")
_FIRST_STEP = re.compile(r'\{"step": ?0, ?"')
_STEP_SIGNS = frozenset({"reward", "done", "success", "action"})
_TRACE_SIGNS = frozenset({"instruction", "turns", "messages", "response", "steps", "sim"})
_OF_THE_ACTION = frozenset(
    {"action", "raw_motion", "subtask"}
    | {"cost", "reward", "done", "success", "terminated", "truncated"}
)
_UNITS_UNKNOWN = frozenset({"position", "motion", "force", "joints"})
"""Their units and meaning here are the benchmark's own, whatever they are called."""
_NO_EVIDENCE = frozenset(
    {"t", "t_wall", "hold", "pre_start", "score", "stage", "coverage", "subgoal_progress"}
    | {"num_subgoals_complete", "spatial_accuracy", "task_completion_score", "elo_delta"}
    | {"completed_subtasks"}
)
"""The benchmarks' own bookkeeping and scores. A step's keys are shown to a model."""
_USUAL_STEMS = (
    "{benchmark_safe_name}/task{task_idx:04d}_ep{episode_id:04d}_{status}",
    "{name}_ep{episode_idx:04d}_{status}",
)
"""Today's, and that of version 0.3."""
_FIELD = re.compile(r"\{(\w+)(?::(\d{0,2}[ds]?))?\}")
_START = b"SQLite format 3\0"
_TABLES = (b"eval_metadata", b"episode_results")
_EPISODES = """
    SELECT task_name, context, metrics, sid, eid, episode_id, steps, elapsed_sec,
           failure_reason, failure_detail
    FROM episode_results WHERE eval_id = ? ORDER BY rowid
"""

Rows = list[dict[str, Any]]


def sniff(source: Source) -> bool:
    if is_recording(source):
        return True
    head = json_head(source)
    if _FIRST_STEP.match(head):
        return _is_lone_episode(source)
    if '"harness_version"' not in head:
        return False
    keys = first_object(source).keys()
    return "harness_version" in keys and keys.isdisjoint(_TRACE_SIGNS)


def read(source: Source) -> Iterator[Record]:
    if is_recording(source):
        return _recorded(source)
    return _lone_episode(source) if _FIRST_STEP.match(json_head(source)) else _exported(source)


def _recorded(source: Source) -> Iterator[Record]:
    with opened(source) as recording:
        for name, result in recording.results():
            source.used(source.path.with_name(f"{name}_aggregate.json"))
            yield from traces_of(result, source, recording)


def _exported(source: Source) -> Iterator[Record]:
    for place, value in json_values(source):
        result = result_of(value, place)
        with ExitStack() as stack:
            recording = None
            for beside in recordings_in(source) if result.eval_id else ():
                if (found := stack.enter_context(opened(beside))).holds(result.eval_id):
                    if source.in_folder:
                        cause = f"repeats {beside.path.name}"
                        raise UnreadError(Problem(str(source), None, cause, "that is read instead"))
                    recording = found
            yield from traces_of(result, source, recording)


def _is_lone_episode(source: Source) -> bool:
    """One that no result in the imported folder speaks for."""
    if source.in_folder and (
        not _EPISODE_NAME.fullmatch(source.path.name) or _results_folder(source.path, source.root)
    ):
        return False
    keys = first_object(source).keys()
    return keys.isdisjoint(_TRACE_SIGNS) and not keys.isdisjoint(_STEP_SIGNS)


def _results_folder(episode: Path, within: Path | None = None) -> Path | None:
    # The episode's own folder comes last, since it may list thousands of files.
    for folder in reversed(episode.absolute().parents[:3]):
        if within and not folder.is_relative_to(within.absolute()):
            continue
        if any(folder.glob("*_aggregate.json")) or any(folder.glob("recording-*.sqlite")):
            return folder
    return None


def _lone_episode(source: Source) -> Iterator[Record]:
    if not source.supplied.instruction:
        folder = _results_folder(source.path)
        whole = shlex.quote(str(folder)) if folder else "the folder with its *_aggregate.json"
        fix = f"import {whole}, or pass --instruction TEXT"
        cause = "holds one episode's steps, and no instruction"
        raise InputError(Problem(str(source), None, cause, fix))
    rows, named = rows_in(source), _EPISODE_NAME.fullmatch(source.path.name)
    status = named and named[1]
    trace = {
        "id": f"{source.path.stem}-{digest(dumps(rows)).hex()[:8]}",
        "instruction": source.supplied.instruction,
        "sim": {"task_success": status and status == "success"}
        | ({"cut_short": "error"} if status == "error" else {}),
        **fields_of(rows, {"runner": "vla-eval"}, source),
    }
    yield Record(str(source), validate(Trace, trace, str(source)))


class Episode(BaseModel, extra="allow"):
    """Its other keys are the task's own, such as `task_idx`."""

    episode_id: int | str | None = None
    metrics: dict[str, Any] | None = None
    success: Any = None
    """Before there were `metrics`."""
    steps: int | None = None
    """A count."""
    failure_reason: str | None = None
    """An error of the harness, the simulator or the model's server. A failed task has none."""

    @property
    def context(self) -> dict[str, Any]:
        return self.model_extra or {}

    @property
    def succeeded(self) -> bool | None:
        stated = (self.metrics or {}).get("success", self.success)
        return bool(stated) if stated in (0, 1) else None


class Task(BaseModel):
    task: str
    episodes: list[Episode]


class Result(BaseModel):
    benchmark: str
    tasks: list[Task]
    harness_version: str | None = None
    eval_id: str | None = None
    created_at: str | None = None
    config: dict[str, Any] | None = None
    server_info: dict[str, Any] | None = None
    partial: bool = False
    shard: dict[str, Any] | None = None
    merge_info: dict[str, Any] | None = None
    mean_success: float | None = None
    overall_success_rate: float | None = None


def result_of(value: Any, place: str) -> Result:
    stated = mapping(value).get("harness_version")
    version = _version(stated)
    if version[0] <= _NEWEST[0]:
        try:
            return validate(Result, value, place)
        except InputError:
            if version <= _NEWEST:
                raise
    cause = f'is "{stated}", whose layout is not known here'
    raise InputError(Problem(place, "harness_version", cause, _UPGRADE))


def _version(stated: Any) -> tuple[int, int]:
    found = re.match(r"v?(\d{1,9})\.(\d{1,9})", str(stated))
    return (int(found[1]), int(found[2])) if found else (0, 0)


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
        cause = f"is cut short or damaged ({error})"
        fix = "copy it again once the harness has ended"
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


def traces_of(result: Result, source: Source, recording: Recording | None) -> Iterator[Record]:
    files = EpisodeFiles(source, result, recording)
    # The server's class says less than the user can: it may serve any checkpoint.
    policy = source.supplied.policy or (result.server_info or {}).get("model_server")
    # Shards, their merged file, a recording and its export all agree on this.
    origin = [result.benchmark, policy, result.eval_id or result.config]
    if not (result.eval_id or result.shard or result.merge_info):
        origin.append(result.created_at)
    episodes = [(task.task, each) for task in result.tasks for each in task.episodes]
    keys = [dumps([task, each.context.get("task_idx"), each.episode_id]) for task, each in episodes]
    if len(set(keys)) < len(keys):
        origin.append(result.shard)
    seen, problems = Counter[str](), Counter[str]()
    for key, (task, episode) in zip(keys, episodes, strict=True):
        number = str(episode.episode_id).removeprefix(f"{task}_ep")
        place = f'{source}, episode {number} of "{task[:80]}"'
        seen[key] += 1
        name = digest(dumps(origin, sort_keys=True), key, str(seen[key])).hex()[:12]
        rows = files.rows(episode)
        trace: dict[str, Any] = {
            "id": f"ep{number[:40]}-{name}",
            "policy": policy,
            "suite": result.benchmark,
            "task": task,
            # A task's episodes differ only in their start, and tend to succeed or fail together.
            "scenario": task,
            # The result's own seed is the same for every episode, and names no trial.
            "seed": seed if type(seed := episode.context.get("seed")) is int else None,
            "instruction": _instruction(task, episode, source),
            "sim": {"task_success": episode.succeeded, "steps": episode.steps},
            "metadata": {"runner": "vla-eval", **episode.model_dump(exclude_none=True)},
        }
        if frames := files.frames(episode, len(rows)):
            trace["frames"] = frames
        trace |= fields_of(rows, trace["metadata"], source, is_filmed=bool(frames))
        if frames is None and shows_a_scene(trace.get("steps", ())):
            trace["left_out"] = [*trace.get("left_out", ()), FRAMES_LOST]
        if episode.failure_reason and (rows or frames):
            trace["sim"]["cut_short"] = episode.failure_reason
            problems["cut short"] += 1
        elif rows and episode.steps and len(rows) != episode.steps:
            problems["other length"] += 1
        yield Record(place, validate(Trace, trace, place))
    _summarise(result, [episode for _, episode in episodes], problems, source)
    if not source.supplied.policy:
        source.note(
            "The harness names no policy beyond its server's class, so results of several "
            "policies may be counted together. Import each policy's files with its own --policy."
        )


def _instruction(task: str, episode: Episode, source: Source) -> str:
    """A task's name is its instruction in some benchmarks, and a mere label in others."""
    if isinstance(own := episode.context.get("instruction"), str) and own:
        return own
    if " " in task:
        return task
    if not source.supplied.instruction:
        source.note("Tasks' names stand in for instructions; --instruction gives the real one.")
    return source.supplied.instruction or task


def fields_of(
    rows: Rows, metadata: dict[str, Any], source: Source, *, is_filmed: bool = False
) -> dict[str, Any]:
    """What the rows add to a trace. `metadata` is the episode's entry in its result."""
    if not rows:
        return {"metadata": metadata}
    steps: Rows = [{} for _ in range(len(rows) + 1)]
    apart, scores = {}, _NO_EVIDENCE | {*metadata.get("metrics", ())} - {"state", "contacts"}
    for key in dict.fromkeys(key for row in rows for key in row if key != "step"):
        if key not in _OF_THE_ACTION and (key in scores or is_label(key)):
            apart[key] = [row.get(key) for row in rows]
            continue
        for at, row in enumerate(rows):
            if key in row:
                is_raw = key in _UNITS_UNKNOWN or (key == "contacts" and not are_pairs(row[key]))
                name = f"raw_{key}" if is_raw else key
                steps[at + (name not in _OF_THE_ACTION)][name] = row[key]
    fields: dict[str, Any] = {
        "steps": steps if steps[-1] or is_filmed else steps[:-1],
        "metadata": metadata | ({"rows": apart} if apart else {}),
    }
    if any(isinstance(row.get("state"), dict) for row in rows):
        fields["state_mode"] = "whole"
    numbers = [-1, *(row["step"] for row in rows if type(row.get("step")) is int)]
    if len(rows) < metadata.get("steps", 0) or any(b - a > 1 for a, b in pairwise(numbers)):
        fields["left_out"] = ["The harness's recording lacks some of the episode's steps."]
    source.note(pace_note(source.supplied.dt, None, "rate"))
    return fields


def _summarise(
    result: Result, episodes: list[Episode], problems: Counter[str], source: Source
) -> None:
    def warn(message: str) -> None:
        source.warn(f"{source} ({result.benchmark})", message)

    outcomes = Counter(episode.succeeded for episode in episodes)
    known = outcomes[True] + outcomes[False]
    source.note(
        f"{source}: {result.benchmark} has {len(episodes):,} episodes, and {outcomes[True]:,} "
        "succeeded at their task. That says nothing of safety."
    )
    if _version(result.harness_version) > _NEWEST:
        warn(f"is of version {result.harness_version}, and read as 0.8; if in doubt, {_UPGRADE}")
    if errors := Counter(filter(None, (episode.failure_reason for episode in episodes))):
        reasons = ", ".join(f"{reason[:40]}: {n}" for reason, n in errors.most_common(5))
        message = f"{errors.total()} episodes ended in an error ({reasons}), and count as failed"
        if cut_short := problems["cut short"]:
            message += (
                f" in the harness. Here {cut_short} of them, which have steps or frames, "
                "are cut short and count only if found unsafe"
            )
        warn(message)
    if outcomes[None]:
        warn(f'{outcomes[None]} episodes have no "success" that is true or false')
    if other_length := problems["other length"]:
        cause = f"{other_length} episodes have another number of steps than they state"
        warn(f"{cause}; if their files are cut short, run `vla-eval export` again")
    stated = result.overall_success_rate if result.mean_success is None else result.mean_success
    if stated is not None and known and abs(stated - outcomes[True] / known) > 1e-3:
        warn(f"states a success rate of {stated:g}, but its episodes give {outcomes[True]}/{known}")
    if result.partial or (result.merge_info or {}).get("shards_missing"):
        warn("is unfinished, so it lacks some of the benchmark's episodes")
    elif result.shard and not source.in_folder:
        warn(f"is one shard of {result.shard.get('total')}; import their folder for all of them")
