"""How much one worker does at once. Its jobs share these limits."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.orm import Session

from app.db.database import Database
from graders.model.names import is_openai

_TRACES_A_CALL = 4
_TRANSACTIONS = 3
"""With the worker's own two, as many as the pool keeps open."""


class Capacity:
    def __init__(self, database: Database, concurrency: int) -> None:
        self._database, self._concurrency = database, concurrency
        self.calls = threading.Semaphore(concurrency)
        self.jobs = 1 if concurrency == 1 else 2 * concurrency
        """Spare ones are at hand, since a job may hold a single trace."""
        self.room = concurrency * _TRACES_A_CALL
        self._free = threading.Semaphore(self.room)
        self._entrance = threading.Lock()
        self._transactions = threading.Semaphore(_TRANSACTIONS)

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
