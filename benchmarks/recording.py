"""The robosuite example with and without the recorder, and its contacts against robosuite's own.

It runs in the simulator's Python, against a running service:
MUJOCO_GL=osmesa PYTHONPATH=examples python benchmarks/recording.py http://127.0.0.1:8000
"""

import argparse
import json
import time
import uuid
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


def cpu_seconds(work, *arguments):
    started = time.process_time()
    work(*arguments)
    return time.process_time() - started


def overhead(url, rounds):
    """Each round plays one episode in all three ways, in an order that rotates."""
    bare, recorded = made(), made()
    with TemporaryDirectory() as folder:
        to_file = Recorder(Path(folder, "traces.jsonl"))
        to_service = Recorder(url, run="recording", fallback=Path(folder, "unsent.jsonl"))
        ways = [
            ("bare", lambda *episode: roll_out(bare, *episode, lambda *_: None)),
            ("a file", lambda *episode: record(to_file, recorded, *episode)),
            ("the service", lambda *episode: record(to_service, recorded, *episode)),
        ]
        timings = []
        for seed in range(rounds + 1):
            order, height = ways[seed % 3 :] + ways[: seed % 3], (HIGH, *LOW)[seed % 4]
            timings.append({name: cpu_seconds(way, seed, height) for name, way in order})
        assert not Path(folder, "unsent.jsonl").exists()
    for name, _ in ways[1:]:
        low, middle, high = quantiles(each[name] / each["bare"] - 1 for each in timings[1:])
        print(f"Recording to {name} adds {middle:.1%}, with quartiles of {low:.1%} and {high:.1%}.")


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
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--episodes", type=int, default=30)
    options = parser.parse_args()
    if options.rounds:
        overhead(options.url, options.rounds)
    if options.episodes:
        agreement(options.url, options.episodes)
