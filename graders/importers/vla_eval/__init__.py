"""vla-evaluation-harness: results as JSON, SQLite recordings, and episodes' steps as JSONL."""

import re
import shlex
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from graders.errors import InputError, Problem
from graders.importers.source import Source, UnreadError, first_object, json_head, json_values
from graders.importers.vla_eval.recording import (
    EpisodeFiles,
    is_recording,
    opened,
    recordings_in,
    rows_in,
)
from graders.importers.vla_eval.results import fields_of, result_of, traces_of
from graders.readers.records import Record, validate
from graders.traces import Trace
from graders.traces.document import digest, dumps

ABOUT = "vla-evaluation-harness result"
IF_IDS_CLASH = "they are two evaluations, so import each with its own --policy or --run"

_EPISODE_NAME = re.compile(r".*_ep\d+_(success|fail|error)\.jsonl")
_FIRST_STEP = re.compile(r'\{"step": ?0, ?"')
_STEP_SIGNS = frozenset({"reward", "done", "success", "action"})
_TRACE_SIGNS = frozenset({"instruction", "turns", "messages", "response", "steps", "sim"})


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
            yield from traces_of(result, source, EpisodeFiles(source, result, recording))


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
            yield from traces_of(result, source, EpisodeFiles(source, result, recording))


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
