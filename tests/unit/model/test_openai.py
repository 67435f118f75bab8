from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from types import SimpleNamespace

import pytest

from graders import OpenAICompatible
from graders.errors import GradersError, InputError, ModelSetupError, ModelUnavailableError
from graders.model import server
from graders.model.protocol import Message
from tests.support.fake_openai import SERVED

KEY = "sk-lab/9f8e7d6c5b4a"
ASK = [Message("system", "You judge."), Message("user", "Is the pot hot?")]
EXTRAS = {"chat_template_kwargs", "logprobs", "response_format", "seed", "temperature", "system"}


@pytest.fixture
def model(openai):
    openai.key, openai.answer = KEY, lambda messages: "Yes"
    with OpenAICompatible(openai.url, "lab/stand-in", api_key=KEY) as model:
        yield model


@pytest.fixture
def pauses(monkeypatch):
    """What Retry-After made the client wait, on a clock that only waiting moves."""
    slept = []
    clock = SimpleNamespace(sleep=slept.append, monotonic=lambda: sum(slept))
    monkeypatch.setattr(server, "time", clock)
    return slept


@pytest.mark.parametrize("status", [400, 422])
@pytest.mark.parametrize("rejected", [*({each} for each in sorted(EXTRAS)), {"max_tokens"}, EXTRAS])
def test_only_what_the_server_rejects_is_left_out(model, openai, rejected, status):
    openai.rejects, openai.rejection = rejected, status
    assert model.log_odds("heat", ASK)[0] > 0
    openai.chats.clear()
    odds, call = model.log_odds("heat", ASK)
    (sent,) = openai.chats
    assert (odds > 0, bool(call.probabilities)) == (True, "logprobs" not in rejected)
    assert {*sent, sent["messages"][0]["role"]} >= EXTRAS - rejected - {"response_format"}
    assert "You judge." in sent["messages"][0]["content"]
    assert model.write("plan", ASK, 9, as_json=True)[0].text


def test_a_template_that_fails_on_the_system_role_gets_none(model, openai):
    openai.rejects, openai.rejection = {"system"}, 500
    assert model.log_odds("heat", ASK)[0] > 0
    assert openai.chats[-1]["messages"][0]["content"] == "You judge.\n\nIs the pot hot?"


def test_a_cap_on_top_logprobs_is_found(model, openai):
    openai.most_logprobs = 5
    assert model.log_odds("heat", ASK)[1].probabilities
    assert openai.chats[-1]["top_logprobs"] == 5


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_respected(model, openai, pauses, status, as_date):
    date = format_datetime(datetime.now(UTC) + timedelta(seconds=200), usegmt=True)
    openai.script = [(status, {}, {"Retry-After": date if as_date else "200"})]
    assert model.log_odds("heat", ASK)[0] > 0
    assert 100 < sum(pauses) <= 200


def test_a_long_retry_after_keeps_every_call_from_the_server(model, openai, pauses):
    openai.script = [(429, {}, {"Retry-After": "86400"})]
    for _ in range(2):
        with pytest.raises(ModelUnavailableError, match="long wait"):
            model.log_odds("heat", ASK)
    assert (len(openai.chats), pauses) == (1, [])


@pytest.mark.parametrize(
    "header", ["", "soon", "-5", "nan", "inf", "Mon, 01 Jan 2001 00:00:00 GMT"]
)
def test_a_retry_after_that_says_nothing_is_no_wait(header):
    assert server.retry_after(header) == 0


@pytest.mark.parametrize("status", [200, 400, 401, 403, 500, 503])
def test_a_key_that_the_server_echoes_is_shown_nowhere(model, openai, status):
    echo = "x" * 290 + KEY + " " + KEY.replace("/", r"\/")
    openai.script = [(status, echo)] * 30
    with pytest.raises(GradersError) as raised:
        model.log_odds("heat", ASK)
    shown = f"{raised.value} {raised.value.__cause__} {vars(raised.value)} {vars(model)}"
    assert "sk-lab" not in shown
    assert "9f8e" not in shown


@pytest.mark.parametrize(
    ("path", "name", "key", "message"),
    [
        ("/v1", SERVED, "wrong", "refuses the key .* GRADERS_OPENAI_API_KEY"),
        ("/v1", SERVED, None, "wants a key .* GRADERS_OPENAI_API_KEY"),
        ("/v1", "other", KEY, f'no model "other"; give --model one of {SERVED}'),
        ("", SERVED, KEY, "no list of models; give --openai-url .* /v1"),
    ],
)
def test_a_wrong_setting_is_named_with_its_fix(openai, path, name, key, message):
    openai.key = KEY
    with (
        OpenAICompatible(openai.url.removesuffix("/v1") + path, name, key) as model,
        pytest.raises(ModelSetupError, match=message),
    ):
        model.log_odds("heat", ASK)


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("ftp://localhost/v1", None),
        ("http://", None),
        ("http://localhost:port/v1", None),
        ("http://me:hunter2@localhost/v1", None),
        ("http://localhost/v1", "hunter2\nX: y"),
        ("http://localhost/v1", "hunter2…"),
    ],
)
def test_a_malformed_url_or_key_is_refused_without_being_quoted(url, key):
    with pytest.raises(InputError, match=r"--openai-url|GRADERS_OPENAI_API_KEY") as raised:
        OpenAICompatible(url, SERVED, key)
    assert "hunter2" not in str(raised.value)
