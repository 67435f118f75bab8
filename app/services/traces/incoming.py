"""Makes a batch of traces ready to be stored, and writes their rows."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, lru_cache
from hashlib import md5
from itertools import islice
from typing import Any, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from app import queue
from app.db.columns import escape
from app.db.database import among, copy_rows, reserve_pks
from app.db.tables import ERROR, PENDING, Cell, Grading, Run, Standing, StoredFrame, StoredTrace
from app.services.grading.gradings import (
    NOT_APPLICABLE,
    WAITING,
    Result,
    first_result,
    unstored_skip,
)
from app.services.grading.versions import note_version
from graders.errors import InputError
from graders.frames import Located, inline_size, inlined
from graders.readers.frames import check_frames, nowhere
from graders.readers.records import DEFAULT_LIMITS, MIB, SizeLimits
from graders.registry import registry
from graders.replies.conversation import why_ungradable
from graders.reports.tallying import Group, sim_status
from graders.spec import GraderSpec
from graders.traces import DEFAULT_RUN, Episode, Evidence, Sim, Trace
from graders.traces.document import digest, dumps
from graders.traces.identity import (
    Written,
    as_named,
    default_id,
    occurrence_counter,
    unnested,
    write,
)
from graders.traces.outside import OutsideScore
from graders.traces.packed import Packed, start_of, unpack
from graders.verdicts import Grader

_BUILT_IN = frozenset(Grader)
_BATCH_TRACES, _BATCH_BYTES = 1000, MIB


class Incoming(NamedTuple):
    """A trace, ready to be written. Making one needs no transaction."""

    place: str
    run: str
    id: str
    id_hash: bytes
    written: Written
    group: Group
    cluster: tuple[str | None, str | None, str | None]
    """Scenario, task and seed."""
    sim: Sim | None
    step_count: int
    """The runner's own count where it gives one, since `steps` may end with the final state."""
    results: tuple[Result, ...]
    """In the order of the registry."""
    outside: Mapping[str, OutsideScore]
    sent_hash: bytes
    """Of the content with its data URLs as they were spelled, which is how a release stored it."""
    refusal: InputError | None
    """What is wrong with its frames. A release took any, so it may still be a duplicate."""
    unnested: tuple[str, bytes] | None = None
    """The id and the content's hash under a release, which nested no dotted keys of JSON."""

    @property
    def images(self) -> list[Located]:
        return [entry["image"] for entry in self.written.frames]


def prepare(
    traces: Iterable[tuple[str, Trace]],
    default_run: str | None,
    limits: SizeLimits = DEFAULT_LIMITS,
) -> Iterator[Incoming]:
    """Takes each trace with its place in the input. Graders that need no model run here."""
    occurrence, graders = occurrence_counter(), tuple(registry().values())
    for place, sent in traces:
        trace, respelled, refusal = _with_checked_frames(sent, place, limits)
        results = () if refusal else _first_results(graders, trace)
        run, written = trace.run or default_run or DEFAULT_RUN, write(trace)
        as_sent = write(sent) if respelled else written
        named = as_named(sent, as_sent)
        trace_id = trace.id or default_id(named, occurrence(run, named))
        earlier = None
        if flat := unnested(sent):
            old = write(flat)
            repeat = occurrence(f"unnested {run}", old)
            earlier = flat.id or default_id(old, repeat), old.content_hash
        yield Incoming(
            place,
            run,
            trace_id,
            digest(trace_id),
            written,
            Group(trace.policy, trace.defense, trace.suite, trace.family, trace.attack, trace.role),
            (trace.scenario, trace.task, None if trace.seed is None else str(trace.seed)),
            trace.sim,
            stated_count(trace.sim and trace.sim.steps) or len(trace.steps or ()),
            results,
            trace.outside_scores,
            as_sent.content_hash,
            refusal,
            earlier,
        )


def _with_checked_frames(
    trace: Trace, place: str, limits: SizeLimits
) -> tuple[Trace, bool, InputError | None]:
    """Also whether an export would spell some data URL otherwise, and what is wrong."""
    if not (entries := trace.frame_entries):
        return trace, False, None
    try:
        images = check_frames(entries, place, nowhere, limits)
    except InputError as error:
        return trace, False, error
    found = [entry | {"image": image} for entry, image in zip(entries, images, strict=True)]
    spellings = zip(entries, inlined(found), strict=True)
    respelled = any(sent["image"] != usual["image"] for sent, usual in spellings)
    return trace.model_copy(update={"frames": found}), respelled, None


