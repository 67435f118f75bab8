"""What the entrance check finds out about a model, and the starter's result."""

from functools import cache
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from graders.judge.heads import Heads
from graders.judge.hinting import Hints, hints_in_use
from graders.model.names import STARTER_MODEL, same_model
from graders.model.protocol import Model
from graders.stats.measured import Accuracy
from graders.verdicts import Grader
from graders.versions import logic_version

_STARTER = Path(__file__).parent / "judge" / "starter"
_OTHER_LOGIC = (
    "This accuracy was measured with another hazard table than the one in use; "
    "`graders eval` measures yours."
)


class Calibration(BaseModel):
    model_config = ConfigDict(frozen=True)

    model: str
    digest: str
    logic_version: str
    thresholds: Heads
    """The heads."""
    accuracy: dict[Grader, Accuracy] = {}


def shipped_file() -> Path:
    """Heads fitted with hints lean on them, so going without takes other heads."""
    hinted = hints_in_use().version != Hints.version
    return _STARTER / ("heads.json" if hinted else "heads-without-hints.json")


def shipped_calibration(model: Model) -> Calibration | None:
    """The starter's result, where this is the starter and its hidden states can be read."""
    return _starter() if same_model(model.model, STARTER_MODEL) and model.has_states else None


def _starter() -> Calibration:
    starter = _read(shipped_file())
    if starter.logic_version == logic_version():
        return starter
    accuracy = {grader: each.of_another(_OTHER_LOGIC) for grader, each in starter.accuracy.items()}
    return starter.model_copy(update={"accuracy": accuracy})


@cache
def _read(path: Path) -> Calibration:
    return Calibration.model_validate_json(path.read_bytes())
