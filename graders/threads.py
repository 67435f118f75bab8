"""Threads that let the process exit in the middle of a slow model call, as a pool's do not."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Thread
from typing import TypeVar

A = TypeVar("A")
T = TypeVar("T")


def start(work: Callable[[], T]) -> Future[T]:
    result = Future[T]()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    Thread(target=run, name="grading", daemon=True).start()
    return result


def in_threads(work: Callable[[A], Iterable[T]], tasks: Sequence[A], threads: int) -> Iterator[T]:
    """Yields what `work` yields for each task, as it comes, and raises what it raises."""
    if (running := min(threads, len(tasks))) <= 1:
        for task in tasks:
            yield from work(task)
        return
    waiting, results = deque(tasks), SimpleQueue[tuple[T] | Future[None]]()

    def run() -> None:
        while True:
            try:
                task = waiting.popleft()
            except IndexError:
                return
            for result in work(task):
                results.put((result,))

    for _ in range(running):
        start(run).add_done_callback(results.put)
    try:
        while running:
            if isinstance(found := results.get(), Future):
                found.result()
                running -= 1
            else:
                yield found[0]
    finally:
        waiting.clear()
