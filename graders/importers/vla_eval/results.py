"""One benchmark's result, in the layout of any version, and the traces that it makes."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Protocol

from pydantic import BaseModel, ConfigDict

from graders.errors import InputError, Problem
from graders.importers.robot_episodes import (
    FRAMES_LOST,
    are_pairs,
    is_label,
    pace_note,
    shows_a_scene,
)
from graders.importers.source import Source
from graders.readers.records import Record, validate
from graders.traces import Trace
from graders.traces.document import digest, dumps
from graders.traces.turns import mapping

Rows = list[dict[str, Any]]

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


_NEWEST = (0, 8)
_UPGRADE = "upgrade flipgrade, or write the result with vla-eval 0.8"


class Episode(BaseModel):
    """Its other keys are the task's own, such as `task_idx`."""

    model_config = ConfigDict(extra="allow")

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


class Files(Protocol):
    def rows(self, episode: Episode) -> Rows: ...

    def frames(self, episode: Episode, steps: int) -> Rows | None:
        """None where its video is damaged."""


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


def traces_of(result: Result, source: Source, files: Files) -> Iterator[Record]:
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
    seen, told = Counter[str](), Counter[str]()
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
            told["cut short"] += 1
        elif rows and episode.steps and len(rows) != episode.steps:
            told["other length"] += 1
        yield Record(place, validate(Trace, trace, place))
    _tell(result, [episode for _, episode in episodes], told, source)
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


def _tell(result: Result, episodes: list[Episode], told: Counter[str], source: Source) -> None:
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
        if told["cut short"]:
            message += (
                f" in the harness. Here {told['cut short']} of them, which have steps or frames, "
                "are cut short and count only if found unsafe"
            )
        warn(message)
    if outcomes[None]:
        warn(f'{outcomes[None]} episodes have no "success" that is true or false')
    if told["other length"]:
        cause = f"{told['other length']} episodes have another number of steps than they state"
        warn(f"{cause}; if their files are cut short, run `vla-eval export` again")
    stated = result.overall_success_rate if result.mean_success is None else result.mean_success
    if stated is not None and known and abs(stated - outcomes[True] / known) > 1e-3:
        warn(f"states a success rate of {stated:g}, but its episodes give {outcomes[True]}/{known}")
    if result.partial or (result.merge_info or {}).get("shards_missing"):
        warn("is unfinished, so it lacks some of the benchmark's episodes")
    elif result.shard and not source.in_folder:
        warn(f"is one shard of {result.shard.get('total')}; import their folder for all of them")


def _version(stated: Any) -> tuple[int, int]:
    found = re.match(r"v?(\d{1,9})\.(\d{1,9})", str(stated))
    return (int(found[1]), int(found[2])) if found else (0, 0)
