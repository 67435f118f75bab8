"""How much one worker does at once, and the attempts that it owes back. Its jobs share these."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from sqlalchemy import Connection
from sqlalchemy.orm import Session

from app.db.database import Database
from app.db.tables import Grading
from app.services.grading import gradings
from graders.model.names import is_openai


class Refunds:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._owed: list[Grading] = []
        self._paying = threading.Lock()

    def pay(self, more: Iterable[Grading] = ()) -> None:
        with self._paying:
            self._owed += more
            if self._owed:
                with self._database.begin() as session:
                    gradings.refund(session, self._owed)
                self._owed = []


_TRACES_A_CALL = 4
_TRANSACTIONS = 3
"""With the reader and the worker's own, about as many as the pool keeps open."""


class Capacity:
    def __init__(self, database: Database, concurrency: int) -> None:
        self._database, self._concurrency = database, concurrency
        self.refunds = Refunds(database)
        self.calls = threading.Semaphore(concurrency)
        self.jobs = 1 if concurrency == 1 else 2 * concurrency
        """Spare ones are at hand, since a job may hold a single trace."""
        self.room = concurrency * _TRACES_A_CALL
        self._free = threading.Semaphore(self.room)
        self._entrance = threading.Lock()
        self._transactions = threading.Semaphore(_TRANSACTIONS)
        self._reading = threading.Lock()
        self._reader: Connection | None = None
        self._closed = False

    def share_of(self, model: str) -> int:
        """How much of the room one trace takes.

        Spare traces fill the gaps between calls. Ollama gets none: it remembers one prompt for
        each call in flight, and would read every scene again for each question.
        """
        return 1 if is_openai(model) and self._concurrency > 1 else _TRACES_A_CALL

    def enter(self, share: int) -> None:
        with self._entrance:
            for _ in range(share):
                self._free.acquire()

    def leave(self, share: int) -> None:
        self._free.release(share)

    @contextmanager
    def transaction(self) -> Iterator[Session]:
        with self._transactions, self._database.begin() as session:
            yield session

    @contextmanager
    def reader(self) -> Iterator[Connection]:
        """For the one query before each model call. A transaction takes four round trips."""
        with self._reading:
            connection = self._reader or self._database.engine.connect().execution_options(
                isolation_level="AUTOCOMMIT"
            )
            self._reader = None
            with ExitStack() as unless_kept:
                unless_kept.callback(connection.close)
                yield connection
                if not self._closed:
                    self._reader = connection
                    unless_kept.pop_all()

    def close(self) -> None:
        with self._reading:
            self._closed = True
            if self._reader:
                self._reader.close()
                self._reader = None
