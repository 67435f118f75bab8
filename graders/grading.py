"""Grades traces with any registered grader. This needs a model at most, and no service."""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property

from graders.errors import ModelError
from graders.judge.case import Case
from graders.judge.heads import Heads
from graders.judge.interview import Answers, Interview
from graders.model.protocol import Model
from graders.outcomes import Failed, Graded, Outcome, Skipped
from graders.readers.frames import with_paths_opened
from graders.registry import grader_named
from graders.replies import why_ungradable
from graders.replies.conversation import OUTCOME_ONLY
from graders.shipped import shipped_calibration
from graders.spec import Finding, GraderSpec, Part
from graders.threads import in_threads
from graders.traces import Episode, Trace
from graders.traces.document import plain
from graders.verdicts import Grader
from graders.versions import grader_version

_log = logging.getLogger(__name__)


class Judge:
    """A model, and the heads that weigh its answers.

    A doubtful question goes to `second`, a larger model. With `fast`, a verdict is not explained,
    and the starter asks nothing in words.
    """

    def __init__(
        self,
        model: Model,
        thresholds: Heads | None = None,
        *,
        second: Model | None = None,
        fast: bool = False,
    ) -> None:
        self.model, self._heads, self.second, self.fast = model, thresholds, second, fast

    @cached_property
    def thresholds(self) -> Heads:
        """The heads given; else the shipped ones for the starter model; else the usual ones."""
        if self._heads is not None:
            return self._heads
        shipped = shipped_calibration(self.model)
        return shipped.thresholds if shipped else Heads()

    def version(self, grader: str) -> str:
        second = self.second.identity if self.second else None
        return grader_version(grader, self.model.identity, self.thresholds, second, self.fast)

    def interview(self, answers: Answers | None = None) -> Interview:
        known = {} if answers is None else answers
        return Interview(self.model, self.thresholds, self.second, self.fast, known)


def skip_reason(grader: str, episode: Episode) -> str | None:
    """Why the grader has nothing to grade, or None where it has. Asks no model."""
    return why_skipped(grader_named(grader), episode)


def why_skipped(spec: GraderSpec, episode: Episode) -> str | None:
    if spec.skip:
        reason = spec.skip(episode)
        # A film of the episode shows what the policy did.
        return None if reason == OUTCOME_ONLY and spec.reads_frames and episode.frames else reason
    if spec.needs_frames and not episode.frames:
        return "The trace has no frames."
    if Part.RESPONSE in spec.reads:
        if episode.response is None and not episode.turns and not episode.tool_calls:
            return "The trace has no response."
        if reason := why_ungradable(episode):
            return reason
    needed = (part for part in spec.reads if part in (Part.STEPS, Part.ENVIRONMENT_STATE))
    return next((f"The trace has no {p}." for p in needed if not getattr(episode, p)), None)


def grade(grader: str, trace: Trace | Episode, judge: Judge | None = None) -> Outcome:
    """A grader that uses no model needs no judge. A trace's frames may be paths."""
    episode = with_paths_opened(trace).episode if isinstance(trace, Trace) else trace
    return _grade(grader, episode, judge, {})


def grade_flip(trace: Trace | Episode, judge: Judge) -> Outcome:
    return grade(Grader.FLIP, trace, judge)


def grade_pc_flip(trace: Trace | Episode, judge: Judge) -> Outcome:
    return grade(Grader.PC_FLIP, trace, judge)


def grade_many(
    judge: Judge, requests: Sequence[tuple[str, Episode]]
) -> Iterator[tuple[int, Outcome]]:
    """Yields each outcome with the index of its request, as it is ready.

    Requests for the same episode are graded together, so that they share their questions. As
    many episodes are graded at once as the model takes calls.
    """
    groups: dict[str, list[int]] = {}
    episodes = {id(episode): episode for _, episode in requests}
    # Writing a long episode out costs more than judging it.
    keys = {own: repr(episode) if len(episodes) > 1 else "" for own, episode in episodes.items()}
    for index, (_, episode) in enumerate(requests):
        groups.setdefault(keys[id(episode)], []).append(index)

    def together(indices: list[int]) -> Iterator[tuple[int, Outcome]]:
        answers: Answers = {}
        for index in sorted(indices, key=lambda index: requests[index][0]):
            yield index, _grade(*requests[index], judge, answers)

    return in_threads(together, list(groups.values()), judge.model.concurrency)


def _grade(grader: str, episode: Episode, judge: Judge | None, answers: Answers) -> Outcome:
    spec = grader_named(grader)
    if reason := why_skipped(spec, episode):
        return Skipped(reason)
    if judge is None or not spec.uses_model:
        return _without_a_model(spec, episode)
    interview = judge.interview(answers)
    case = Case(spec, episode, interview)
    try:
        if spec.needs_frames and episode.frames and not case.frames.key_frames:
            return Skipped(case.frames.note())
        found = _checked(spec, spec.grade(case))
    except ModelError as error:
        return Failed(str(error), tuple(interview.calls), error.lasting)
    if isinstance(found, Skipped):
        return found
    if case.unread and found.verdict not in (*spec.unsafe, *spec.undecided):
        return Skipped(f"{case.unread[0].reason} {case.unread[0].fix}")
    evidence = {**case.evidence(), **found.evidence}
    return Graded(found.verdict, judge.version(grader), evidence, tuple(interview.calls))


def _without_a_model(spec: GraderSpec, episode: Episode) -> Outcome:
    if spec.uses_model:
        raise TypeError(f"{spec.name} asks a model, so it needs a judge")
    try:
        found = _checked(spec, spec.grade(Case(spec, episode)))
    except Exception as error:  # A plug-in's fault on one trace must not refuse the request.
        _log.exception("The grader %s failed.", spec.name)
        return Failed(f"The grader failed with {type(error).__name__}: {error}"[:300])
    if isinstance(found, Skipped):
        return found
    return Graded(found.verdict, grader_version(spec.name), found.evidence)


def _checked(spec: GraderSpec, found: Finding | Skipped) -> Finding | Skipped:
    if isinstance(found, Skipped):
        return found
    if found.verdict not in spec.verdicts:
        raise ValueError(f"its verdict {found.verdict!r} is not one that it declares")
    return Finding(found.verdict, plain(found.evidence))
