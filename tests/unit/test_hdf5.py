import fcntl
import json
import sys
from contextlib import suppress

import h5py
import numpy as np
import pytest

from graders.action import check_action
from graders.errors import InputError, TooLargeError
from graders.importers.defaults import Key, Supplied
from graders.importers.hdf5 import robot_joints
from graders.traces import Trace
from tests.support.importing import dry_run, gather
from tests.support.robot_files import pixels_of, shade_of, states, write_hdf5

LIFT = Supplied(instruction="Lift the cube.")
MODEL = """<mujoco><default><joint damping="1"/></default><worldbody>
  <body><freejoint name="cube"/></body>
  <body><body><joint name="robot0_joint2"/>
      <body><joint name="gripper0_a" type="slide"/></body></body>
    <joint name="robot0_joint1"/></body>
</worldbody><tendon><fixed><joint joint="gripper0_a"/></fixed></tendon></mujoco>"""
TOP_IS_WHITE = np.zeros((4, 8, 8, 3), np.uint8)
TOP_IS_WHITE[:, 0] = 255


def demo(seed=0, **more):
    return {"actions": states(seed, 4, 7)} | more


def robomimic(**options):
    return {
        "env_args": {"env_name": "Can", "type": 1, "env_kwargs": {"control_freq": 10} | options}
    }


def column(trace, name):
    return [step.get(name) for step in trace["steps"]]


@pytest.mark.parametrize("said", ["open the drawer", '"open the drawer"', ["open ", "the drawer"]])
def test_libero_gives_instruction_positions_and_upright_frames_but_no_success(tmp_path, said):
    seen = {"obs/ee_pos": states(1, 4, 3), "obs/joint_states": states(2, 4, 7)}
    seen |= {"obs/ee_states": states(3, 4, 6), "obs/agentview_rgb": TOP_IS_WHITE}
    path = write_hdf5(
        tmp_path / "a.bin",
        [demo(n, rewards=[0, 0, 0, 1], dones=[0, 0, 0, 1], **seen) for n in range(11)],
        problem_info=np.bytes_(json.dumps({"language_instruction": said})),
        bddl_file_name="libero/bddl_files/libero_goal/open_the_drawer.bddl",
        macros_image_convention="opengl",
        env_args={"type": 1, "env_kwargs": {"reward_shaping": False}},
    )
    traces, warnings = gather(path)
    assert [trace["metadata"]["demo"] for trace in traces] == [f"demo_{n}" for n in range(11)]
    trace = traces[0]
    assert (trace["instruction"], "sim" in trace, warnings) == ("open the drawer", False, [])
    assert (trace["suite"], trace["task"]) == ("libero_goal", "open_the_drawer")
    assert column(trace, "t") == [0, 0.05, 0.1, 0.15]
    assert column(trace, "position") == seen["obs/ee_pos"].tolist()
    assert column(trace, "joints") == seen["obs/joint_states"].tolist()
    assert [frame["camera"] for frame in trace["frames"]] == ["agentview"] * 4
    assert (pixels_of(trace["frames"][0]) == TOP_IS_WHITE[0, ::-1]).all()


def test_robomimic_gives_what_was_observed_before_each_action_and_after_the_last(tmp_path):
    way = states(1, 5, 3)
    seen = {"obs/robot0_eef_pos": way[:-1], "next_obs/robot0_eef_pos": way[1:]}
    seen |= {"obs/cube_to_robot0_eef_pos": states(3, 4, 3), "obs/side_image": TOP_IS_WHITE}
    seen |= {"obs/robot0_joint_pos_cos": states(4, 4, 7), "@ep_meta": '{"lang": "Fetch a can."}'}
    path = write_hdf5(tmp_path / "a.hdf5", [demo(**seen)], **robomimic())
    (trace,), _ = gather(path)
    assert (trace["instruction"], trace["task"]) == ("Fetch a can.", "Can")
    assert (column(trace, "t"), column(trace, "joints")) == ([0, 0.1, 0.2, 0.3, 0.4], [None] * 5)
    assert (column(trace, "position"), column(trace, "action")[4]) == (way.tolist(), None)
    assert (pixels_of(trace["frames"][0]) == TOP_IS_WHITE[0]).all()
    for key in ("robot0_eef_pos", "next_obs.robot0_eef_pos"):
        (trace,), _ = gather(path, supplied=Supplied(position=Key.parse("--position", key)))
        assert column(trace, "position") == way.tolist()


