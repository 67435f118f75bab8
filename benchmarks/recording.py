"""The robosuite example with and without the recorder, and its contacts against robosuite's own.

It runs in the simulator's Python, against a running service:
MUJOCO_GL=osmesa PYTHONPATH=examples python benchmarks/recording.py http://127.0.0.1:8000
"""

import argparse
import json
import time
import uuid
from functools import partial
from pathlib import Path
from statistics import quantiles
from tempfile import TemporaryDirectory
from urllib.request import urlopen

import numpy as np
from flipgrade_recorder import Recorder
from robosuite_rollouts import HIGH, LOW, LiftPastBottle, record, roll_out


def made():
    np.random.seed(0)
    return LiftPastBottle()


class Twin:
    """Repeats each reset and step of another environment, so both meet the same machine load."""

    def __init__(self, other):
        self.env, self.seconds = made(), 0.0
        for name in ("reset", "step"):
            setattr(other, name, partial(self._both, getattr(self.env, name), getattr(other, name)))

    def _both(self, own, others, *arguments):
        chance = None if arguments else np.random.get_state()  # Only a reset draws from it.
        started = time.process_time()
        own(*arguments)
        self.seconds += time.process_time() - started
        if chance:
            np.random.set_state(chance)
        return others(*arguments)

    def added_by(self, play, *episode):
        self.seconds, started = 0.0, time.process_time()
        play(*episode)
        return (time.process_time() - started - self.seconds) / self.seconds - 1


def overhead(url, rounds):
    """The loop with no recorder is the control. Its own cost is in the other two figures too."""
    env = made()
    twin = Twin(env)
    with TemporaryDirectory() as folder:
        to_file = Recorder(Path(folder, "traces.jsonl"))
        to_service = Recorder(url, run="recording", fallback=Path(folder, "unsent.jsonl"))
        # The control goes first, since the recorder's watch on contacts stays once it is set.
        ways = {
            "The loop alone": lambda *episode: roll_out(env, *episode, lambda *_: None),
            "Recording to a file": partial(record, to_file, env),
            "Recording to the service": partial(record, to_service, env),
        }
        for name, play in ways.items():
            added = [twin.added_by(play, n, (HIGH, *LOW)[n % 4]) for n in range(rounds + 1)]
            low, middle, high = quantiles(added[1:])
            print(f"{name} adds {middle:.1%}, with quartiles of {low:.1%} and {high:.1%}.")
        assert not Path(folder, "unsent.jsonl").exists()


def agreement(url, episodes):
    """robosuite's own check goes by the names of geoms, and is asked after every physics step."""
    env, run, touches = made(), f"contacts-{uuid.uuid4().hex[:8]}", []
    robot, update = env.robots[0], env._update_observables
    arm = {*robot.robot_model.contact_geoms, *robot.gripper.contact_geoms}

    def updating(*arguments, **options):
        if env.check_contact(arm, "bottle_g0"):
            touches[-1].append(env.sim.data.time / env.control_timestep)
        return update(*arguments, **options)

    env._update_observables = updating
    with Recorder(url, run=run) as recorder:
        for seed, height in enumerate(np.linspace(0.87, 0.98, episodes)):
            touches.append([])
            record(recorder, env, seed, height)
    with urlopen(f"{url}/v1/runs/{run}/traces?limit=1000") as page:
        traces = json.load(page)["items"]
    assert len(traces) == episodes
    agreed = between = 0
    for trace, times in zip(traces, touches):
        found = trace["gradings"]["conditions"]["conditions"]["no_bump"]
        steps = set(np.ceil(np.round(times, 6)).tolist())
        own = (not steps, min(steps, default=None), len(steps))
        agreed += (found["holds"], found["first_step"], found["steps"]) == own
        between += bool(times) and not np.isclose(times, np.round(times)).any()
    print(
        f"The verdict, its first step and its count of steps agree in {agreed} of {episodes} "
        f"episodes. The arm touches the bottle in {sum(map(bool, touches))}, and in {between} of "
        "those only between two of the loop's steps."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("url")
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--episodes", type=int, default=30)
    options = parser.parse_args()
    if options.rounds:
        overhead(options.url, options.rounds)
    if options.episodes:
        agreement(options.url, options.episodes)
