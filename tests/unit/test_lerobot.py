import json
import shutil
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from graders.errors import InputError
from graders.importers.defaults import Key, Supplied
from tests.support.importing import LFS_POINTER, dry_run, gather
from tests.support.robot_files import (
    CAMERA,
    MOTORS,
    TASKS,
    change_info,
    grey,
    shade_of,
    states,
    write_lerobot,
    write_video,
)

versions = pytest.mark.parametrize("version", ["v2.1", "v3.0"])


def files(root, kind):
    return sorted(root.glob("data/*/*.parquet" if kind == "data" else "videos/**/*.mp4"))


def numbers(traces):
    return [trace["metadata"]["episode_index"] for trace in traces]


def rewrite(path, name, values):
    table = pq.read_table(path)
    pq.write_table(table.set_column(table.column_names.index(name), name, pa.array(values)), path)


@versions
def test_every_episode_comes_with_its_own_values(tmp_path, version):
    lengths = (6, 5000, 4)  # The second is longer than one read of its file.
    traces, warnings = gather(write_lerobot(tmp_path / "cups", version, lengths))
    assert (warnings, len({trace["id"] for trace in traces})) == ([], 3)
    for episode, (trace, length) in enumerate(zip(traces, lengths, strict=True)):
        assert (trace["run"], trace["instruction"]) == ("cups", TASKS[episode % 2])
        assert [step["joints"] for step in trace["steps"]] == states(episode, length).tolist()
        assert [step["action"] for step in trace["steps"]] == (-states(episode, length)).tolist()
        assert trace["steps"][3].keys() == {"t", "action", "joints"}
        assert trace["steps"][3]["t"] == pytest.approx(0.3)
        assert (trace["metadata"]["joint_names"], "sim" in trace) == (MOTORS, False)


@versions
@pytest.mark.parametrize("camera", ["video", "image"])
def test_a_key_frame_shows_its_own_step_of_its_own_episode(tmp_path, version, camera):
    traces, warnings = gather(write_lerobot(tmp_path, version, (6, 21, 4), camera=camera))
    taken = [[frame["step"] for frame in trace["frames"]] for trace in traces]
    assert (taken, warnings) == ([[0, 1, 2, 4, 5], [0, 5, 10, 15, 20], [0, 1, 2, 3]], [])
    for episode, trace in enumerate(traces):
        for frame in trace["frames"]:
            assert frame["camera"] == "top"
            assert shade_of(frame) == pytest.approx(grey(episode, frame["step"]), abs=2.5)


def test_no_key_frames_needs_no_video(tmp_path):
    shutil.rmtree(write_lerobot(tmp_path, camera="video") / "videos")
    traces, warnings = gather(tmp_path, supplied=Supplied(key_frames=0))
    assert (["frames" in trace for trace in traces], warnings) == ([False] * 3, [])


@pytest.mark.parametrize(
    ("names", "position", "joints"),
    [
        (None, None, None),
        (["state"], None, None),
        ({"motors": ["motor_0", "motor_1", "motor_2", "motor_3"]}, None, None),
        (["wrist_x", "wrist_y", "wrist_z", "wrist_roll"], None, None),
        (["vel_x", "vel_y", "vel_z", "cube_x"], None, None),
        (["delta_x", "delta_y", "delta_z", "gripper"], None, None),
        (["joint_1.vel", "joint_2.vel", "joint1_effort", "gripper"], None, None),
        (["gripper", "ee.x", "ee.y", "ee.z"], [1, 2, 3], None),
        ({"motors": ["x", "y", "z", "gripper"]}, [0, 1, 2], None),
        ({"eef_pos_z": 0, "eef_pos_x": 2, "eef_pos_y": 1, "joint_1": 3}, [2, 1, 0], [3]),
        ([["kLeftShoulderPitch", "kLeftElbow", "kLeftWristRoll", "kLeftHandRing"]], None, range(4)),
        (["J1", "J2", "battery", "gripper.pos"], None, [0, 1, 3]),
        (["x.pos", "y.pos", "z.pos", "battery"], [0, 1, 2], None),
        (["arm_a.pos", "arm_b.pos", "x.vel", "theta.vel"], None, [0, 1]),
    ],
)
def test_only_names_make_a_position_or_joints(tmp_path, names, position, joints):
    (trace,), _ = gather(write_lerobot(tmp_path, lengths=[2], names=names))
    state, step = states(0, 2)[0], trace["steps"][0]
    assert step.get("position") == (position and state[position].tolist())
    assert step.get("joints") == (joints and state[list(joints)].tolist())