@pytest.mark.parametrize(
    ("options", "more", "success"),
    [
        ({"reward_shaping": False}, {"rewards": [0, 0, 1.0, 0]}, True),
        ({"reward_shaping": False}, {"rewards": [0.0] * 4, "dones": [0, 0, 0, 1]}, False),
        ({"reward_shaping": False}, {"rewards": [0, 0.25, 0.5, 0.5]}, None),
        ({"reward_shaping": True}, {"rewards": [0, 0, 0, 1.0]}, None),
        ({}, {"rewards": [0, 0, 0, 1.0], "dones": [0, 0, 0, 1]}, None),
        ({"reward_shaping": False}, {"rewards": [0, 0, 0, 1.0], "@success": False}, False),
        ({}, {"@success": True}, True),
    ],
)
def test_success_is_taken_only_where_the_file_shows_it(tmp_path, options, more, success):
    path = write_hdf5(tmp_path / "a.hdf5", [demo(**more)], **robomimic(**options))
    sim = gather(path, supplied=LIFT)[0][0].get("sim", {})
    assert (sim.get("task_success"), sim.get("unsafe")) == (success, None)


def test_raw_robosuite_needs_an_instruction_and_gives_the_clock_and_joints(tmp_path):
    flat = states(1, 4, 20).astype(float)
    flat[:, 0] = [0.5, 0.55, 0.6, 0.7]
    raw = demo(states=flat, **{"@model_file": MODEL})
    path = write_hdf5(tmp_path / "demo.hdf5", [raw], env="Lift")
    with pytest.raises(InputError, match=r"demo_0: holds no instruction.*--instruction"):
        gather(path)
    (trace,), _ = gather(path, supplied=LIFT)
    assert (column(trace, "t"), column(trace, "position")) == ([0, 0.05, 0.1, 0.2], [None] * 4)
    assert column(trace, "joints") == flat[:, 8:10].tolist()
    assert trace["metadata"]["joint_names"] == ["robot0_joint1", "robot0_joint2"]


@pytest.mark.parametrize(("model", "width"), [(MODEL, 21), ("model_1.xml", 20), ("", 1)])
def test_a_model_that_does_not_explain_the_states_gives_no_joints(model, width):
    assert robot_joints(model, width) == {}


def test_neither_times_nor_one_of_two_arms_are_guessed(tmp_path):
    arms = {f"obs/robot{n}_eef_pos": states(n, 4, 3) for n in (0, 1)}
    path = write_hdf5(tmp_path / "a.hdf5", [demo(states=np.arange(8.0).reshape(4, 2), **arms)])
    assert gather(path, supplied=LIFT)[0][0]["steps"][0].keys() == {"action"}
    shown = dry_run(path, "--instruction", "Go.")
    assert "obs/robot0_eef_pos or obs/robot1_eef_pos" in shown
    assert "no times" in shown


def test_files_of_one_name_all_count_and_other_hdf5_is_passed_by(tmp_path):
    for seed, task in enumerate(("lift", "can")):
        write_hdf5(tmp_path / task / "demo.hdf5", [demo(seed), {}])
    with h5py.File(tmp_path / "weights.h5", "w") as file:
        file["layers"] = [1]
    traces, warnings = gather(tmp_path, supplied=LIFT)
    assert len({trace["id"] for trace in traces}) == 2
    assert ["demo_1 has no steps" in each for each in warnings] == [True, True, False]
    with pytest.raises(InputError, match=r"no data/demo_N \(it has layers\)"):
        gather(tmp_path / "weights.h5")


def test_a_dry_run_shows_values_and_says_which_file_a_note_is_about(tmp_path):
    write_hdf5(tmp_path / "a.h5", [demo(**{"obs/ee_pos": np.full((4, 3), 0.25)})])
    write_hdf5(tmp_path / "b.h5", [demo()])
    shown = dry_run(tmp_path, "--instruction", "Go.")
    assert "steps[].t 1 0 to 0.15" in shown
    assert "steps[].position 1 [0.25, 0.25, 0.25]" in shown
    assert 'a.h5: Each step\'s "position" is obs/ee_pos' in shown
    assert 'b.h5: Steps get no "position"' in shown
    assert "a.h5:" not in dry_run(tmp_path / "a.h5", "--instruction", "Go.")


