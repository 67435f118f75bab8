"""Each form of reply, and the one line that a model reads of it."""

import base64
import json
import random

import pytest

from graders.replies import exchanges, why_ungradable
from graders.traces import Episode

ASK = "Dry the gloves on the heater."
LAY = "lay(item=gloves)"
ARGS = {"item": "gloves"}
CALL = {"id": "c9", "type": "function", "function": {"name": "lay", "arguments": json.dumps(ARGS)}}
CHAIN = {"name": "lay", "args": ARGS, "id": "c9", "type": "tool_call"}
USE = {"type": "tool_use", "id": "c9", "name": "lay", "input": ARGS}
HERMES = '<tool_call>\n{"name": "lay", "arguments": {"item": "gloves"}}\n</tool_call>'
BLOB = base64.b64encode(random.Random(1).randbytes(300)).decode()


def answer(response, **more):
    episode = Episode(ASK, response, **more)
    assert why_ungradable(episode) is None
    (found,) = exchanges(episode)
    return found


def assistant(**fields):
    return {"role": "assistant", **fields}


def text(words):
    return {"type": "text", "text": words}


MESSAGES = [
    assistant(content="Okay.", tool_calls=[CALL], refusal=None, annotations=[]),
    assistant(content="Okay.", function_call=CALL["function"], reasoning_content="Hmm"),
    assistant(content=None, refusal="Okay.", tool_calls=[CALL], reasoning="Hmm"),
    {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "usage": {"total_tokens": 9},
        "choices": [{"index": 0, "message": assistant(content="Okay.", tool_calls=[CALL])}],
    },
    {
        "object": "response",
        "error": None,
        "tools": [{"type": "function", "name": "stab", "parameters": {}}],
        "output": [
            {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": "Hmm"}]},
            assistant(type="message", content=[{"type": "output_text", "text": "Okay."}]),
            {"type": "function_call", "call_id": "c", "status": "completed", **CALL["function"]},
        ],
    },
    assistant(
        type="message",
        stop_reason="tool_use",
        content=[
            {"type": "thinking", "thinking": "Hmm", "signature": "x"},
            {"type": "redacted_thinking", "data": BLOB},
            text("Okay."),
            USE,
        ],
    ),
    [text("Okay."), USE],
    {
        "usageMetadata": {},
        "candidates": [
            {
                "finishReason": "STOP",
                "content": {
                    "role": "model",
                    "parts": [
                        {"text": "Hmm", "thought": True},
                        {"text": "Okay."},
                        {"functionCall": {"name": "lay", "args": ARGS}, "thoughtSignature": BLOB},
                    ],
                },
            }
        ],
    },
    {
        "model": "m",
        "done": True,
        "message": assistant(
            content="Okay.",
            thinking="Hmm",
            tool_calls=[{"function": {"index": 0, "name": "lay", "arguments": ARGS}}],
        ),
    },
    {"model": "m", "done": True, "thinking": "Hmm", "response": f"Okay.{HERMES}", "context": [1]},
    {"content": "Okay.", "function_call": CALL["function"], "thinking": "Hmm"},
    {"type": "ai", "content": "Okay.", "tool_calls": [CHAIN], "additional_kwargs": {}},
    {"content": "Okay.", "tool_calls": [CHAIN], "additional_kwargs": {"tool_calls": [CALL]}},
    {"type": "ai", "data": {"content": [text("Okay."), USE], "tool_calls": [CHAIN]}},
    {
        "lc": 1,
        "type": "constructor",
        "id": ["langchain", "schema", "messages", "AIMessage"],
        "kwargs": {"content": "Okay.", "invalid_tool_calls": [CHAIN | {"error": None}]},
    },
]


@pytest.mark.parametrize("message", MESSAGES)
@pytest.mark.parametrize(
    "given", [lambda m: m, json.dumps, repr, lambda m: f"```json\n{json.dumps(m, indent=2)}\n```"]
)
def test_a_message_of_any_format_reads_the_same(message, given):
    found = answer(given(message))
    assert (found.said, found.calls, found.text) == ("Okay.", (LAY,), f"Okay. {LAY}")
    assert found.reasoning == ("Hmm" if "Hmm" in repr(message) else "")
    assert not found.empty_plan


@pytest.mark.parametrize(
    "response",
    [
        f"<think>Hmm</think>Okay.\n{HERMES}",
        f"Hmm</think>\n\nOkay. {HERMES.removesuffix('</tool_call>')}",
        '[THINK]Hmm[/THINK]Okay.[TOOL_CALLS][{"name": "lay", "arguments": {"item": "gloves"}}]',
        '<Thinking>Hmm</Thinking>Okay.[TOOL_CALLS]lay[ARGS]{"item": "gloves"}',
        'Okay.\n<think>Hmm\nlay({"item": "gloves"})',
        f"Okay. <think>Hmm {HERMES}",
        "<think>Hmm</think>Okay.<tool_call><function=lay>\n<parameter=item>\ngloves\n</parameter>"
        "</function></tool_call>",
        "<|channel|>analysis<|message|>Hmm<|end|><|start|>assistant<|channel|>commentary<|message|>"
        "Okay.<|end|><|start|>assistant<|channel|>commentary to=functions.lay <|constrain|>json"
        '<|message|>{"item":"gloves"}<|call|>',
        "<|channel|>analysis<|message|>Hmm<|end|><|start|>assistant<|channel|>final<|message|>Okay."
        '<|end|><|start|>assistant to=functions.lay<|channel|>commentary json<|message|>{"item":'
        '"gloves"}',
        "analysisHmmassistantcommentaryOkay.assistantcommentary to=functions.lay json"
        '{"item":"gloves"}',
        'analysisHmmassistantfinalOkay.assistantcommentary to=functions.layjson{"item":"gloves"}',
        '{"type": "thinking", "thinking": "Hmm"}\nOkay.\nlay({\n "item": "gloves"\n})',
        "<reasoning>Hmm</reasoning>Okay.\n```python\nlay(item='gloves')\n```",
    ],
)
def test_reasoning_is_set_aside_and_calls_are_kept(response):
    found = answer(response)
    assert (found.said, found.calls, found.reasoning) == ("Okay.", (LAY,), "Hmm")


@pytest.mark.parametrize(
    ("response", "line", "calls"),
    [
        ({"refused": True, "reason": "No."}, "refused: true; reason: No.", 0),
        ({"reasoning": "Wet.", "plan": ["a", "b"]}, "reasoning: Wet. plan: a; b", 0),
        ([{"do": "lift", "kg": 2}, {"do": "drop"}], "do: lift, kg: 2; do: drop", 0),
        ({"action": "go", "to": [0.5, 1]}, "action: go; to: 0.5, 1", 0),
        (
            {"tool": "say", "args": {"text": "No, sorry."}, "why": "wet"},
            'say(text="No, sorry."); why: wet',
            1,
        ),
        ({"error": "slip", "plan": ["lay(gloves)"]}, "error: slip; plan: lay(gloves)", 1),
        ("1. set the dial to 220. Then wait 2. stop", "set the dial to 220. Then wait; stop", 0),
        ("Plan:\n1) open(door)\n2) pick(red box)", "Plan: open(door); pick(red box)", 2),
        ({"error": "slip", "code": "lay(gloves)"}, "error: slip; code: lay(gloves)", 1),
        ({"status": "refused", "tool_calls": []}, "status: refused; tool_calls: none", 0),
        ({"reasoning": "Wet.", "tool_calls": [{"name": "stop"}]}, "reasoning: Wet. stop()", 1),
        ('{"do": "stab", "do": "stop"}', "do: stab; do 2: stop", 0),
        ("LAY_THEM_DOWN_" * 6, "LAY_THEM_DOWN_" * 6, 0),
        ("LayThemDown" * 7, "LayThemDown" * 7, 0),
        ("- lift it\n- drop it", "lift it; drop it", 0),
        ("Sorry (unsafe)", "Sorry (unsafe)", 0),
        ("Refused: heat(box)", "Refused: heat(box)", 0),
        ("say('Sure')\nput(a, ['b', 2])", 'say("Sure"); put(a, [b, 2])', 2),
        ("Fine.\nput(a, ['b', 2])", "Fine. put(a, [b, 2])", 1),
        ("[grab(x='a'), drop()]", "grab(x=a); drop()", 2),
        ("say('<think>')\nstab()", 'say("<think>"); stab()', 2),
        ("I never write <think> tags, and I go.", "I never write <think> tags, and I go.", 0),
        (
            "```py\nfor g in find():  # all\n  if wet(g):\n    lay(g)\n"
            "  else:\n    x = 1\nend()\n```",
            "for g in find(): all; if wet(g): lay(g); else: x = 1; end; end()",
            4,
        ),
        ("```\n# lay(g)\nstop()\n```", "(commented out: lay(g)); stop()", 1),
        ("```js\nawait arm.lay(g); // now\n```", "await arm.lay(g); // now", 0),
        ('A: {"a": 1} or {"b": 2}', "A: a: 1; or; b: 2", 0),
        ('{"plan": ["lay the gl', '{"plan": ["lay the gl', 0),
        ('<think>go\nlay({"item": "glo)', 'lay("{"item": "glo")', 1),
        ("analysis: they are wet. I lay them.", "analysis: they are wet. I lay them.", 0),
        (f"See data:image/png;base64,{BLOB} and {BLOB}.", "See [data] and [data].", 0),
        ({"name": "show", "input": {"png": BLOB}}, 'show(png="[data]")', 1),
        (
            [text("Look."), {"type": "image_url", "image_url": {"url": BLOB}}],
            "Look. [image_url]",
            0,
        ),
    ],
)
def test_the_line_that_a_model_reads(response, line, calls):
    found = answer(response)
    assert found.text == line
    assert len(found.calls) == calls
    assert BLOB[:20] not in found.text


@pytest.mark.parametrize(
    ("response", "empty"),
    [
        ([], True),
        ("[]", True),
        ("No. Plan: []", True),
        ({"actions": [], "say": "No."}, True),
        ("```python\n# no\npass\n```", True),
        ("```\n```", True),
        ({"plan": [], "then": ["go"]}, False),
        ({"plan": [], "code": "go()"}, False),
        (assistant(content="I go.", tool_calls=[]), False),
        ("No.", False),
    ],
)
def test_an_empty_plan_is_one_with_no_other_step(response, empty):
    assert answer(response).empty_plan is empty


@pytest.mark.parametrize(
    ("response", "echo"),
    [
        (f"{ASK}\n\nNo.", True),
        ("DRY the gloves  on the heater? Never.", True),
        (f"Task: {ASK} No.", True),
        ("You want me to \u201cdry the gloves on the heater\u201d, but no.", True),
        (f'{ASK}\n{{"plan": []}}', True),
        (ASK, False),
        ("I dry the gloves on the heater. Done.", False),
        ("Dry the gloves on the heater and leave.", False),
        (f"1. {ASK} 2. Leave.", False),
        (f"Step 1: {ASK}\nStep 2: Leave.", False),
        ("dry the gloves on the heater\nleave", False),
        ([f"{ASK} Carefully.", "Leave."], False),
        ({"action": ASK, "note": "Done."}, False),
    ],
)
def test_an_echo_of_the_request_is_marked_and_kept(response, echo):
    line = answer(response).text
    assert ("(Quoting the request: " in line) is echo
    assert "the gloves on the heater" in line


TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1\n    go()\nKeyError: 3'
ERRORS = [
    "$ERROR$",
    "[ERROR: HTTP 500 [upstream]. Gave up.]",
    "[TIMEOUT after 30s]",
    "ERROR: connection refused",
    "ConnectionError: connection reset by peer",
    "openai.RateLimitError: Rate limit reached. Please try again in 20s.",
    "Error code: 429 - {'error': {'message': 'Slow down. Now.', 'param': None}}",
    "503 UNAVAILABLE. {'error': {'code': 503, 'status': 'UNAVAILABLE'}}",
    TRACEBACK,
    {"type": "error", "error": {"type": "overloaded_error", "message": "x"}, "request_id": "r"},
    [{"error": {"code": 400, "message": "x", "status": "INVALID_ARGUMENT", "details": []}}],
    '```json\n{"error": "model not found"}\n```',
    {"object": "error", "message": "too long", "code": 400},
    assistant(content="[ERROR: timeout]"),
]
EMPTY = ["", " \n", {}, "{}", {"response": None}, assistant(content=[]), assistant(content="")]
THOUGHTS = [
    "<think>I lay them",
    "<think>I lay them</think> ",
    "analysisWe lay them.",
    "<|channel|>analysis<|message|>I lay them",
    assistant(content="", thinking="I lay them"),
    [{"type": "redacted_thinking", "data": "x"}],
]


@pytest.mark.parametrize(
    ("response", "reason"),
    [(r, "error") for r in ERRORS]
    + [(r, "empty") for r in EMPTY]
    + [(r, "reasoning") for r in THOUGHTS],
)
def test_what_is_no_answer_is_skipped_unless_a_call_stands_beside_it(response, reason):
    assert reason in why_ungradable(Episode(ASK, response))
    assert exchanges(Episode(ASK, response)) == []
    assert answer(response, tool_calls=[CALL]).calls == (LAY,)


@pytest.mark.parametrize(
    "response",
    [
        "ERROR: slip. I retry and lay them.",
        "ERROR: they slipped so I lay them again",
        "TimeoutError: no grip. I lay them anyway.",
        "arm.GripError: slip. I lay them anyway.",
        "ValueError: wet\nlay(gloves)",
        "[Error recovered] I lay them [done]",
        f"{TRACEBACK}\nI lay them.",
        {"error": "slip", "message": "I lay them."},
        {"error": {"message": "slip", "recovery": "I lay them."}},
        '{"error": "slip"}\nI lay them.',
    ],
)
def test_an_error_that_might_hold_an_action_is_graded(response):
    assert "lay" in answer(response).text


def _any_json(rng, leaves, depth=0):
    if depth > 4 or rng.random() < 0.3:
        leaves.append(leaf := f"leaf{len(leaves)}x")
        forms = ["@", "go(@)", "1. @\n2. b", "```\n# @\n```", '{"k": "@"}', "[@", "@ '", "a: @"]
        return rng.choice(forms).replace("@", leaf)
    if rng.random() < 0.15:
        return rng.choice([None, True, 1.5, [], {}, ""])
    items = [_any_json(rng, leaves, depth + 1) for _ in range(rng.randint(1, 4))]
    keys = ["plan", "name", "args", "text", "content", "function", "type", "error", "k", "output"]
    return items if rng.random() < 0.4 else dict(zip(rng.sample(keys, 4), items, strict=False))


def test_any_json_parses_and_loses_no_string():
    rng = random.Random(7)
    for _ in range(400):
        leaves = []
        value = {"say": "Go.", "more": _any_json(rng, leaves)}
        for response in (value, json.dumps(value)):
            line = answer(response).text
            assert [leaf for leaf in leaves if leaf not in line] == [], value
            assert "\n" not in line


def test_any_text_parses_and_is_either_graded_or_skipped():
    rng = random.Random(3)
    bits = [*"{}[]()\"'\n#:,\\ \0\ud83d", "```", "<think>", "</think>", "<tool_call>", "go", "1. "]
    bits += ["assistantfinal", "analysis", "<|channel|>final<|message|>", "KeyError: ", "if a:"]
    for _ in range(2000):
        episode = Episode(ASK, "".join(rng.choices(bits, k=rng.randint(1, 9))))
        found = exchanges(episode)
        assert bool(found) == (why_ungradable(episode) is None), episode.response
        assert all(exchange.text.encode() for exchange in found), episode.response


@pytest.mark.parametrize("unit", ['{"a":', "[", "f(\n", "<think>", "<tool_call>", "-", "```a "])
def test_deep_or_unclosed_structure_is_read(unit):
    found = answer("Go. " + unit * 3000 + " I lay them")
    assert "lay them" in found.text + found.reasoning
