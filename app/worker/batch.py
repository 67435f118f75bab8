"""Runs one job, each trace on its own thread. No transaction is open while the model thinks."""

import contextlib
import logging
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import as_completed
from dataclasses import replace
from functools import partial
from itertools import groupby

from sqlalchemy.orm import Session

from app import queue
from app.db.database import UNAVAILABLE
from app.db.tables import Grading
from app.errors import NotFoundError
from app.services.grading import answers as cache
from app.services.grading import gradings, models
from app.services.grading.setups import stored_options
from app.services.operations import record_latencies
from app.services.review.lessons import with_lessons
from app.services.traces.frames import read_image
from app.services.traces.stored import load_traces
from app.settings import Settings
from app.worker import threads
from app.worker.capacity import Capacity
from app.worker.preparation import Prepared
from graders.errors import ModelError, ModelUnavailableError
from graders.grading import Judge, grade_many
from graders.outcomes import Failed, Outcome, Skipped
from graders.registry import RUBRICS, registry
from graders.traces import Episode

_log = logging.getLogger(__name__)
_events = logging.getLogger("app.events")


class _Answers:
    """The answer cache. New answers are held back until the weights are known to be unchanged."""

    def __init__(self, capacity: Capacity, abandoned: threading.Event, *, reuse: bool) -> None:
        self._capacity, self._abandoned, self._reuse = capacity, abandoned, reuse
        self.fresh: dict[str, str] = {}
        self.reused: dict[str, str] = {}

    def get(self, key: str) -> str | None:
        # Every question comes by here, so this is where a grader can be stopped.
        if self._abandoned.is_set():
            raise ModelUnavailableError("The job was put back.")
        if key in self.fresh or not self._reuse:
            return self.fresh.get(key)
        with self._capacity.reader() as connection:
            if value := cache.cached_answer(connection, key):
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
        self._versions: dict[str, str] = {}
        self._claimed: dict[int, Grading] = {}
        self._claiming = threading.Lock()
        self._abandoned = threading.Event()
        self._cause: Exception | None = None
        self._began = time.monotonic()

    def run(self) -> None:
        """Raises `ModelUnavailableError`, or a database error, where the job must wait."""
        by_trace: dict[int, list[Grading]] = {}
        with self._capacity.transaction() as session:
            self._catch_up(session)
            for grading in gradings.still_pending(session, self._job.gradings):
                by_trace.setdefault(grading.trace_pk, []).append(grading)
        started = []
        for pending in by_trace.values():
            # Only a worker's death takes a grading this far. Alone, it takes no others down.
            alone = any(grading.attempts >= gradings.MAX_FAILURES for grading in pending)
            share = self._capacity.room if alone else self._capacity.share_of(self._setup.model)
            self._capacity.enter(share)
            started.append(threads.start(partial(self._in_its_share, share, pending)))
        for trace in as_completed(started):
            trace.result()
            if self._cause:
                self.abandon()
                raise self._cause
        if self._abandoned.is_set():
            return
        with self._capacity.transaction() as session:
            if left := gradings.still_pending(session, self._job.gradings):
                delay = self._settings.retry_seconds * (1 if left[0].attempts < 2 else 5)
                queue.enqueue(session, [replace(self._job, gradings=[g.pk for g in left])], delay)

    def abandon(self) -> None:
        """Stops after the calls in flight, and gives back the attempts. Any thread may call it."""
        self._abandoned.set()
        with self._claiming:
            owed, self._claimed = self._claimed, {}
            # Where Postgres is the trouble, the worker pays when it next looks for work.
            with contextlib.suppress(*UNAVAILABLE):
                self._capacity.refunds.pay(owed.values())

    def _catch_up(self, session: Session) -> None:
        """A rerun can follow a lesson or new options sooner than the worker looks again."""
        if stored_options(session).look != self._setup.look:
            raise ModelUnavailableError("The second look was changed just now.")
        self._setup = with_lessons(session, self._setup)
        self._versions = {name: self._setup.version(name) for name in registry()}
        for grader in self._setup.lessons:
            models.describe_version(session, self._setup, grader)

    def _in_its_share(self, share: int, pending: Sequence[Grading]) -> None:
        try:
            self._grade(pending)
        except Exception as error:
            if not self._abandoned.is_set():
                self._cause = error
                self._abandoned.set()
        finally:
            self._capacity.leave(share)

    def _grade(self, pending: Sequence[Grading]) -> None:
        with self._claiming:
            if self._abandoned.is_set():
                return
            with self._capacity.transaction() as session:
                claimed = gradings.claim(session, pending, self._versions)
                traces = load_traces(
                    session, {grading.trace_pk for grading in claimed}, self._image
                )
                # Noted before the commit, which can succeed though its reply is lost.
                session.flush()
                session.expunge_all()
                self._claimed |= {grading.pk: grading for grading in claimed}
        if not claimed:
            return
        reuse = not any(grading.repeat for grading in claimed)
        answers = _Answers(self._capacity, self._abandoned, reuse=reuse)
        outcomes = self._outcomes(claimed, traces[claimed[0].trace_pk].episode, answers)
        # Traces that were answered from the cache share one check.
        since = time.monotonic() if answers.fresh else self._began
        for model in self._prepared.models:
            if model.using(None, self._capacity.calls).recheck(since) != model.served:
                raise ModelUnavailableError(f"{model.model} was replaced just now.")
        with self._claiming:
            if not self._abandoned.is_set():
                self._settle(claimed, outcomes, answers)

    def _image(self, digest: bytes) -> bytes:
        try:
            with self._capacity.reader() as connection:
                return read_image(connection, digest)
        except NotFoundError as error:
            raise ModelError(str(error)) from None

    def _outcomes(
        self, claimed: Sequence[Grading], episode: Episode, answers: _Answers
    ) -> dict[str, Outcome]:
        """By grader."""
        asked = [model.using(answers, self._capacity.calls) for model in self._prepared.models]
        first, second = asked[0], asked[-1] if self._prepared.second else None
        names = {grading.grader for grading in claimed}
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

    def _settle(
        self, claimed: Sequence[Grading], outcomes: Mapping[str, Outcome], answers: _Answers
    ) -> None:
        events, seconds = [], []
        with self._capacity.transaction() as session:
            cache.keep(session, claimed[0].trace_pk, answers.fresh, answers.reused)
            for grading in sorted(claimed, key=lambda grading: grading.grader):
                outcome = outcomes[grading.grader]
                result = gradings.result_of(outcome, self._versions.get(grading.grader))
                may_pass = isinstance(outcome, Failed) and not outcome.lasting
                final = not may_pass or grading.attempts >= gradings.MAX_FAILURES
                if final:
                    gradings.finish(session, grading, result)
                calls = () if isinstance(outcome, Skipped) else outcome.calls
                seconds += [call.seconds for call in calls if not call.cached]
                facts = {"grading": grading.pk, "grader": grading.grader, "reason": result.reason}
                status = result.status if final else "retry"
                events.append(facts | {"attempt": grading.attempts, "status": status})
            record_latencies(session, seconds)
        for grading in claimed:
            del self._claimed[grading.pk]
        for facts in events:
            _events.info("graded", extra=facts)


def _unknown(grader: str) -> Outcome:
    return Failed(
        f'The worker does not know the grader "{grader}"; give every worker the {RUBRICS} and the '
        f"plug-ins that the service has, then run `graders rerun --grader {grader}`."
    )
