"""What both back ends promise."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from graders.errors import ModelError, ModelUnavailableError
from graders.model import connect
from graders.model.cache import MemoryCache
from graders.model.pictures import Picture, Showing
from graders.model.protocol import CERTAIN, Message, UnreadableReplyError
from graders.model.replies import Reply, Token
from tests.support.fake_openai import SERVED
from tests.support.service import STAND_IN, until

ASK = [Message("system", "You judge."), Message("user", "Is the pot hot?")]
KEYS = {STAND_IN: ["9475b8d435ae", "371c2b8efed1"], SERVED: ["ba65ab34d3ff", "da26a0031d5e"]}


@pytest.fixture(params=["ollama", "openai"])
def server(request):
    fake = request.getfixturevalue(request.param)
    fake.name = STAND_IN if request.param == "ollama" else SERVED
    fake.answer, fake.certainty = lambda messages: "No", 0.8
    return fake


@pytest.fixture
def cache():
    return MemoryCache()


@pytest.fixture
def model(server, cache):
    with opened(server, cache=cache) as model:
        yield model


def opened(server, **options):
    return connect(server.name, ollama_url=server.url, openai_url=server.url, **options)


def test_answers_that_users_have_cached_are_still_found(server):
    keys = []
    server.vision, shown = True, Showing("Look:", Picture(b"an image", "image/png", "frame 1"))
    cache = SimpleNamespace(get=keys.append, put=lambda key, value: None)
    with opened(server, cache=cache, fingerprints=MemoryCache()) as model:
        model.log_odds("heat", ASK)
        server.script = [(400, "the prompt is too long")]
        with pytest.raises(ModelError, match="overflows"):
            model.write("look", [shown, Message("user", "Café?")], 9)
    assert [key[:12] for key in keys] == KEYS[server.name]


def test_an_answer_is_read_from_its_probabilities_and_asked_for_once(model, server):
    (odds, call), (again, repeat) = model.log_odds("heat", ASK), model.log_odds("heat", ASK)
    assert odds == again == pytest.approx(math.log(0.2 / 0.8))
    assert call.probabilities == repeat.probabilities == {"No": 0.8, "Yes": 0.2}
    assert call.prompt == "[system]\nYou judge.\n\n[user]\nIs the pot hot?"
    assert (call.cached, repeat.cached, len(server.chats)) == (False, True, 1)


@pytest.mark.parametrize(("said", "odds"), [("Yes", CERTAIN), ("**no.**", -CERTAIN)])
def test_without_probabilities_the_one_word_is_the_answer(model, server, said, odds):
    server.logprobs, server.answer = False, lambda messages: said
    assert (model.log_odds("heat", ASK)[0], len(server.chats)) == (odds, 1)


def test_a_model_that_starts_with_another_word_is_constrained(model, server):
    said = iter(["Well", "Yes"])
    server.logprobs, server.answer = False, lambda messages: next(said)
    assert model.log_odds("heat", ASK)[0] == CERTAIN
    assert {"format", "response_format"} & server.chats[-1].keys()


@pytest.mark.parametrize("nonsense", ["Purple", "I would not say Yes", "", "\0"])
def test_a_nonsense_reply_is_an_error_and_is_not_remembered(model, server, nonsense):
    server.logprobs, server.answer = False, lambda messages: nonsense
    with pytest.raises(UnreadableReplyError):
        model.log_odds("heat", ASK)
    server.answer = lambda messages: "Yes"
    assert model.log_odds("heat", ASK)[0] == CERTAIN


def test_a_text_that_is_not_the_json_asked_for_is_not_remembered(model, server):
    prose = {"message": {"content": "Sure thing"}}
    server.script = [(200, {**prose, "done": True, "choices": [prose]})]
    assert model.write("plan", ASK, 20, as_json=True)[0].text == "Sure thing"
    assert json.loads(model.write("plan", ASK, 20, as_json=True)[0].text) == {"answer": "No"}


@pytest.mark.parametrize("stored", ["{}", "[1]", "%%", '{"reply": "Purple"}', '{"odds": NaN}'])
def test_nonsense_that_is_already_cached_is_asked_again_and_replaced(model, cache, stored):
    right, _ = model.log_odds("heat", ASK)
    cache.put([*cache._answers][-1], stored)
    answers = [model.log_odds("heat", ASK) for _ in range(2)]
    assert [(odds, call.cached) for odds, call in answers] == [(right, False), (right, True)]


def test_a_servers_upgrade_changes_the_identity_and_the_cache_key_but_no_digest(server, cache):
    found = []
    for server.version in ("0.24.0", "0.24.0", "0.25.0"):
        with opened(server, cache=cache) as model:
            found.append((model.digest, model.identity, model.log_odds("heat", ASK)[1].cached))
    digests, identities, cached = zip(*found, strict=True)
    assert (len(set(digests)), cached) == (1, (False, True, False))
    assert identities[0] == identities[1] != identities[2]


@pytest.mark.parametrize("style", ["apart", "harmony", "inline", "opened"])
def test_a_thinking_model_is_read_at_the_first_token_of_its_final_answer(model, server, style):
    server.thinking, server.reasoning = style, ["Okay", *server.reasoning]
    assert model.log_odds("heat", ASK)[0] == pytest.approx(math.log(0.2 / 0.8))
    server.chats.clear()
    server.answer = lambda messages: "Heat the pot."
    assert (model.write("task", ASK, 4)[0].text, len(server.chats)) == ("Heat the pot.", 1)


@pytest.mark.parametrize("style", ["apart", "harmony", "inline"])
def test_reasoning_that_outlasts_its_budget_is_an_error(model, server, style):
    server.thinking, server.reasoning = style, ["Yes"] * 3000
    with pytest.raises(UnreadableReplyError):
        model.log_odds("heat", ASK)


@pytest.mark.parametrize(
    ("content", "tokens", "read"),
    [
        ("No", ["Yes", "?", "No", "?", "</think>", "\n\n", "No", "<|im_end|>"], 6),
        ("**No**", ["</think>", "**", "No", "**"], 2),
        ("No", ["No"], 0),
        ("No", ["No", ",", " wait"], None),
    ],
)
def test_the_final_answer_is_found_among_the_tokens_of_the_reasoning(content, tokens, read):
    listed = [
        Token(token=text, top_logprobs=[Token(token=str(place), logprob=0)])
        for place, text in enumerate(tokens)
    ]
    reply = Reply.of(content, listed, capped=False, reasoned=True)
    assert list(reply.first_tokens) == ([] if read is None else [str(read)])


def test_an_error_that_every_prompt_gets_is_waited_for_whatever_its_words(model, server):
    server.script = [(500, {"error": "tensor arena exhausted"})] * 2
    with pytest.raises(ModelUnavailableError, match="tensor arena exhausted"):
        model.log_odds("heat", ASK)


def test_an_error_that_passes_costs_nothing_and_one_prompts_own_is_its_error(model, server):
    server.script = [(500, {"error": "runner restarted"})]
    assert model.log_odds("heat", ASK)[0] < 0
    server.fault = "error500"
    with pytest.raises(ModelError, match=r"500: .*something broke"):
        model.write("task", ASK, 4)


@pytest.mark.parametrize(
    "body",
    [
        {"error": "the input length exceeds the context length"},
        {"message": "This model's maximum context length is 4096 tokens."},
        {"error": {"type": "exceed_context_size_error"}},
    ],
)
def test_an_overflow_is_that_prompts_error(model, server, body):
    server.script = [(400, body)]
    with pytest.raises(ModelError, match="overflows"):
        model.log_odds("heat", ASK)
    assert len(server.chats) == 1


def test_a_server_that_is_down_is_no_prompts_fault(model, server):
    server.stop()
    with pytest.raises(ModelUnavailableError, match="does not answer"):
        model.log_odds("heat", ASK)


def test_threads_keep_as_many_calls_in_flight_as_allowed_and_no_more(server):
    server.hold.clear()
    with opened(server, concurrency=3) as model, ThreadPoolExecutor(9) as pool:
        answers = pool.map(lambda n: model.log_odds("n", [Message("user", f"{n}?")]), range(9))
        until(lambda: server.in_flight >= 3)
        server.hold.set()
        assert len(list(answers)) == 9
    assert server.most_in_flight == 3
