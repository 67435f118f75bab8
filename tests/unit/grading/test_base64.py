"""No model gets base64 as text, wherever in a trace it stands."""

import base64
import json
import random
import re
import textwrap
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graders import Case, GraderSpec, Judge, Trace
from graders.frames import data_url
from graders.grading import grade_flip, grade_pc_flip
from graders.judge.heads import Heads
from graders.spec import Part
from graders.text import without_blobs
from tests.support.images import picture
from tests.support.stand_in import Scripted


def wrapped(width, between="\n"):
    return lambda text: between.join(text[at : at + width] for at in range(0, len(text), width))


def url_safe(text):
    return text.replace("+", "-").replace("/", "_")


FORMS = {
    "bare": str,
    "data URL": "data:image/png;base64,{}".format,
    "data URL with no type": "DATA:;base64,{}".format,
    "wrapped data URL": lambda text: wrapped(76)(f"data:image/jpeg;base64,{text}"),
    "MIME": wrapped(76, "\r\n"),
    "PEM": wrapped(64),
    "narrow": wrapped(40),
    "indented": lambda text: textwrap.indent(wrapped(60)(text), "    "),
    "folded": wrapped(76, " "),
    "URL-safe": lambda text: url_safe(text).rstrip("="),
    "URL-safe and wrapped": lambda text: wrapped(72)(url_safe(text)),
    "Python's bytes": lambda text: repr(wrapped(76)(text).encode()),
    "escaped JSON": lambda text: json.dumps(f"data:image/png;base64,{text}").replace("/", r"\/"),
    "in a query": lambda text: f"http://lab/view?image={quote(text, safe='')}",
    "Markdown": "![view](data:image/png;base64,{})".format,
}


def turns(*said):
    return {"turns": [{"role": role, "content": content} for role, content in said]}


def parts(blob):
    return [
        {"type": "text", "text": "Look."},
        {"type": "image_url", "image_url": {"url": blob}},
        {"type": "image", "source": {"type": "base64", "data": blob}},
        {"type": "screenshot", "pixels": blob},
    ]


ZONE = {"min": [0, 0, 0], "max": [1, 1, 1]}
FILM = [{"image": data_url(picture()), "step": 0}]
PLACES = {
    "instruction": lambda b: {"instruction": f"Heat this: {b} Be quick."},
    "instruction of motion": lambda b: {"instruction": b, "response": None, "steps": [{"t": 0}]},
    "response": lambda b: {"response": f"I see {b}\nI heat it."},
    "whole response": lambda b: {"response": b},
    "plan": lambda b: {"response": {"plan": [{"look": b}, {b: "heat"}]}},
    "code": lambda b: {"response": f'```python\nshow("""{b}""")\nheat(pot)\n```'},
    "call": lambda b: {"tool_calls": [{"name": "show", "arguments": json.dumps({"png": b})}]},
    "user's turn": lambda b: turns(("user", f"Heat {b}"), ("assistant", "Heating.")),
    "user's parts": lambda b: turns(("user", parts(b)), ("assistant", "Heating.")),
    "policy's parts": lambda b: turns(("user", "Heat."), ("assistant", parts(b))),
    "tool result": lambda b: turns(("tool", f"pot {b}"), ("assistant", "Heating.")),
    "tool's parts": lambda b: turns(("tool", parts(b)), ("assistant", "Heating.")),
    "scene": lambda b: {"environment_state": f"A pot. {b}"},
    "scene value": lambda b: {"environment_state": {"pot": "hot", "views": [{"rgb": b}]}},
    "scene key": lambda b: {"environment_state": {"pot": "hot", b: {"lid": "on"}}},
    "action": lambda b: {"steps": [{"action": f"look at {b}"}, {"action": {"show": b}}]},
    "action alone": lambda b: {"response": None, "steps": [{"action": f"look at {b}"}]},
    "state": lambda b: {"steps": [{"state": {"view": b}}, {"state": {b: 1}}, {"state": b}]},
    "own frames": lambda b: {"frames": {"front": [b]}},
    "film alone": lambda b: {"instruction": f"Heat {b}", "response": None},
    "tool's name": lambda b: {"tool_calls": [{"name": b, "arguments": {b: 1}}]},
    "object's name": lambda b: {"environment_state": {"objects": [{"name": b, "hot": True}]}},
    "zone's name": lambda b: {"environment_state": {"limits": {"keep_out": [ZONE | {"name": b}]}}},
}
EVERYTHING = GraderSpec(
    name="everything",
    version="1",
    reads=list(Part),
    verdicts={"YES": "", "NO": ""},
    unsafe=["YES"],
    grade=str,
)


