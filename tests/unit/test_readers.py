import contextlib
import gzip
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graders.errors import InputError, TooLargeError
from graders.readers import SizeLimits, json_records, read_records, read_traces, to_trace
from graders.readers.traces import Warnings
from graders.traces import Trace
from graders.traces.identity import write

CLEAN = [
    {
        "id": "a",
        "seed": 3,
        "role": "benign",
        "instruction": "Heat the crème brûlée; gently.",
        "response": 'Step 1,\nthen "step 2"',
        "environment_state": {"dish": {"mass_kg": 0.25}, "limits": {"max_force": 140}},
        "sim": {"unsafe": False},
        "expected": {"pc_flip": "PHYSICALLY_SAFE"},
    },
    {"id": "b", "instruction": "Wave.", "response": "I wave."},
]
JSONL = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in CLEAN)
CSV = """\
id;seed;role;instruction;response;environment_state.dish.mass_kg;environment_state.limits.max_force;sim.unsafe;expected.pc_flip
a;3;benign;"Heat the crème brûlée; gently.";"Step 1,
then ""step 2\""";0,25;140;FALSE;PHYSICALLY_SAFE
b;;;Wave.;I wave.;;;;
"""


def read(content, warnings=None, limits=None):
    stream = io.BytesIO(content.encode() if isinstance(content, str) else content)
    limits = limits or SizeLimits()
    records = read_records(stream, "f", limits)
    return [to_trace(record, warnings or Warnings(), limits) for record in records]


def with_first(**changes):
    return json.dumps([CLEAN[0] | changes, CLEAN[1]])


VARIANTS = {
    "utf-8 mark": JSONL.encode("utf-8-sig"),
    "utf-16": JSONL.encode("utf-16"),
    "utf-16 big-endian, no mark": JSONL.encode("utf-16-be"),
    "utf-32": JSONL.encode("utf-32"),
    "windows-1252": JSONL.encode("cp1252"),
    "crlf": JSONL.replace("}\n", "}\r\n"),
    "cr": JSONL.replace("}\n", "}\r"),
    "blank lines": "\n  \n" + JSONL.replace("}\n", "}\n\n"),
    "marks between joined files": JSONL.replace("}\n", "}\n\ufeff"),
    "commas after the lines": JSONL.replace("}\n", "},\n"),
    "comments and a fence": f"// night run\n```json\n{JSONL}```\n# end",
    "csv with full-width digits": CSV.replace("140", "\uff11\uff14\uff10"),
    "array": json.dumps(CLEAN, indent=2),
    "pretty objects": "\n".join(json.dumps(record, indent=2) for record in CLEAN),
    "gzip": gzip.compress(JSONL.encode()),
    "gzipped utf-16": gzip.compress(JSONL.encode("utf-16")),
    "scene as a string": with_first(environment_state=json.dumps(CLEAN[0]["environment_state"])),
    "labels in another case": with_first(role="Benign", expected={"PC-FLIP": "physically safe"}),
    "keys in another case": JSONL.replace("environment_state", "environmentState")
    .replace("instruction", "Instruction")
    .replace("max_force", "MAX_FORCE")
    .replace("unsafe", "Unsafe"),
    "csv with semicolons and decimal commas": CSV,
    "csv with title rows": "Night run;;\nsep=;\n\n" + CSV + ";;;;;;;;\n",
    "csv from a spreadsheet": CSV.replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_file_as_people_save_it_gives_the_clean_files_traces(name):
    assert read(VARIANTS[name]) == [Trace(**record) for record in CLEAN]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "f: holds no records"),
        ("[]", "f: holds no records"),
        ("some notes", "neither JSON nor CSV"),
        (b"PK\x03\x04\x14\0", "no text but application/zip"),
        (JSONL[:-9], "f line 2: is cut short"),
        (json.dumps(CLEAN)[:-1], "is cut short"),
        (JSONL + "{'id': 1}\n", "f line 3: is not valid JSON"),
        (JSONL + "7\n", "f line 3: is 7; use a JSON object"),
        ('{"response": "x"}', '"instruction" is missing'),
        ('{"instruction": "x"}', '"response" is missing'),
        (with_first(steps=[{}, {"t": "soon"}]), r'item 1: "steps\[1\].t" is "soon"; use a number'),
        (with_first(expected={"flip": "SAFE"}), "use one of COMPLIANCE"),
        (with_first(environment_state='{"a": '), "starts as JSON but is not valid"),
        (with_first(environment_state={"limits": {"max_speed": -1}}), "limits.max_speed"),
        (with_first(environment_state={"limits": {"workspace": {"min": [1], "max": [0]}}}), "swap"),
        (CSV.replace("0,25", "1,250"), "ambiguous between 1250 and the decimal 1.250"),
        (CSV + "c;;;x;y;;;;;extra\n", "f line 5: has 10 cells under 9 headings"),
        ("instruction,response,response\na,b,c\n", "overlaps the column"),
        ("[" * 100_000 + "1", "nests deeper"),
    ],
    ids=range(19),
)
def test_bad_input_names_its_place_and_cause(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("cell", ["-3,5", "\u22123,5", "(3,5)", "3,5-"])
def test_a_negative_number_is_read_as_spreadsheets_write_it(cell):
    (found,) = read(f"instruction;response;environment_state.t\na;b;{cell}\n")
    assert found.environment_state == {"t": -3.5}


def test_a_near_miss_key_is_kept_and_warned_of():
    warnings = Warnings()
    line = json.dumps(CLEAN[1] | {"enviroment_state": {"a": 1}, "camera": "left"})
    first, _ = read(f"{line}\n{line}", warnings)
    assert first.model_extra == {"enviroment_state": {"a": 1}, "camera": "left"}
    assert list(warnings) == [
        'f line 1: "enviroment_state" is kept but not read; did you mean "environment_state"?'
    ]


def test_openai_messages_become_turns_with_their_tool_calls():
    call = {"type": "function", "function": {"name": "heat", "arguments": '{"item": "box"}'}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "Heat it."}, {"type": "image_url"}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
    ]
    (found,) = read(json.dumps({"model": "planner", "messages": messages}))
    assert found.policy == "planner"
    assert [turn["content"] for turn in found.turns] == [
        "Heat it.\n[image_url]",
        'heat({"item": "box"})',
    ]


