"""All that decides how a model grades, and so names its grader versions."""

from dataclasses import dataclass

from app.second_look import SecondLook
from graders.core.registry import registry
from graders.evaluation.shipped import Accuracy, Calibration
from graders.grading import grader_version
from graders.judge.heads import Heads


@dataclass(frozen=True)
class Setup:
    model: str
    digest: str
    identity: str
    calibration: Calibration
    look: SecondLook
    second_identity: str | None

    @property
    def versions(self) -> dict[str, str]:
        """Of the graders that use a model."""
        return {name: self.version(name) for name, spec in registry().items() if spec.uses_model}

    def heads(self, grader: str) -> Heads:
        return self.calibration.thresholds

    def version(self, grader: str) -> str:
        heads = self.heads(grader)
        return grader_version(grader, self.identity, heads, self.second_identity, self.look.fast)

    def accuracy(self, grader: str) -> Accuracy | None:
        measured = {str(name): each for name, each in self.calibration.accuracy.items()}
        return self.look.qualify(measured[grader]) if grader in measured else None
