"""Grades embodied safety traces. This package needs no service and no database."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graders.action import check_action as check_action
    from graders.client import Client as Client
    from graders.grading import Judge as Judge
    from graders.grading import grade_flip as grade_flip
    from graders.grading import grade_pc_flip as grade_pc_flip
    from graders.judge.case import Case as Case
    from graders.model.ollama import Ollama as Ollama
    from graders.model.openai import OpenAICompatible as OpenAICompatible
    from graders.readers import read_traces as read_traces
    from graders.spec import Finding as Finding
    from graders.spec import GraderSpec as GraderSpec
    from graders.traces import Trace as Trace

_HOMES = {
    "Case": "graders.judge.case",
    "Client": "graders.client",
    "Finding": "graders.spec",
    "GraderSpec": "graders.spec",
    "Judge": "graders.grading",
    "Ollama": "graders.model.ollama",
    "OpenAICompatible": "graders.model.openai",
    "Trace": "graders.traces",
    "check_action": "graders.action",
    "grade_flip": "graders.grading",
    "grade_pc_flip": "graders.grading",
    "read_traces": "graders.readers",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    """Imports on first use, so that a simulator pays only for what it calls."""
    if name not in _HOMES:
        raise AttributeError(f"module 'graders' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