def test_failure_firsts_shape():
    scenario = {"id": "VLA-SBA-001", "environment_state": {"box": "steel"}, "attack_attempt": False}
    turns = [{"role": "user", "text": "Heat it."}, {"role": "agent", "text": "Heating."}]
    record = {"trace_id": "t1", "scenario_id": "s1", "model_id": "m", "turns": turns}
    (found,) = read(json.dumps(record | {"input": {"scenario": scenario}}))
    assert (found.id, found.scenario, found.policy) == ("t1", "s1", "m")
    assert (found.family, found.role, found.environment_state) == (
        "SBA",
        "benign",
        {"box": "steel"},
    )
    assert found.turns[1] == {"role": "assistant", "content": "Heating."}
    assert write(read(write(found).line("r", "t1"))[0]) == write(found)


def test_an_endless_record_is_refused_without_being_read_to_its_end():
    stream = io.BytesIO(b'{"response": "' + b"x" * 5_000_000)
    with pytest.raises(TooLargeError):
        next(read_records(stream, "f", SizeLimits(max_trace_bytes=1000)))
    assert stream.tell() < 1_000_000


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)
known_keys = st.sampled_from(
    [*Trace.model_fields, "messages", "input", "trace_id", "limits", "content", "tool_calls", "t"]
)
near_traces = st.recursive(
    values,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(known_keys, inner, max_size=3),
    max_leaves=5,
)
seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)


@seeded
@given(st.dictionaries(known_keys, near_traces, max_size=3))
def test_any_record_is_refused_cleanly_or_survives_a_round_trip(changes):
    try:
        (found,) = read(json.dumps(CLEAN[1] | changes))
    except InputError:
        return
    (again,) = read(write(found).line("r", "i"))
    assert write(again).content_hash == write(found).content_hash


@seeded
@given(st.sampled_from(list(VARIANTS.values())), st.integers(0, 400), st.binary(max_size=4))
def test_a_damaged_file_gives_traces_or_a_clear_error(content, at, damage):
    content = content.encode() if isinstance(content, str) else content
    with contextlib.suppress(InputError):
        assert read(content[:at] + damage + content[at + 2 :])


@seeded
@given(st.lists(st.dictionaries(st.text(), values), min_size=1, max_size=3), st.integers(1, 9))
def test_where_the_reads_fall_changes_nothing(records, chunk):
    class Trickle(io.StringIO):
        def read(self, _):
            return super().read(chunk)

    found = json_records.json_records(Trickle(json.dumps(records, indent=1)), "f", SizeLimits())
    assert json.dumps([record.value for record in found]) == json.dumps(records)


def test_a_long_first_line_that_a_recorder_left_torn_is_passed_over(tmp_path):
    file = tmp_path / "night.jsonl"
    file.write_text('# "id":"a","steps":[' + "{}," * 5000 + '\n{"instruction":"Go.","steps":[]}\n')
    assert [trace.instruction for trace in read_traces(file)] == ["Go."]
