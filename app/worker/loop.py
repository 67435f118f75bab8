"""Keeps a worker going: it takes jobs only while a model is ready, and outlasts every outage."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

from app import queue
from app.db.database import DOWN, UNAVAILABLE, Database, outage_of
from app.services import operations
from app.services.operations import Storage
from app.settings import Settings
from app.worker.batch import Batch, Capacity
from app.worker.preparation import Preparation, Prepared
from graders import threads
from graders.errors import ModelUnavailableError
from graders.resources import WorkerState

_LOOK_AGAIN_SECONDS = 1.0
_REPORT_SECONDS = 1.0
_log = logging.getLogger(__name__)

T = TypeVar("T")


def run_worker(database: Database, settings: Settings, ollama_url: Callable[[], str]) -> None:
    """Returns on SIGTERM or SIGINT, with the jobs in hand put back."""

    async def until_signalled() -> None:
        stop = asyncio.Event()
        for sign in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(sign, stop.set)
        await Worker(database, settings, ollama_url).run(stop)

    asyncio.run(until_signalled())


class Worker:
    def __init__(
        self, database: Database, settings: Settings, ollama_url: Callable[[], str]
    ) -> None:
        self._database, self._settings = database, settings
        self._capacity = Capacity(database, settings.concurrency)
        self._storage = Storage(database)
        self._state = WorkerState(
            name=f"{socket.gethostname()}:{os.getpid()}", ready=False, detail="Starting."
        )
        self._preparation = Preparation(database, settings, ollama_url, self._tell)
        self._usable: dict[str | None, Prepared] = {}
        self._consumer: asyncio.Task[None] | None = None
        self._busy = asyncio.Semaphore(self._capacity.jobs)
        self._trouble: str | None = None

    async def run(self, stop: asyncio.Event) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                loops = [group.create_task(loop()) for loop in (self._follow_models, self._report)]
                await stop.wait()
                for task in loops:
                    task.cancel()
        finally:
            await self._stop_consuming()
            self._preparation.close()
            self._capacity.answers.close()
            with contextlib.suppress(*UNAVAILABLE):
                self._capacity.refund()
            with contextlib.suppress(*UNAVAILABLE), self._database.begin() as session:
                operations.forget_worker(session, self._state.name)

    async def _follow_models(self) -> None:
        while True:
            usable, obstacle = await self._look()
            if usable != self._usable or (self._consumer and self._consumer.done()):
                async with self._idle():
                    await self._stop_consuming()
                self._usable = usable
                if usable:
                    self._consumer = asyncio.create_task(self._consume())
            names = " and ".join(sorted({each.model.model for each in usable.values()}))
            self._state.ready = bool(usable)
            if obstacle:
                self._tell(obstacle, logging.WARNING)
            else:
                self._tell(f"Grading with {names}.")
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)

    @contextlib.asynccontextmanager
    async def _idle(self) -> AsyncIterator[None]:
        """Lets the jobs in hand finish, and starts no other."""
        await asyncio.gather(*(self._busy.acquire() for _ in range(self._capacity.jobs)))
        try:
            yield
        finally:
            for _ in range(self._capacity.jobs):
                self._busy.release()

    async def _look(self) -> tuple[dict[str | None, Prepared], str | None]:
        if trouble := self._trouble:
            self._trouble = None
            return {}, trouble
        try:
            return await _in_thread(self._usable_now)
        except UNAVAILABLE as error:
            return {}, self._explain(error)
        except OSError as error:
            return {}, (
                f"A model cannot be prepared ({error.strerror or error}); check that "
                f"{self._settings.cache_dir} can be written, and that its disk is not full."
            )

    def _usable_now(self) -> tuple[dict[str | None, Prepared], str | None]:
        # An answer that cannot be stored is not worth a model call.
        self._storage.require()
        self._capacity.refund()
        return self._preparation.usable()

    async def _consume(self) -> None:
        try:
            stall, jobs = self._settings.stall_seconds, self._capacity.jobs
            await queue.consume(self._database, self._usable, self._handle, stall, jobs)
        except Exception as error:
            self._storage.doubt()
            self._trouble = f"Lost the queue ({type(error).__name__}); reconnecting."

    async def _stop_consuming(self) -> None:
        if consumer := self._consumer:
            self._consumer = None
            # A second cancellation would cut short the putting back of its jobs.
            if not consumer.cancelling():
                consumer.cancel()
            await asyncio.wait([consumer], timeout=10)

    async def _handle(self, job: queue.Job) -> None:
        async with self._busy:
            prepared = self._usable[job.model]
            batch = Batch(self._capacity, self._settings, prepared, job)
            try:
                await _in_thread(batch.run)
            except asyncio.CancelledError:
                await _in_thread(batch.abandon)
                raise
            except Exception as error:
                self._trouble = self._explain(error)
                if isinstance(error, ModelUnavailableError):
                    for model in prepared.models:
                        self._preparation.doubt(model.model)
                # Take no other job until the model has been looked at again.
                if self._consumer and not self._consumer.cancelling():
                    self._consumer.cancel()
                raise

    def _explain(self, error: Exception) -> str:
        if isinstance(error, ModelUnavailableError):
            return str(error)
        if (outage := outage_of(error)) is not DOWN or isinstance(error, UNAVAILABLE):
            self._storage.doubt()
            return str(self._database.unreachable(error)) if outage is DOWN else outage.detail
        _log.error("A job failed.", exc_info=error)
        return f"A job failed with {type(error).__name__}; see the worker's log."

    def _tell(self, detail: str, level: int = logging.INFO) -> None:
        if detail != self._state.detail:
            self._state.detail = detail
            _log.log(level, "%s", detail)

    async def _report(self) -> None:
        def write() -> None:
            with self._database.begin() as session:
                operations.report_worker(session, self._state, 10 * _REPORT_SECONDS)

        while True:
            with contextlib.suppress(*UNAVAILABLE):
                await _in_thread(write)
            await asyncio.sleep(_REPORT_SECONDS)


async def _in_thread(work: Callable[[], T]) -> T:
    return await asyncio.wrap_future(threads.start(work))
