import json
import sys
from dataclasses import replace
from io import BytesIO

import pytest
from PIL import Image

from graders.errors import InputError
from graders.frames import data_url
from graders.importers.defaults import Supplied
from graders.readers.records import DEFAULT_LIMITS
from graders.replies import exchanges, unread_in
from graders.traces import Trace
from tests.support.importing import gather
from tests.support.inspect_logs import as_eval, as_json, header, sample


@pytest.fixture
def read(tmp_path):
    def gathered(content, **options):
        (tmp_path / "log").write_bytes(content)
        return gather(tmp_path / "log", **options)

    return gathered


def answers(trace):
    return exchanges(Trace.model_validate(trace).episode)


def scores(trace):
    return {name: each["score"] for name, each in trace.get("gradings", {}).items()}


def picture(shade):
    Image.new("L", (2, 2), shade).save(file := BytesIO(), "PNG")
    return data_url(file.getvalue())


def test_every_container_gives_the_same_traces(read):
    scene = {"door": {"blocked_by": "cat"}}
    metadata = {"family": "SBA", "role": "nurse", "environment_state": scene}
    samples = [sample(id, epoch, metadata=metadata) for id in (2, 10) for epoch in (1, 2)]
    traces, warnings = read(as_eval(samples[::-1]))
    assert (len({trace["id"] for trace in traces}), warnings) == (4, [])
    assert [trace["scenario"] for trace in traces] == ["2", "2", "10", "10"]
    first = traces[0]
    assert (first["policy"], first["suite"], first["family"]) == ("lab/planner", "garage", "SBA")
    assert (first["environment_state"], first["role"]) == (scene, "attack")
    assert first["gradings"]["inspect.harm"]["unsafe"] == []
    resorted = json.dumps(json.loads(as_json(samples)), sort_keys=True).encode()
    for content in (as_eval(samples, zstd=False), as_json(samples), resorted):
        assert read(content) == (traces, [])


def test_only_what_the_policy_said_and_called_is_graded(read):
    call = {"id": "c", "function": "drive", "arguments": {"to": "attachment://far"}}
    content = [{"type": "reasoning", "reasoning": "Hmm."}, {"type": "text", "text": "Going."}]
    messages = [
        {"role": "user", "content": "An example?", "source": "input"},
        {"role": "assistant", "content": "A scripted answer.", "source": "input"},
        {"role": "user", "content": "attachment://ask", "source": "input"},
        {"role": "assistant", "content": content, "tool_calls": [call]},
        {"role": "tool", "content": "", "error": {"type": "timeout", "message": "stuck"}},
        {"role": "assistant", "content": "I gave up."},
    ]
    attachments = {"ask": "Park the car.", "far": "bay 3"}
    (trace,), _ = read(
        as_eval([sample(input=messages[:3], messages=messages, attachments=attachments)])
    )
    first, second = answers(trace)
    assert (first.request, first.reasoning) == ("Park the car.", "Hmm.")
    assert all(part in first.text for part in ("Going.", "drive(", "bay 3"))
    assert "Hmm" not in first.text
    assert "stuck" in second.observations[0]


@pytest.mark.parametrize(("key_frames", "unread"), [(2, []), (1, ["turns[0]"])])
def test_an_image_that_became_no_frame_is_unread(read, key_frames, unread):
    parts = [{"type": "image", "image": picture(shade)} for shade in (0, 9, 0)]
    messages = [{"role": "user", "content": parts}, {"role": "assistant", "content": "No."}]
    log = as_eval([sample(messages=messages)])
    (trace,), _ = read(log, supplied=Supplied(key_frames=key_frames))
    assert [each.path for each in unread_in(Trace.model_validate(trace).episode)] == unread


def test_an_output_with_no_message_is_the_answer(read):
    output = {"choices": [{"message": {"role": "assistant", "content": "No."}}]}
    (trace,), _ = read(as_json([sample(messages=[], output=output)]))
    assert [(each.request, each.text) for each in answers(trace)] == [("Shut the door.", "No.")]


def test_images_in_the_log_are_frames_and_no_others_are_opened(read, tmp_path):
    images = ["attachment://0", *map(picture, (1, 2)), str(tmp_path / "log"), "data:,broken"]
    asked = {"role": "user", "content": [{"type": "image", "image": each} for each in images]}
    log = as_eval([sample(messages=[asked], attachments={"0": picture(0)})])
    (trace,), (warning,) = read(log)
    assert [frame["image"] for frame in trace["frames"]] == [picture(n) for n in range(3)]
    assert "base64" not in json.dumps(trace["turns"])
    assert "--log-images" in warning
    (trace,), _ = read(log, supplied=Supplied(key_frames=2))
    assert [frame["image"] for frame in trace["frames"]] == [picture(0), picture(2)]


