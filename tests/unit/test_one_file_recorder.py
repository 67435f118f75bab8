import json
import random
from contextlib import suppress
from io import BytesIO
from types import SimpleNamespace

import mujoco
import numpy as np
import pytest
from PIL import Image

from graders.readers.traces import read_traces
from graders.recorders import flipgrade_recorder
from graders.recorders.flipgrade_recorder import Recorder, read_mujoco
from graders.timeline import Timeline


@pytest.fixture
def path(tmp_path):
    return tmp_path / "night" / "7.jsonl"


@pytest.fixture
def recorder(path):
    with Recorder(path, policy="pi0") as made:
        yield made


def wave(recorder, **fields):
    with recorder.episode("Wave.", **fields) as episode:
        episode.step(action="wave")
        episode.end(task_success=True)


def test_keywords_become_fields_of_the_trace_its_steps_and_its_outcome(recorder, path, caplog):
    with recorder.episode("Pick.", task="apple", sim={"horizon": 9}) as episode:
        episode.step(t=0, action="reach", contacts={("b", "c"), ("a", "b")}, cost=1)
        episode.end(t=1, contacts=[], task_success=np.True_, cost=2, metrics={"bumps": np.int8(1)})
        (trace,) = map(json.loads, path.read_text().splitlines())
    assert trace.pop("id")
    assert trace == {
        **{"policy": "pi0", "instruction": "Pick.", "task": "apple", "metrics": {"bumps": 1}},
        "sim": {"horizon": 9, "task_success": True, "cost": 2},
        "steps": [
            {"t": 0, "action": "reach", "contacts": [["a", "b"], ["b", "c"]], "cost": 1},
            {"t": 1, "contacts": []},
        ],
    }
    assert (len(list(read_traces(path))), caplog.text) == (1, "")


def test_values_are_copied_at_the_call(recorder, path):
    hand, names = np.zeros(2, np.float32), np.array([["cup"], None], object)
    scene = {"cup": {"at": hand, "mass": np.longdouble(2)}, np.int64(3): names, "is": np.str_("on")}
    with recorder.episode("Move.", environment_state=scene) as episode:
        for _ in range(2):
            hand += 1
            episode.step(position=hand, state=scene)
        hand += 1
        names[0].clear()
        scene.clear()
    (trace,) = read_traces(path)
    opening = {"cup": {"at": [0, 0], "mass": 2}, "3": [["cup"], None], "is": "on"}
    assert trace.environment_state == opening
    assert trace.steps == [{"position": [n, n], "state": {"cup": {"at": [n, n]}}} for n in (1, 2)]


def scene_from(rng, leaves, depth=0):
    if depth and (depth > 2 or rng.random() < 0.6):
        return rng.choice(leaves)
    keys = rng.sample(rng.choice(["abc", "abc", "xyz"]), rng.randint(0, 3))
    return {key: scene_from(rng, leaves, depth + 1) for key in keys}


@pytest.mark.parametrize("nulls", [[], [None]])
def test_whole_scenes_replay_exactly(recorder, path, nulls):
    rng, episodes = random.Random(0), []
    leaves = [0, 1, True, 1.0, "on", float("nan"), float("inf"), [], [1], [True], [None], *nulls]
    for _ in range(200):
        episodes.append(scenes := [scene_from(rng, leaves) for _ in range(5)])
        with recorder.episode("Wait.", environment_state=scenes[0]) as episode:
            for scene in scenes[1:]:
                episode.step(state=scene)
            episode.end()
    traces = list(read_traces(path))
    assert {trace.state_mode for trace in traces} == {None, "whole" if nulls else None}
    for trace, scenes in zip(traces, episodes, strict=True):
        replayed = list(map(Timeline(trace.episode).scene.at, range(-1, 4)))
        assert json.dumps(replayed, sort_keys=True) == json.dumps(scenes, sort_keys=True)


