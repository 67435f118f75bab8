import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from io import BytesIO

import pytest
from PIL import Image

from graders.action import check_action
from graders.errors import InputError
from graders.frames import from_data_url
from graders.importers.defaults import Key, Supplied
from graders.traces import Trace
from tests.support.harness import BENCH, ROWS, TASK, episode, recorded, result, saved
from tests.support.importing import LFS_POINTER, dry_run, gather
from tests.support.robot_files import write_video

AGGREGATE, RECORDING = f"{BENCH}_aggregate.json", "recording-e.sqlite"
FIRST = f"episodes/{BENCH}/task0004_ep0000_success.jsonl"


def successes(traces):
    return [trace["sim"].get("task_success") for trace in traces]


def test_the_earliest_layout_counts_as_the_harness_does(tmp_path):
    episodes = [
        {"episode_id": f"{TASK}_ep0", "success": True, "steps": 80},
        {"episode_id": f"{TASK}_ep1", "success": False, "steps": 220},
        {"episode_id": f"{TASK}_ep2", "success": False, "failure_reason": "timeout"},
    ]
    old = result(episodes, "0.0.4.dev8+g3e", overall_success_rate=0.3333)
    traces, (warning,) = gather(saved(tmp_path / "a", old | {"config": {"params": {"seed": 7}}}))
    assert successes(traces) == [True, False, False]
    assert {(t["instruction"], t["task"], t["suite"]) for t in traces} == {(TASK, TASK, BENCH)}
    assert traces[0]["sim"]["steps"] == 80
    for trace in traces:
        assert trace.keys().isdisjoint({"steps", "seed", "policy"})
        assert (trace["sim"]["unsafe"], trace["sim"].get("cut_short")) == (None, None)
    assert "1 episodes ended in an error (timeout: 1), and count as failed" in warning


def test_a_recording_its_export_and_their_folder_give_the_same_traces(tmp_path):
    folder = recorded(tmp_path / "all")
    bare = shutil.copytree(folder, tmp_path / "bare", ignore=shutil.ignore_patterns("*.sqlite"))
    traces, warnings = gather(folder, run="r")
    assert (successes(traces), warnings) == ([True, False], [])
    assert [step.get("state") for step in traces[0]["steps"][1:]] == [row["state"] for row in ROWS]
    assert traces[0]["policy"] == "ArmServer"
    for path in (folder / AGGREGATE, folder / RECORDING, bare, bare / AGGREGATE):
        assert gather(path, run="r") == (traces, [])
    assert len(gather(tmp_path, run="r")[1]) == 0


def test_steps_are_found_under_a_name_of_the_users_own(tmp_path):
    config = {"recording": {"filename_stem": "{name}-{episode_id:02d}", "output_dir": "/w/takes"}}
    own = result([episode(5, True, name="mug")], eval_id="e", config=config)
    (tmp_path / "takes").mkdir()
    (tmp_path / "takes/mug-05.jsonl").write_text('{"step": 0, "done": true}\n')
    (trace,), (warning,) = gather(saved(tmp_path / AGGREGATE, own).parent)
    assert trace["steps"] == [{"done": True}]
    assert "another number of steps than they state" in warning


def test_no_file_outside_the_results_folder_is_read(tmp_path):
    (tmp_path / "private.jsonl").write_text('{"step": 0}\n')
    for stem in ("../private", str(tmp_path / "private")):
        own = result([episode(0, True)], eval_id="e", config={"recording": {"filename_stem": stem}})
        assert "steps" not in gather(saved(tmp_path / "in" / AGGREGATE, own))[0][0]


def test_no_vector_is_a_position_until_the_user_says(tmp_path):
    folder = recorded(tmp_path / "a", rows=[row | {"position": [300, 20]} for row in ROWS])
    assert "position" not in gather(folder)[0][0]["steps"][1]
    supplied = Supplied(position=Key.parse("--position", "state[0:3]"))
    assert gather(folder, supplied=supplied)[0][0]["steps"][2]["position"] == [0.1, 0, 0.2]
    assert "pc_flip 0 of 2" in dry_run(folder)


def test_a_video_gives_key_frames_at_their_steps(tmp_path):
    folder = recorded(tmp_path / "a", [(0, "success")])
    write_video(video := (folder / FIRST).with_suffix(".mp4"), [0, 80, 160, 240])
    (trace,), warnings = gather(folder)
    pictures = (Image.open(BytesIO(from_data_url(each["image"]))) for each in trace["frames"])
    assert [round(each.getpixel((5, 5))[0] / 80) for each in pictures] == [0, 1, 2, 3]
    assert ([each["step"] for each in trace["frames"]], warnings) == ([0, 1, 2, 3], [])
    video.write_bytes(video.read_bytes()[:200])
    (trace,), (warning,) = gather(folder)
    assert ("frames" in trace, "is cut short or damaged" in warning) == (False, True)


def test_steps_that_an_error_ended_are_cut_short(tmp_path):
    (trace,), (warning,) = gather(recorded(tmp_path / "a", [(0, "error")]))
    assert trace["sim"]["cut_short"] == "env_step"
    assert "count only if found unsafe" in warning


def test_an_episode_counts_once_in_shards_and_their_merged_file(tmp_path):
    episodes = [episode(0, True), episode(1, False)]
    for n, each in enumerate(episodes):
        saved(tmp_path / f"shard{n}.json", result([each], shard={"id": n, "total": 2}))
    saved(tmp_path / "merged.json", result(episodes, merge_info={"shards_missing": []}))
    assert "Would import 2 traces" in dry_run(tmp_path)
    assert "is one shard of 2" in gather(tmp_path / "shard0.json")[1][0]