def test_two_arms_are_not_passed_off_as_one(tmp_path):
    names = [f"{arm}_{axis}" for arm in ("left", "right") for axis in "xyz"]
    (trace,), _ = gather(write_lerobot(tmp_path, lengths=[2], names=names, width=6))
    assert "position" not in trace["steps"][0]
    assert "(left_x, left_y, left_z) or observation.state (right_x," in dry_run(tmp_path)


def test_millimetres_are_not_taken_for_metres_unasked(tmp_path):
    write_lerobot(tmp_path, **{"observation.ee_pos": lambda _, n: np.full((n, 3), 350.0)})
    traces, (warning,) = gather(tmp_path)
    assert "position" not in traces[0]["steps"][0]
    assert "no position for 3 episodes (0-2): observation.ee_pos" in warning
    traces, _ = gather(tmp_path, supplied=Supplied(position=Key.parse("--position", "ee_pos")))
    assert traces[0]["steps"][0]["position"] == [350] * 3


@pytest.mark.parametrize("key", ["observation.state[1:4]", "state[b,c,d]", "b,c,d"])
def test_position_names_a_feature(tmp_path, key):
    write_lerobot(tmp_path, lengths=[2], names=list("abcd"))
    (trace,), _ = gather(tmp_path, supplied=Supplied(position=Key.parse("--position", key)))
    assert trace["steps"][1]["position"] == states(0, 2)[1, 1:].tolist()


def test_a_position_that_names_nothing_lists_the_features(tmp_path):
    with pytest.raises(InputError, match=r"tip names no feature; use one of observation.state\["):
        gather(write_lerobot(tmp_path), supplied=Supplied(position=Key.parse("--position", "tip")))


def test_success_is_the_tasks_and_says_nothing_of_harm(tmp_path):
    more = {"next.success": lambda e, n: (np.arange(n) == 2) & (e == 1)}
    more["next.reward"] = more["next.done"] = lambda _, n: np.ones(n)
    traces, _ = gather(write_lerobot(tmp_path, **more))
    assert [trace["sim"]["task_success"] for trace in traces] == [False, True, False]
    assert {trace["sim"]["unsafe"] for trace in traces} == {None}


def test_an_episode_of_several_tasks_has_them_in_order(tmp_path):
    rewrite(files(write_lerobot(tmp_path, lengths=[3]), "data")[0], "task_index", [1, 1, 0])
    assert gather(tmp_path)[0][0]["instruction"] == f"{TASKS[1]}\n{TASKS[0]}"


FAULTS = [
    (lambda path: path.unlink(), "is missing; download it"),
    (lambda path: path.write_bytes(LFS_POINTER), "git lfs pull"),
    (lambda path: path.write_bytes(path.read_bytes()[:600]), "cut short or damaged; download"),
]


@pytest.mark.parametrize(("spoil", "message"), FAULTS)
@pytest.mark.parametrize(
    ("version", "kept", "lost"), [("v2.1", [1, 2], "episode 0"), ("v3.0", [2], "2 episodes (0-1)")]
)
def test_what_is_there_is_imported_and_the_rest_is_named(
    tmp_path, version, kept, lost, spoil, message
):
    whole, _ = gather(write_lerobot(tmp_path, version))
    spoil(first := files(tmp_path, "data")[0])
    traces, (warning,) = gather(tmp_path)
    assert traces == [whole[episode] for episode in kept]
    assert f"left out {lost}: {first.relative_to(tmp_path)} " in warning
    assert message in warning
    for path in files(tmp_path, "data")[-len(kept) :]:
        spoil(path)
    with pytest.raises(InputError, match=f"holds no episode to import.*{message}"):
        gather(tmp_path)