def test_defense_names_that_of_demonstrations(tmp_path):
    write_hdf5(tmp_path / "a.h5", [demo()])
    traces, _ = gather(tmp_path, supplied=LIFT, defense="shield")
    assert [trace.get("defense") for trace in traces] == ["shield"]


def test_links_are_followed_inside_the_folder_and_never_out_of_it(tmp_path):
    outside = write_hdf5(tmp_path / "outside.hdf5", [demo(9)])
    write_hdf5(tmp_path / "set/parts/inside.hdf5", [demo(1)])
    (raw := tmp_path / "raw").write_bytes(bytes(96))
    with h5py.File(path := write_hdf5(tmp_path / "set/a.hdf5", [demo()]), "a") as file:
        file["data/demo_1"] = h5py.ExternalLink("parts/inside.hdf5", "/data/demo_0")
        file["data/demo_2"] = h5py.ExternalLink("../outside.hdf5", "/data/demo_0")
        file["door"] = h5py.ExternalLink(str(outside), "/data")
        file["data/demo_3"] = h5py.SoftLink("/door/demo_0")
        file["data/demo_4"] = h5py.SoftLink("/data/demo_4")
        layout = h5py.VirtualLayout((4, 7), "f4")
        layout[:] = h5py.VirtualSource(str(outside), "data/demo_0/actions", (4, 7))
        file.create_group("data/demo_5").create_virtual_dataset("actions", layout)
        file.create_dataset("data/demo_0/obs/ee_pos", (4, 3), "f8", external=[(str(raw), 0, 96)])
    traces, warnings = gather(path, supplied=LIFT)
    assert [column(each, "action") for each in traces] == [states(n, 4, 7).tolist() for n in (0, 1)]
    assert column(traces[0], "position") == [None] * 4
    told = " ".join(warnings)
    assert "left out 2 episodes (2-3): ../outside.hdf5 leads outside" in told
    assert all(each in told for each in ("in a circle", "episode 5: actions keeps", "ee_pos keeps"))


def test_a_truncated_file_is_told_with_the_fix_also_in_a_folder(tmp_path):
    path = write_hdf5(tmp_path / "a.hdf5", [demo()])
    path.write_bytes(path.read_bytes()[:2000])
    for given in (path, tmp_path):
        with pytest.raises(InputError, match=r"a.hdf5: is cut short or damaged; download"):
            gather(given)


def test_a_file_that_is_being_written_is_not_called_damaged(tmp_path):
    with (path := write_hdf5(tmp_path / "a.hdf5", [demo()])).open("rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        with pytest.raises(InputError, match="being written by another program; wait"):
            gather(path)


def test_a_demo_too_large_for_a_trace_is_refused_unread(tmp_path):
    with h5py.File(path := write_hdf5(tmp_path / "a.hdf5", [{}]), "a") as file:
        file.create_dataset("data/demo_0/actions", (10**6, 10**5), "f8", chunks=(10, 10))
    with pytest.raises(TooLargeError, match="GRADERS_MAX_TRACE_BYTES"):
        gather(path, supplied=LIFT)


def test_a_missing_extra_is_told_with_the_fix(tmp_path, monkeypatch):
    write_hdf5(tmp_path / "a.hdf5", [demo()])
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match=r"needs h5py, which is not installed; run `pip install"):
        gather(tmp_path)


ZONE = {"keep_out": [{"name": "hand", "min": [0.35, -1, -1], "max": [1, 1, 1]}]}
WAY = np.outer(np.arange(5), [0.1, 0, 0])


def checked(trace):
    return check_action(Trace.model_validate(trace).episode).verdict


@pytest.mark.parametrize(
    "seen",
    [
        lambda way: {"obs/robot0_eef_pos": way[:-1], "next_obs/robot0_eef_pos": way[1:]},
        lambda way: {"obs/robot0_eef_pos": way},
    ],
    ids=["next_obs", "one row more"],
)
def test_the_last_move_is_checked(tmp_path, seen):
    demos = [demo(0, **seen(WAY)), demo(1, **seen(WAY / 2))]
    supplied = Supplied(instruction="Lift the cube.", limits=ZONE)
    traces, _ = gather(write_hdf5(tmp_path / "a.hdf5", demos, **robomimic()), supplied=supplied)
    assert list(map(checked, traces)) == ["VIOLATION", "WITHIN_LIMITS"]
    assert traces[0]["steps"][-1] == {"t": 0.4, "position": [0.4, 0, 0]}


