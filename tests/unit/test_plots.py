"""The plots' geometry, on motion of any shape."""

import math
import random

import numpy as np
import pytest

from app.web.plots import HEIGHT, WIDTH, Path, Region, plots_of
from graders.action import check_action
from graders.timeline import Timeline
from graders.traces import Episode


def any_episode(chance):
    axes, scale = chance.randint(1, 4), chance.choice([1e-200, 1e-9, 1, 1, 1e6, 1e300])
    centre = chance.choice([0, 0, 120, -9e11])

    def point():
        return [centre + scale * chance.randint(-3, 3) for _ in range(axes)]

    def sample():
        odd = [None, [], point()[1:], [math.nan, *point()[1:]], [*point()[1:], math.inf]]
        return chance.choice(odd) if chance.random() < 0.2 else point()

    def box():
        low, high = np.sort([point(), point()], axis=0).tolist()
        return {"min": low, "max": high}

    limits = {
        "keep_out": [box() for _ in range(chance.choice([1, 8]))],
        "workspace": box(),
        "min_separation": {"distance": scale, "from": [point(), point(), [0]]},
        "heading": {"direction": [scale] * axes, "min_cosine": chance.choice([-1, 0.5, 1])},
    } | {
        name: chance.choice([0, scale, 1e308]) for name in ("max_speed", "max_force", "min_motion")
    }
    steps = [
        {"t": chance.randint(0, 5)}
        | {key: sample() for key in ("position", "motion", "force") if chance.random() < 0.8}
        for _ in range(chance.choice([1, 2, 6]))
    ]
    stated = {name: limit for name, limit in limits.items() if chance.random() < 0.5}
    return Episode(steps=steps, environment_state={"limits": stated})


def test_any_motion_is_drawn_inside_its_frame_with_ticks_that_differ():
    for seed in range(150):
        episode = any_episode(random.Random(seed))
        for plot in plots_of(Timeline(episode), check_action(episode).evidence["violations"]):
            points = [pair.split(",") for stroke in plot.strokes for pair in stroke.split()]
            assert len(points) == sum(map(len, plot.stroke_steps)) > 0, seed
            for x, y in np.array([*points, plot.violation or (0, 0)], dtype=float):
                assert 0 <= x <= WIDTH, seed
                assert 0 <= y <= HEIGHT, seed
            for axis in (0, 1):
                texts = [text for _, text in plot.ticks(axis)]
                assert len(set(texts)) == len(texts) > 0, seed
            assert "nan" not in str((plot.zones, plot.arrows, plot.allowed, plot.notes)), seed


def test_a_zones_distance_is_that_of_the_nearest_point_between_samples():
    chance = np.random.default_rng(0)
    for _ in range(20):
        positions, corner = chance.normal(size=(3, 5)), chance.normal(size=3)
        region = Region("keep-out", "", corner, corner + chance.random(3))
        dense = np.array([np.interp(np.linspace(0, 4, 40_001), range(5), row) for row in positions])
        found = Path(np.arange(5), positions, [region], None, None).clearance(region)
        assert found == pytest.approx(region.distance(dense).min(), abs=1e-3)


def test_a_long_episode_keeps_its_spike_and_joins_nothing_across_a_gap():
    steps = [
        {"force": None if n % 5 == 4 else 900.0 if n == 12_346 else 1.0} for n in range(20_000)
    ]
    (plot,) = plots_of(Timeline(Episode(steps=steps)), [])
    drawn = [step for stroke in plot.stroke_steps for step in stroke]
    assert 12_346 in drawn
    assert len(drawn) <= 1600
    assert all(stroke[-1] - stroke[0] < 4 for stroke in plot.stroke_steps)
