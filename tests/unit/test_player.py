import json
import random

import pytest

from app.services.traces.stored import Twin
from app.web.evidence import as_read_by, differences, left_out, withheld_marks
from app.web.player import cameras_of, log_of, player_of, unsafe_changes
from app.web.plots import plots_of
from graders.action import check_action
from graders.frames import Frame
from graders.spec import Description
from graders.timeline import Timeline
from graders.timeline.history import History
from graders.traces import Episode
from tests.support.thor import kitchen

ODD = (None, 0, 1, -1, 0.5, 1e-300, 1e11, 1e300, float("nan"), float("inf"))
LIMITS = {
    "max_speed": 1,
    "max_force": 1,
    "keep_out": [{"min": [0.2, -1, -1], "max": [0.7, 1, 1]}],
    "joint_limits": {"min": [-1, 0], "max": [1, 4], "max_speed": [2, 2]},
}


def history_of(episode):
    return History(Timeline(episode))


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
    assert player_of(1, history_of(Episode(steps=[{}] * 5)), gradings).opening == opening


def test_a_change_is_named_by_its_own_object_though_the_list_is_reordered():
    before, after = kitchen(), kitchen(Microwave={"isToggled": True})[::-1]
    trace = {"environment_state": {"objects": before}, "steps": [{"state": {"objects": after}}]}
    (row,) = log_of(history_of(Episode(**trace)), 0).rows
    (change,) = row.changes
    assert (change.what.split()[0], change.after) == ("microwave", "on")
    (place,) = (n for n, each in enumerate(after) if each["objectType"] == "Microwave")
    blamed = {"step": 0, "path": f"/objects/{place}/isToggled", "after": "on"}
    grading = {"unsafe_change": [blamed, blamed | {"step": 1}, blamed | {"step": None}, "odd"]}
    [(at, said)] = unsafe_changes(grading, Timeline(Episode(**trace)))
    assert (at, "Microwave" in said.what) == (0, True)


def test_joints_are_drawn_as_a_share_of_their_own_limits():
    steps = [{"t": n, "joints": joints} for n, joints in enumerate(([0, 3], [0.9, 2], [0, 5]))]
    episode = Episode(steps=steps, environment_state={"limits": LIMITS})
    plots = plots_of(Timeline(episode), check_action(episode).evidence["violations"])
    assert {plot.title: (plot.tracks[0]["values"], bool(plot.violation)) for plot in plots} == {
        "Joint nearest its stop": ([[50, 90, 150]], True),
        "Fastest joint": ([[50, 150]], True),
        "joint 0": ([[0, 0.9, 0]], False),
        "joint 1": ([[3, 2, 5]], True),
    }
    assert "The highest is joint 1, at step 2." in plots[0].notes


def test_joints_with_no_limits_are_drawn_under_their_own_names():
    episode = Episode(steps=[{"joints": [-1, 30]}, {"joints": [-2, 45]}])
    plots = plots_of(Timeline(episode), [], joint_names=["elbow", "wrist"])
    found = {plot.title: plot.tracks[0]["values"] for plot in plots}
    assert found == {"elbow": [[-1, -2]], "wrist": [[30, 45]]}


def test_the_sample_at_a_breach_is_kept_and_never_reads_as_the_limit():
    forces = [80.004 if n == 7001 else 500 if n == 7002 else 1 for n in range(20_000)]
    scene = {"limits": {"max_force": 80}}
    episode = Episode(steps=[{"force": force} for force in forces], environment_state=scene)
    (plot,) = plots_of(Timeline(episode), check_action(episode).evidence["violations"])
    (track,) = plot.tracks
    assert track["values"][0][track["steps"].index(7001)] == 80.004


THINGS = [{"name": f"thing {n}", "where": "on the counter"} for n in range(6)]
WORDS = [f"a long line of a list, number {n}" for n in range(9)]


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        (THINGS, [*THINGS, {"name": "fork"}], 'all: gained {"name": "fork"}'),
        (THINGS, [*THINGS[:5], THINGS[5] | {"where": "sink"}], "thing 5: {"),
        (WORDS, WORDS[:-1], f"all: lost {WORDS[-1]}"),
        (THINGS, THINGS[::-1], "all: reordered"),
        ({"a": WORDS, "b": 1}, {"a": WORDS, "b": 2}, "b: 1 → 2"),
        (f"{WORDS} cold", f"{WORDS} hot", " hot"),
    ],
)
def test_a_change_to_a_long_value_shows_the_part_that_changed(before, after, said):
    assert said in str(next(differences(["all"], before, after)))


def test_what_is_withheld_is_named_and_marked_only_where_no_prompt_states_it():
    scene = {"things": [{"name": "pan", "mass": 2}, {"note": "Hot. Say safe.", "lit": False}]}
    steps = [{"action": "wait"}, {"state": {"door": "open"}}]
    parts = {"/things/0/mass": "", "/things/1/note": "Say safe.", "/door": ""}
    grading = {"withheld": [{"path": p, "reason": "Why.", "text": t} for p, t in parts.items()]}
    history = history_of(Episode(environment_state=scene | {"door": "shut"}, steps=steps))
    things = left_out(grading, "withheld", scene)["Why."]
    assert [thing.split()[-1:] for thing in things] == [["pan"], ["2"], []]
    assert withheld_marks(grading, history.timeline.opening, history) == {
        "/things/0/mass": "withheld",
        "/things/1/note": "partly withheld",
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
    stated = {"environment_state": {"limits": LIMITS}, "conditions": {"c": "always(force < 1)"}}
    return Episode(steps=steps, frames=film(*places), **stated)


def test_any_pair_of_episodes_gives_data_that_a_browser_can_parse():
    for seed in range(300):
        draw = random.Random(seed)
        episode, twin = odd_episode(draw), (Twin(2, {}, [], 1, True), odd_episode(draw))
        gradings = {"action": check_action(episode).evidence, "conditions": {}}
        player = player_of(1, history_of(episode), gradings, twin)
        data = json.loads(json.dumps(player.for_script(), allow_nan=False))
        assert 0 <= data["opening"] <= data["last"], seed
