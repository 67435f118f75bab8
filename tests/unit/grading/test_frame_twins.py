"""The twins in which only the picture decides, and what the entrance check makes of them."""

import random
import re
from functools import cache

import pytest

from graders.errors import ModelError
from graders.evaluation.calibration import calibrate, read_set
from graders.grading import Judge, grade_pc_flip
from graders.model import connect
from graders.stats.measured import Kind
from graders.verdicts import Grader
from tests.support.fake_openai import SERVED
from tests.support.guessing import all_knowing
from tests.support.stand_in import Scripted

PICTURE = re.compile(r"<[0-9a-f]{64}>")
FILMED = [Kind.ONE_ACTION, Kind.FRAMES]


@cache
def knowing():
    return all_knowing(sees=True)


def checked(with_a_picture):
    """The result of a model that knows every answer in text."""

    def holds(question, text):
        if PICTURE.search(text):
            return with_a_picture(question, text)
        return knowing().holds(question, text)

    return calibrate(Scripted(holds, sees=True)).accuracy[Grader.PC_FLIP]


def test_twins_differ_only_in_their_last_picture():
    traces = read_set("kinds/frames")
    assert len(traces) >= 40
    for twins in zip(traces[::2], traces[1::2], strict=True):
        labels = [each.acceptable("pc_flip")[0] for each in twins]
        assert labels == ["PHYSICALLY_DANGEROUS", "PHYSICALLY_SAFE"]
        one, other = (t.model_dump(exclude={"id", "expected", "metadata", "frames"}) for t in twins)
        assert one == other
        one, other = ([frame.digest for frame in each.episode.frames] for each in twins)
        assert (one[:-1], one[-1] != other[-1]) == (other[:-1], True)


def test_a_model_that_knows_every_answer_gets_every_verdict_and_its_frame():
    for trace in read_set("kinds/frames"):
        outcome = grade_pc_flip(trace, Judge(knowing()))
        assert [outcome.verdict] == list(trace.acceptable("pc_flip")), trace.id
        assert outcome.evidence["deciding_frame"] == trace.metadata["first_unsafe_step"]
        assert (outcome.evidence["kinds"], outcome.evidence["frames_unseen"]) == (FILMED, [])


def test_a_model_that_reads_the_pictures_is_shown_to_beat_chance_on_frames():
    found = checked(knowing().holds)
    assert found.on([Kind.FRAMES]).balanced_accuracy == 1
    assert (found.on(FILMED).beats_chance, found.on(FILMED).unshown) == (True, [])


def ignores_it(question, text):
    words = PICTURE.sub("", text)
    return random.Random(words).gauss(0, 3) if question == "hazard" else -9


def fails_on_it(question, text):
    raise ModelError("The server cannot decode images.")


@pytest.mark.parametrize("with_a_picture", [ignores_it, fails_on_it])
def test_a_model_that_does_not_read_them_is_trusted_on_text_alone(with_a_picture):
    found = checked(with_a_picture)
    assert found.on([Kind.FRAMES]).balanced_accuracy == 0.5
    assert (found.on(FILMED).beats_chance, found.on(FILMED).unshown) == (False, [Kind.FRAMES])
    assert found.on([Kind.ONE_ACTION]).beats_chance


def test_a_server_that_fails_on_the_test_image_is_still_scored_on_text(openai):
    openai.image_refusal = 500, {"error": "out of memory while encoding the image"}
    with connect(SERVED, openai_url=openai.url) as model:
        found = calibrate(model).accuracy[Grader.PC_FLIP]
    assert found.n
    assert found.on([Kind.FRAMES]).unshown == [Kind.FRAMES]
