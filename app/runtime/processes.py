"""Child processes that are restarted when they die, and that never outlive their parent."""

import contextlib
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

_RESTART_SECONDS = 1.0
_STOP_SECONDS = 20.0
_log = logging.getLogger(__name__)

Launch = Callable[[], "subprocess.Popen[bytes]"]


def spawn(command: Sequence[str | Path], **options: Any) -> "subprocess.Popen[bytes]":
    """Starts a process out of Ctrl-C's reach, so that its parent can stop things in order."""
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True, **options)


class Supervisor:
    def __enter__(self) -> "Supervisor":
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            bufsize=0,
        )
        return self

    def __exit__(self, *_: object) -> None:
        self._reaper.communicate()

    @contextlib.contextmanager
    def keeping(
        self, name: str, launch: Launch, stop: signal.Signals = signal.SIGTERM, count: int = 1
    ) -> Iterator[None]:
        """Keeps `count` such processes running. They are launched in the background."""
        children = [_Child(name, launch, stop, self._register) for _ in range(count)]
        try:
            yield
        finally:
            for child in children:
                child.ask_to_stop()
            for child in children:
                child.wait()

    def _register(self, pid: int, stop: int) -> None:
        if self._reaper.stdin:
            with contextlib.suppress(OSError, ValueError):
                self._reaper.stdin.write(f"{pid} {stop}\n".encode())


class _Child:
    def __init__(
        self, name: str, launch: Launch, stop: int, register: Callable[[int, int], None]
    ) -> None:
        self._name, self._launch, self._stop, self._register = name, launch, stop, register
        self._stopping = threading.Event()
        self._launching = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._thread = threading.Thread(target=self._keep, daemon=True)
        self._thread.start()

    def ask_to_stop(self) -> None:
        self._stopping.set()
        with self._launching:
            if self._process:
                self._process.send_signal(self._stop)

    def wait(self) -> None:
        self._thread.join(_STOP_SECONDS)
        if self._thread.is_alive() and self._process:
            _kill_group(self._process.pid)
            self._thread.join(_STOP_SECONDS)

    def _keep(self) -> None:
        pause = _RESTART_SECONDS
        while True:
            try:
                with self._launching:
                    if self._stopping.is_set():
                        return
                    self._process = process = self._launch()
                    self._register(process.pid, int(self._stop))
            except Exception as error:
                _log.error("%s could not be started: %s", self._name, error)
                pause = min(2 * pause, 60)
            else:
                code, pause = process.wait(), _RESTART_SECONDS
                _kill_group(process.pid)  # What it left behind, such as Ollama's model runner.
                self._register(process.pid, 0)
                if not self._stopping.is_set():
                    _log.warning("%s ended with status %s; restarting it.", self._name, code)
            self._stopping.wait(pause)


def _kill_group(pid: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL)


def _reap() -> None:
    """Stops a service's children if the service is killed before it can do so itself.

    Each line of input is a process id and the signal that stops that process, or 0 once it has
    gone. The input ends when the service does, however that happens.
    """
    children = {int(pid): int(stop) for pid, stop in map(str.split, sys.stdin)}
    for pid, stop in children.items():
        if stop:
            with contextlib.suppress(OSError):
                os.kill(pid, stop)


if __name__ == "__main__":  # Run with no site packages, so this file imports none.
    _reap()