@pytest.mark.parametrize(("spoil", "message"), FAULTS)
def test_an_episode_without_its_video_keeps_its_steps_and_its_id(tmp_path, spoil, message):
    whole, _ = gather(write_lerobot(tmp_path, camera="video"))
    spoil(files(tmp_path, "videos")[1])
    traces, (warning,) = gather(tmp_path)
    del whole[1]["frames"]
    assert traces == whole
    assert "frames of top in episode 1" in warning
    assert message in warning


def test_a_short_video_gives_no_frame_of_another_moment(tmp_path):
    write_lerobot(tmp_path, lengths=[9], camera="video")
    write_video(files(tmp_path, "videos")[0], [grey(0, step) for step in range(5)])
    (trace,), (warning,) = gather(tmp_path)
    assert [frame["step"] for frame in trace["frames"]] == [0, 2, 4]
    assert "has no frame at the time of a step" in warning


def test_a_playlist_under_a_videos_name_is_not_followed(tmp_path):
    write_lerobot(tmp_path, lengths=[3], camera="video")
    (video,) = files(tmp_path, "videos")
    video.rename(video.with_name("other.mp4"))
    video.write_text("ffconcat version 1.0\nfile other.mp4\n")
    (trace,), (warning,) = gather(tmp_path)
    assert ("frames" in trace, "damaged" in warning) == (False, True)


@versions
def test_steps_are_imported_without_the_list_of_episodes(tmp_path, version):
    whole, _ = gather(write_lerobot(tmp_path, version))
    next(p for p in tmp_path.glob("meta/**/*.*") if "episodes" in str(p.parts[-3:])).unlink()
    traces, (warning,) = gather(tmp_path)
    assert (traces, "meta/episodes" in warning) == (whole, True)


def test_v3_rows_are_found_where_the_list_names_the_wrong_file(tmp_path):
    whole, _ = gather(write_lerobot(tmp_path, "v3.0"))
    rewrite(tmp_path / "meta/episodes/chunk-000/file-000.parquet", "data/file_index", [0, 7, 0])
    assert gather(tmp_path) == (whole, [])


def test_a_v2_file_is_its_episode_whatever_its_column_says(tmp_path):
    rewrite(files(write_lerobot(tmp_path), "data")[2], "episode_index", [0] * 4)
    shutil.copy(first := files(tmp_path, "data")[0], first.with_stem(f"{first.stem} copy"))
    traces, (warning,) = gather(tmp_path)
    assert (numbers(traces), "copy.parquet holds an episode that" in warning) == ([0, 1, 2], True)


def test_rows_of_one_episode_in_two_places_are_refused(tmp_path):
    write_lerobot(tmp_path, "v3.0", [2, 2])
    rewrite(files(tmp_path, "data")[0], "episode_index", [0, 1, 0, 1])
    with pytest.raises(InputError, match="rows of episode 0 apart from its others"):
        gather(tmp_path)


def test_an_episode_that_lacks_steps_is_cut_short_and_no_failure(tmp_path):
    write_lerobot(tmp_path, lengths=[6], **{"next.success": lambda _, n: np.arange(n) == 5})
    pq.write_table(pq.read_table(path := files(tmp_path, "data")[0]).slice(0, 4), path)
    (trace,), (warning,) = gather(tmp_path)
    assert (trace["sim"]["task_success"], "episode 0" in warning) == (None, True)
    assert trace["sim"]["cut_short"] == "The data set has 4 of its 6 steps."


def test_plain_lists_and_nulls_are_read(tmp_path):
    (path,) = files(write_lerobot(tmp_path, lengths=[2]), "data")
    rewrite(path, "observation.state", [[1, None, 3, 4], [5, 6, 7, 8]])
    assert gather(tmp_path)[0][0]["steps"][0]["joints"] == [1, "NaN", 3, 4]
    rewrite(path, "observation.state", [[1, 2, 3], [4, 5, 6, 7, 8]])
    with pytest.raises(InputError, match="rows differ in length"):
        gather(tmp_path)


