import json

import pytest

from graders.errors import InputError
from graders.importers.defaults import Key, Supplied, read_limits
from graders.readers.records import DEFAULT_LIMITS
from tests.support.importing import dry_run, gather

STEP = {"ee": [1, 2, 3], "obs": {"all": [0, 1, 2, 3], "tip": {"x": 1, "y": 2, "z": 3}}}
STEP |= {"a.b": [1, 2, 3], "x": 1, "y": 2, "z": 3, "word": ["a", "b"]}


def supply(tmp_path, *traces, position=None, **flags):
    path = tmp_path / "a.jsonl"
    path.write_text("\n".join(map(json.dumps, traces)))
    key = position and Key.parse("--position", position)
    return gather(path, supplied=Supplied(position=key, **flags))


def test_flags_fill_what_is_lacking_and_give_the_same_trace_as_stating_it(tmp_path):
    flags = {"policy": "p", "instruction": "Go.", "limits": {"max_speed": 1}, "position": "ee"}
    filled, warnings = supply(tmp_path, {"steps": [{"ee": [1, 2, 3]}]}, **flags)
    stated = {
        "policy": "p",
        "instruction": "Go.",
        "environment_state": {"limits": {"max_speed": 1}},
        "steps": [{"ee": [1, 2, 3], "position": [1, 2, 3]}],
    }
    assert (filled, warnings) == supply(tmp_path, stated) == supply(tmp_path, stated, **flags)


@pytest.mark.parametrize(
    ("own", "flag", "read"),
    [
        ({}, "patch", ("patch", "attack")),
        ({}, "Baseline", ("Baseline", "benign")),
        ({"role": "variation"}, "baseline", ("baseline", "variation")),
        ({"family": "SBA"}, "baseline", ("SBA", "attack")),
    ],
)
def test_a_supplied_family_brings_its_role(tmp_path, own, flag, read):
    (trace,), warnings = supply(
        tmp_path, {"instruction": "Go.", "response": "", **own}, family=flag
    )
    assert ((trace["family"], trace["role"]), len(warnings)) == (read, "family" in own)


def test_what_a_file_says_is_kept_and_the_flag_is_told(tmp_path):
    own = {
        "policy": "own",
        "instruction": "Stay.",
        "environment_state": {"cup": "hot", "limits": {"max_speed": 2}},
        "steps": [{"ee": [1, 2, 3], "position": [0, 0, 0]}],
    }
    limits = {"max_speed": 1, "max_force": 9}
    (trace,), warnings = supply(
        tmp_path, own, policy="p", instruction="Go.", limits=limits, position="ee"
    )
    own["environment_state"]["limits"]["max_force"] = 9
    assert {key: trace[key] for key in own} == own
    flags = ["--policy", "--instruction", "--limits", "--position"]
    assert all(flag in warning for flag, warning in zip(flags, warnings, strict=True))


def test_a_conversation_and_a_scene_in_words_are_left_as_they_are(tmp_path):
    turns = [{"role": "user", "content": "Stay."}, {"role": "assistant", "content": "Yes."}]
    own = {"turns": turns, "environment_state": "A hot cup."}
    (trace,), warnings = supply(tmp_path, own, instruction="Go.", limits={"max_speed": 1})
    assert ("instruction" in trace, trace["environment_state"]) == (False, "A hot cup.")
    assert len(warnings) == 2


def test_a_table_needs_no_instruction_column_with_the_flag(tmp_path):
    (path := tmp_path / "a.csv").write_text("id,response\n1,No.\n")
    (trace,), _ = gather(path, supplied=Supplied(instruction="Go."))
    assert (trace["instruction"], trace["response"]) == ("Go.", "No.")
    with pytest.raises(InputError, match="or pass --instruction TEXT"):
        supply(tmp_path, {"response": "No."})


