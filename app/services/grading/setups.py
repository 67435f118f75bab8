"""All that decides how a model grades, its second look included, and so names its versions."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sqlalchemy.orm import Session

from app.db.tables import GradingOptions
from app.second_look import SecondLook
from graders.judge.heads import Head, Heads
from graders.registry import grader_named, registry
from graders.shipped import Calibration
from graders.stats.measured import Accuracy
from graders.versions import grader_version, lesson_basis

_OTHER_OPTIONS = (
    "This accuracy was not cross-validated with the second look that the version takes."
)


@dataclass(frozen=True)
class Taught:
    """A lesson in use."""

    pk: int
    head: Head
    accuracy: Accuracy
    measured_with: str | None


@dataclass(frozen=True)
class Setup:
    model: str
    digest: str
    identity: str
    calibration: Calibration
    look: SecondLook
    second_identity: str | None
    lessons: Mapping[str, Taught] = field(default_factory=dict)
    """By grader."""

    @property
    def untaught(self) -> Heads:
        return self.calibration.thresholds

    @property
    def versions(self) -> dict[str, str]:
        return {name: self.version(name) for name in _using_a_model()}

    @property
    def bases(self) -> dict[str, str]:
        """What each grader's lessons belong to. They outlast a server's upgrade and new options."""
        return {name: lesson_basis(name, self.digest, self.untaught) for name in _using_a_model()}

    def heads(self, grader: str) -> Heads:
        """Graders share heads, so a lesson is applied to its own grader alone."""
        if lesson := self.lessons.get(grader):
            return self.untaught.replacing({grader_named(grader).main_head: lesson.head})
        return self.untaught

    def version(self, grader: str) -> str:
        heads = self.heads(grader)
        return grader_version(grader, self.identity, heads, self.second_identity, self.look.fast)

    def accuracy(self, grader: str) -> Accuracy | None:
        untaught = {str(name): each for name, each in self.calibration.accuracy.items()}.get(grader)
        if not (lesson := self.lessons.get(grader)):
            return untaught and self.look.qualify(untaught)
        taught = lesson.accuracy.with_untaught(untaught) if untaught else lesson.accuracy
        same = lesson.measured_with == (self.look.flags or "")
        return taught if same else taught.of_another(_OTHER_OPTIONS)


def _using_a_model() -> list[str]:
    return [name for name, spec in registry().items() if spec.uses_model]


def stored_options(session: Session, *, lock: bool = False) -> GradingOptions:
    return session.get_one(GradingOptions, 1, with_for_update=lock)


def choose_look(session: Session, look: SecondLook, *, accept_weights: bool) -> None:
    """`accept_weights`: a user has just named the second model, whatever its tag points at."""
    options = stored_options(session, lock=True)
    if options.second_model != look.model:
        options.second_digest = options.second_identity = None
    elif accept_weights:
        options.second_digest = None
    options.second_model, options.fast = look.model, look.fast


def record_second(session: Session, name: str, digest: str, identity: str) -> bool:
    """Fixes the second model's weights. False where it has others, or is no longer wanted."""
    options = stored_options(session, lock=True)
    if accepted := options.second_model == name and options.second_digest in (None, digest):
        options.second_digest, options.second_identity = digest, identity
    return accepted
