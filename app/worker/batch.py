"""Runs one job's traces side by side. No transaction is open while the model thinks."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from sqlalchemy.orm import Session

from app import queue
from app.db.database import UNAVAILABLE, Database
from app.errors import NotFoundError
from app.services.grading import gradings, models
from app.services.grading.answers import AnswerReader, store_answers
from app.services.grading.gradings import MAX_FAILURES, Pending
from app.services.grading.setups import stored_options
from app.services.operations import record_latencies
from app.services.review.lessons import with_lessons
from app.services.traces.frames import read_image
from app.services.traces.stored import load_traces
from app.settings import Settings
from app.worker.preparation import Prepared
from graders.errors import ModelError, ModelUnavailableError
from graders.grading import Judge, grade_many
from graders.model.names import is_openai
from graders.outcomes import Failed, Outcome, Skipped
from graders.registry import RUBRICS, registry
from graders.threads import in_threads
from graders.traces import Episode

_TRACES_A_CALL = 4
_TRANSACTIONS = 3
"""With the worker's own, about as many as the pool keeps open."""
_log = logging.getLogger(__name__)
_events = logging.getLogger("app.events")


class Capacity:
    """What a worker's jobs share: limits on how much runs at once, and the attempts owed back."""

    def __init__(self, database: Database, concurrency: int) -> None:
        self.database, self._concurrency = database, concurrency
        self.answers = AnswerReader(database)
        self.calls = threading.Semaphore(concurrency)
        self.jobs = 1 if concurrency == 1 else 2 * concurrency
        """Spare ones are at hand, since a job may hold a single trace."""
        self.slots = concurrency * _TRACES_A_CALL
        self._free, self._taking = threading.Semaphore(self.slots), threading.Lock()
        self._transactions = threading.Semaphore(_TRANSACTIONS)
        self._owed: list[Pending] = []
        self._refunding = threading.Lock()

    def slots_a_trace(self, model: str) -> int:
        """Spare traces fill the gaps between calls. Ollama gets none: it remembers one prompt for
        each call in flight, and would read every scene again for each question."""
        return 1 if is_openai(model) and self._concurrency > 1 else _TRACES_A_CALL

    @contextlib.contextmanager
    def holding(self, slots: int) -> Iterator[None]:
        with self._taking:
            for _ in range(slots):
                self._free.acquire()
        try:
            yield
        finally:
            self._free.release(slots)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Session]:
        with self._transactions, self.database.begin() as session:
            yield session

    def refund(self, more: Iterable[Pending] = ()) -> None:
        """What Postgres does not take now is refunded by the next call."""
        with self._refunding:
            self._owed += more
            if self._owed:
                with self.database.begin() as session:
                    gradings.refund(session, self._owed)
                self._owed = []


class _Answers:
    """The answer cache. New answers are held back until the weights are known to be unchanged."""

    def __init__(self, stored: AnswerReader | None, abandoned: threading.Event) -> None:
        self._stored, self._abandoned = stored, abandoned
        self.fresh: dict[str, str] = {}
        self.reused: dict[str, str] = {}

    def get(self, key: str) -> str | None:
        # Every question comes by here, so this is where a grader can be stopped.
        if self._abandoned.is_set():
            raise ModelUnavailableError("The job was put back.")
        if key in self.fresh or not self._stored:
            return self.fresh.get(key)
        if value := self._stored.get(key):
            self.reused[key] = value
        return value

    def put(self, key: str, value: str) -> None:
        self.fresh[key] = value


