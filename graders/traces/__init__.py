"""Traces, and the parts of them that graders read."""

from graders.traces.episode import Episode, Step, Turn
from graders.traces.limits import Limits
from graders.traces.trace import DEFAULT_RUN, Evidence, Role, Sim, Trace

__all__ = ["DEFAULT_RUN", "Episode", "Evidence", "Limits", "Role", "Sim", "Step", "Trace", "Turn"]
