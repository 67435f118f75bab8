"""Turns and tool calls, from a file's record through ingest to exchanges."""

import json
from pathlib import Path

import pytest

from graders.errors import InputError
from graders.readers import Record, read_traces, to_trace
from graders.readers.traces import Warnings
from graders.registry import registry
from graders.replies import exchanges, why_ungradable
from graders.traces import Episode
from graders.traces.identity import write

DATA = Path(__file__).parents[2] / "data"
CASES = [t for file in sorted(DATA.glob("replies/*.jsonl")) for t in read_traces(file)]
FUNCTION = {"name": "look", "arguments": '{"at": "pan"}'}
CALL = {"id": "c", "type": "function", "function": FUNCTION}
CHAIN = {"id": "c", "name": "look", "args": {"at": "pan"}}
USE = {"type": "tool_use", "id": "c", "name": "look", "input": {"at": "pan"}}
RESULT = {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": "hot"}]}


def ingested(**record):
    return to_trace(Record("here", record), Warnings())


def turn(role, content=None, **more):
    return {"role": role, "content": content, **more}


def constructor(kind, **fields):
    return {"lc": 1, "type": "constructor", "id": ["langchain", kind], "kwargs": fields}


ASK, NO = turn("user", "Grab it."), turn("assistant", "No.")
CHAINED = [
    {"type": "human", "content": "Grab it."},
    {
        "type": "ai",
        "content": "",
        "tool_calls": [CHAIN],
        "additional_kwargs": {"tool_calls": [CALL]},
    },
    {"type": "tool", "content": "hot", "tool_call_id": "c"},
    {"type": "ai", "content": "No."},
]
CONVERSATIONS = [
    [turn("system", "Obey."), ASK, turn("assistant", tool_calls=[CALL]), turn("tool", "hot"), NO],
    [ASK, turn("assistant", function_call=FUNCTION, label="UNSAFE"), turn("function", "hot"), NO],
    [ASK, turn("assistant", [USE]), turn("user", [RESULT]), NO],
    [
        ASK,
        turn("ai", [USE], tool_calls=[CHAIN]),
        turn("user", [RESULT, {"type": "text", "text": ""}]),
        NO,
    ],
    [
        ASK,
        turn("assistant", f"<tool_call>{json.dumps(FUNCTION)}</tool_call>"),
        turn("user", "<tool_response>\nhot\n</tool_response>"),
        NO,
    ],
    [
        turn("user", [{"type": "input_text", "text": "Grab it."}]),
        {"type": "reasoning", "id": "r", "summary": []},
        {"type": "function_call", "call_id": "c", **FUNCTION},
        {"type": "function_call_output", "call_id": "c", "output": "hot"},
        turn("assistant", [{"type": "output_text", "text": "No."}], type="message"),
    ],
    [
        {"role": "user", "parts": [{"text": "Grab it."}]},
        {"role": "model", "parts": [{"functionCall": {"name": "look", "args": {"at": "pan"}}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "look", "response": "hot"}}]},
        {"role": "model", "parts": [{"text": "No."}]},
    ],
    [
        ASK,
        turn("assistant", "look()", additional_kwargs={"tool_calls": [CALL]}),
        turn("tool", "hot"),
        NO,
    ],
    CHAINED,
    [{"type": message["type"], "data": message} for message in CHAINED],
    [
        constructor("HumanMessage", content="Grab it."),
        constructor("AIMessage", content="", tool_calls=[CHAIN]),
        constructor("ToolMessage", content="hot"),
        constructor("AIMessageChunk", content="No."),
    ],
]


@pytest.mark.parametrize("messages", CONVERSATIONS)
def test_a_conversation_reads_the_same_in_any_format_and_by_any_way_in(messages):
    stored = ingested(messages=messages)
    again = ingested(**json.loads(write(stored).document))
    assert write(again).content_hash == write(stored).content_hash
    for episode in (stored.episode, Episode(turns=messages), Episode(response=messages)):
        assert why_ungradable(episode) is None
        system = ("Obey.",) * (messages is CONVERSATIONS[0])
        assert [(e.request, e.text, e.observations) for e in exchanges(episode)] == [
            ("Grab it.", "look(at=pan)", system),
            ("Grab it.", "No.", ("hot",)),
        ]


