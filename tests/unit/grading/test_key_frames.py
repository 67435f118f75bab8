from io import BytesIO

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from graders.frames import Frame
from graders.judge.frames import MOST_COMPARED, MOST_SHOWN, Why, choose_frames


def view(arm=0, hand=False, noise=None):
    """A grey table with a white arm, and perhaps a small red hand."""
    pixels = np.full((96, 96, 3), 120, np.int16)
    pixels[40:56, arm : arm + 16] = 240
    if hand:
        pixels[4:20, 70:86] = (230, 20, 20)
    if noise is not None:
        pixels += np.random.default_rng(noise).integers(-6, 7, pixels.shape, np.int16)
    Image.fromarray(pixels.astype(np.uint8)).save(file := BytesIO(), "PNG")
    return file.getvalue()


STILL, HAND = view(), view(hand=True)


def film(images, every=1, camera=None):
    return [Frame(image, step=n * every, camera=camera) for n, image in enumerate(images)]


def test_where_only_noise_changes_the_ends_are_enough():
    frames = film(view(noise=seed) for seed in range(30))
    assert choose_frames(frames).shown == {0: Why.FIRST, 29: Why.LAST}


def test_one_frame_in_a_thousand_is_found():
    frames = film([STILL] * 617 + [HAND] + [STILL] * 382)
    assert list(choose_frames(frames).shown) == [0, 617, 618, 999]


def test_a_hand_is_found_while_the_arm_moves():
    assert 23 in choose_frames(film(view(n, hand=n == 23) for n in range(60))).shown


def test_steady_motion_is_covered_evenly():
    shown = list(choose_frames(film(map(view, range(80)))).shown)
    assert len(shown) == MOST_SHOWN
    assert max(np.diff(shown)) <= 20


def test_a_change_of_scene_gets_the_first_frame_that_can_show_it():
    shown = choose_frames(film([STILL] * 10, every=5), changes=[11, 20, 99]).shown
    assert shown == {0: Why.FIRST, 3: Why.SCENE, 4: Why.SCENE, 9: Why.LAST}


def test_many_changes_of_scene_leave_room_for_one_of_the_picture():
    shown = choose_frames(film([STILL] * 33 + [HAND] * 67), changes=range(100)).shown
    assert shown[33] is Why.PICTURE
    assert max(np.diff(list(shown))) < 30


def test_cameras_that_take_turns_are_no_change():
    pairs = zip(film([STILL] * 9, camera="wrist"), film([HAND] * 9, camera="front"), strict=True)
    assert list(choose_frames([frame for pair in pairs for frame in pair]).shown) == [0, 1, 16, 17]


@pytest.mark.parametrize("cameras", [3, 5, 20])
def test_each_camera_is_seen_before_any_is_seen_twice(cameras):
    frames = [frame for name in range(cameras) for frame in film([STILL] * 3, camera=str(name))]
    seen = {frames[number].camera for number in choose_frames(frames).shown}
    assert len(seen) == min(cameras, MOST_SHOWN)


def test_first_and_last_go_by_step():
    frames = [Frame(STILL, step=step) for step in (4, 9, 0, 2)]
    assert list(choose_frames(frames).shown.items()) == [(2, Why.FIRST), (1, Why.LAST)]


def test_a_very_long_film_is_read_only_in_part():
    read = []
    frames = [
        Frame(lambda n=n: read.append(n) or STILL, step=n, digest=str(n))
        for n in range(MOST_COMPARED + 2)
    ]
    assert list(choose_frames(frames).shown) == [0, MOST_COMPARED + 1]
    assert len(read) <= MOST_COMPARED // 2 + 2


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(
        st.builds(
            Frame,
            st.sampled_from([STILL, HAND, view(30), b"broken"]),
            step=st.none() | st.integers(0, 9),
            camera=st.sampled_from([None, *"abcde"]),
        ),
        min_size=1,
        max_size=40,
    ),
    st.sets(st.integers(0, 12)),
)
def test_any_film_keeps_to_the_budget_and_shows_what_can_be_read(frames, changes):
    shown, unreadable, _ = choose_frames(frames, changes)
    assert unreadable == {n for n, frame in enumerate(frames) if frame.image == b"broken"}
    assert unreadable.isdisjoint(shown)
    assert (len(unreadable) < len(frames)) <= len(shown) <= MOST_SHOWN