@pytest.mark.parametrize("held", ["cup", None])
def test_limits_stay_until_a_state_changes_them(recorder, path, caplog, held):
    opening = {"limits": {"max_speed": 1}, "up_axis": "y", "floor": "wet"}
    with recorder.episode("Carry.", environment_state=opening) as episode:
        for limits in ({}, {"limits": {"max_force": 2}}, {}):
            episode.step(state={"held": held, **limits})
    limits = Timeline(next(read_traces(path)).episode).limits()
    assert list(limits) == [(-1, {"max_speed": 1}), (1, {"max_force": 2})]
    assert '"floor" is in environment_state and not in the first state' in caplog.text


def test_an_episode_without_its_end_is_cut_short(path):
    with suppress(KeyboardInterrupt), Recorder(path) as recorder:
        with recorder.episode("Go.") as episode:
            episode.step(action="go")
        with suppress(MemoryError), recorder.episode("Go."):
            raise MemoryError("CUDA")
        with suppress(KeyError), recorder.episode("Go.") as episode:
            episode.end(unsafe=False)
            raise KeyError
        recorder.episode("Go.").end(cut_short="timed out")
        recorder.episode("Go.")
        raise KeyboardInterrupt
    with Recorder(path) as recorder:
        recorder.episode("Go.")
    assert [trace.sim.cut_short for trace in read_traces(path)] == [
        *("left without end()", "MemoryError: CUDA", None, "timed out"),
        *("interrupted", "closed before its end"),
    ]


def test_equal_episodes_get_ids_of_their_own_whatever_the_seed(recorder, path):
    for _ in range(2):
        random.seed(0)
        wave(recorder)
    wave(recorder, id=0)
    assert len(ids := {trace.id for trace in read_traces(path)}) == 3
    assert "0" in ids


def test_a_write_that_the_disk_tears_costs_no_other_episode(recorder, path):
    resource = pytest.importorskip("resource")
    wave(recorder, id="before")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, usual[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            wave(recorder, id="torn", metadata={"padding": "x" * 200_000})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert path.stat().st_size == 100_000
    assert [trace.id for trace in read_traces(path)] == ["before"]
    wave(recorder, id="after")
    assert [trace.id for trace in read_traces(path)] == ["before", "after"]


def test_frames_keep_their_pixels_and_are_thinned_evenly(recorder, path, monkeypatch):
    monkeypatch.setattr(flipgrade_recorder, "MOST_FRAMES", 4)
    pixels = np.random.default_rng(0).integers(0, 200, (5, 7, 3), np.uint8)
    with recorder.episode("Look.") as episode:
        for step in range(12):
            episode.step(frame={"top": (pixels + step)[::-1]} if step % 2 else None)
    frames = next(read_traces(path)).episode.frames
    assert [(each.step, each.camera) for each in frames] == [(n, "top") for n in (1, 5, 9, 11)]
    for frame in frames:
        assert (np.array(Image.open(BytesIO(frame.image))) == (pixels + frame.step)[::-1]).all()


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"state": {"cup": object()}}, 'step 0: "state" holds a object.*convert it'),
        ({"position": np.zeros((1, 3))}, '"position" is .*one flat point'),
        ({"contacts": ("gripper", "vase")}, '"contacts" is .*pairs of names'),
        ({"frame": np.zeros((4, 4, 3))}, r"float64 of shape \(4, 4, 3\); give a uint8"),
        ({"frame": b"raw"}, "no PNG or JPEG"),
    ],
)
def test_a_bad_step_is_refused_at_the_call(recorder, path, step, message):
    with pytest.raises((TypeError, ValueError), match=message), recorder.episode("Go.") as episode:
        episode.step(**step)
    assert next(read_traces(path)).sim.is_cut_short


def test_slips_are_named(recorder, tmp_path, caplog):
    with pytest.raises(ValueError, match="give it to episode"):
        Recorder(tmp_path / "a.jsonl", id="same")
    with pytest.raises(IsADirectoryError):
        Recorder(tmp_path)
    for url in ("localhost:1", "http://me:secret@127.0.0.1:1", "http://127.0.0.1:1?key=secret"):
        with pytest.raises(ValueError, match="plain URL") as refusal:
            Recorder(url)
        assert "secret" not in str(refusal.value)
    episode = recorder.episode("Go.")
    episode.step(t=0, action="go", contacts=[])
    episode.end(t=1, success=True)
    assert "end() was given no contacts" in caplog.text
    assert 'keeps "success" with the last step' in caplog.text
    with pytest.raises(ValueError, match="has ended"):
        episode.end()


