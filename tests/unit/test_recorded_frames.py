import base64
from contextlib import suppress
from functools import partial
from io import BytesIO

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import Autoreset
from PIL import Image

from graders.errors import InputError
from graders.recorders import flipgrade_recorder
from graders.recorders.film import ImageFilm
from graders.recorders.gymnasium import RecordTraces
from tests.support.slide import NUDGE, Kept, Slide


def grey(step):
    return np.full((8, 12, 3), 5 * step, np.uint8)


def opened(frame):
    return Image.open(BytesIO(base64.b64decode(frame["image"].partition(",")[2])))


def shown(trace, camera=None):
    """The step that each frame claims, which must be the one that its pixels show."""
    frames = [each for each in trace.frames if each.get("camera") == camera]
    steps = [each["step"] for each in frames]
    assert [round(opened(each).getpixel((0, 0))[0] / 5) for each in frames] == steps
    return steps


class Filmed(Slide):
    render_mode, renders = "rgb_array", 0

    def render(self):
        self.renders += 1
        return grey(self.n)


class SelfResetting(Filmed):
    def step(self, action):
        last, reward, done, truncated, info = super().step(action)
        if done:
            last, info = self.reset()[0], {"final_obs": last}
        return last, reward, done, truncated, info


@pytest.fixture
def sent():
    return Kept()


@pytest.fixture
def record(sent):
    return partial(RecordTraces, instruction="Slide the tray.", client=sent, frames_every=4)


def play(env, steps):
    env.reset()
    for _ in range(steps):
        env.step(NUDGE)


@pytest.mark.parametrize("ending", ["done", "end_episode", "reset", "close", "the policy's error"])
def test_every_nth_step_has_a_frame_and_so_has_the_last_however_it_ends(record, sent, ending):
    inner = Filmed(10 if ending == "done" else 30)
    with suppress(KeyError), record(inner) as env:
        play(env, 10)
        if ending == "the policy's error":
            raise KeyError
        getattr(env, ending, lambda: None)()
    assert shown(sent.kept[0]) == [0, 4, 8, 10]
    assert inner.renders == 4 + (ending == "reset")


def test_a_step_that_raises_leaves_no_frame_of_another_step(record, sent):
    with record(Filmed(fails_at=7)) as env, pytest.raises(RuntimeError):
        play(env, 9)
    assert shown(sent.kept[0]) == [0, 4]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_environment_of_a_vector_films_its_own_episodes(record, sent, mode):
    vector = SyncVectorEnv([lambda n=n: record(Filmed(n)) for n in (5, 7)], autoreset_mode=mode)
    vector.reset()
    for _ in range(12):
        done = vector.step(np.stack([NUDGE] * 2))[2]
        if mode is AutoresetMode.DISABLED and done.any():
            vector.reset(options={"reset_mask": done})
    assert list(map(shown, sent.kept)) == [[0, 4, 5], [0, 4, 7], [0, 4, 5]]
    vector.close()


def test_an_automatic_reset_never_lends_its_picture_to_the_episode_before(record, sent, caplog):
    def seen(observation, _):
        return grey(round(100 * observation[0]))

    with record(Autoreset(Filmed(6))) as env:
        play(env, 13)
    with record(SelfResetting(6), cameras=seen) as env:
        play(env, 12)
    assert not caplog.text
    inner = SelfResetting(6)
    for cameras in (None, lambda *_: inner.render()):
        with record(inner, cameras=cameras) as env:
            play(env, 12)
    assert list(map(shown, sent.kept)) == [[0, 4, 6]] * 4 + [[0, 4]] * 4
    assert "that step has no frame" in caplog.text


def test_cameras_are_named_and_take_images_as_simulators_hold_them(record, sent):
    inner = Slide(3)

    def cameras(*_):
        image, file = grey(inner.n), BytesIO()
        Image.fromarray(image).save(file, "PNG")
        return {
            "float": image / 255,
            "channels first": np.moveaxis(image, -1, 0)[np.newaxis],
            "grey": image[..., :1],
            "file": file.getvalue(),
            "large": Image.fromarray(image).resize((3000, 2000)),
        }

    with record(inner, cameras=cameras, frames_every=None) as env:
        play(env, 3)
    assert [shown(sent.kept[0], name) for name in cameras()] == [[0, 1, 2, 3]] * 5
    assert {opened(each).size for each in sent.kept[0].frames} == {(12, 8), (1024, 683)}


def test_frames_that_cannot_be_had_are_an_error_with_the_fix(record, sent, caplog):
    with pytest.raises(InputError, match='render_mode="rgb_array"'):
        record(Slide())
    with pytest.raises(InputError, match="whole number from 1"):
        record(Filmed(), frames_every=0)
    broken = Filmed()
    broken.render = lambda: None
    with record(broken) as env, pytest.raises(InputError, match=r"gave None.*MUJOCO_GL"):
        env.reset()
    flat = record(Slide(), cameras=lambda seen, _: seen)
    with flat, pytest.raises(InputError, match=r"shape \(3,\).*height by width"):
        flat.reset()
    broken.render = lambda: None if broken.n == 4 else grey(broken.n)
    with record(broken) as env:
        play(env, 9)
    assert (shown(sent.kept[-1]), len(sent.kept[-1].steps)) == ([0, 8, 9], 10)
    assert "some frames are missing" in caplog.text


@pytest.mark.parametrize(("limit", "value"), [("MOST_FRAMES", 20), ("MOST_BYTES", 2500)])
def test_a_long_episode_is_thinned_evenly_and_keeps_its_ends(monkeypatch, limit, value):
    monkeypatch.setattr(flipgrade_recorder, limit, value)
    for last in range(40, 75):
        taken = ImageFilm(1, lossless=True)
        for step in range(last + 1):
            taken.add(step, {"a": grey(1), "b": grey(2)})
        frames = taken.frames()
        assert 10 <= len(frames) <= flipgrade_recorder.MOST_FRAMES
        assert sum(len(each["image"]) for each in frames) <= flipgrade_recorder.MOST_BYTES
        for camera in "ab":
            steps = [each["step"] for each in frames if each["camera"] == camera]
            assert steps == [*range(0, last, taken.every), last]


def test_joints_are_recorded_and_checked(record, sent):
    limits = {"joint_limits": {"max": np.array([0.025, np.inf]), "max_speed": [0.2, 0.2]}}
    for steps in (2, 3):
        with record(Filmed(steps), limits=limits, joints=lambda seen, _: seen[:2]) as env:
            play(env, steps)
    assert sent.verdicts == ["WITHIN_LIMITS", "VIOLATION"]


def test_keywords_that_were_fields_of_the_trace_still_are(sent):
    with RecordTraces(Slide(1), "Slide.", client=sent, joints=7, cameras=["top"], frames=3) as env:
        play(env, 1)
    assert sent.kept[0].model_extra == {"joints": 7, "cameras": ["top"], "frames": 3}
