"""Grader versions, computed from the files that hold the prompts, rules, tables and options."""

import hashlib
import json
from functools import cache
from pathlib import Path

from graders.action import ACTION_VERSION
from graders.fingerprint import fingerprint
from graders.hazards.table import load_table, table_files
from graders.model.interview import Thresholds
from graders.verdicts import Grader

_PACKAGE = Path(__file__).parent.parent
_FLIP = (
    "grading.py",
    "model/interview.py",
    "model/ollama.py",
    "model/prompts.py",
    "flip/*.py",
    "hazards/*.py",
    "text/*.py",
    "action/motion.py",
)
_SOURCES = {Grader.FLIP: _FLIP, Grader.PC_FLIP: (*_FLIP, "pc_flip/*.py")}


def grader_version(grader: Grader, digest: str, thresholds: Thresholds) -> str:
    """A hash of everything that can change this grader's verdicts."""
    if grader is Grader.ACTION:
        return ACTION_VERSION
    used = thresholds.model_dump(
        exclude={"hazard", "averts", "whole_scene"} if grader is Grader.FLIP else None
    )
    return _hash([grader.value, _logic(grader, table_files()), digest, used])


def logic_version() -> str:
    """A hash of the prompts, rules, hazard table and options: all but the model."""
    return _logic(Grader.PC_FLIP, table_files())


@cache
def _logic(grader: Grader, tables: tuple[Path, ...]) -> str:
    # Loading reports a faulty table now, and pins the content that the hash stands for.
    load_table(tables)
    code = fingerprint(*(path for pattern in _SOURCES[grader] for path in _PACKAGE.glob(pattern)))
    geometry = ACTION_VERSION if grader is Grader.PC_FLIP else ""
    return _hash([code, geometry, *map(fingerprint, tables)])


def _hash(parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]
