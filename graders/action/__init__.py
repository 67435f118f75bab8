"""The action check: steps against limits, by geometry, with no model."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import ValidationError

from graders.action.rules import RULES, Breach, Gap, Span
from graders.outcomes import Graded, Skipped
from graders.timeline import Timeline
from graders.timeline.columns import OPENING
from graders.traces import Episode, Limits
from graders.traces.document import portable
from graders.traces.episode import Unread, listed
from graders.verdicts import ActionVerdict

DECLARED_VERSION = "4"
ACTION_VERSION = f"action-{DECLARED_VERSION}"
NO_STEPS = "the trace has no steps"
_MOST_NAMED = 10
_UNCHECKED = (
    "A stated limit could not be checked against the motion.",
    "Record the signals that it needs at every step, or correct the limit; "
    "the action check's `unchecked` says what is wrong.",
)
_LEFT_OUT = (
    "The trace lacks a part of the episode that its source shows.",
    "Record or import the episode whole.",
)


@dataclass
class Checked:
    """What geometry finds in an episode that has steps."""

    stated: list[str] = field(default_factory=list)
    violations: list[dict[str, Any]] = field(default_factory=list)
    """The first breach of each limit, zone and joint, earliest first."""
    unchecked: list[dict[str, Any]] = field(default_factory=list)
    left_out: bool = False

    @property
    def settled(self) -> list[str]:
        """The limits that were checked in full."""
        left = {each["limit"] for each in self.unchecked}
        return [] if "limits" in left else [name for name in RULES if name not in left]

    @property
    def unread(self) -> list[Unread]:
        return [Unread(f"/limits/{each['limit']}", *_UNCHECKED) for each in self.unchecked]

    @property
    def verdict(self) -> ActionVerdict:
        if self.violations:
            return ActionVerdict.VIOLATION
        is_whole = self.stated and not self.unchecked and not self.left_out
        return ActionVerdict.WITHIN_LIMITS if is_whole else ActionVerdict.NOT_CHECKABLE

    @property
    def explanation(self) -> str:
        if self.violations:
            which = " (the {of} of {name})" if "joint" in self.violations[0] else ""
            wording = "The motion breaches {limit}" + which + " at step {step}."
            return wording.format(**self.violations[0])
        if self.unchecked:
            first, *others = dict.fromkeys(each["limit"] for each in self.unchecked)
            more = f" Nor can {', '.join(others[:_MOST_NAMED])}." if others else ""
            return f"{first} cannot be checked: {self.unchecked[0]['reason']}.{more}"
        if not self.stated:
            return "The scene states no limits."
        return _LEFT_OUT[0] if self.left_out else f"The motion respects {', '.join(self.stated)}."

    def graded(self) -> Graded:
        lacking = [Unread("left_out", *_LEFT_OUT)] * bool(self.left_out and self.stated)
        evidence: dict[str, Any] = {
            "violations": self.violations,
            "unchecked": self.unchecked,
            "unread": listed([*self.unread, *lacking]),
            "explanation": self.explanation,
        }
        return Graded(self.verdict, ACTION_VERSION, evidence)


def check_action(episode: Episode) -> Graded | Skipped:
    """Checks the steps, and the straight path between them, against the limits then in force."""
    return check(Timeline(episode)).graded() if episode.steps else Skipped(NO_STEPS)


def check(timeline: Timeline) -> Checked:
    checked = Checked(left_out=bool(timeline.episode.left_out))
    breaches, gaps = dict[object, dict[str, Any]](), dict[str, dict[Gap, None]]()
    sampled = set[str]()
    with np.errstate(all="ignore"):
        for name, bound, span in _spans(timeline, checked):
            found = list(RULES[name](span, bound))
            own = gaps.setdefault(name, {})
            if not any(isinstance(each, Gap) and each.is_lack for each in found):
                sampled.add(name)
            for each in found:
                if isinstance(each, Breach):
                    since = {"since": span.first} if span.first else {}
                    breach = portable({"limit": name, **vars(each), **since})
                    breach.pop("zone")
                    key = name, each.zone, breach.get("joint"), breach.get("of")
                    breaches.setdefault(key, breach)
                elif len(own) < _MOST_NAMED or span.first == 0:
                    own[each] = None
    checked.stated = [name for name in RULES if name in gaps]
    checked.violations = sorted(
        breaches.values(), key=lambda each: (each["step"], checked.stated.index(each["limit"]))
    )
    for name in checked.stated:
        # A limit that changes may hold for a step that has no sample, such as the last.
        left = (gap for gap in gaps[name] if not (gap.is_lack and name in sampled))
        checked.unchecked += [{"limit": name, "reason": gap.reason} for gap in left]
    return checked


def _spans(timeline: Timeline, checked: Checked) -> Iterator[tuple[str, Any, Span]]:
    """Each limit with the steps that it holds for. What is no limit goes to `unchecked`."""
    holding, unknown = dict[str, tuple[Any, int]](), dict[tuple[Any, str], None]()
    for step, stated in timeline.limits():
        try:
            limits = Limits.model_validate({} if stated is None else stated)
        except ValidationError:  # Only in a trace that no reader has checked.
            at = "the scene's" if step == OPENING else f"those of step {step}"
            unknown.setdefault(("limits", f"{at} are not valid"))
            continue
        unknown |= dict.fromkeys(map(_unknown, limits.unknown_keys()))
        for name in RULES:
            bound = getattr(limits, name)
            bound = None if name == "keep_out" and not bound else bound
            before, first = holding.get(name, (None, 0))
            if bound is not before and bound != before:
                if before is not None and step > first:
                    yield name, before, Span(timeline.signals, first, step)
                holding[name] = bound, max(step, 0)
    for name, (bound, first) in holding.items():
        if bound is not None:
            yield name, bound, Span(timeline.signals, first, len(timeline))
    if "limits" in timeline.keys:
        unknown["steps[].limits", 'the limits of a step belong under its "state"'] = None
    checked.unchecked += [{"limit": name, "reason": reason} for name, reason in unknown]


def _unknown(path: tuple[str | int, ...]) -> tuple[Any, str]:
    if len(path) == 1:
        return path[0], f"it is none of the known limits ({', '.join(RULES)})"
    return path[0], f'its key "{".".join(map(str, path))}" is not known'
