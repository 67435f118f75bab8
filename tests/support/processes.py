"""Runs `graders` as a real process."""

import contextlib
import re
import subprocess

import psutil

from tests.support.service import GRADERS, environment, until


class Running:
    def __init__(self, log, *arguments, **settings):
        self._log = log
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [GRADERS, *map(str, arguments)],
                env=environment(**settings),
                stdout=output,
                stderr=output,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(60)

    @property
    def output(self):
        return self._log.read_text()

    def said(self, pattern, seconds=120):
        def found():
            assert self.process.poll() is None, self.output
            return re.search(pattern, self.output)

        return until(found, seconds)

    @property
    def url(self):
        return self.said(r"Dashboard: (http://[\d.:]+)")[1]

    @property
    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def children(self, word):
        found = []
        for child in psutil.Process(self.process.pid).children():
            with contextlib.suppress(psutil.Error):
                if any(part.endswith(word) for part in child.cmdline()):
                    found.append(child)
        return found


def alive(processes):
    left = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                left.append(process)
    return left