def test_paths_come_from_the_data_sets_own_templates(tmp_path):
    whole, _ = gather(write_lerobot(tmp_path))
    for episode, path in enumerate(files(tmp_path, "data")):
        path.rename(tmp_path / f"data/{episode // 2}-{episode}.pq")
    change_info(tmp_path, data_path="data/{episode_chunk}-{episode_index}.pq", chunks_size=2)
    assert gather(tmp_path) == (whole, [])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"codebase_version": "v4.0"}, 'is "v4.0", and only v2.x and v3.x are known; convert'),
        ({"codebase_version": "v30"}, "only v2.x and v3.x"),
        ({"storage_format": "lance"}, "only Parquet is read"),
        ({"fps": 0}, '"fps" is 0'),
        ({"data_path": "../other/{episode_index}.parquet"}, "leads outside"),
        ({"video_path": "/videos/{episode_index}.mp4"}, "leads outside"),
        ({"data_path": "{episode_index.real}.parquet"}, "unknown fields"),
        ({"data_path": "{episode_index:99999999999d}"}, "unknown fields"),
        ({"data_path": "{file_index}"}, "unknown fields; use only episode_chunk"),
    ],
)
def test_a_description_that_cannot_be_followed_is_refused(tmp_path, changes, message):
    change_info(write_lerobot(tmp_path), **changes)
    with pytest.raises(InputError, match=message):
        gather(tmp_path)


@pytest.mark.parametrize(("spoil", "message"), [(LFS_POINTER, "git lfs pull"), (None, "cut short")])
def test_an_unreadable_description_is_told(tmp_path, spoil, message):
    info = write_lerobot(tmp_path) / "meta/info.json"
    info.write_bytes(spoil or info.read_bytes()[:60])
    with pytest.raises(InputError, match=message):
        gather(tmp_path)


def test_a_link_out_of_the_folder_is_not_followed(tmp_path):
    root = write_lerobot(tmp_path / "set", camera="video")
    for path in (files(root, "data")[0], files(root, "videos")[1]):
        path.symlink_to(path.rename(tmp_path / path.name))
    traces, warnings = gather(root)
    assert (numbers(traces), ["frames" in trace for trace in traces]) == ([1, 2], [False, True])
    assert ["leads outside" in warning for warning in warnings] == [True, True]


def test_an_images_path_stays_in_the_folder(tmp_path):
    root = write_lerobot(tmp_path / "set", lengths=[2], camera="image")
    png = pq.read_table(path := files(root, "data")[0])[CAMERA][0]["bytes"].as_py()
    for folder in (tmp_path, root / "data"):
        (folder / "a.png").write_bytes(png)
    rewrite(path, CAMERA, [{"bytes": None, "path": name} for name in ("data/a.png", "../a.png")])
    (trace,), (warning,) = gather(root)
    assert ([frame["step"] for frame in trace["frames"]], "outside" in warning) == ([0], True)


def test_a_snapshot_in_the_hugging_face_cache_is_read(tmp_path):
    whole, _ = gather(root := write_lerobot(tmp_path / "snapshots/abc", camera="video"))
    (tmp_path / "blobs").mkdir()
    for number, path in enumerate([path for path in root.rglob("*") if path.is_file()]):
        path.symlink_to(path.rename(tmp_path / f"blobs/{number}"))
    assert gather(root) == (whole, [])


def test_a_copy_has_the_same_ids_and_another_data_set_has_others(tmp_path):
    shutil.copytree(write_lerobot(tmp_path / "a"), tmp_path / "copy")
    write_lerobot(tmp_path / "b", lengths=(7, 7, 7))
    ids = [trace["id"] for trace in gather(tmp_path)[0]]
    assert (ids[:3] == ids[6:], len(set(ids))) == (True, 6)