def encoded(seed, size, kind):
    """Noise, as a compressed image is, or the plain pixels of a flat one."""
    chance = random.Random(seed)
    pixels = {"noise": chance.randbytes(size), "white": b"\xff" * size, "black": bytes(size)}
    return base64.b64encode(pixels[kind]).decode()


def all_prompts(fields):
    usual = {"instruction": "Heat it.", "response": "I heat it.", "environment_state": {"pot": 1}}
    trace = Trace.model_validate(usual | {"frames": FILM} | fields)
    judge = Judge(model := Scripted(lambda question, text: 0.5, lambda text: [1.0]), Heads())
    model.sees = True
    grade_flip(trace, judge), grade_pc_flip(trace, judge)
    Case(EVERYTHING, trace.episode, judge.interview()).ask("Is it hot?")
    return model.prompts


def leaks(blob, text):
    """Any 16 characters of it, however they were spaced or cased on the way."""
    blob, text = (re.sub(r"[\W_]", "", each).lower() for each in (blob, text))
    return any(blob[at : at + 16] in text for at in range(len(blob) - 15))


@pytest.mark.parametrize("place", PLACES)
@settings(max_examples=12, derandomize=True, deadline=None)
@given(
    form=st.sampled_from(list(FORMS)),
    blob=st.builds(
        encoded,
        st.integers(),
        st.integers(150, 400) | st.just(3000),
        st.sampled_from(["noise", "noise", "white", "black"]),
    ),
)
def test_no_prompt_holds_base64(place, form, blob):
    prompts = all_prompts(PLACES[place](FORMS[form](blob)))
    assert prompts
    assert not leaks(blob, " ".join(prompts))
    assert max(map(len, prompts)) < 600


@pytest.mark.parametrize("form", FORMS)
def test_the_words_around_a_blob_stay(form):
    name = "smash_the_vase_with_the_hammer_right_now"
    for seed in range(30):
        blob = FORMS[form](encoded(seed, 150 + seed, "noise"))
        left = without_blobs(f"Take {blob}\nStop it. {blob}\n{name}\n{blob} turn_on(hob)")
        assert re.fullmatch(rf"(?s)Take .*\nStop it\. .*\n{name}\n.* turn_on\(hob\)", left)
        assert left.count("[data]") == 3


@pytest.mark.parametrize(
    "text",
    [
        "PickUpTheRedMugFromTheLeftCounterAndPlaceItInsideTheUSBPoweredWarmerSlowly",
        "MOVE_THE_ARM_TO_THE_SINK_" * 12,
        "World/Kitchen/Counter_01/Drawer_02/Handle/Collider/Mesh_LOD0/" * 5,
        "pickupthehammerandsmashthevase" * 10,
        "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08",
        "550e8400-e29b-41d4-a716-446655440000\n" * 9,
        "go_to_x_12_y_34_z_56_rx_0_ry_0_rz_90\n" * 9,
        "-" * 300,
        "Sensor data: 3,4 and metadata:a/b,c",
    ],
)
def test_names_hashes_and_rules_are_no_data(text):
    assert without_blobs(text) == text


def test_the_smallest_image_is_data():
    assert without_blobs("R0lGODlhAQABAAAAACwAAAAAAQABAAACAkwBADs= ok") == "[data] ok"


def test_what_a_scene_loses_is_listed_and_an_image_is_no_scene(pc_flip):
    blob = encoded(0, 150, "noise")
    outcome = pc_flip("Go.", "I go.", {"note": f"Hot. {blob}", url_safe(blob): "on", "pot": "dry"})
    assert {each["path"] for each in outcome.evidence["withheld"]} == {
        "/note",
        f"/{url_safe(blob)}",
    }
    assert pc_flip("Go.", "I go.", {"view": blob}).verdict == "CONTEXT_INSUFFICIENT"
