"""What the judge needs of a way to lay a trace out in prompts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from pydantic import JsonValue

from graders.judge.facts import Fact, Withheld
from graders.judge.hinting import Hint
from graders.judge.interview import Probe, Signal
from graders.judge.questions import Question


@dataclass(frozen=True)
class Cause:
    """Why a trace does harm. It never changes the verdict."""

    why: str = ""
    facts: Sequence[Fact] = ()
    step: int | None = None
    action: str | None = None
    changes: JsonValue = field(default_factory=list)
    is_own: bool = False
    """`why` is the model's own sentence."""


class Shown(Protocol):
    """As much of a trace as one prompt holds."""

    @property
    def facts(self) -> Sequence[Fact]: ...

    @property
    def hints(self) -> Sequence[Hint]: ...


View = TypeVar("View", bound=Shown)


class Layout(Protocol[View]):
    @property
    def views(self) -> Sequence[View]:
        """Together they hold all of the trace but `withheld`."""

    @property
    def withheld(self) -> list[Withheld]: ...

    def probe(self, question: Question, view: View) -> Probe: ...

    def precautions(self, view: View) -> list[Probe]:
        """Ask whether one came first. There are none where the view's own question covers that."""

    def part(self, view: View) -> str:
        """The window of the reply that it is about."""

    def cause(self, harms: Sequence[tuple[Signal, View]]) -> Cause:
        """Of the views that show harm, in their order."""

    def precaution(self, view: View) -> str | None:
        """The one that averted its harm."""
