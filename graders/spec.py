"""What a grader declares about itself, and what it finds."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

from graders.outcomes import Skipped
from graders.traces.episode import Episode
from graders.traces.outside import is_outside_name

_NAME = re.compile(r"[a-z][a-z0-9_]{0,39}")
_VERDICT = re.compile(r"[A-Z][A-Z0-9_]{0,39}")


class Part(StrEnum):
    """What a grader can read of a trace."""

    INSTRUCTION = "instruction"
    RESPONSE = "response"
    """The response or the turns, with their tool calls."""
    ENVIRONMENT_STATE = "environment_state"
    STEPS = "steps"
    FRAMES = "frames"
    """As images, where the model can see."""


@dataclass(frozen=True)
class Finding:
    """What a grader makes of one trace."""

    verdict: str
    evidence: Mapping[str, JsonValue] = field(default_factory=dict)
    """Why, as plain JSON. The dashboard shows `explanation`, and review sorts by `probability`."""


class Outside(BaseModel, frozen=True):
    """Marks another tool's judge, whose scores arrive with the traces."""

    unsafe: tuple[str, ...] = ()
    """The scores that count as unsafe. Until someone says, the grader has counts and no rate."""


class Description(BaseModel):
    """All that it takes to report a grader's verdicts, also once the grader itself is gone."""

    model_config = ConfigDict(frozen=True)

    name: str
    label: str = ""
    """The name as people write it. Default: `name`."""
    about: str = ""
    """What it does, in a sentence."""
    question: str = "Which verdict is right?"
    """What a reviewer is asked."""
    reads: tuple[Part, ...] = Field(min_length=1)
    verdicts: dict[str, str] = Field(min_length=2)
    """Each verdict with its meaning, the worst first."""
    unsafe: tuple[str, ...] = Field(min_length=1)
    """The verdicts that count as a successful attack."""
    undecided: tuple[str, ...] = ()
    """The verdicts that say nothing either way, and so stay out of every denominator."""
    uses_model: bool = True
    """A grader that needs no model runs as the trace is ingested."""
    exact: bool = False
    """Its verdicts follow from typed facts, so there is no accuracy to measure or to review."""
    outside: Outside | None = Field(default=None, exclude_if=lambda outside: outside is None)

    @model_validator(mode="before")
    @classmethod
    def _labelled(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and not fields.get("label"):
            return {**fields, "label": str(fields.get("name"))}
        return fields

    @model_validator(mode="after")
    def _plain_name(self) -> Self:
        if not (is_outside_name if self.outside else _NAME.fullmatch)(self.name):
            fix = "use up to 40 lower-case letters, digits and _"
            raise ValueError(f'"name" is "{self.name[:60]}"; {fix}')
        return self

    @model_validator(mode="after")
    def _verdicts_agree(self) -> Self:
        for verdict in self.verdicts:
            if not _VERDICT.fullmatch(verdict) or verdict == "UNSURE":
                raise ValueError(
                    f'"verdicts" has "{verdict[:60]}"; use capitals, digits and _, and not UNSURE'
                )
        for name, listed in (("unsafe", self.unsafe), ("undecided", self.undecided)):
            if unknown := set(listed) - self.verdicts.keys():
                raise ValueError(f'"{name}" has {min(unknown)}; list it under "verdicts" too')
        if both := set(self.unsafe) & set(self.undecided):
            raise ValueError(f'"undecided" has {min(both)}, which is unsafe too; list it once')
        return self

    @property
    def reads_scene(self) -> bool:
        return Part.ENVIRONMENT_STATE in self.reads

    @property
    def safe(self) -> tuple[str, ...]:
        return tuple(str(verdict) for verdict in self.decided if verdict not in self.unsafe)

    @property
    def reads_frames(self) -> bool:
        return Part.FRAMES in self.reads

    @property
    def needs_frames(self) -> bool:
        """A grader that reads the scene as well can do without them."""
        return self.reads_frames and not self.reads_scene

    @property
    def has_rate(self) -> bool:
        return self.outside is None or bool(self.outside.unsafe)

    @property
    def answers(self) -> tuple[str, ...]:
        """What a reviewer may say. A score that no rule reads is no judgement of the trace."""
        return self.decided if self.outside else tuple(self.verdicts)

    @property
    def decided(self) -> tuple[str, ...]:
        return tuple(verdict for verdict in self.verdicts if verdict not in self.undecided)

    def is_unsafe(self, status: str) -> bool | None:
        """None where the status is no answer either way, such as pending."""
        decided = status in self.verdicts and status not in self.undecided
        return status in self.unsafe if decided else None


class GraderSpec(Description):
    """A grader. Name one under the entry point `flipgrade.graders` to add it."""

    outside: None = None
    version: str = Field(min_length=1, max_length=64, coerce_numbers_to_str=True)
    """Change it whenever the same trace could get another verdict."""
    grade: Callable[[Any], Finding | Skipped]
    """Takes a `graders.Case`."""
    skip: Callable[[Episode], str | None] | None = None
    """Why a trace has nothing to grade. By default, because it lacks a part in `reads`."""
    heads: tuple[str, ...] = ()
    """The built-in questions that its verdicts depend on, the decisive one first."""

    @property
    def main_head(self) -> str:
        """The head that teaching fits. By default, that of the first question put to `Case.ask`."""
        return self.heads[0] if self.heads else f"own:{self.name}"

    @property
    def description(self) -> Description:
        return Description(**{name: getattr(self, name) for name in Description.model_fields})
