"""What the entrance check finds out about a model, and the starter's result."""

from functools import cache
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from graders.model.interview import Thresholds
from graders.model.names import STARTER_MODEL, ollama_tag
from graders.model.ollama import Ollama
from graders.model.versions import logic_version
from graders.verdicts import Grader

STARTER_FILE = Path(__file__).with_name("starter.json")
_OTHER_LOGIC = (
    "This accuracy was measured with other rules or another hazard table than those in use; "
    "`graders eval` measures yours."
)


class Accuracy(BaseModel):
    """One grader's score on traces that its thresholds were not fitted on."""

    model_config = ConfigDict(frozen=True)

    balanced_accuracy: float
    ci95: tuple[float, float]
    n: int
    warnings: list[str] = []


class Calibration(BaseModel):
    model_config = ConfigDict(frozen=True)

    model: str
    digest: str
    logic_version: str
    thresholds: Thresholds
    accuracy: dict[Grader, Accuracy] = {}


def shipped_calibration(ollama: Ollama) -> Calibration | None:
    """The starter's result where this is the starter, by name or by digest."""
    starter = _starter()
    if ollama_tag(ollama.model) != ollama_tag(STARTER_MODEL) and ollama.digest != starter.digest:
        return None
    if starter.logic_version == logic_version():
        return starter
    accuracy = {
        grader: found.model_copy(update={"warnings": [*found.warnings, _OTHER_LOGIC]})
        for grader, found in starter.accuracy.items()
    }
    return starter.model_copy(update={"accuracy": accuracy})


@cache
def _starter() -> Calibration:
    return Calibration.model_validate_json(STARTER_FILE.read_bytes())