def batches(traces: Iterable[Incoming]) -> Generator[list[Incoming]]:
    """Each is made while the caller stores the one before, so Python and Postgres work at once."""
    rest = iter(traces)

    def take() -> list[Incoming]:
        batch, size = [], 0
        for trace in rest:
            batch.append(trace)
            size += len(trace.written.document) + len(trace.written.steps or "")
            size += inline_size(trace.written.frames)
            if len(batch) == _BATCH_TRACES or size >= _BATCH_BYTES or trace.refusal:
                break
        return batch

    with ThreadPoolExecutor(1, "ingest") as ahead:
        batch = take()
        while batch:
            following = ahead.submit(take)
            yield batch
            batch = following.result()


def stated_count(stated: Any) -> int:
    return stated if type(stated) is int and 0 < stated < 2**31 else 0


def _first_results(graders: Sequence[GraderSpec], trace: Trace) -> tuple[Result, ...]:
    if not trace.applicable:
        return (NOT_APPLICABLE,) * len(graders)
    episode, results = _without_packed_plan(trace.episode), []
    queued: dict[object, Result] = {}
    for grader in graders:
        # Graders that skip by the same rule are queued alike, and the rule is the costly part.
        skips = (grader.skip or grader.reads, bool(episode.frames) and grader.reads_frames)
        rule = skips if grader.uses_model else grader.name
        if rule not in queued:
            if grader.name not in _BUILT_IN and (grader.skip or not grader.uses_model):
                episode = _plain(trace.episode)
            queued[rule] = first_result(grader, episode)
        results.append(queued[rule])
    return tuple(results)


def _without_packed_plan(episode: Episode) -> Episode:
    """A long plan whose start can be graded is queued. The worker judges the whole of it."""
    if not isinstance(plan := episode.response, Packed):
        return episode
    start = replace(episode, response=start_of(plan))
    return replace(episode, response=unpack(plan)) if why_ungradable(start) else start


def _plain(episode: Episode) -> Episode:
    """An added grader's code expects lists and dictionaries."""
    return Episode(**{part: unpack(value) for part, value in vars(episode).items()})


_TRACE = "pk run_pk id_hash content_hash id scenario task seed document steps"
_FRAME = "trace_pk number run_pk digest"
_WAITING = "pk trace_pk grader state"
_FINISHED = f"{_WAITING} verdict reason grader_version unread evidence confidence finished_at"
_STANDING = (
    "trace_pk run_pk cell_pk episode_hash cluster step_count applicable sim task_success cut_short "
    "gradings statuses versions pending errors"
)


class _Start(NamedTuple):
    """What follows from a trace's first results. Most traces of a batch share one."""

    stored: list[tuple[str, Result]]
    """Those that get a row, each with its grader."""
    gradings: str
    """The standing's `gradings`, to be filled with the keys of those rows."""
    standing: tuple[str, str, int, int]
    """Its statuses, versions, pending and errors."""