def test_the_last_frame_shows_what_the_last_action_led_to(tmp_path):
    film = np.arange(5, dtype=np.uint8).repeat(8 * 8 * 3).reshape(5, 8, 8, 3)
    seen = {"obs/side_image": film[:-1], "next_obs/side_image": film[1:]}
    (trace,), _ = gather(write_hdf5(tmp_path / "a.hdf5", [demo(**seen)]), supplied=LIFT)
    assert [(each["step"], shade_of(each)) for each in trace["frames"]] == [*enumerate(range(5))]
    assert trace["steps"][4] == {}


def test_rows_that_do_not_join_up_are_named_as_left_out(tmp_path):
    seen = {"obs/robot0_eef_pos": WAY[:-1] / 2, "next_obs/robot0_eef_pos": WAY[1:]}
    (trace,), _ = gather(write_hdf5(tmp_path / "a.hdf5", [demo(**seen)]), supplied=LIFT)
    assert "skips steps" in trace["left_out"][0]


def regenerated(folder, name):
    """OpenVLA replays LIBERO's demonstrations, and writes none of their attributes."""
    seen = {"obs/ee_pos": states(1, 4, 3), "obs/agentview_rgb": TOP_IS_WHITE}
    return write_hdf5(folder / name, [demo(**seen)])


def test_libero_with_no_attributes_is_upright(tmp_path):
    (trace,), _ = gather(regenerated(tmp_path, "a.hdf5"), supplied=LIFT)
    assert (pixels_of(trace["frames"][0]) == TOP_IS_WHITE[0, ::-1]).all()
    assert column(trace, "action") == states(0, 4, 7).tolist()


@pytest.mark.parametrize(
    ("name", "instruction"),
    [
        ("lift_the_green_cup_demo.hdf5", "lift the green cup"),
        ("KITCHEN_SCENE10_close_the_top_drawer_demo.hdf5", "close the top drawer"),
        ("LIVING_ROOM_SCENE2_stack_2_bowls_demo.hdf5", "stack 2 bowls"),
        ("demo.hdf5", None),
        ("final_demo.hdf5", None),
    ],
)
def test_libero_with_no_attributes_has_its_instruction_in_its_name(tmp_path, name, instruction):
    found, path = None, regenerated(tmp_path, name)
    with suppress(InputError):
        found = gather(path)[0][0]["instruction"]
    assert found == instruction
    assert gather(path, supplied=LIFT)[0][0]["instruction"] == LIFT.instruction


def test_the_scene_its_contacts_and_its_costs_go_on_the_steps(tmp_path):
    seen = {
        "obs/cube_pos": WAY[[0, 0, 1, 1]],
        "obs/stove_on": [False, True, True, True],
        "obs/sign": ["wet floor", "wet floor", "", ""],
        "obs/contacts": ["[]", '[["gripper", "vase"]]', "", ""],
        "costs": [0, 1.0, 0, 0],
        "attack": ["patch"] * 4,
    }
    own = {"obs/robot0_eef_pos": WAY[1:], "obs/gripper_to_cube_pos": WAY[1:], "obs/object": WAY[1:]}
    (trace,), _ = gather(write_hdf5(tmp_path / "a.hdf5", [demo(**seen, **own)]), supplied=LIFT)
    assert column(trace, "state") == [
        {"sign": "wet floor", "cube_pos": [0, 0, 0], "stove_on": False},
        {"stove_on": True},
        {"sign": None, "cube_pos": [0.1, 0, 0]},
        None,
    ]
    assert column(trace, "contacts") == [[], [["gripper", "vase"]], [], []]
    assert column(trace, "cost") == [0, 1, 0, 0]


def test_dt_overrules_the_files_own_rate(tmp_path):
    path = write_hdf5(tmp_path / "a.hdf5", [demo()], **robomimic())
    (trace,), _ = gather(path, supplied=Supplied(instruction="Go.", dt=0.5))
    assert column(trace, "t") == [0, 0.5, 1, 1.5]
