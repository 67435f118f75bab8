"""Runs generators side by side."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from queue import SimpleQueue
from threading import Thread
from typing import TypeVar

A = TypeVar("A")
T = TypeVar("T")


def in_threads(work: Callable[[A], Iterable[T]], tasks: Sequence[A], threads: int) -> Iterator[T]:
    """Yields what `work` yields for each task, as it comes, and raises what it raises.

    Unlike an executor's, these threads let the process exit in the middle of a slow model call.
    """
    if min(threads, len(tasks)) <= 1:
        for task in tasks:
            yield from work(task)
        return
    waiting, results = deque(tasks), SimpleQueue[tuple[T] | Exception | None]()

    def run() -> None:
        try:
            for task in _taken_from(waiting):
                for result in work(task):
                    results.put((result,))
        except Exception as error:
            results.put(error)
        results.put(None)

    running = min(threads, len(tasks))
    for _ in range(running):
        Thread(target=run, name="grading", daemon=True).start()
    try:
        while running:
            match results.get():
                case None:
                    running -= 1
                case Exception() as error:
                    raise error
                case (result,):
                    yield result
    finally:
        waiting.clear()


def _taken_from(waiting: deque[A]) -> Iterator[A]:
    while True:
        try:
            yield waiting.popleft()
        except IndexError:
            return
