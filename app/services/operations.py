"""The service's own state: its workers, its storage, its backlog, and metrics for Prometheus."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import accumulate
from math import inf
from pathlib import Path

from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString
from sqlalchemy import delete, func, select, text
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from app.db.database import UNAVAILABLE, Database, Outage, OutageError
from app.db.tables import ERROR, PENDING, SKIPPED, Grading, Latency, Run, Standing, WorkerStatus
from app.runtime import data_dir as disk
from app.services.grading.models import chosen_model
from graders.registry import registry
from graders.reports.tallying import CUT_SHORT
from graders.resources import Readiness, WorkerState

_RECENT = 60
_FEWEST = 3

_NO_ROOM = Outage(
    "full",
    f"The disk that holds --data-dir is full (under {disk.RESERVE_MIB} MiB free); free some space "
    "on it, or enlarge it.",
)
_WRITE_NOTHING = text("DELETE FROM worker_statuses WHERE false")
_SPILL_EARLY = text(
    "SELECT set_config('work_mem', '64kB', true), set_config('temp_tablespaces', '', true)"
)
_SPILL_A_MEBIBYTE = text(
    "WITH filler AS MATERIALIZED (SELECT repeat('x', 65536) FROM generate_series(1, 16)) "
    "SELECT count(*) FROM filler"
)
_OVER_TEMP_FILE_LIMIT = "53400"

_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, inf)
_ADD_LATENCIES = text("""
    INSERT INTO latencies AS was (up_to, calls, seconds)
    SELECT up_to, count(*), sum(seconds)
    FROM unnest(CAST(:bounds AS float[]), CAST(:seconds AS float[])) AS calls (up_to, seconds)
    GROUP BY up_to ORDER BY up_to
    ON CONFLICT (up_to) DO UPDATE
    SET calls = was.calls + excluded.calls, seconds = was.seconds + excluded.seconds