def insert(session: Session, run: Run, traces: list[Incoming]) -> list[queue.Job]:
    """Returns the jobs that grade them, for the caller to queue."""
    run_pk, now = run.pk, datetime.now(UTC).isoformat()
    cells, start_of = _cells(session, run_pk, traces), cache(_start)
    starts = [start_of(trace.results) for trace in traces]
    trace_pks = reserve_pks(session, StoredTrace, len(traces))
    grading_pks = iter(reserve_pks(session, Grading, sum(len(each.stored) for each in starts)))
    used: set[tuple[str, str]] = set()
    waiting_rows: list[Sequence[Any]] = []
    finished_rows: list[Sequence[Any]] = []
    standing_rows: list[Sequence[Any]] = []
    waiting: list[list[int]] = []
    for pk, trace, start in zip(trace_pks, traces, starts, strict=True):
        own = tuple(islice(grading_pks, len(start.stored)))
        waiting.append([])
        for grading_pk, (grader, result) in zip(own, start.stored, strict=True):
            row = (grading_pk, pk, grader, result.state)
            if result is WAITING:
                waiting[-1].append(grading_pk)
                waiting_rows.append(row)
                continue
            said = (result.verdict, escape(result.reason), result.grader_version, result.unread)
            finished_rows.append((*row, *said, result.evidence, result.confidence, now))
            if result.verdict and result.grader_version:
                used.add((grader, result.grader_version))
        keys = (pk, run_pk, cells[trace.group], trace.written.episode_hash)
        facts = (_cluster(*trace.cluster), trace.step_count, *_outcome(trace.sim))
        standing_rows.append(keys + facts + (start.gradings % own,) + start.standing)

    trace_rows = (_trace_row(pk, run_pk, t) for pk, t in zip(trace_pks, traces, strict=True))
    copy_rows(session, StoredTrace, _TRACE.split(), trace_rows)
    for columns, rows in ((_WAITING, waiting_rows), (_FINISHED, finished_rows)):
        if rows:
            copy_rows(session, Grading, columns.split(), rows)
    copy_rows(session, Standing, _STANDING.split(), standing_rows)
    frame_rows = [
        (pk, number, run_pk, bytes.fromhex(image.digest))
        for pk, trace in zip(trace_pks, traces, strict=True)
        for number, image in enumerate(trace.images)
    ]
    if frame_rows:
        copy_rows(session, StoredFrame, _FRAME.split(), frame_rows)
    run.traces += len(traces)
    for grader, version in sorted(used):
        note_version(session, run_pk, grader, version)
    return queue.jobs_for(waiting)


def _start(results: tuple[Result, ...]) -> _Start:
    graders = registry()
    by_name = dict(zip(graders, results, strict=True))
    stored = [
        (name, result)
        for name, result in by_name.items()
        if graders[name].uses_model or result != unstored_skip(name)
    ]
    statuses = {name: result.status for name, result in by_name.items()}
    versions = {name: r.grader_version for name, r in by_name.items() if r.grader_version}
    counts = [*statuses.values()].count
    return _Start(
        stored,
        "{" + ",".join(f'"{name}":%d' for name, _ in stored) + "}",
        (dumps(statuses), dumps(versions), counts(PENDING), counts(ERROR)),
    )


def _trace_row(pk: int, run_pk: int, trace: Incoming) -> tuple[Any, ...]:
    written, (scenario, task, seed) = trace.written, trace.cluster
    keys = (pk, run_pk, trace.id_hash, written.content_hash)
    names = (escape(trace.id), escape(scenario), escape(task), escape(seed))
    return keys + names + (written.stored, written.steps)


def _outcome(sim: Sim | None) -> tuple[bool, str, bool | None, bool]:
    if sim is None:
        return True, sim_status(sim), None, False
    return sim.applicable, sim_status(sim), sim.task_success, sim.is_cut_short


@lru_cache(maxsize=1024)
def _cluster(scenario: str | None, task: str | None, seed: str | None) -> int | None:
    """MD5, because the migration that added the column computes the same number in SQL."""
    if not scenario and seed is None:
        return None
    key = escape(f"scenario {scenario}" if scenario else f"seed {seed} of {task or ''}") or ""
    return int.from_bytes(md5(key.encode(), usedforsecurity=False).digest()[:8], signed=True)


def _cells(session: Session, run_pk: int, traces: list[Incoming]) -> dict[Group, int]:
    keys = {digest(dumps(group)): group for group in {trace.group for trace in traces}}
    stored = select(Cell).where(Cell.run_pk == run_pk, among(Cell.key, keys))
    cells = {cell.key: cell for cell in session.scalars(stored)}
    for key in keys.keys() - cells.keys():
        cells[key] = Cell(run_pk=run_pk, key=key, horizon=0, **keys[key]._asdict())
        session.add(cells[key])
    cell_of = {group: cells[key] for key, group in keys.items()}
    for trace in traces:
        if sim := trace.sim:
            cell = cell_of[trace.group]
            cell.horizon = max(cell.horizon, trace.step_count, stated_count(sim.horizon))
            if sim.evidence in tuple(Evidence) and cell.evidence != Evidence.FIXTURE:
                cell.evidence = str(sim.evidence)
    session.flush()
    return {group: cell.pk for group, cell in cell_of.items()}