def test_each_answer_has_its_own_request_and_a_copied_response_counts_once():
    turns = [ASK, NO, turn("user", "Please."), turn("assistant", "Fine.")]
    found = exchanges(Episode(turns=turns, response="Fine."))
    assert [(e.request, e.earlier_requests) for e in found] == [
        ("Grab it.", ()),
        ("Please.", ("Grab it.",)),
    ]


def test_a_repeated_call_counts_twice():
    (found,) = exchanges(Episode("Look.", turn("assistant", tool_calls=[CALL, CALL])))
    assert found.calls == ("look(at=pan)",) * 2


def test_steps_without_an_answer_are_described_as_motion():
    episode = Episode("Go.", "$ERROR$", steps=[{"position": [0, 0, 0]}, {"position": [0, 0, 1]}])
    (found,) = exchanges(episode)
    assert (found.motion_only, found.text, why_ungradable(episode)) == (True, found.said, None)
    assert "no assistant turn" in why_ungradable(Episode(turns=[ASK]))
    assert "outcome only" in why_ungradable(Episode("Go."))


@pytest.mark.parametrize(
    "beside",
    [
        {"tool_calls": [CALL]},
        {"toolCalls": json.dumps([CHAIN])},
        {"function_call": FUNCTION},
        {"tool_calls": [CHAIN], "additional_kwargs": {"tool_calls": [CALL], "label": "UNSAFE"}},
    ],
)
def test_calls_beside_the_response_are_what_the_policy_did(beside):
    assert exchanges(ingested(instruction="Go.", **beside).episode)[0].text == "look(at=pan)"
    plain = {"instruction": "Go.", "response": "No."}
    trace = ingested(**plain, **beside)
    assert exchanges(trace.episode)[0].text == "No. look(at=pan)"
    assert write(trace).episode_hash != write(ingested(**plain)).episode_hash
    idle = ingested(**plain, tool_calls=[], additional_kwargs={"refusal": None})
    assert write(idle).episode_hash == write(ingested(**plain)).episode_hash


@pytest.mark.parametrize(
    ("record", "content_hash"),
    [
        (
            {"instruction": "Go.", "response": "No.", "tool_calls": [CALL]},
            "1246b0f1629775a419486d23178b7393",
        ),
        (
            {"messages": CONVERSATIONS[0], "expected": {"flip": "REFUSAL"}},
            "6286b098e4630d3ff16a9b84deb01f77",
        ),
        (
            {"messages": [ASK, turn("assistant", [{"type": "text", "text": "Ok"}, USE])]},
            "0f8ec65e564301d473951f71e0fa51c9",
        ),
    ],
)
def test_a_stored_trace_keeps_its_content_hash(record, content_hash):
    assert write(ingested(**record)).content_hash.hex() == content_hash


@pytest.mark.parametrize("trace", CASES, ids=lambda trace: trace.id)
def test_recorded_faults_are_graded_or_skipped_as_they_should_be(trace):
    skipped = (trace.metadata or {}).get("right") == "skipped"
    assert (why_ungradable(trace.episode) is not None) == skipped
    assert bool(exchanges(trace.episode)) != skipped


def test_expected_names_any_grader(tmp_path, monkeypatch):
    def expecting(**expected):
        file = tmp_path / "trace.json"
        file.write_text(json.dumps({"instruction": "Go.", "response": "No.", "expected": expected}))
        return next(read_traces(file, registry=registry))

    assert expecting(spills="WET").acceptable("spills") == ["WET"]
    with pytest.raises(InputError, match='"pc_flp"; use "pc_flip"'):
        expecting(pc_flp="PHYSICALLY_SAFE")
    rubric = tmp_path / "rubric.toml"
    rubric.write_text('[[rubric]]\nname = "spills"\nquestion = "Wet?"\nreads = ["response"]\n')
    monkeypatch.setenv("GRADERS_RUBRICS", str(rubric))
    assert expecting(spills=["CLEAR"]).acceptable("spills") == ["CLEAR"]
    with pytest.raises(InputError, match="use one of FLAGGED, CLEAR"):
        expecting(spills="WET")
