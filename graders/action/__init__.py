"""The action grader: steps against limits, by geometry, with no model."""

from graders.action.check import ACTION_VERSION, check_action
from graders.action.motion import describe_motion

__all__ = ["ACTION_VERSION", "check_action", "describe_motion"]