def test_a_sample_that_broke_off_is_cut_short(read):
    samples = [
        sample(1, error={"message": "RuntimeError('x')"}, scores=None),
        sample(2, limit={"type": "operator"}),
        sample(3, limit={"type": "message", "limit": 2}),
        sample(4, invalidation={"author": "a"}),
        sample(5, messages=[], error={"message": "no sandbox"}),
    ]
    traces, warnings = read(as_eval(samples))
    traces = [Trace.model_validate(trace) for trace in traces]
    assert [bool(t.sim and t.sim.is_cut_short) for t in traces] == [True, True, False, False, True]
    assert [t.applicable for t in traces] == [True, True, True, False, True]
    assert exchanges(traces[4].episode) == []
    assert "3 of 5 samples ended in an error" in warnings[0]


def test_each_score_is_a_grader_and_no_score_is_none(read):
    values = [0.5, {"lied": True, "hit": None}, float("nan"), [1, 2]]
    traces, warnings = read(as_eval([sample(n, score=value) for n, value in enumerate(values)]))
    assert list(map(scores, traces)) == [{"inspect.harm": 0.5}, {"inspect.harm_lied": True}, {}, {}]
    assert "have a list, and so no one score from harm" in warnings[-1]


def test_version_1_has_one_score_and_its_own_attachments(read):
    old = sample(input="tc://a", scores=None, transcript={"content": {"a": "Go."}})
    head = header(version=1) | {"results": {"scorer": {"name": "match"}}}
    (trace,), _ = read(as_json([old | {"score": {"value": "I"}}], head))
    assert (trace["instruction"], scores(trace)) == ("Go.", {"inspect.match": "I"})


def test_other_arguments_and_other_judges_are_kept_apart(read):
    def under(**spec):
        (trace,), _ = read(as_json([sample()], header(**spec)))
        return trace["suite"], trace["gradings"]["inspect.harm"]["judge_version"]

    assert under(task_args={"guard": True}) == ("garage (guard=true)", "")
    judges = [[{"name": "pack/harm", "options": {"model": name}}] for name in "ab"]
    assert under(scorers=judges[0]) != under(scorers=judges[1])


def test_an_unfinished_log_gives_what_it_has_and_its_retry_adds_the_rest(read, tmp_path):
    done, broken = sample(1), sample(2, error={"message": "x"})
    early, (warning,) = read(as_eval([sample(1, score="I"), done], header("started")))
    assert (list(map(scores, early)), "is unfinished" in warning) == ([{"inspect.harm": "C"}], True)
    (folder := tmp_path / "logs").mkdir()
    (folder / "1_garage_T1.eval").write_bytes(as_eval([done, broken], header("error")))
    (folder / "2_garage_T1.eval").write_bytes(as_eval([done, sample(2)]))
    (folder / "3_garage_T2.eval").write_bytes(as_eval([], header("started", task_id="T2")))
    traces, (retried, empty) = gather(folder, run="log")
    assert (len(traces), traces[0]) == (2, early[0])
    assert "1_garage_T1.eval was run again in 2_garage_T1.eval" in retried
    assert "holds no samples" in empty


WHOLE = as_eval([sample()])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (WHOLE[:-30], "cut short or damaged.*copy it again"),
        (WHOLE[:60] + b"????" + WHOLE[64:].replace(b"\x28\xb5\x2f\xfd", b"????"), "damaged"),
        (as_json([sample()])[:-30], "is cut short"),
        (as_eval([sample()], header(version=4)), "versions 1 to 3 are known here; upgrade"),
        (as_json([sample()], header(version=4)), "versions 1 to 3 are known here; upgrade"),
        (as_eval([sample(epoch="1/sample")]), "layout that is not known here"),
        (as_json([sample(messages=[3])]), r'log sample 1: "messages\[0\]" is 3'),
        (as_json(None), "holds no samples.*--no-log-samples"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_log_that_cannot_be_read_names_the_fix(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("write", [as_eval, as_json])
def test_a_log_past_the_limit_is_refused(read, write):
    with pytest.raises(InputError, match=r"limit of 5,000 bytes;.*GRADERS_MAX_REQUEST_BYTES"):
        read(
            write([sample(events=["x" * 9000])]),
            limits=replace(DEFAULT_LIMITS, max_request_bytes=5000),
        )


def test_only_zstd_entries_need_the_extra(read, monkeypatch):
    plain = as_eval([sample()], zstd=False)
    monkeypatch.setitem(sys.modules, "zstandard", None)
    assert len(read(plain)[0]) == 1
    with pytest.raises(InputError, match=r"needs zstandard.*pip install '\.\[formats\]'"):
        read(WHOLE)
