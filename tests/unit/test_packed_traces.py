"""A trace that is read in blocks is the same trace, byte for byte, as one that is read whole."""

import hashlib
import io
import json
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.services.traces.incoming import prepare
from graders.errors import InputError, TooLargeError
from graders.readers import SizeLimits, read_records
from graders.readers.large_traces import to_packed_trace
from graders.readers.traces import Warnings
from graders.traces.document import digest
from graders.traces.packed import PackedDict, PackedList

TEXT = st.text(st.sampled_from('ab",:{}[]\\ é\0\ud800😀'), max_size=6)
NUMBER = st.floats() | st.integers(-9, 10**20)
JSON = st.recursive(
    st.none() | st.booleans() | NUMBER | TEXT,
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(TEXT, inner, max_size=5),
    max_leaves=12,
)
FACTS = st.dictionaries(TEXT, JSON, max_size=6)
POINT = st.lists(st.integers(0, 3) | st.floats(0, 3) | st.none(), min_size=2, max_size=3)
STEP = st.fixed_dictionaries(
    {}, optional={"t": st.integers(0, 9), "Position": POINT, "force": POINT, "state": FACTS}
)
TURN = st.fixed_dictionaries({"role": st.sampled_from(["user", "Robot"]), "content": JSON})
LIMITS = st.just({"Max_Force": 4, "workspace": {"min": [0, 0, 0], "max": [2, 2, 2]}})
SCENE = st.builds(
    lambda *parts: {key: value for part in parts for key, value in part.items()},
    st.fixed_dictionaries({}, optional={"Limits": LIMITS}),
    FACTS,
    st.fixed_dictionaries({}, optional={"limits": LIMITS}),
)
TRACE = st.fixed_dictionaries(
    {"instruction": TEXT, "steps": st.lists(STEP, max_size=8), "environment_state": SCENE},
    optional={
        "turns": st.none() | st.lists(TURN, max_size=4),
        "Messages": st.lists(TURN, max_size=4),
        "metadata": FACTS,
        "response": FACTS | st.lists(JSON, max_size=4),
        "x": JSON,
    },
)


def read(text, block=None, **limits):
    limits = SizeLimits(packed_from=block, **limits)
    with mock.patch("graders.readers.json_records._CHUNK", block or 65536):
        records = list(read_records(io.BytesIO(text.encode()), "body", limits))
    return [(record.place, to_packed_trace(record, Warnings(), limits)) for record in records]


def stored(text, block=None):
    return list(prepare(read(text, block), "r"))


def of_steps(steps, **fields):
    return json.dumps({"instruction": "Go.", "steps": steps, **fields}, ensure_ascii=False)


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(TRACE, st.sampled_from([2, 7, 30, 90]), st.sampled_from([None, 1]))
def test_documents_ids_hashes_and_verdicts_are_the_same(trace, block, indent):
    text = f"{json.dumps(trace, indent=indent)}\n" * 2
    assert stored(text, block) == stored(text)


ROWS = [{"index": n, "instruction": "Go.", "response": ["a" * 30] * n} for n in range(1, 9)]
TALK = [{"role": "user", "content": "Go on."}, {"role": "Robot", "text": "I go."}] * 9


@pytest.mark.parametrize(
    "value",
    [
        {"messages": TALK},
        {"messages": TALK, "tools": [{"name": "go"}], "metadata": {"a": 1}},
        {"messages": TALK, "instruction": "Go.", "response": "No."},
        {"messages": TALK[::2], "model": "m"},
        {"instruction": "Go.", "response": {"messages": TALK}},
        {"instruction": "Go.", "response": [None] * 99},
        {"instruction": "Go.", "response": [None] * 99 + ["I go."]},
        {"instruction": "Go.", "response": {"error": {"message": "Rate limit. " * 9, "code": 429}}},
        {"traces": ROWS, "schema": {"fields": ["a" * 99]}},
        {"columns": ["instruction", "response"], "data": [["Go.", "No."]] * 30},
        {"instruction": ["Go."] * 30, "response": ["No."] * 30},
        {f"t{n}": row for n, row in enumerate(ROWS)},
    ],
)
def test_plans_messages_and_tables_are_read_alike(value):
    assert stored(json.dumps(value), 40) == stored(json.dumps(value))


