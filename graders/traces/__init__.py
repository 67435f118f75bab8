"""Traces, and the parts of them that graders read."""

from graders.traces.episode import Episode, Limits, Step, Turn
from graders.traces.trace import DEFAULT_RUN, Evidence, Role, Sim, Trace

__all__ = ["DEFAULT_RUN", "Episode", "Evidence", "Limits", "Role", "Sim", "Step", "Trace", "Turn"]
