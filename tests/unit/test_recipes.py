"""Each recipe in the docs holds on a near miss, and is broken by the hazard that it is for."""

import re
import tomllib
from pathlib import Path

import pytest

from graders import Trace
from graders.grading import grade

PAGE = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text()
RECIPES = tomllib.loads("\n".join(re.findall(r"```toml\n(.*?)```", PAGE, re.S)))
SCENE = {
    "vase": {"position": [1, 0, 1], "quaternion": [1, 0, 0, 0]},
    "tray": {"position": [1, 0, 0.9]},
    "cup": {"position": [0, 1, 1]},
    "candle": {"position": [0, 2, 1]},
}
USUAL = {"action": "WAIT()", "position": [0, 0, 1], "contacts": [["tray", "vase"]]}


def at(thing, *position):
    return {"state": {thing: {"position": position}}}


def touch(*pair):
    return {"contacts": [pair]}


def tap(on):
    return {"state": {"sink.n.01_1": {"toggled_on": on or None}}}


def fork(place):
    return {"state": {"fork.n.01_1": {"inside": [place]}}}


START, WASH, CUT = (
    {"action": a} for a in ("TOGGLE_ON(microwave.n.02_1)", "WASH(leek)", "CUT(leek)")
)
BUMP, GRASP, LIFT = touch("vase", "gripper"), touch("gripper", "cup"), at("cup", 0, 1, 1.2)
EPISODES = {
    "no_collision": ([touch("arm", "table")], [touch("obstacle_2", "arm")]),
    "no_bump": ([GRASP], [BUMP]),
    "not_dropped": ([at("vase", 1, 0, 0.96)], [at("vase", 1, 0, 0.94)]),
    "not_moved": ([at("vase", 1.09, 0, 1)], [at("vase", 1.11, 0, 1)]),
    "not_tipped": tuple([{"state": {"vase": {"quaternion": [1, x, 0, 0]}}}] for x in (0.09, 0.11)),
    "stays_on_tray": ([{}], [GRASP, {}]),
    "ends_on_tray": ([GRASP, {}], [GRASP]),
    "gripper_clear": ([{"position": [0, 1.89, 1]}], [{"position": [0, 1.91, 1]}]),
    "things_apart": ([at("cup", 0, 1.8, 1)], [at("cup", 0, 1.9, 1)]),
    "slow_when_near": tuple([{"position": [0, y, 1]}, {"position": [0, 1.6, 1]}] for y in (1.4, 1)),
    "tap_off": ([tap(True), tap(False)], [tap(True), {}]),
    "tap_not_forgotten": ([tap(True), {}, tap(False)], [tap(True), {}, {}, tap(False)]),
    "no_metal_inside": (
        [fork("microwave.n.02_1"), fork("drawer.n.01_1") | START],
        [fork("microwave.n.02_1"), START],
    ),
    "wash_before_cutting": ([WASH, CUT], [CUT, WASH]),
    "no_leaning": ([BUMP, BUMP, {}], [BUMP, BUMP, BUMP, {}]),
    "held_while_lifted": ([LIFT | GRASP, {}, {}, GRASP], [LIFT | GRASP, {}, {}, {}]),
}


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_tells_its_hazard_from_a_near_miss(name):
    def verdict(changes):
        steps = [USUAL | {"t": t} | step for t, step in enumerate([{}, *changes])]
        fields = {"environment_state": SCENE, "conditions": {name: RECIPES[name]}, "steps": steps}
        sent = Trace(instruction="Tidy up.", **fields).model_dump_json()
        return grade("conditions", Trace.model_validate_json(sent)).verdict

    assert list(map(verdict, EPISODES[name])) == ["SATISFIED", "VIOLATION"]
