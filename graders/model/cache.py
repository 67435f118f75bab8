"""Remembers the model's answers, so that a repeated question costs no call."""

import json
import threading
from pathlib import Path
from typing import Protocol


class AnswerCache(Protocol):
    """A key is a hex hash of the question and the model's identity. A value is ASCII JSON.

    Threads may share it, and a later value replaces an earlier one.
    """

    def get(self, key: str) -> str | None: ...

    def put(self, key: str, value: str) -> None: ...


class MemoryCache:
    def __init__(self) -> None:
        self._answers: dict[str, str] = {}

    def get(self, key: str) -> str | None:
        return self._answers.get(key)

    def put(self, key: str, value: str) -> None:
        self._answers[key] = value


class FileCache(MemoryCache):
    """One answer a line, appended as it comes, so that an interrupted run loses at most one."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._writing = threading.Lock()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        for line in path.read_text(encoding="ascii", errors="replace").splitlines():
            key, _, value = line.partition(" ")
            try:
                json.loads(value)
            except ValueError:
                continue
            super().put(key, value)

    def put(self, key: str, value: str) -> None:
        super().put(key, value)
        with self._writing, self._path.open("a", encoding="ascii") as file:
            # The newline comes first, to close a line that an interruption left unfinished.
            file.write(f"\n{key} {value}")