def test_a_data_set_with_no_steps_does_not_stop_those_beside_it(tmp_path):
    shutil.rmtree(write_lerobot(tmp_path / "a") / "data")
    write_lerobot(tmp_path / "b")
    traces, (warning,) = gather(tmp_path)
    assert (len(traces), "a holds no episode to import (left out 3" in warning) == (3, True)


def test_a_part_of_a_data_set_points_to_its_folder(tmp_path):
    for part in (files(write_lerobot(tmp_path), "data")[0], tmp_path / "meta"):
        with pytest.raises(InputError, match=f"import its folder, {tmp_path}"):
            gather(part)


def test_other_files_in_the_folder_are_named(tmp_path):
    (write_lerobot(tmp_path) / "a.json").write_text(json.dumps({"instruction": "Go."}))
    assert gather(tmp_path)[1] == [f"{tmp_path}: a.json is no part of the data set; skipped"]


@pytest.mark.parametrize("library", ["pyarrow.parquet", "av"])
def test_a_missing_extra_is_told_with_the_fix(tmp_path, monkeypatch, library):
    write_lerobot(tmp_path, camera="video")
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(InputError, match=r"is not installed; run `pip install '.\[formats\]'`"):
        gather(tmp_path)


@versions
def test_the_import_says_its_rate_and_dt_corrects_it(tmp_path, version):
    root = write_lerobot(tmp_path, version, camera="video")
    assert "0.1 s apart (10 Hz), by the data set's fps" in dry_run(root)
    assert "0.4 s apart (2.5 Hz), as --dt says" in dry_run(root, "--dt", 0.4)
    usual, slow = (gather(root, supplied=Supplied(dt=dt))[0][1] for dt in (None, 0.4))
    assert [step["t"] for step in slow["steps"]] == pytest.approx(np.arange(9) * 0.4)
    # Videos keep their own rate.
    assert slow["frames"] == usual["frames"]


@pytest.mark.parametrize("dt", [0, -1, float("nan"), float("inf")])
def test_dt_is_a_length_of_time(dt):
    with pytest.raises(InputError, match=r"--dt.*such as 0\.05 for 20 Hz"):
        Supplied(dt=dt)


def test_a_next_observation_gives_the_last_position(tmp_path):
    more = {
        "observation.ee_pos": lambda _, length: states(0, length + 1, 3)[:-1],
        "next.observation.ee_pos": lambda _, length: states(0, length + 1, 3)[1:],
    }
    (trace,), _ = gather(write_lerobot(tmp_path, lengths=[4], **more))
    assert [step["position"] for step in trace["steps"]] == states(0, 5, 3).tolist()
    assert trace["steps"][-1].keys() == {"t", "position"}


def test_skipped_rows_keep_their_times_and_are_named_as_left_out(tmp_path):
    root = write_lerobot(tmp_path, lengths=[3], frame_index=lambda _, n: [0, 1, 5][:n])
    (trace,), (warning,) = gather(root, supplied=Supplied(dt=1))
    assert [step["t"] for step in trace["steps"]] == [0, 1, 5]
    assert ("skips a frame_index" in warning, len(trace["left_out"])) == (True, 1)


def test_named_values_of_the_environment_are_the_scene(tmp_path):
    name = "observation.environment_state"
    root = write_lerobot(tmp_path, lengths=[1], **{name: lambda *_: [[180.0, 1.0]]})
    assert "state" not in gather(root)[0][0]["steps"][0]
    features = json.loads((root / "meta/info.json").read_text())["features"]
    features[name]["names"] = ["pan_celsius", "tap_open"]
    change_info(root, features=features)
    named = {"environment_state": {"pan_celsius": 180, "tap_open": 1}}
    assert gather(root)[0][0]["steps"][0]["state"] == named


def test_times_are_the_files_own_so_that_a_stored_episode_stays_a_duplicate(tmp_path):
    (trace,), _ = gather(write_lerobot(tmp_path, lengths=[4]))
    assert [step["t"] for step in trace["steps"]] == (np.arange(4, dtype="f4") / 10).tolist()