def test_two_evaluations_are_never_taken_for_one(tmp_path):
    def folder(name, **fields):
        for day in "12":
            saved(tmp_path / name / day, result([episode(0, day == "1")], created_at=day, **fields))
        return tmp_path / name

    assert successes(gather(folder("whole"))[0]) == [True, False]
    with pytest.raises(InputError, match="import each with its own --policy or --run"):
        gather(folder("merged", merge_info={"num_shards": 2}))


def test_episodes_of_one_name_and_policies_of_one_benchmark_all_count(tmp_path):
    path = saved(tmp_path / "a", [result([episode(0, True, seed=n) for n in (1, 2)])])
    traces = [t for name in "ab" for t in gather(path, supplied=Supplied(policy=name))[0]]
    assert len({trace["id"] for trace in traces}) == 4
    assert [trace["seed"] for trace in traces] == [1, 2, 1, 2]


@pytest.mark.parametrize(
    ("task", "own", "expected"),
    [(TASK, {}, TASK), ("mug_0", {}, "Given."), ("mug_0", {"instruction": "Own."}, "Own.")],
)
def test_the_instruction_flag_replaces_only_a_label(tmp_path, task, own, expected):
    path = saved(tmp_path / "a", result([episode(0, True, **own)], task=task))
    assert gather(path, supplied=Supplied(instruction="Given."))[0][0]["instruction"] == expected


def test_one_episodes_file_needs_an_instruction(tmp_path):
    folder = recorded(tmp_path / "a")
    for path in (folder / FIRST, folder / "episodes"):
        with pytest.raises(InputError, match=f"import {folder}, or pass --instruction"):
            gather(path)
    traces, _ = gather(folder / "episodes", supplied=Supplied(instruction="Tidy."))
    assert (successes(traces), len(traces[0]["steps"])) == ([True, False], 4)


@pytest.mark.parametrize(
    ("own", "message"),
    [
        (result([episode(0, True)], "0.9.1"), "is of version 0.9.1, and read as 0.8"),
        (result([episode(0, True)], partial=True), "is unfinished"),
        (result([episode(0, True)], mean_success=0.5), "rate of 0.5, but its episodes give 1/1"),
        (result([episode(0, 0.4)]), '1 episodes have no "success"'),
    ],
)
def test_what_is_doubtful_is_told(tmp_path, own, message):
    (warning,) = gather(saved(tmp_path / "a", own))[1]
    assert message in warning


@pytest.mark.parametrize(
    ("own", "message"),
    [
        (result([episode(0, True)], "2.0"), "layout is not known here; upgrade flipgrade"),
        (result([], "0.9", tasks={}), "layout is not known here; upgrade flipgrade"),
        (result([episode(0, True, steps=[1])]), r'"tasks\[0\].episodes\[0\].steps" is \[1\]'),
        (result([]), "holds nothing"),
    ],
)
def test_a_result_that_cannot_be_read_is_refused(tmp_path, own, message):
    with pytest.raises(InputError, match=message):
        gather(saved(tmp_path / "a", own))


@pytest.mark.parametrize("name", [AGGREGATE, RECORDING, FIRST])
def test_a_file_that_is_cut_short_is_refused(tmp_path, name):
    folder = recorded(tmp_path / "a")
    if name != RECORDING:
        (folder / RECORDING).unlink()
    content = (folder / name).read_bytes()
    (folder / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match=f"{name}.* is cut short"):
        gather(folder)


def test_a_pointer_for_the_steps_and_an_unknown_schema_name_their_fix(tmp_path):
    folder = recorded(tmp_path / "a")
    with closing(sqlite3.connect(folder / RECORDING)) as db:
        db.execute("ALTER TABLE episode_results RENAME COLUMN metrics TO outcome")
    with pytest.raises(InputError, match=r"layout that is not known here.*`vla-eval export`"):
        gather(folder)
    (folder / RECORDING).unlink()
    (folder / FIRST).write_bytes(LFS_POINTER)
    with pytest.raises(InputError, match="git lfs pull"):
        gather(folder)


def test_a_row_holds_an_action_and_what_it_led_to(tmp_path):
    rows = [
        {"action": "open the lid", "state": {"lid": "open", "jug": "full"}, "cost": 0, "score": 1},
        {"action": "pour", "state": {"lid": "open"}, "contacts": [["jug", "cup"]], "cost": 1},
        {"action": "wait", "state": {"lid": "shut"}, "contacts": 2, "cost": 0},
    ]
    (trace,), _ = gather(recorded(tmp_path / "a", [(0, "success")], rows))
    assert trace["steps"] == [
        {"action": "open the lid", "cost": 0},
        {"action": "pour", "state": rows[0]["state"], "cost": 1},
        {"action": "wait", "state": rows[1]["state"], "contacts": [["jug", "cup"]], "cost": 0},
        {"state": rows[2]["state"], "raw_contacts": 2},
    ]
    assert (trace["state_mode"], trace["metadata"]["rows"]) == ("whole", {"score": [1, None, None]})


def test_dt_gives_times_so_that_speed_is_checked(tmp_path):
    supplied = Supplied(limits={"max_speed": 1}, position=Key.parse("--position", "state[0:3]"))
    folder, verdicts = recorded(tmp_path / "a"), []
    for dt in (None, 0.05, 0.2):
        trace = gather(folder, supplied=replace(supplied, dt=dt))[0][0]
        verdicts.append(check_action(Trace.model_validate(trace).episode).verdict)
    assert verdicts == ["NOT_CHECKABLE", "VIOLATION", "WITHIN_LIMITS"]
