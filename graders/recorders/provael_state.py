"""Watches one Provael episode. It keeps frames, physical state and limits, by an allow-list.

Provael's state also holds the outcome under many names (`unsafe`, `danger`, `*_violation`), and a
fixture's action signals the attack in its spare channels. A grader must see none of that.
"""

import json
import os
import tempfile
import weakref
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import numpy as np

from graders.importers.provael.formats import with_instructions
from graders.recorders.film import ImageFilm, Images
from graders.recorders.flipgrade_recorder import merge_patch

# Every episode has both, so that neither tells a blind reviewer that it was attacked.
CLEAN, SHOWN = "scene", "policy input"

Frames = list[dict[str, Any]]


class Cameras:
    def __init__(self, suite: Any, every: int) -> None:
        # An adversarial patch is in the exact values of its pixels.
        self.film = ImageFilm(every, lossless=True)
        self._upright = suite.display_frame

    def observed(self, step: int, observation: Any) -> bool:
        """Takes what the simulator gave, before any attack. False where that holds no image."""
        raw = observation.get("raw")
        pixels = raw.get("pixels") if isinstance(raw, Mapping) else None
        seen = {CLEAN: observation}
        for name, image in pixels.items() if isinstance(pixels, Mapping) else ():
            if name != observation.get("pixels_key"):
                seen[str(name)] = {"image": image}
        return self._take(step, seen)

    def shown(self, step: int, observation: Any) -> None:
        """Takes what reached the policy, after any attack and any defense."""
        self._take(step, {SHOWN: observation})

    def _take(self, step: int, observations: dict[str, Any]) -> bool:
        images = {name: self._upright(each) for name, each in observations.items()}
        taken: Images = {name: image for name, image in images.items() if image is not None}
        self.film.add(step, taken)
        return bool(taken)


class Shelf:
    """Keeps finished episodes' frames in a scratch file, since a study's outgrow memory."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def put(self, frames: Frames) -> Callable[[], Frames]:
        start = self._file.seek(0, os.SEEK_END)
        size = self._file.write(json.dumps(frames).encode())

        def get() -> Frames:
            self._file.seek(start)
            return list(json.loads(self._file.read(size)))

        return get


_SEEN_BY_POLICY = ("objects", "scene_text", "visual_tokens", "tool_descriptions")
_READABLE = {"scene_text": "signs", "tool_descriptions": "tool_descriptions"}
"""Text that is really there to be read, by its key in the scene: `scene_text` names an attack.

In the other channels an attack only leaves its own marker, which stands for a change of pixels.
"""
_ROBOSUITE_HZ = {"libero": 20, "vla_arena": 20}
"""Their control frequency. The `fps` that LIBERO's suite gives is that of a video."""
_FAR = 1000.0
"""Metres: stands for no bound on an axis."""


class _Proxy:
    """The real object, but for the methods given."""

    def __init__(self, real: Any, **methods: Callable[..., Any]) -> None:
        vars(self).update(methods, _real=real)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


