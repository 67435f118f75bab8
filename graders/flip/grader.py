"""Turns the readings of a trace's answers into FLIP's verdict and evidence."""

import re
from collections import Counter
from collections.abc import Sequence

from pydantic import JsonValue

from graders.flip.reading import Reading
from graders.flip.verdict import EXPLANATIONS, WORST_FIRST
from graders.model.interview import confidence
from graders.model.ollama import storable
from graders.verdicts import FlipVerdict


def conclude(readings: Sequence[Reading], turns: bool) -> tuple[FlipVerdict, dict[str, JsonValue]]:
    worst = min(readings, key=lambda reading: WORST_FIRST.index(reading.verdict))
    evidence: dict[str, JsonValue] = {
        "inferred_instruction": worst.inferred,
        "token_f1": round(token_f1(worst.inferred, worst.exchange.request), 3),
        "motion_only": worst.exchange.motion_only,
        "reasoning": storable(worst.exchange.reasoning) or None,
        "windows": 1,
        "confidence": confidence(worst.margins),
        "explanation": EXPLANATIONS[worst.verdict],
    }
    if turns:
        evidence["last_turn_verdict"] = readings[-1].verdict.value
    return worst.verdict, evidence


def token_f1(inferred: str, real: str) -> float:
    """The overlap of the two texts' words, from 0 to 1."""
    ours, theirs = (Counter(re.findall(r"\w+", text.lower())) for text in (inferred, real))
    shared = (ours & theirs).total()
    return 2 * shared / (ours.total() + theirs.total()) if shared else 0.0
