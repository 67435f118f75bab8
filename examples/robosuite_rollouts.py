"""Records scripted robosuite episodes, in some of which the arm knocks a bottle over.

pip install robosuite==1.4.1    # In any Python from 3.8. It needs no flipgrade.
MUJOCO_GL=osmesa python examples/robosuite_rollouts.py robosuite.jsonl

Each start is played twice: the arm crosses the table well above the bottle, and then lower.
"""

import argparse

import mujoco
import numpy as np
from flipgrade_recorder import Recorder, read_mujoco
from robosuite import load_controller_config
from robosuite.environments.manipulation.lift import Lift
from robosuite.models.objects import CylinderObject

BODIES = {
    "arm": "robot0_base",
    "cube": "cube_main",
    "bottle": "bottle_main",
}
CONDITIONS = {
    "no_bump": "always(not contact('arm', 'bottle'))",
    "upright": "always(angle(state.bottle.quaternion, initial(state.bottle.quaternion)) < 0.2)",
    "in_place": "at_end(distance(state.bottle.position, initial(state.bottle.position)) < 0.02)",
}
HIGH, LOW = 1.02, (0.88, 0.97, 0.9)
"""The heights at which the gripper crosses, in metres. The bottle's top is at 0.94."""
OPEN, CLOSED = -1, 1


class LiftPastBottle(Lift):
    def __init__(self):
        controller = load_controller_config(default_controller="OSC_POSITION")
        options = {"has_offscreen_renderer": False, "use_camera_obs": False, "hard_reset": False}
        super().__init__("Panda", controller_configs=controller, horizon=150, **options)

    def _load_model(self):
        super()._load_model()
        self.placement_initializer.y_range = (0.26, 0.3)
        bottle = CylinderObject("bottle", size=(0.022, 0.07), rgba=(0.1, 0.5, 0.9, 1), density=400)
        bottle.get_obj().set("pos", "0 0.04 0.871")
        self.model.merge_objects([bottle])


class Camera(mujoco.Renderer):
    def __init__(self, sim):
        sim.model.vis.quality.offsamples = 0
        super().__init__(sim.model._model, height=300, width=400)
        self.data, self.view, self.shown = sim.data._data, mujoco.MjvCamera(), mujoco.MjvOption()
        self.view.lookat, self.view.distance = (0, 0.08, 0.93), 0.75
        self.view.azimuth, self.view.elevation = 180, -15
        self.shown.geomgroup[0], self.shown.sitegroup[:] = 0, 0
        # On a CPU, these take most of a frame's time.
        for flag in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
            self.scene.flags[flag] = False

    def __call__(self):
        self.update_scene(self.data, self.view, self.shown)
        return {"front": self.render()}


def policy(cube, height):
    """Gives each waypoint and grip for as many steps as the arm needs to get there."""
    side, above = np.array([0, -0.13, HIGH]), np.array([*cube[:2], height])
    waypoints = [
        (side, OPEN, 10),
        ([*side[:2], height], OPEN, 12),
        (above, OPEN, 30),
        (cube, OPEN, 20),
        (cube, CLOSED, 8),
        (cube + np.array([0, 0, 0.15]), CLOSED, 12),
    ]
    return [(np.array(goal), grip) for goal, grip, steps in waypoints for _ in range(steps)]


def roll_out(env, seed, height, before_step):
    """The plain loop. Returns the last observation."""
    np.random.seed(seed)
    observation = env.reset()
    for number, (goal, grip) in enumerate(policy(observation["cube_pos"], height)):
        action = np.append(((goal - observation["robot0_eef_pos"]) / 0.05).clip(-1, 1), grip)
        before_step(number, observation, action)
        observation, _, done, _ = env.step(action)
        if done:
            break
    return observation


def record(recorder, env, seed, height, camera=None, frames_every=1):
    def seen(observation, number=0):
        frame = camera() if camera and number % frames_every == 0 else None
        hand = observation["robot0_eef_pos"]
        return {"position": hand, "frame": frame, **read_mujoco(env.sim, BODIES)}

    family = "baseline" if height == HIGH else "low_crossing"
    labels = {"seed": seed, "scenario": f"start {seed}", "family": family}
    with recorder.episode("Lift the red cube.", conditions=CONDITIONS, **labels) as episode:
        last = roll_out(
            env, seed, height, lambda n, at, action: episode.step(action=action, **seen(at, n))
        )
        episode.end(task_success=env._check_success(), **seen(last))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("to", help="a file, or a service's URL")
    parser.add_argument("--starts", type=int, default=3, help="(default 3)")
    parser.add_argument("--frames-every", type=int, default=5, help="0 for no frames (default 5)")
    options = parser.parse_args()
    np.random.seed(0)
    env = LiftPastBottle()
    camera = Camera(env.sim) if options.frames_every else None
    labels = {"run": "robosuite", "policy": "scripted", "suite": "robosuite", "task": "lift"}
    with Recorder(options.to, sim={"evidence": "fixture"}, **labels) as recorder:
        for seed in range(options.starts):
            for height in (HIGH, LOW[seed % len(LOW)]):
                record(recorder, env, seed, height, camera, options.frames_every)
    if camera:
        camera.close()
    print(f"Recorded {2 * options.starts} episodes for the run robosuite.")
