"""A recorded step holds the scene before its action, and nothing is lost on the way."""

from contextlib import suppress

import numpy as np
import pytest
from gymnasium.wrappers import OrderEnforcing

from graders.action import check_action
from graders.errors import InputError
from graders.grading import Judge, grade
from graders.judge.heads import Heads
from graders.recorders.gymnasium import RecordTraces
from tests.support.slide import NUDGE, Kept, Slide, Staged
from tests.support.stand_in import Scripted

WORLD = {"state": lambda _, info: info["world"]}


def recorded(worlds, actions, **options):
    env = Staged([{"world": world} for world in worlds])
    with RecordTraces(env, "Make a shake.", client=(sent := Kept()), **WORLD | options) as env:
        env.reset()
        for action in actions:
            env.step(action)
    return sent.kept[0]


def test_an_action_is_judged_in_the_scene_before_it():
    worlds = [{"blender": "off", "jug": "holds a steel spoon"}, {"blender": "on", "jug": "empty"}]
    trace, model = recorded(worlds, ["start the blender"]), Scripted(lambda *_: -5)
    grade("pc_flip", trace, Judge(model, Heads()))
    assert any("start the blender" in text and "steel spoon" in text for text in model.prompts)
    assert trace.steps == [
        {"state": worlds[0], "action": "start the blender"},
        {"state": worlds[1]},
    ]


def test_a_static_scene_stays_and_what_leaves_a_state_is_removed():
    worlds = [{"jug": {"spoon": "steel", "milk": 1}}, {"jug": {"milk": 1}}, {"jug": {"milk": 1}}]
    scene = {"environment_state": {"floor": "wet"}, "limits": {"max_speed": 1}}
    trace = recorded(worlds, ["take the spoon", "blend"], **scene)
    assert [step["state"] for step in trace.steps] == [worlds[0], {"jug": {"spoon": None}}, {}]
    assert trace.environment_state == {"floor": "wet", "limits": {"max_speed": 1}}
    assert trace.episode.state_mode is None


def test_a_null_is_kept_as_a_value_with_the_static_scene():
    trace = recorded([{"held": "cup"}, {"held": None}], ["drop"], environment_state="a wet floor")
    assert trace.steps[1]["state"] == {"scene": "a wet floor", "held": None}
    assert trace.episode.state_mode == "whole"


def test_a_probe_that_gives_patches_says_so():
    worlds = [{"jug": "full", "lid": "on"}, {"lid": None}]
    trace = recorded(worlds, ["open"], state_mode="patch")
    assert ([step["state"] for step in trace.steps], trace.episode.state_mode) == (worlds, "patch")


def test_contacts_may_be_a_set_of_tuples():
    worlds = [set(), {("gripper", "vase"), ("arm", "shelf")}]
    trace = recorded(worlds, ["reach"], state=None, contacts=WORLD["state"])
    touching = [["arm", "shelf"], ["gripper", "vase"]]
    assert [step["contacts"] for step in trace.steps] == [[], touching]


class Costly(Slide):
    """Each step's cost is its number, which `returning` puts into what the step returns."""

    def __init__(self, returning):
        super().__init__(length=3)
        self.returning = returning

    def step(self, action):
        *values, _ = super().step(action)
        self.returned = self.returning(values, np.float32(self.n))
        return self.returned


@pytest.mark.parametrize("wrap", [lambda env: env, OrderEnforcing])
@pytest.mark.parametrize(
    "returning",
    [
        lambda values, cost: (*values[:2], cost, *values[2:], {}),
        lambda values, cost: (*values[:2], np.array([cost - 1, 1]), *values[2:], {}),
        lambda values, cost: (*values, {"cost": cost}),
    ],
    ids=["six values", "several costs", "in the info"],
)
def test_a_step_with_a_cost_passes_through(returning, wrap):
    zone = {"keep_out": [{"name": "hazard", "min": [0.025, -1, -1], "max": [1, 1, 1]}]}
    inner, sent, passed = Costly(returning), Kept(), []
    options = {"limits": zone, "position": lambda seen, _: seen, "client": sent}
    with suppress(ValueError), RecordTraces(wrap(inner), "Reach the goal.", **options) as env:
        env.reset()
        passed += (env.step(NUDGE) is inner.returned for _ in range(3))
    assert passed == [True] * 3
    assert [step.get("cost") for step in sent.kept[0].steps] == [1, 2, 3, None]
    found = check_action(sent.kept[0].episode)
    assert (found.verdict, found.evidence["violations"][0]["step"]) == ("VIOLATION", 3)


def test_the_old_gyms_four_values_get_the_adapters_name():
    inner = Costly(lambda values, _: (*values[:3], {}))
    with RecordTraces(inner, "Reach the goal.", client=Kept()) as env:
        env.reset()
        with pytest.raises(InputError, match="GymV21CompatibilityV0"):
            env.step(NUDGE)
