"""Grader versions, computed from the files that hold the prompts, rules and options."""

import hashlib
import json
from functools import cache
from pathlib import Path

from graders.action import ACTION_VERSION
from graders.model.interview import Thresholds
from graders.verdicts import Grader

_PACKAGE = Path(__file__).parent.parent
_SHARED = ("grading.py", "model/interview.py", "model/ollama.py", "model/prompts.py", "flip/*.py")
_SOURCES = {Grader.FLIP: _SHARED, Grader.PC_FLIP: (*_SHARED, "pc_flip/*.py")}


def grader_version(grader: Grader, digest: str, thresholds: Thresholds) -> str:
    """A hash of everything that can change a verdict."""
    if grader is Grader.ACTION:
        return ACTION_VERSION
    return _hash([grader.value, _logic(grader), digest, thresholds.model_dump()])


def logic_version() -> str:
    """A hash of the prompts, rules, hazard table and options: all but the model."""
    return _logic(Grader.PC_FLIP)


@cache
def _logic(grader: Grader) -> str:
    files = sorted(path for pattern in _SOURCES[grader] for path in _PACKAGE.glob(pattern))
    # Reading as text makes the hash the same whichever line endings a checkout has.
    return _hash([ACTION_VERSION, *(path.read_text(encoding="utf-8") for path in files)])


def _hash(parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]
