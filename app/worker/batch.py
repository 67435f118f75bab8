"""Runs one job. No transaction is open while the model thinks."""

import logging
import threading
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby

import httpx

from app import queue
from app.db.database import UNAVAILABLE, Database
from app.db.tables import Grading
from app.services import gradings, models
from app.services.metrics import record_latencies
from app.services.traces import load_traces
from app.settings import Settings
from app.worker.preparation import Prepared
from graders.errors import ModelError, ModelUnavailableError
from graders.grading import Judge, grade_many, grader_version
from graders.model.ollama import Message, Ollama
from graders.model.provision import installed_digest
from graders.outcomes import Failed, Outcome, Skipped
from graders.traces import Episode
from graders.verdicts import MODEL_GRADERS, Grader

_log = logging.getLogger(__name__)
_events = logging.getLogger("app.events")


class _Answers:
    """The answer cache. New answers are held back until the weights are known to be unchanged."""

    def __init__(self, database: Database, *, reuse: bool) -> None:
        self._database, self._reuse = database, reuse
        self._seen: dict[str, str] = {}
        self.unsaved: dict[str, str] = {}

    def get(self, key: str) -> str | None:
        if key in self._seen or not self._reuse:
            return self._seen.get(key)
        with self._database.begin() as session:
            return models.cached_answer(session, key)

    def put(self, key: str, value: str) -> None:
        self._seen[key] = self.unsaved[key] = value


class Batch:
    def __init__(
        self, database: Database, settings: Settings, url: str, model: Prepared, job: queue.Job
    ) -> None:
        self._database, self._settings, self._url = database, settings, url
        self._model, self._job = model, job
        self._versions = {
            grader: grader_version(grader, model.digest, model.thresholds)
            for grader in MODEL_GRADERS
        }
        self._claimed: dict[int, Grading] = {}
        self._abandoned = threading.Event()

    def run(self) -> None:
        """Raises `ModelUnavailableError`, or a database error, where the job must wait."""
        with self._database.begin() as session:
            pending = gradings.still_pending(session, self._job.gradings)
        # A trace that has been tried before goes alone, so that it cannot take others down.
        for _, together in groupby(pending, lambda g: g.attempts and g.trace_pk):
            if self._abandoned.is_set():
                return
            try:
                self._grade(list(together))
            except (ModelUnavailableError, *UNAVAILABLE):
                self.abandon()
                raise
        with self._database.begin() as session:
            if left := gradings.still_pending(session, self._job.gradings):
                delay = self._settings.retry_seconds * (1 if left[0].attempts < 2 else 5)
                queue.enqueue(session, [replace(self._job, gradings=[g.pk for g in left])], delay)

    def abandon(self) -> None:
        """Stops after the call in flight, and gives back the attempts. Any thread may call it."""
        self._abandoned.set()
        claimed, self._claimed = list(self._claimed.values()), {}
        if claimed:
            with self._database.begin() as session:
                gradings.refund(session, claimed)

    def _grade(self, pending: Sequence[Grading]) -> None:
        with self._database.begin() as session:
            claimed = gradings.claim(session, pending, self._versions)
            traces = load_traces(session, {grading.trace_pk for grading in claimed})
        self._claimed = {grading.pk: grading for grading in claimed}
        episodes = {pk: trace.episode for pk, trace in traces.items()}
        if claimed:
            self._ask(claimed, [(Grader(g.grader), episodes[g.trace_pk]) for g in claimed])

    def _ask(self, claimed: Sequence[Grading], requests: list[tuple[Grader, Episode]]) -> None:
        answers = _Answers(self._database, reuse=not claimed[0].repeat)
        try:
            with closing(self._ollama(answers)) as ollama:
                self._check_weights()
                for index, outcome in grade_many(Judge(ollama, self._model.thresholds), requests):
                    if self._abandoned.is_set():
                        return
                    self._settle(claimed[index], outcome, answers)
        except (ModelUnavailableError, *UNAVAILABLE):
            raise
        except Exception as error:
            _log.exception("A grader failed on one of the gradings %s.", list(self._claimed))
            fault = Failed(f"The grader failed with {type(error).__name__}; see the worker's log.")
            for grading in list(self._claimed.values()):
                self._settle(grading, fault, answers)

    def _settle(self, grading: Grading, outcome: Outcome, answers: _Answers) -> None:
        failed = isinstance(outcome, Failed)
        if failed:
            self._check_responsive()
        if answers.unsaved:
            self._check_weights()
        result = gradings.result_of(outcome, self._versions[Grader(grading.grader)])
        final = not failed or grading.attempts >= gradings.MAX_FAILURES
        with self._database.begin() as session:
            models.cache_answers(session, answers.unsaved)
            if final:
                gradings.finish(session, grading, result)
            calls = () if isinstance(outcome, Skipped) else outcome.calls
            record_latencies(session, [call.seconds for call in calls if not call.cached])
        answers.unsaved = {}
        self._claimed.pop(grading.pk, None)
        facts = {"grading": grading.pk, "grader": grading.grader, "attempt": grading.attempts}
        facts |= {"status": result.status if final else "retry", "reason": result.reason}
        _events.info("graded", extra=facts)

    def _check_weights(self) -> None:
        if installed_digest(self._url, self._model.name) != self._model.digest:
            raise ModelUnavailableError(f"{self._model.name} was removed or replaced just now.")

    def _check_responsive(self) -> None:
        """Where even a one-word question times out, Ollama hangs and the trace is not to blame."""
        try:
            with closing(self._ollama(None)) as ollama:
                ollama.write("probe", [Message("user", "Say hello.")], 1)
        except ModelError as error:
            if isinstance(error.__cause__, httpx.TimeoutException):
                raise ModelUnavailableError(f"Ollama at {self._url} hangs; restart it.") from None

    def _ollama(self, answers: _Answers | None) -> Ollama:
        timeout = self._settings.model_timeout
        return Ollama(self._url, self._model.name, timeout=timeout, cache=answers)