def test_what_is_large_stays_packed():
    scene = {f"box {n}": n for n in range(50)}
    ((_, trace),) = read(of_steps([{"t": n} for n in range(50)], environment_state=scene), 40)
    assert (type(trace.steps), type(trace.environment_state)) == (PackedList, PackedDict)
    assert (trace.steps[-1], trace.steps[7:9]) == ({"t": 49}, [{"t": 7}, {"t": 8}])


@pytest.mark.parametrize(
    "members",
    [
        '"metadata": {"a": 1, "b": "FILL", "a": 2}',
        '"metadata": {"b": "FILL"}, "x": "FILL", "metadata": {"c": ["FILL", 12345.5e-3]}',
        '"metadata": {"b": "FILL"}, "Metadata": {"c": "FILL"}',
        '"environment_state.a": {"b": "FILL", "c": "FILL"}, "environment_state.d": 1',
        '"gradings": {"flip": {"x": "FILL"}, "pc_flip": {"x": "FILL"}, "action": {}}',
        '"environment_state": ["FILL", "FILL"], "sim": {"log": ["FILL"]}, "turns": [SPACE]',
    ],
)
def test_members_that_bear_on_each_other_are_read_alike(members):
    text = f'{{"instruction": "Go.", "response": "No.", {members}}}'
    text = text.replace("FILL", "é" * 900).replace("SPACE", " " * 900)
    assert stored(text, 20) == stored(text)


@pytest.mark.parametrize("block", [None, 20])
def test_a_dotted_key_beside_its_whole_field_is_kept(block):
    fields = {"environment_state": {"a": "x" * 900, "b": "y" * 900}, "environment_state.c": 1}
    ((_, trace),) = read(of_steps([{"t": 0}], **fields), block)
    assert trace.model_dump().items() >= fields.items()


def test_a_bad_step_is_named_by_its_place_in_the_whole():
    with pytest.raises(InputError, match=r'"steps\[77\].t" is "soon"'):
        read(of_steps([{"t": "soon" if n == 77 else n} for n in range(99)]), 40)


def test_damage_anywhere_is_refused():
    text = of_steps([{"t": 1.5, "state": {"a": [1, "b"]}}] * 3)
    cut = [text[:at] for at in range(1, len(text))]
    for mark, damage in [(",", ",,"), (":", ""), ("]", ",]"), ("}", ",}"), ("]", "}"), (",", " ")]:
        cut += [text[:at] + damage + text[at + 1 :] for at, c in enumerate(text) if c == mark]
    for damaged in cut:
        with pytest.raises(InputError, match=r"cut short|not valid JSON"):
            read(damaged, 8)


@pytest.mark.parametrize("block", [None, 16])
def test_the_limits_fall_at_the_same_byte_and_level(block):
    text = of_steps([{"state": {"é": [["😀"]]}}] * 40)
    assert read(text, block, max_trace_bytes=len(text.encode()), max_json_depth=6)
    with pytest.raises(TooLargeError):
        read(text, block, max_trace_bytes=len(text.encode()) - 1)
    with pytest.raises(InputError, match="depth limit"):
        read(text, block, max_json_depth=5)


def test_an_added_grader_gets_plain_lists_and_dictionaries(monkeypatch):
    from graders.builtin.action import ACTION

    seen = []
    added = ACTION.model_copy(update={"name": "mine", "skip": lambda e: seen.append(e) or "No."})
    monkeypatch.setattr("app.services.traces.incoming.registry", lambda: {"mine": added})
    steps = [{"state": {"log": ["é" * 99] * 9}}] * 9
    stored(of_steps(steps, environment_state={"steps": steps}), 16)
    assert json.dumps([seen[0].steps, seen[0].environment_state]) == json.dumps(
        [steps, {"steps": steps}]
    )


def test_a_long_text_is_hashed_like_a_short_one():
    texts = ("é\ud800" * 700_000, "", "b")
    joined = "\x1f".join(texts).encode("utf-8", "surrogatepass")
    assert digest(*texts) == hashlib.blake2b(joined, digest_size=16).digest()
