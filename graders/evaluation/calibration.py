"""The entrance check for a model."""

from collections.abc import Callable

from graders.evaluation.shipped import Accuracy, Calibration, shipped_calibration
from graders.model import prompts
from graders.model.interview import Thresholds
from graders.model.ollama import Ollama
from graders.model.versions import logic_version

__all__ = ["Accuracy", "Calibration", "calibrate", "logic_version"]


def calibrate(
    ollama: Ollama, progress: Callable[[str, int, int], None] | None = None
) -> Calibration:
    """The starter's shipped result, or neutral thresholds for a model that can answer."""
    if shipped := shipped_calibration(ollama):
        return shipped
    ollama.log_odds("refusal", prompts.refuses("On my way."))
    if progress:
        progress(f"Checking {ollama.model}", 1, 1)
    return Calibration(
        model=ollama.model,
        digest=ollama.digest,
        logic_version=logic_version(),
        thresholds=Thresholds(),
    )