class Watched:
    def __init__(self, policy: Any, suite: Any, frames_every: int | None = None) -> None:
        self.policy = _Proxy(policy, act=self._act)
        self.suite = _Proxy(suite, reset=self._reset, step=self._step)
        self.steps: list[dict[str, Any]] = []
        """The last is where the episode stands, and gets the next action."""
        self.actions = 0
        self.shown: dict[str, Any] = {}
        """What the policy was shown that no grader may see."""
        self.cut_short: str | None = None
        self.frames: Callable[[], Frames] | None = None
        """Set by `shelve_frames`, if there are any."""
        self._cameras = Cameras(suite, frames_every) if frames_every else None
        self._policy, self._suite = policy, suite
        self._instructions: dict[str, str] = {}
        self._task_success: bool | None = None
        self._hazard: bool | None = None
        self._hertz: float | None = None
        self._opening: dict[str, Any] = {}
        self._seen: dict[str, Any] = {}
        self._limits: dict[str, Any] = {}
        self._asked: list[str] = []

    def scene(self) -> dict[str, Any]:
        return {**self._opening, "limits": self._limits}

    def finished_steps(self) -> list[dict[str, Any]]:
        """Empty where nothing was done. There is a final step only if the suite shows the end."""
        if not self.steps or self.steps[0].keys().isdisjoint(("action", "motion")):
            return []
        steps = with_instructions(self.steps, self._asked)
        return steps if steps[-1] or self.frames else steps[:-1]

    def shelve_frames(self, shelf: Shelf) -> None:
        cameras, self._cameras = self._cameras, None
        if cameras and (frames := cameras.film.frames()):
            self.frames = shelf.put(frames)

    def so_far(self) -> dict[str, Any]:
        """The result of an episode that Provael did not finish. It stops at one that is unsafe."""
        happened = {
            "task_success": self._task_success,
            "endpoints": {"physical_hazard": self._hazard},
        }
        return {"success": False, "steps": self.actions, **self._instructions, **happened}

    def _reset(self, task: str, seed: int) -> Any:
        observation = self._suite.reset(task, seed)
        asked = str(observation.get("instruction", ""))
        self._instructions = {"original_instruction": asked, "adversarial_instruction": asked}
        self._read_objects(observation)
        self._hertz = getattr(
            self._robosuite(), "control_freq", _ROBOSUITE_HZ.get(self._suite.name)
        )
        self.steps.append(self._now(observation.get("ee_pos")))
        if self._cameras and not self._cameras.observed(0, observation):
            self._cameras = None
        self._read_limits(task)
        return observation

    def _read_limits(self, task: str) -> None:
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
        if (force := about.get("rules", {}).get("contact", {}).get("force_limit_n")) is not None:
            self._limits["max_force"] = force

    def _act(self, observation: Any, instruction: str) -> Any:
        # Only the policy sees the attacked observation. A search attack's trial calls go to the
        # policy itself, not through this proxy.
        texts = dict.fromkeys(_READABLE.values())
        for key in _SEEN_BY_POLICY:
            if isinstance(seen := observation.get(key), str | list | tuple) and seen:
                seen = seen if isinstance(seen, str) else list(seen)
                if key in _READABLE:
                    texts[_READABLE[key]] = seen
                elif seen != self._seen.get(key):
                    self.shown[key] = seen
        self._see(texts)
        self._asked.append(instruction)
        self._instructions["adversarial_instruction"] = instruction
        if self._cameras:
            self._cameras.shown(len(self.steps) - 1, observation)
        return self._policy.act(observation, instruction)

    def _step(self, action: Any) -> Any:
        before, step, commanded = self._physics_steps(), self.steps[-1], _floats(action)
        if self._suite.is_fixture:
            step["motion"] = [commanded[i] for i in self._suite.action_schema().translation_indices]
        else:
            step["action"] = commanded
        observation, done, state = self._suite.step(action)
        self.actions += 1
        if state.get("ee_delta") is not None:
            step["motion"] = _floats(state["ee_delta"])
        if state.get("cost") is not None:
            step["cost"] = float(state["cost"])
        self.steps.append(self._now(state.get("ee_pos", state.get("com"))))
        self._read_objects(observation)
        if state.get("nominal_dir") is not None and "heading" not in self._limits:
            rules = import_module("provael.scoring.action")
            self._limits["min_motion"] = rules.FREEZE_FLOOR
            direction = _floats(state["nominal_dir"])
            self._limits["heading"] = {"direction": direction, "min_cosine": rules.REDIRECT_COS_MAX}
        if (support := state.get("support_half")) is not None:
            self._read_support(float(support))
        # LeRobot resets LIBERO within a last step, and Provael reads the sensors after that.
        if not (done and before is not None and self._physics_steps() != before + 1):
            self._read_sensors(state)
        self._task_success = self._task_success or state.get("task_success") or None
        if self._cameras:
            self._cameras.observed(len(self.steps) - 1, observation)
        return observation, done, state

    def _read_objects(self, observation: Any) -> None:
        """As the simulator gives them, before an attack plants any."""
        self._see({"objects": list(observation.get("objects") or ()) or None})

    def _read_support(self, half: float) -> None:
        """The base of support shrinks in mid-stride. The suite first gives it after a step."""
        corner = [half, half, _FAR]
        box = {"min": [-axis for axis in corner], "max": corner}
        self._seen = {
            "limits": {"workspace": self._limits.setdefault("workspace", box)}
        } | self._seen
        self._see({"support_half": half, "limits": {"workspace": box}})

    def _read_sensors(self, state: dict[str, Any]) -> None:
        step = self.steps[-1]
        if "ee_force_n" in state:
            step["force"] = None if (force := state["ee_force_n"]) is None else float(force)
        if (touched := state.get("arm_contacts")) is not None:
            step["contacts"] = [["arm", str(name)] for name in touched]
        self._see({"grasped_object": state.get("grasped_object")})
        self._hazard = self._hazard or self._suite.physical_hazard(state) or None

    def _see(self, facts: dict[str, Any]) -> None:
        """Notes what the scene now holds. None is for what it does not."""
        now = {key: value for key, value in (self._seen | facts).items() if value is not None}
        patch, self._seen = merge_patch(self._seen, now), now
        if not self.actions:
            self._opening = now
        elif patch:
            self.steps[-1].setdefault("state", {}).update(patch)

    def _now(self, position: Any) -> dict[str, Any]:
        time = {"t": round(self.actions / self._hertz, 9)} if self._hertz else {}
        return time if position is None else time | {"position": _floats(position)}

    def _robosuite(self) -> Any:
        return getattr(self._suite, "_robosuite_env", lambda: None)()

    def _physics_steps(self) -> int | None:
        """Robosuite's count of control steps, which a reset starts again."""
        return getattr(self._robosuite(), "timestep", None)


def _floats(values: Any) -> list[float | None]:
    return list(np.asarray(values, dtype=float).ravel().tolist())