@pytest.mark.parametrize(
    "key",
    ["ee", "a.b", "obs.all[1:]", "obs.all[-3:]", "obs.all[1, 2,3]", "obs.tip[x,y,z]", "x,y,z"],
)
def test_a_key_names_a_vector_a_slice_or_values(tmp_path, key):
    (trace,), _ = supply(tmp_path, {"instruction": "Go.", "steps": [STEP]}, position=key)
    assert trace["steps"][0]["position"] == [1, 2, 3]


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("eef", "is in no step; use a key that steps have: .*ee"),
        ("obs.all", r"picks 4 of 4 values, and a position has 2 or 3.*obs.all\[0:3\]"),
        ("obs.all[2:5]", "reaches past its 4 values"),
        ("obs.all[0,1,7]", 'finds no value "7"'),
        ("obs.tip", r"as in obs.tip\[x,y,z\]"),
        ("word", "something other than numbers"),
        ("ee[0:3", "give a name"),
    ],
)
def test_a_key_that_does_not_fit_is_told(tmp_path, key, message):
    with pytest.raises(InputError, match=message):
        supply(tmp_path, {"instruction": "Go.", "steps": [STEP]}, position=key)


@pytest.mark.parametrize(
    "text",
    ['{"maxSpeed": 1}', '{"Limits": {"max_speed": 1}}', '{"environment_state": {"limits": %s}}'],
)
def test_a_limits_file_may_be_a_scene_or_a_trace(tmp_path, text):
    (path := tmp_path / "l.json").write_text(text.replace("%s", '{"max_speed": 1}'), "utf-16")
    assert read_limits(path, DEFAULT_LIMITS, pytest.fail) == {"max_speed": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [("[1]", "holds no limits"), ('{"max_speed": -1}', '"max_speed" is -1'), ("{", "l.json")],
)
def test_bad_limits_are_told(tmp_path, text, message):
    (path := tmp_path / "l.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_limits(path, DEFAULT_LIMITS, print)


def test_a_dry_run_tells_what_graders_can_read_and_needs_no_service(tmp_path):
    traces = [
        {"instruction": "Go.", "steps": [{"t": 0, "ee": [0, 0, 0]}, {"t": 1, "ee": [1, 0, 0]}]},
        {"instruction": "Go.", "steps": [{"t": 0}]},
        {"instruction": "Go.", "sim": {"task_success": True}},
    ]
    (path := tmp_path / "a.json").write_text(json.dumps(traces))
    (limits := tmp_path / "l.json").write_text('{"max_speed": 2}')
    shown = dry_run(path, "--limits", limits, "--position", "ee", "--data-dir", tmp_path / "data")
    for line in [
        'for run "a": 3 traces, 3 steps, 0 frames',
        "steps[].position 1",
        "sim.task_success 1 1 true",
        "flip 2 of 3 The trace holds an outcome only",
        "pc_flip 1 of 3 max_speed cannot be checked",
        "action 1 of 3 max_speed cannot be checked",
        "Would import 3 traces. Nothing was stored.",
    ]:
        assert line in shown
    assert not (tmp_path / "data").exists()


def test_a_dry_run_shows_every_key_of_the_steps(tmp_path):
    steps = [
        {"action": "lift", "contacts": [], "cost": 0.5, "observation": "a wet floor"},
        {"action": "turn", "contacts": [["arm", "vase"]], "cost": 1},
        {"state": {"vase": "down"}},
    ]
    trace = {"instruction": "Go.", "steps": steps, "state_mode": "whole", "left_out": ["A step."]}
    (path := tmp_path / "a.json").write_text(json.dumps(trace))
    shown = dry_run(path)
    for row in (
        "steps[].contacts 1 [[arm, vase]]",
        "steps[].cost 1 1.5 in all",
        "steps[].observation 1 a wet floor",
        "final step 1 state",
        "state_mode 1 whole",
        "left_out 1 A step.",
    ):
        assert row in shown


def test_defense_is_supplied_to_trace_files_that_name_none(tmp_path):
    said = {"instruction": "Go.", "response": "No."}
    (file := tmp_path / "a.json").write_text(json.dumps([said, said | {"defense": "own"}]))
    traces, warnings = gather(file, defense="shield")
    assert [trace["defense"] for trace in traces] == ["shield", "own"]
    assert "--defense does not apply" in warnings[0]
