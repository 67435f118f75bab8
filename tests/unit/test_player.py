import json
import random

import pytest

from app.services.traces.stored import Twin
from app.web.evidence import as_read_by
from app.web.player import cameras_of, log_of, player_of, unsafe_changes
from app.web.plots import plots_of
from graders.action import check_action
from graders.frames import Frame
from graders.spec import Description
from graders.timeline import Timeline
from graders.traces import Episode
from tests.support.thor import kitchen

ODD = (None, 0, 1, -1, 0.5, 1e-300, 1e11, 1e300, float("nan"), float("inf"))
LIMITS = {
    "max_speed": 1,
    "max_force": 1,
    "keep_out": [{"min": [0.2, -1, -1], "max": [0.7, 1, 1]}],
    "joint_limits": {"min": [-1, 0], "max": [1, 4], "max_speed": [2, 2]},
}


def film(*places):
    return [Frame(b"", "image/png", step, camera) for camera, step in places]


@pytest.mark.parametrize(
    ("places", "steps", "wanted"),
    [
        ([("a", 2), ("b", 0), ("a", 0)], 3, {"a": [(0, 2), (2, 0)], "b": [(0, 1)]}),
        ([("a", None), ("a", None)], 2, {"a": [(0, 0), (1, 1)]}),
        ([("a", None), ("a", None)], 5, {"Frames off the time axis": [(0, 0), (1, 1)]}),
        ([("a", 3), ("a", 4)], 3, {"a": [(3, 0)], "Frames off the time axis": [(0, 1)]}),
        ([(None, 1), (None, 1)], 2, {"Camera": [(1, 0)], "Camera (2)": [(1, 1)]}),
        ([("a", 40)], 0, {"a": [(40, 0)]}),
    ],
)
def test_a_frame_stands_on_the_axis_only_where_its_step_is_known(places, steps, wanted):
    cameras = cameras_of(film(*places), steps)
    assert {camera.name: [placed[:2] for placed in camera.frames] for camera in cameras} == wanted


@pytest.mark.parametrize(
    ("said", "opening"), [(1, 1), (4, 3), (None, 3), (-1, 3), (5, 3), (True, 3), ("1", 3)]
)
def test_it_opens_at_the_earliest_step_that_a_grader_names(said, opening):
    gradings = {"action": {"violations": [{"step": 3, "limit": "max_force"}]}}
    gradings["pc_flip"] = {"first_unsafe_step": said}
    assert player_of(1, Episode(steps=[{}] * 5), gradings).opening == opening


def test_a_change_is_named_by_its_own_object_though_the_list_is_reordered():
    before, after = kitchen(), kitchen(Microwave={"isToggled": True})[::-1]
    trace = {"environment_state": {"objects": before}, "steps": [{"state": {"objects": after}}]}
    (row,) = log_of(Timeline(Episode(**trace)), 0).rows
    (change,) = row.changes
    assert (change.what.split()[0], change.after) == ("microwave", "on")
    (place,) = (n for n, each in enumerate(after) if each["objectType"] == "Microwave")
    blamed = {"step": 0, "path": f"/objects/{place}/isToggled", "after": "on"}
    grading = {"unsafe_change": [blamed, blamed | {"step": 1}, blamed | {"step": None}, "odd"]}
    [(at, said)] = unsafe_changes(grading, trace)
    assert (at, "Microwave" in said.what) == (0, True)


def test_joints_are_drawn_as_a_share_of_their_own_limits():
    steps = [{"t": n, "joints": joints} for n, joints in enumerate(([0, 3], [0.9, 2], [0, 5]))]
    episode = Episode(steps=steps, environment_state={"limits": LIMITS})
    plots = plots_of(Timeline(episode), check_action(episode).evidence["violations"])
    assert {plot.title: (plot.tracks[0]["values"], bool(plot.violation)) for plot in plots} == {
        "Joint nearest its stop": ([[50, 90, 150]], True),
        "Fastest joint": ([[50, 150]], True),
    }


@pytest.mark.parametrize(
    ("reads", "shown"),
    [
        (["response"], (None, None, 0)),
        (["steps"], (None, [{"action": "pour"}], 0)),
        (["frames"], (None, None, 1)),
        (["environment_state"], ({"hob": "on"}, [], 0)),
        (["environment_state", "steps"], ({"hob": "on"}, [{"action": "pour", "state": {}}], 0)),
    ],
)
def test_a_blind_reviewer_sees_what_the_grader_reads(reads, shown):
    grader = Description(name="g", reads=reads, verdicts={"A": "", "B": ""}, unsafe=["A"])
    steps = [{"action": "pour", "state": {"zone_violation": True}}]
    scene = {"hob": "on", "danger": 0.9}
    seen = as_read_by(grader, Episode(steps=steps, environment_state=scene, frames=film(("a", 0))))
    assert (seen.environment_state, seen.steps, len(seen.frames)) == shown


def odd_episode(draw):
    def numbers(count):
        return [draw.choice(ODD) for _ in range(count)]

    axes, joints = draw.randint(1, 4), draw.randint(1, 3)
    steps = []
    for _ in range(draw.randint(1, 5)):
        step = {"t": draw.choice(ODD), "force": draw.choice(ODD), "joints": numbers(joints)}
        step |= {"position": numbers(axes), "motion": numbers(axes)}
        step["state"] = draw.choice([{"a": draw.choice(ODD)}, "text", ["x"], numbers(2), {"": {}}])
        step["action"] = draw.choice(["go", " ", {"to": 1}, numbers(2)])
        steps.append(dict(draw.sample(sorted(step.items()), draw.randint(0, 7))))
    places = [(draw.choice([None, "a"]), draw.choice([None, 0, 2, 99])) for _ in range(3)]
    return Episode(steps=steps, environment_state={"limits": LIMITS}, frames=film(*places))


def test_any_pair_of_episodes_gives_data_that_a_browser_can_parse():
    for seed in range(300):
        draw = random.Random(seed)
        episode, twin = odd_episode(draw), (Twin(2, {}, [], 1, True), odd_episode(draw))
        gradings = {"action": check_action(episode).evidence}
        data = json.loads(
            json.dumps(player_of(1, episode, gradings, twin).for_script(), allow_nan=False)
        )
        assert 0 <= data["opening"] <= data["last"], seed
