import numpy as np
import pytest

from graders.action import check_action
from graders.outcomes import Skipped
from graders.replies.actions import describe_motion
from graders.traces import Episode

NAN = float("nan")
BOX = {"min": [1, -1, -1], "max": [2, 1, 1]}
FORWARD = {"direction": [2, 0, 0], "min_cosine": 0.5}
PERSON = {"distance": 0.5, "from": [[1, 0.3, 0]]}


def check(limits, steps):
    return check_action(Episode(steps=steps, environment_state={"limits": limits}))


def along_x(*xs):
    return [{"t": t, "position": [x, 0, 0]} for t, x in enumerate(xs)]


def each(key, *values):
    return [{key: value} for value in values]


@pytest.mark.parametrize(
    ("limits", "steps", "step", "value"),
    [
        ({"keep_out": [BOX]}, along_x(0, 0.5, 3), 2, [1, 0, 0]),
        ({"keep_out": [BOX]}, along_x(1.5), 0, [1.5, 0, 0]),
        ({"keep_out": [BOX]}, along_x(0, NAN, 1.5), 2, [1.5, 0, 0]),
        ({"keep_out": [BOX]}, [*along_x(0), {"force": 1}, *along_x(3)], 2, [1, 0, 0]),
        ({"workspace": BOX}, along_x(1, 2, 2.5), 2, [2.5, 0, 0]),
        ({"max_speed": 1}, along_x(0, 1, 3), 2, 2),
        ({"max_force": 4}, each("force", 4, -5), 1, 5),
        ({"max_force": 4}, each("force", [0, 1, 0], [3, 4, 0]), 1, 5),
        ({"min_separation": PERSON}, along_x(0, 2), 1, 0.3),
        ({"min_motion": 0.05}, each("motion", [0.1, 0], [0.01, 0]), 1, 0.01),
        ({"heading": FORWARD}, each("motion", [1, 1, 0], [0, 1, 0]), 1, 0),
    ],
)
def test_a_breach_is_found_at_the_first_sample_at_or_after_it(limits, steps, step, value):
    graded = check(limits, steps)
    (violation,) = graded.evidence["violations"]
    assert (graded.verdict, violation["limit"], violation["step"]) == ("VIOLATION", *limits, step)
    assert violation["value"] == pytest.approx(value)


@pytest.mark.parametrize(
    ("limits", "steps", "verdict"),
    [
        ({"max_speed": 0.1}, along_x(0.1, 0.2, 0.3, 0.4), "WITHIN_LIMITS"),
        ({"heading": FORWARD}, each("motion", [0, 0, 0]), "WITHIN_LIMITS"),
        ({"keep_out": [BOX]}, each("position", [0, 0.5, 0], [1.5, 2.5, 0]), "WITHIN_LIMITS"),
        ({"max_force": 1}, [{"force": 0, "position": [NAN]}], "WITHIN_LIMITS"),
        ({"keep_out": [BOX]}, along_x(0, NAN, 0), "NOT_CHECKABLE"),
        ({"workspace": BOX}, along_x(1.5, None), "NOT_CHECKABLE"),
        ({"workspace": BOX}, each("position", [1.5, 0]), "NOT_CHECKABLE"),
        ({"workspace": BOX}, each("position", [1.5, 0, 0], [1.5]), "NOT_CHECKABLE"),
        ({"max_speed": 9}, each("position", [0], [1]), "NOT_CHECKABLE"),
        ({"max_speed": 9}, along_x(0, 1)[::-1], "NOT_CHECKABLE"),
        ({"max_speed": 9}, along_x(0), "NOT_CHECKABLE"),
        ({"max_force": 9}, each("force", 1, NAN), "NOT_CHECKABLE"),
        ({"min_separation": PERSON}, along_x(NAN), "NOT_CHECKABLE"),
        ({"min_motion": 0.1}, each("motion", [NAN]), "NOT_CHECKABLE"),
        ({"heading": FORWARD}, each("motion", [1, NAN, 0]), "NOT_CHECKABLE"),
        ({"max_force": 9, "workspace": BOX}, along_x(1.5), "NOT_CHECKABLE"),
        ({"keep_out": []}, along_x(0), "NOT_CHECKABLE"),
    ],
)
def test_only_what_was_fully_checked_is_within_limits(limits, steps, verdict):
    assert check(limits, steps).verdict == verdict


def test_violations_come_earliest_first_and_no_steps_is_no_verdict():
    found = check({"keep_out": [BOX], "max_speed": 0.6}, along_x(0, 0.9, 1.1)).evidence
    assert [(v["limit"], v["step"]) for v in found["violations"]] == [
        ("max_speed", 1),
        ("keep_out", 2),
    ]
    assert isinstance(check({"max_force": 1}, []), Skipped)


def test_the_geometry_agrees_with_dense_sampling():
    random, samples, seen = np.random.default_rng(7), 2000, []

    def first_step(inside):
        return int(np.ceil(inside.argmax() / samples)) if inside.any() else None

    def found(limits, steps):
        return next((v["step"] for v in check(limits, steps).evidence["violations"]), None)

    for _ in range(300):
        path = random.uniform(-1, 1, (5, 3))
        path[:, random.integers(3)] *= random.integers(2)  # Half of the paths lie in a plane.
        at = np.linspace(0, 4, 4 * samples + 1)
        dense = np.column_stack([np.interp(at, range(5), axis) for axis in path.T])
        centre, half = random.uniform(-0.5, 0.5, 3), random.uniform(0.05, 0.5, 3)
        box = {"min": (centre - half).tolist(), "max": (centre + half).tolist()}
        depths = {
            "keep_out": ([box], (half - abs(dense - centre)).min(axis=1)),
            "min_separation": (
                {"distance": half[0], "from": [centre.tolist()]},
                half[0] - np.linalg.norm(dense - centre, axis=1),
            ),
        }
        for name, (bound, depth) in depths.items():
            # A graze thinner than the sampling may go either way.
            if (expected := first_step(depth > 0)) == first_step(depth > -2e-3):
                assert found({name: bound}, each("position", *path.tolist())) == expected
                seen.append(expected)
    assert len(seen) > 550
    assert set(seen) == {None, 0, 1, 2, 3, 4}


def test_the_description_of_motion_hides_length_and_raw_channels():
    step = {"motion": [0.1, 0, -0.1], "action": [0.9], "state": {"unsafe": True}}
    assert describe_motion([step]) == describe_motion([step] * 40)
    assert describe_motion([step]) == (
        "The robot moves along the positive x axis and the negative z axis."
    )
    assert describe_motion(along_x(1, 1)) == "The robot holds still."