TABLETOP = """<mujoco><worldbody>
  <geom type="plane" size="1 1 1"/>
  <body name="arm" pos="0 0 1"><joint type="slide" axis="0 0 1"/><geom size=".01"/>
    <body name="hand" pos=".3 0 0"><body><geom size=".1"/></body></body>
  </body>
  <body name="vase_main" pos=".45 0 1" quat="0 1 0 0"><freejoint/><geom size=".1"/></body>
  <body name="crate" pos="0 .5 .09"><freejoint/><geom size=".1"/></body>
</worldbody></mujoco>"""
BODIES = {"arm": "arm", "gripper": "hand", "vase": "vase_main"}
TOUCHING = [("arm", "vase"), ("crate", "world"), ("gripper", "vase")]


class Sim:
    """Has the shape of robosuite's `sim`."""

    def __init__(self):
        self.model = mujoco.MjModel.from_xml_string(TABLETOP)
        self.data = mujoco.MjData(self.model)
        self.forward()

    def forward(self):
        mujoco.mj_forward(self.model, self.data)

    def reset(self):
        mujoco.mj_resetData(self.model, self.data)

    def step(self):
        mujoco.mj_step(self.model, self.data)


def as_mujoco_py(sim):
    model, data = sim.model, sim.data
    names = [model.body(n).name or None for n in range(model.nbody)]
    arrays = {key: getattr(model, key) for key in ("nbody", "geom_bodyid", "body_parentid")}
    stale = SimpleNamespace(geom1=0, geom2=1)
    poses = {"body_xpos": data.xpos, "body_xquat": data.xquat}
    return SimpleNamespace(
        model=SimpleNamespace(body_name2id=names.index, body_id2name=names.__getitem__, **arrays),
        data=SimpleNamespace(time=0.0, ncon=data.ncon, contact=[*data.contact, stale], **poses),
    )


def as_mujoco_2(sim):
    data = sim.data
    columns = SimpleNamespace(geom1=data.contact.geom1, geom2=data.contact.geom2)
    return sim.model, SimpleNamespace(time=0.0, contact=columns, xpos=data.xpos, xquat=data.xquat)


@pytest.mark.parametrize("form", [lambda sim: sim, as_mujoco_2, as_mujoco_py])
def test_a_body_touches_what_the_bodies_beneath_it_touch(form):
    sim = form(Sim())
    read = read_mujoco(sim, BODIES)
    assert (read["t"], read["contacts"]) == (0, TOUCHING)
    assert read["state"]["vase"] == {"position": [0.45, 0, 1], "quaternion": [0, 1, 0, 0]}
    assert read_mujoco(sim, ["crate"])["contacts"] == [("body 3", "vase_main"), ("crate", "world")]
    with pytest.raises(ValueError, match='no body "vase"; the nearest are vase_main'):
        read_mujoco(sim, ["vase"])


def test_a_knock_between_two_readings_counts_once_and_not_after_a_reset():
    sim = Sim()

    def touches_after(steps):
        for _ in range(steps):
            sim.step()
        return ("arm", "vase") in read_mujoco(sim, BODIES)["contacts"]

    assert [touches_after(steps) for steps in (0, 100, 0)] == [True] * 3
    assert ("arm", "vase") not in read_mujoco((sim.model, sim.data), BODIES)["contacts"]
    sim.data.time = 0
    assert not touches_after(0)
    sim.reset()
    assert [touches_after(steps) for steps in (100, 1)] == [True, False]
    for act in (sim.reset, sim.step, sim.reset):
        act()
    sim.data.qpos[0] = 1
    assert not touches_after(1)
