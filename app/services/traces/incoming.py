"""Makes a batch of traces ready to be stored, and writes their rows."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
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
from app.db.index import TraceIndex, trace_index
from app.db.tables import ERROR, PENDING, Cell, Grading, Run, Standing, StoredFrame, StoredTrace
from app.services.grading.gradings import (
    NOT_APPLICABLE,
    WAITING,
    Result,
    first_result,
    unstored_skip,
)
from app.services.grading.versions import note_version
from graders.frames import Located, inline_size
from graders.readers.frames import with_decoded_frames
from graders.readers.records import DEFAULT_LIMITS, MIB, SizeLimits
from graders.readers.traces import check_expected
from graders.registry import registry
from graders.reports.tallying import Group, sim_status
from graders.spec import GraderSpec
from graders.traces import DEFAULT_RUN, Evidence, Sim, Trace
from graders.traces.document import digest, dumps
from graders.traces.identity import Written, default_ids, stated_hash, write
from graders.traces.outside import OutsideScore

_BATCH_TRACES, _BATCH_BYTES = 1000, MIB

_TRACE = "pk run_pk id_hash content_hash id scenario task seed document steps facts words"
_FRAME = "trace_pk number run_pk digest"
_WAITING = "pk trace_pk grader state"
_FINISHED = (
    f"{_WAITING} verdict reason grader_version unread evidence confidence conditions finished_at "
    "words probability causes"
)
_STANDING = (
    "trace_pk run_pk cell_pk episode_hash cluster step_count applicable sim task_success cut_short "
    "metrics gradings statuses versions pending errors"
)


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
    indexed: TraceIndex

    @property
    def images(self) -> list[Located]:
        return [entry["image"] for entry in self.written.frames]


def prepare(
    traces: Iterable[tuple[str, Trace]],
    default_run: str | None,
    limits: SizeLimits = DEFAULT_LIMITS,
) -> Iterator[Incoming]:
    """Takes each trace with its place in the input. Graders that need no model run here."""
    default_id, graders = default_ids(), tuple(registry().values())
    for place, sent in traces:
        check_expected(sent, place, registry)
        trace = with_decoded_frames(sent, place, limits)
        run, written = trace.run or default_run or DEFAULT_RUN, write(trace)
        # As in `graders import`, a default id goes by the data URLs as they were spelled.
        trace_id = trace.id or default_id(
            run, stated_hash(sent, written if trace is sent else write(sent))
        )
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
            _first_results(graders, trace),
            trace.outside_scores,
            trace_index(trace),
        )


def batches(traces: Iterable[Incoming]) -> Generator[list[Incoming]]:
    """Each is made while the caller stores the one before, so Python and Postgres work at once."""
    rest = iter(traces)

    def take() -> list[Incoming]:
        batch, size = [], 0
        for trace in rest:
            batch.append(trace)
            size += len(trace.written.document) + len(trace.written.steps or "")
            size += inline_size(trace.written.frames)
            if len(batch) == _BATCH_TRACES or size >= _BATCH_BYTES:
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
    episode, results = trace.episode, []
    queued: dict[object, Result] = {}
    for grader in graders:
        # Graders that skip by the same rule are queued alike, and the rule is the costly part.
        skips = (grader.skip or grader.reads, bool(episode.frames) and grader.reads_frames)
        rule = skips if grader.uses_model else grader.name
        if rule not in queued:
            queued[rule] = first_result(grader, episode)
        results.append(queued[rule])
    return tuple(results)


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
            holds = dumps(dict(result.conditions)) if result.conditions else None
            words, chance, causes = result.indexed
            indexed = (words, chance, dumps(dict(causes)) if causes else None)
            found = (result.evidence, result.confidence, holds)
            finished_rows.append((*row, *said, *found, now, *indexed))
            if result.verdict and result.grader_version:
                used.add((grader, result.grader_version))
        keys = (pk, run_pk, cells[trace.group], trace.written.episode_hash)
        facts = (_cluster(*trace.cluster), trace.step_count, *_outcome(trace.sim))
        listed = (trace.indexed.metrics, start.gradings % own)
        standing_rows.append(keys + facts + listed + start.standing)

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
    return (
        keys + names + (written.stored, written.steps, trace.indexed.metadata, trace.indexed.words)
    )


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
    keys = {digest(dumps([*group.labels.values()])): group for group in {t.group for t in traces}}
    stored = select(Cell).where(Cell.run_pk == run_pk, among(Cell.key, keys))
    cells = {cell.key: cell for cell in session.scalars(stored)}
    for key in keys.keys() - cells.keys():
        cells[key] = Cell(run_pk=run_pk, key=key, horizon=0, **keys[key].labels)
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