class Batch:
    def __init__(
        self, capacity: Capacity, settings: Settings, prepared: Prepared, job: queue.Job
    ) -> None:
        self._capacity, self._settings, self._job = capacity, settings, job
        self._prepared, self._setup = prepared, prepared.setup
        self._slots = capacity.slots_a_trace(prepared.setup.model)
        self._versions: dict[str, str] = {}
        self._claimed: dict[int, Sequence[Pending]] = {}
        """By trace."""
        self._claiming = threading.Lock()
        self._abandoned = threading.Event()
        self._began = time.monotonic()

    def run(self) -> None:
        """Raises `ModelUnavailableError`, or a database error, where the job must wait."""
        with self._capacity.transaction() as session:
            self._catch_up(session)
            by_trace = gradings.to_grade(session, self._job.gradings, self._versions)
        try:
            left = list(in_threads(self._in_turn, by_trace, self._capacity.slots // self._slots))
        except Exception:
            self.abandon()
            raise
        if left and not self._abandoned.is_set():
            delay = self._settings.retry_seconds * (1 if left[0].attempts < 2 else 5)
            with self._capacity.transaction() as session:
                queue.enqueue(session, [replace(self._job, gradings=[g.pk for g in left])], delay)

    def abandon(self) -> None:
        """Stops after the calls in flight, and gives back the attempts. Any thread may call it."""
        self._abandoned.set()
        with self._claiming, contextlib.suppress(*UNAVAILABLE):
            owed, self._claimed = self._claimed, {}
            self._capacity.refund(each for claimed in owed.values() for each in claimed)

    def _catch_up(self, session: Session) -> None:
        """A rerun can follow a lesson or new options sooner than the worker looks again."""
        if stored_options(session).look != self._setup.look:
            raise ModelUnavailableError("The second look was changed just now.")
        self._setup = with_lessons(session, self._setup)
        self._versions = {name: self._setup.version(name) for name in registry()}
        for grader in self._setup.lessons:
            models.describe_version(session, self._setup, grader)

    def _in_turn(self, pending: Sequence[Pending]) -> list[Pending]:
        # Only a worker's death takes a grading this far. Alone, it takes no others down.
        alone = any(grading.attempts >= MAX_FAILURES for grading in pending)
        with self._capacity.holding(self._capacity.slots if alone else self._slots):
            return self._grade(pending[0].trace_pk, pending)

    def _grade(self, trace_pk: int, pending: Sequence[Pending]) -> list[Pending]:
        """Grades one trace, and returns the gradings that are to be tried again."""
        with self._claiming:
            if self._abandoned.is_set():
                return []
            with self._capacity.transaction() as session:
                if not (claimed := gradings.claim(session, pending)):
                    return []
                trace = load_traces(session, [trace_pk], self._image)[trace_pk]
                # Noted before the commit, which can succeed though its reply is lost.
                self._claimed[trace_pk] = claimed
        forced = any(grading.repeat for grading in claimed)
        answers = _Answers(None if forced else self._capacity.answers, self._abandoned)
        outcomes = self._outcomes({grading.grader for grading in claimed}, trace.episode, answers)
        # Traces that were answered from the cache share one check.
        since = time.monotonic() if answers.fresh else self._began
        for model in self._prepared.models:
            if model.using(None, self._capacity.calls).recheck(since) != model.served:
                raise ModelUnavailableError(f"{model.model} was replaced just now.")
        with self._claiming:
            return [] if self._abandoned.is_set() else self._store(trace_pk, outcomes, answers)

    def _image(self, digest: bytes) -> bytes:
        try:
            with self._capacity.database.engine.connect() as connection:
                return read_image(connection, digest)
        except NotFoundError as error:
            raise ModelError(str(error)) from None

    def _outcomes(self, names: set[str], episode: Episode, answers: _Answers) -> dict[str, Outcome]:
        """By grader."""
        asked = [model.using(answers, self._capacity.calls) for model in self._prepared.models]
        first, second = asked[0], asked[-1] if self._prepared.second else None
        outcomes = {name: _unknown(name) for name in names - registry().keys()}
        known, setup = sorted(names - outcomes.keys()), self._setup
        # A taught grader has a judge of its own. It still shares answers, through the cache.
        for _, group in groupby(known, lambda name: name in setup.lessons and name):
            alike = list(group)
            judge = Judge(first, setup.heads(alike[0]), second=second, fast=setup.look.fast)
            outcomes |= self._contained(judge, alike, episode)
        if any(isinstance(outcome, Failed) for outcome in outcomes.values()):
            # Where even a one-word question fails, the trace is not to blame.
            for model in asked:
                model.probe()
        return outcomes

    def _contained(self, judge: Judge, names: list[str], episode: Episode) -> dict[str, Outcome]:
        """A fault in one grader's code fails that grader alone."""
        try:
            graded = grade_many(judge, [(name, episode) for name in names])
            return {names[index]: outcome for index, outcome in graded}
        except Exception as error:
            if isinstance(error, (ModelUnavailableError, *UNAVAILABLE)) or self._abandoned.is_set():
                raise
            if len(names) > 1:
                return {name: self._contained(judge, [name], episode)[name] for name in names}
            _log.exception("The grader %s failed.", names[0])
            reason = f"The grader failed with {type(error).__name__}; see the worker's log."
            return {names[0]: Failed(reason)}

    def _store(
        self, trace_pk: int, outcomes: Mapping[str, Outcome], answers: _Answers
    ) -> list[Pending]:
        results, again, seconds = {}, [], []
        for grading in self._claimed[trace_pk]:
            outcome = outcomes[grading.grader]
            results[grading] = gradings.result_of(outcome, self._versions.get(grading.grader))
            may_pass = isinstance(outcome, Failed) and not outcome.lasting
            if may_pass and grading.attempts < MAX_FAILURES:
                again.append(grading)
            if not isinstance(outcome, Skipped):
                seconds += [call.seconds for call in outcome.calls if not call.cached]
        with self._capacity.transaction() as session:
            # The run may have been deleted meanwhile, and then its answers must not be kept.
            if standing := gradings.lock_standings(session, [trace_pk]).get(trace_pk):
                store_answers(session, standing.run_pk, answers.fresh, answers.reused)
                final = {grading: results[grading] for grading in results if grading not in again}
                with session.no_autoflush:  # One write of the standing for all its graders.
                    gradings.finish(session, standing, final)
            record_latencies(session, seconds)
        del self._claimed[trace_pk]
        for grading, result in results.items():
            facts = {"grading": grading.pk, "grader": grading.grader, "reason": result.reason}
            status = "retry" if grading in again else result.status
            _events.info("graded", extra=facts | {"attempt": grading.attempts, "status": status})
        return again


def _unknown(grader: str) -> Outcome:
    return Failed(
        f'The worker does not know the grader "{grader}"; give every worker the {RUBRICS} and the '
        f"plug-ins that the service has, then run `graders rerun --grader {grader}`."
    )
