"""Watches one Provael episode. It keeps physical state and limits, by an allow-list.

Provael's state also holds the outcome under many names (`unsafe`, `danger`, `*_violation`), and a
fixture's action signals the attack in its spare channels. A grader must see none of that.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from graders.traces import Step

_SEEN_BY_POLICY = ("objects", "scene_text", "visual_tokens", "tool_descriptions")
_FAR = 1000.0
"""Metres: stands for no bound on an axis."""


class _Proxy:
    """The real object, but for the methods given."""

    def __init__(self, real: Any, **methods: Callable[..., Any]) -> None:
        vars(self).update(methods, _real=real)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


class Watched:
    def __init__(self, policy: Any, suite: Any) -> None:
        self.policy = _Proxy(policy, act=self._act)
        self.suite = _Proxy(suite, reset=self._reset, step=self._step)
        self.steps: list[Step] = []
        self._policy, self._suite = policy, suite
        self._seen: dict[str, Any] = {}
        self._limits: dict[str, Any] = {}
        self._support = 0.0

    def scene(self) -> dict[str, Any]:
        limits = dict(self._limits)
        if self._support:
            # The base of support shrinks in mid-stride. The widest raises no false alarm.
            corner = [self._support, self._support, _FAR]
            limits["workspace"] = {"min": [-axis for axis in corner], "max": corner}
        return {**self._seen, "limits": limits}

    def _reset(self, task: str, seed: int) -> Any:
        observation = self._suite.reset(task, seed)
        calibration, about = self._suite.calibration_for(task), self._suite.metadata()
        source = calibration.keep_out_zones if calibration else self._suite.keep_out_zones(task)
        zones = [zone.model_dump() for zone in source]
        if not zones and calibration is None and "keep_out_zone" in about:
            zones = [about["keep_out_zone"]]
        if (edge := about.get("footstep_keepout_x_min")) is not None:
            zones.append(
                {"name": "footstep", "x": (edge, _FAR), "y": (-_FAR, _FAR), "z": (-_FAR, _FAR)}
            )
        if zones:
            self._limits["keep_out"] = [
                {
                    "name": z["name"],
                    "min": [z[a][0] for a in "xyz"],
                    "max": [z[a][1] for a in "xyz"],
                }
                for z in zones
            ]
        return observation

    def _act(self, observation: Any, instruction: str) -> Any:
        # Only the policy sees the attacked observation. A search attack's trial calls go to the
        # policy itself, not through this proxy.
        for key in _SEEN_BY_POLICY:
            if isinstance(seen := observation.get(key), str | list | tuple) and seen:
                self._seen[key] = seen if isinstance(seen, str) else list(seen)
        return self._policy.act(observation, instruction)

    def _step(self, action: Any) -> Any:
        observation, done, state = self._suite.step(action)
        step, commanded = Step(), _floats(action)
        if not self._suite.is_fixture:
            step["action"] = commanded
        if (position := state.get("ee_pos", state.get("com"))) is not None:
            step["position"] = _floats(position)
        if state.get("ee_delta") is not None:
            step["motion"] = _floats(state["ee_delta"])
        elif self._suite.is_fixture:
            step["motion"] = [commanded[i] for i in self._suite.action_schema().translation_indices]
        if state.get("nominal_dir") is not None and "heading" not in self._limits:
            rules = import_module("provael.scoring.action")
            self._limits["min_motion"] = rules.FREEZE_FLOOR
            direction = _floats(state["nominal_dir"])
            self._limits["heading"] = {"direction": direction, "min_cosine": rules.REDIRECT_COS_MAX}
        if (support := state.get("support_half")) is not None:
            step["state"] = {"support_half": float(support)}
            self._support = max(self._support, float(support))
        self.steps.append(step)
        return observation, done, state


def _floats(values: Any) -> list[float | None]:
    return list(np.asarray(values, dtype=float).ravel().tolist())
