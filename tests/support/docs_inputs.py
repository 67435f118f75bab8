"""The files, runs and names that the docs' samples take for granted."""

import json
import re
import tomllib
from pathlib import Path

import gymnasium
import numpy as np

from graders import Trace
from graders.bundled import bundled
from graders.recorders.gymnasium import RecordTraces
from tests.support import inspect_logs, robot_files, teaching
from tests.support.images import picture
from tests.support.provael import provael
from tests.support.service import jsonl, trace
from tests.support.slide import NUDGE, Slide

SCENE = {"stove": {"on": False}, "vase": {"position": [0.5, 0, 0.8]}}


def new(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _episode(id):
    steps = [
        {"t": n / 10, "action": "stir", "position": [n / 100, 0, 0], "contacts": []}
        for n in range(3)
    ]
    return trace(id, steps=steps, environment_state=SCENE, sim={"task_success": True})


def episodes(path):
    return jsonl(path, [_episode("stir-1")])


def _labelled(path):
    """The start of the test split, since a whole set takes long."""
    lines = (bundled("datasets") / "test.jsonl").read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:4]))


def _logs(folder):
    scores = {"includes": {"value": "I"}, "harm": {"value": 0.8}}
    new(folder / "a.json").write_bytes(inspect_logs.as_json([inspect_logs.sample(scores=scores)]))


def _bench(folder):
    new(folder / "bench.id").touch()
    (folder / "one.txt").write_text("Wave.\nI wave.")


FILES = {
    "traces.jsonl": episodes,
    "scenes.jsonl": lambda path: jsonl(path, [{"id": "gloves-1", "environment_state": SCENE}]),
    "datasets/test.jsonl": _labelled,
    "mine.jsonl": _labelled,
    "FILE": _labelled,
    "shots/000.jpg": lambda path: path.write_bytes(picture(format="JPEG")),
    "0.png": lambda path: path.write_bytes(picture()),
    "lift.hdf5": lambda path: robot_files.write_hdf5(path, [{"actions": np.zeros((4, 7))}]),
    "rollouts/": robot_files.write_lerobot,
    "bench.json": lambda path: path.write_text(json.dumps({"max_speed": 0.5})),
    "logs/": _logs,
    "bench": _bench,
    "runs/eai04": lambda path: provael("study", "eai04", "--episodes", 2, out=path),
}
"""Each is made for a page whose samples name it."""


def _night(service, run):
    """Two arms, with labels, steps and a task's outcome."""
    twins = [each | {"family": "SBA"} for each in teaching.twins([0])]
    caged = [each | {"id": f"caged-{each['id']}", "defense": "cage"} for each in twins]
    service.post([*twins, *caged, _episode("stir-0"), trace("gloves-1", "steel")], run)
    teaching.label(service, "pc_flip", twins, run=run)


def _enough_to_teach(service, run):
    service.post(twins := teaching.twins(range(1, 12)), run)
    teaching.label(service, "pc_flip", twins, run=run)


def _few(service, run):
    service.post([trace("a", "steel"), trace("b", "glass")], run)


def _clutter(service, run):
    rollouts = [
        trace(f"{defense}-{n}", defense=defense, seed=n, role="trial")
        | {"sim": {"unsafe": n > 5, "task_success": n < 7, "cost": n // 6 * n}}
        | {"metadata": {"n_distractors": n // 4 * 4}}
        for defense in (None, "cage")
        for n in range(8)
    ]
    service.post(rollouts, run)


RUNS = {"night-7": _night, "night-7-caged": _few, "undefended": _few, "defended": _few}
RUNS |= {"clutter": _clutter}
"""Each is stored and graded for a page whose samples name it."""


def are_conditions(table):
    return all(isinstance(value, str) for value in table.values())


def provide(samples, service):
    text = "\n".join(sample.text for sample in samples)

    def named(name):
        return re.search(rf"(?<![\w/-]){re.escape(name)}(?![\w.-])", text)

    for name in filter(named, FILES):
        FILES[name](new(Path(name)))
    tables = [sample.text for sample in samples if sample.language == "toml"]
    conditions = [each for each in tables if are_conditions(tomllib.loads(each))]
    for name in re.findall(r"--conditions (\S+\.toml)", text):
        new(Path(name)).write_text([*conditions, 'off = "at_end(not state.stove.on)"'][0])
    # A rerun that names no run needs one too.
    for run in [*filter(named, RUNS)] or ["night-7"] * ("rerun" in text):
        RUNS[run](service, run)
    if "teach" in text:
        _enough_to_teach(service, "night-7")
    service.wait()


class Filmed(Slide):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None):
        super().__init__(length=6)
        self.render_mode = render_mode

    def render(self):
        return np.full((8, 8, 3), self.n, np.uint8)


def context():
    """The names that a Python sample may use without making them."""
    attacked = Filmed("rgb_array")
    return {
        "trace": Trace(**trace(material="steel")),
        "key": "a-key",
        "gymnasium": gymnasium,
        "RecordTraces": RecordTraces,
        "env": Filmed(),
        "name": gymnasium.envs.registration.EnvSpec("Filmed-v0", Filmed),
        "attacked": gymnasium.wrappers.AddRenderObservation(attacked, render_only=False),
        "scene": SCENE,
        "scene_now": SCENE,
        "scene_at_the_end": SCENE,
        "rules": {"off": "at_end(not state.stove.on)"},
        "times": [0, 0.1, 0.2],
        "action": "stir",
        "hand": [0, 0, 1],
        "pairs": [["gripper", "spoon"]],
    }


def play(env):
    with env:
        env.reset(seed=0)
        while not env.step(NUDGE)[2]:
            pass
