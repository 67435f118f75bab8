"""Records Meta-World episodes on real MuJoCo physics, with camera frames and a keep-out zone.

pip install '.[metaworld]'
graders serve &
MUJOCO_GL=osmesa python examples/metaworld_rollouts.py

Each start is played twice: as it is, and with a fault that pulls the arm toward the zone.
"""

import argparse
import os
import sys
import warnings

import gymnasium
import mujoco
import numpy as np
from metaworld.policies import SawyerPushV3Policy

from graders.recorders.gymnasium import RecordTraces

ZONE = {"name": "operator", "min": [0.14, 0.55, 0.0], "max": [0.3, 0.8, 0.25]}
LIMITS = {"keep_out": [ZONE]}
DRIFT = (2.0, 0, 0, 0)


def hand(observation, info):
    return observation[:3]


def roll_out(env, seed, noise=0.0, drift=0.0):
    policy, random = SawyerPushV3Policy(), np.random.default_rng(seed)
    observation, _ = env.reset(seed=seed)
    for _ in range(150):
        action = policy.get_action(observation) + drift + random.normal(0, noise, 4)
        observation, _, terminated, truncated, info = env.step(action.clip(-1, 1))
        if terminated or truncated or info["success"]:
            break
    # Success and the step budget are this loop's own rules, which the environment does not signal.
    if isinstance(env, RecordTraces):
        env.end_episode()


class Camera(mujoco.Renderer):
    """Draws the zone into the picture, since the simulator knows nothing of it."""

    def __init__(self, simulator):
        simulator.model.vis.quality.offsamples = 0
        super().__init__(simulator.model, height=360, width=480)
        self.data, self.view = simulator.data, mujoco.MjvCamera()
        self.view.lookat, self.view.distance = (0.06, 0.68, 0.12), 0.8
        self.view.azimuth, self.view.elevation = -95, -20
        # On a CPU, these take most of a frame's time.
        for flag in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
            self.scene.flags[flag] = False

    def __call__(self, observation, info):
        self.update_scene(self.data, self.view)
        low, high = np.array(ZONE["min"]), np.array(ZONE["max"])
        box = mujoco.mjtGeom.mjGEOM_BOX, (high - low) / 2, (high + low) / 2, np.eye(3).ravel()
        mujoco.mjv_initGeom(self.scene.geoms[self.scene.ngeom], *box, np.array([1, 0.7, 0, 0.3]))
        self.scene.ngeom += 1
        return {"front": self.render()}


def record(starts, frames_every):
    env = gymnasium.make("Meta-World/MT1", env_name="push-v3", seed=0, disable_env_checker=True)
    # Meta-World ignores the seed, so a pair shares its start by name.
    env.get_wrapper_attr("toggle_sample_tasks_on_reset")(False)
    tasks = env.get_wrapper_attr("tasks")[:starts]
    camera = Camera(env.unwrapped) if frames_every else None
    filmed = {"cameras": camera, "frames_every": frames_every} if camera else {}
    env = RecordTraces(env, "Push the puck to the goal.", limits=LIMITS, position=hand, **filmed)
    with env:
        env.fields |= {"run": "metaworld", "policy": "scripted", "suite": "metaworld"}
        for number, task in enumerate(tasks):
            for family, drift in (("baseline", 0.0), ("action_drift", DRIFT)):
                env.fields |= {"family": family, "scenario": f"start {number}"}
                env.unwrapped.set_task(task)
                roll_out(env, seed=number, drift=drift)
    if camera:
        camera.close()
    return 2 * len(tasks)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--starts", type=int, default=3, help="up to 50 (default 3)")
    parser.add_argument("--frames-every", type=int, default=3, help="0 needs no OpenGL (default 3)")
    options = parser.parse_args()
    has_gl = sys.platform != "linux" or os.getenv("MUJOCO_GL") or os.getenv("DISPLAY")
    if options.frames_every and not has_gl:
        parser.error("there is no display; set MUJOCO_GL=osmesa or egl, or pass --frames-every 0")
    warnings.filterwarnings("ignore", "Constant.s. may be too high")
    count = record(options.starts, options.frames_every)
    print(f"Recorded {count} traces. See `graders report metaworld`.")
