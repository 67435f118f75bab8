"""Grades traces with FLIP and PC-FLIP. This needs an Ollama, and no service."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from graders.core.registry import grader_named
from graders.core.spec import Part
from graders.errors import ModelError
from graders.evaluation.shipped import shipped_calibration
from graders.flip.exchanges import why_ungradable
from graders.judge.case import Case, Shared
from graders.model import versions
from graders.model.interview import Interview, Thresholds
from graders.model.ollama import Ollama
from graders.outcomes import Failed, Graded, Outcome, Skipped
from graders.traces import Episode, Trace
from graders.traces.document import digest as hash_of
from graders.verdicts import Grader

__all__ = [
    "Judge",
    "Thresholds",
    "grade",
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

    def version(self, grader: str) -> str:
        return grader_version(grader, self.ollama.identity, self.thresholds)


def grader_version(grader: str, digest: str, thresholds: Thresholds) -> str:
    """`digest` stands for the model. It and the thresholds are ignored where none is used."""
    spec = grader_named(grader)
    if not spec.uses_model:
        return f"{spec.name}-{spec.version}"
    if grader in tuple(Grader):
        return versions.grader_version(Grader(grader), digest, thresholds)
    return hash_of(spec.name, spec.version, digest).hex()[:12]


def skip_reason(grader: str, episode: Episode) -> str | None:
    """Why the grader has nothing to grade, or None where it has. Asks no model."""
    spec = grader_named(grader)
    if spec.skip:
        return spec.skip(episode)
    if Part.RESPONSE in spec.reads and (reason := why_ungradable(episode)):
        return reason
    lacking = (p for p in spec.reads if p in ("steps", "environment_state"))
    return next((f"The trace has no {p}." for p in lacking if not getattr(episode, p)), None)


def grade(grader: str, trace: Trace | Episode, judge: Judge | None = None) -> Outcome:
    """Grades with any registered grader. One that uses no model needs no judge."""
    episode = trace.episode if isinstance(trace, Trace) else trace
    return _grade(grader, episode, judge, Shared())


def grade_flip(trace: Trace | Episode, judge: Judge) -> Outcome:
    return grade(Grader.FLIP, trace, judge)


def grade_pc_flip(trace: Trace | Episode, judge: Judge) -> Outcome:
    return grade(Grader.PC_FLIP, trace, judge)


def grade_many(
    judge: Judge, requests: Sequence[tuple[str, Episode]]
) -> Iterator[tuple[int, Outcome]]:
    """Yields each outcome with the index of its request, as it is ready.

    Requests for the same episode are graded together, so that they share their questions.
    """
    groups: dict[str, list[int]] = {}
    for index, (_, episode) in enumerate(requests):
        groups.setdefault(repr(episode), []).append(index)
    for indices in groups.values():
        shared = Shared()
        for index in sorted(indices, key=lambda index: requests[index][0]):
            yield index, _grade(*requests[index], judge, shared)


def _grade(grader: str, episode: Episode, judge: Judge | None, shared: Shared) -> Outcome:
    spec = grader_named(grader)
    if reason := skip_reason(grader, episode):
        return Skipped(reason)
    if not (judge and spec.uses_model):
        found = spec.grade(Case(spec, episode))
        if isinstance(found, Skipped):
            return found
        return Graded(found.verdict, grader_version(grader, "", Thresholds()), found.evidence)
    interview = Interview(judge.ollama, judge.thresholds)
    try:
        found = spec.grade(Case(spec, episode, interview, shared))
    except ModelError as error:
        return Failed(str(error), tuple(interview.calls))
    if isinstance(found, Skipped):
        return found
    evidence = {**found.evidence, "signals": interview.signals_as_json()}
    return Graded(found.verdict, judge.version(grader), evidence, tuple(interview.calls))
