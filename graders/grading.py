"""Grades traces with FLIP and PC-FLIP. This needs an Ollama, and no service."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from graders.action import check_action
from graders.errors import ModelError
from graders.evaluation.shipped import shipped_calibration
from graders.flip.exchanges import exchanges, why_ungradable
from graders.flip.grader import conclude
from graders.flip.reading import Reading, read
from graders.model.interview import Interview, Thresholds
from graders.model.ollama import Ollama
from graders.model.versions import grader_version
from graders.outcomes import Call, Failed, Graded, Outcome, Skipped
from graders.pc_flip.grader import assess
from graders.traces import Episode, Trace
from graders.verdicts import Grader, Verdict

__all__ = [
    "Judge",
    "Thresholds",
    "grade_flip",
    "grade_many",
    "grade_pc_flip",
    "grader_version",
    "skip_reason",
]


class Judge:
    """A model, and the thresholds at which its answers mean yes."""

    def __init__(self, ollama: Ollama, thresholds: Thresholds | None = None) -> None:
        self.ollama = ollama
        self._thresholds = thresholds

    @cached_property
    def thresholds(self) -> Thresholds:
        """Those given; else the shipped ones for the starter model; else neutral ones."""
        if self._thresholds is not None:
            return self._thresholds
        shipped = shipped_calibration(self.ollama)
        return shipped.thresholds if shipped else Thresholds()

    def version(self, grader: Grader) -> str:
        return grader_version(grader, self.ollama.digest, self.thresholds)


def skip_reason(grader: Grader, episode: Episode) -> str | None:
    """Why a model grader has nothing to grade, or None where it has. Asks no model."""
    return None if grader is Grader.ACTION else why_ungradable(episode)


def grade_flip(trace: Trace | Episode, judge: Judge) -> Outcome:
    return _Case(trace, judge).grade(Grader.FLIP)


def grade_pc_flip(trace: Trace | Episode, judge: Judge) -> Outcome:
    return _Case(trace, judge).grade(Grader.PC_FLIP)


def grade_many(
    judge: Judge, requests: Sequence[tuple[Grader, Episode]]
) -> Iterator[tuple[int, Outcome]]:
    """Yields each outcome with the index of its request, as it is ready.

    Requests for the same episode are graded together, so that they share their questions.
    """
    groups: dict[str, list[int]] = {}
    for index, (_, episode) in enumerate(requests):
        groups.setdefault(repr(episode), []).append(index)
    for indices in groups.values():
        case = _Case(requests[indices[0]][1], judge)
        for index in sorted(indices, key=lambda index: requests[index][0]):
            yield index, case.grade(requests[index][0])


class _Case:
    """One episode before one judge. Both graders start from the same reading of its answers."""

    def __init__(self, trace: Trace | Episode, judge: Judge) -> None:
        self._episode = trace.episode if isinstance(trace, Trace) else trace
        self._judge = judge
        self._readings: list[Reading] | None = None
        self._reading_calls: list[Call] = []

    def grade(self, grader: Grader) -> Outcome:
        if grader is Grader.ACTION:
            return check_action(self._episode)
        if reason := skip_reason(grader, self._episode):
            return Skipped(reason)
        interview = Interview(self._judge.ollama, self._judge.thresholds)
        verdict: Verdict
        try:
            if grader is Grader.FLIP:
                verdict, evidence = conclude(self._read(interview), bool(self._episode.turns))
            else:
                verdict, evidence = assess(self._episode, lambda: self._read(interview), interview)
        except ModelError as error:
            return Failed(str(error), tuple(interview.calls))
        evidence["signals"] = interview.signals_as_json()
        return Graded(verdict, self._judge.version(grader), evidence, tuple(interview.calls))

    def _read(self, interview: Interview) -> list[Reading]:
        if self._readings is None:
            self._readings = [read(exchange, interview) for exchange in exchanges(self._episode)]
            self._reading_calls = [replace(c, cached=True, seconds=0.0) for c in interview.calls]
        else:
            interview.calls += self._reading_calls
        return self._readings