""")


def report_worker(session: Session, state: WorkerState, valid_seconds: float) -> None:
    values = {**state.model_dump(), "expires_at": func.now() + timedelta(seconds=valid_seconds)}
    status = insert(WorkerStatus).values(values)
    session.execute(status.on_conflict_do_update(index_elements=[WorkerStatus.name], set_=values))


def forget_worker(session: Session, name: str) -> None:
    gone = (WorkerStatus.name == name) | (WorkerStatus.expires_at < func.now())
    session.execute(delete(WorkerStatus).where(gone))


def readiness(session: Session) -> Readiness:
    alive = select(WorkerStatus).where(WorkerStatus.expires_at > func.now())
    workers = [
        WorkerState(name=status.name, ready=status.ready, detail=status.detail)
        for status in session.scalars(alive.order_by(WorkerStatus.expires_at.desc()))
    ]
    model = chosen_model(session)
    return Readiness(
        ready=True,
        database="ok",
        model=model.name if model else None,
        grading=any(worker.ready for worker in workers),
        workers=workers,
    )


def seconds_left(session: Session, run: Run) -> float | None:
    """From the workers' recent pace and the run's place in the queue. None with no pace yet."""
    mine = session.scalar(
        select(func.max(Grading.pk))
        .join(Standing, Standing.trace_pk == Grading.trace_pk)
        .where(Standing.run_pk == run.pk, Grading.state == PENDING)
    )
    ahead, since = session.execute(
        select(func.count(), func.min(Grading.created_at)).where(
            Grading.state == PENDING, Grading.pk <= (mine or 0)
        )
    ).one()
    if not ahead:
        return None
    # Only what finished while these waited, so that idle time does not pass for slow work.
    recent = (
        select(Grading.finished_at)
        .where(text("attempts > 0"), Grading.finished_at > since)
        .order_by(Grading.finished_at.desc())
        .limit(_RECENT)
        .subquery()
    )
    elapsed = func.extract("epoch", func.now() - func.min(recent.c.finished_at))
    done, seconds = session.execute(select(func.count(), elapsed)).one()
    return ahead * float(seconds) / (done - 1) if done >= _FEWEST else None


class Storage:
    def __init__(self, database: Database, data_dir: Path | None = None) -> None:
        """`data_dir` is for the embedded Postgres, whose disk can be looked at."""
        self._database, self._data_dir = database, data_dir
        self._doubted = False

    def check(self) -> None:
        """Raises one of `UNAVAILABLE` unless Postgres can write just now."""
        try:
            self._look_at_disk()
            self._try_writing()
        except UNAVAILABLE:
            self._doubted = True
            raise
        self._doubted = False

    def doubt(self) -> None:
        """A write has failed."""
        self._doubted = True

    def require(self) -> None:
        """Like `check`, but it asks Postgres only while there is doubt."""
        if self._doubted:
            self.check()
        else:
            self._look_at_disk()

    def _look_at_disk(self) -> None:
        if self._data_dir and disk.is_full(self._data_dir):
            raise OutageError(_NO_ROOM)

    def _try_writing(self) -> None:
        """A row would fit in a page that exists already. A temporary file needs new space, takes
        no privilege, and leaves nothing to vacuum or to replicate."""
        try:
            with self._database.begin() as session:
                for statement in (_WRITE_NOTHING, _SPILL_EARLY, _SPILL_A_MEBIBYTE):
                    session.execute(statement)
        except DBAPIError as error:
            if getattr(error.orig, "sqlstate", None) != _OVER_TEMP_FILE_LIMIT:
                raise


def record_latencies(session: Session, seconds: Sequence[float]) -> None:
    """Call it last in a transaction: every worker writes these few rows."""
    if seconds:
        bounds = [next(bound for bound in _BUCKETS if each <= bound) for each in seconds]
        session.execute(
            _ADD_LATENCIES, {"bounds": bounds, "seconds": [float(each) for each in seconds]}
        )


def collect(session: Session) -> Iterator[Metric]:
    age = func.extract("epoch", func.now() - func.min(Grading.created_at))
    depth, oldest = session.execute(select(func.count(), age).where(Grading.state == PENDING)).one()
    yield GaugeMetricFamily("flipgrade_queue_depth", "Gradings that wait for a worker.", depth)
    yield GaugeMetricFamily(
        "flipgrade_oldest_pending_age_seconds",
        "The longest that one has waited.",
        float(oldest or 0),
    )
    ready = sum(worker.ready for worker in readiness(session).workers)
    yield GaugeMetricFamily("flipgrade_workers_ready", "Workers that are able to grade.", ready)
    yield from _statuses(session)
    yield _latency(session)


def _statuses(session: Session) -> Iterator[Metric]:
    graders = registry()
    seen = {name: Counter(dict.fromkeys(spec.verdicts, 0)) for name, spec in graders.items()}
    alike = (Standing.statuses, Standing.cut_short)
    for statuses, cut_short, count in session.execute(
        select(*alike, func.count()).group_by(*alike)
    ):
        for grader, status in statuses.items():
            unknown = cut_short and grader in graders and status in graders[grader].safe
            seen.setdefault(grader, Counter())[CUT_SHORT if unknown else status] += count
    verdicts = GaugeMetricFamily(
        "flipgrade_verdicts",
        "Stored traces by their current verdict.",
        labels=["grader", "verdict"],
    )
    errors = GaugeMetricFamily(
        "flipgrade_errors", "Stored traces whose current grading failed.", labels=["grader"]
    )
    for grader, counts in seen.items():
        errors.add_metric([grader], counts[ERROR])
        for status, count in counts.items():
            if status not in (PENDING, ERROR, SKIPPED):
                verdicts.add_metric([grader, status], count)
    yield from (verdicts, errors)


def _latency(session: Session) -> Metric:
    stored = {row.up_to: row for row in session.scalars(select(Latency))}
    counts = accumulate(stored[bound].calls if bound in stored else 0 for bound in _BUCKETS)
    return HistogramMetricFamily(
        "flipgrade_model_latency_seconds",
        "Model calls that the cache did not answer.",
        buckets=list(zip(map(floatToGoString, _BUCKETS), counts, strict=True)),
        sum_value=sum(row.seconds for row in stored.values()),
    )
