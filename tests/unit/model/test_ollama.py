import numpy as np
import pytest

from graders import Ollama
from graders.errors import ModelError, ModelSetupError, ModelUnavailableError
from graders.model.cache import MemoryCache
from graders.model.names import TEST_MODEL, chat_format, ollama_tag, state_tag
from graders.model.protocol import Message
from graders.model.provision import ensure_model
from graders.model.server import ollama_address
from graders.outcomes import decode_state
from tests.support.service import STAND_IN

ASK = [Message("system", "You judge."), Message("user", "Is the pot hot?")]


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://127.0.0.1:11434"),
        (":1234", "http://127.0.0.1:1234"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        ("gpu", "http://gpu:11434"),
        (' "gpu:99" ', "http://gpu:99"),
        ("'gpu:99/'", "http://gpu:99"),
        ("gpu:66000", "http://gpu:11434"),
        ("gpu/ollama", "http://gpu:11434/ollama"),
        ("http://gpu", "http://gpu:80"),
        ("https://gpu/a/b/", "https://gpu:443/a/b"),
        ("::1", "http://[::1]:11434"),
        ("[::]", "http://[::1]:11434"),
        ("[::1]:99", "http://[::1]:99"),
    ],
)
def test_ollama_host_is_read_as_ollama_reads_it(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert ollama_address() == url


@pytest.mark.parametrize(
    ("named", "listed"),
    [
        ("library/gemma3", "gemma3:latest"),
        ("registry.ollama.ai/library/Gemma3:12b", "gemma3:12b"),
        ("https://registry.ollama.ai/lab/judge", "lab/judge:latest"),
        ("models.lab:5000/library/judge", "models.lab:5000/library/judge:latest"),
        ("hf.co/Lab/Judge-GGUF:Q8_0", "hf.co/Lab/Judge-GGUF:Q8_0"),
    ],
)
def test_a_tag_is_found_however_fully_it_is_written(ollama, named, listed):
    ollama.models = {listed}
    assert ensure_model(ollama.url, named) == ollama.digest


@pytest.mark.parametrize(
    ("version", "lacks"), [("0.8.0", "think, truncate, logprobs"), ("0.12.5", "truncate, logprobs")]
)
def test_an_ollama_that_would_cut_prompts_is_refused(ollama, version, lacks):
    ollama.version = version
    with (
        Ollama(ollama.url, STAND_IN) as model,
        pytest.raises(ModelSetupError, match=f"{version} .* ignores {lacks}, .* upgrade"),
    ):
        model.log_odds("heat", ASK)


@pytest.mark.parametrize(
    ("version", "warned"), [("0.12.10", True), ("0.12.11", False), ("0.0.0", False)]
)
def test_an_ollama_without_probabilities_is_warned_of(ollama, caplog, version, warned):
    ollama.version = version
    with Ollama(ollama.url, STAND_IN) as model:
        assert model.digest == ollama.digest
    assert ("ignores logprobs" in caplog.text) == warned


@pytest.mark.parametrize(("architecture", "think"), [("gptoss", "low"), ("qwen3", True)])
def test_a_model_that_must_think_gets_the_least_effort_and_room(ollama, architecture, think):
    ollama.thinking, ollama.model_info = "apart", {"general.architecture": architecture}
    with Ollama(ollama.url, STAND_IN) as model:
        model.log_odds("heat", ASK)
    assert (ollama.chats[-1]["think"], ollama.chats[-1]["options"]["num_ctx"]) == (think, 6144)


@pytest.mark.parametrize(("kind", "window"), [("gemma3", 1024), ("gptoss", None)])
def test_a_window_that_loses_the_prefix_is_found(ollama, kind, window):
    ollama.model_info = {"general.architecture": kind, f"{kind}.attention.sliding_window": 1024}
    with Ollama(ollama.url, STAND_IN) as model:
        assert model.sliding_window() == window


@pytest.fixture
def with_states(ollama):
    ollama.models = {ollama_tag(TEST_MODEL), state_tag(TEST_MODEL)}
    with Ollama(ollama.url, TEST_MODEL, cache=MemoryCache()) as model:
        yield model


def test_a_hidden_state_is_the_same_fresh_cached_and_stored(with_states, ollama):
    (fresh, call), (cached, repeat) = (with_states.hidden_state("heat", "Hot?") for _ in range(2))
    (sent,) = ollama.embeds
    assert sent["input"] == call.prompt == "Hot?"
    assert (sent["truncate"], call.reply, repeat.cached, fresh.dtype) == (
        False,
        "",
        True,
        "float32",
    )
    assert fresh.tolist() == cached.tolist() == decode_state(repeat.state).tolist()
    assert np.allclose(fresh, ollama.state(call.prompt), atol=1e-3)


@pytest.mark.parametrize(
    ("fault", "error"), [("overflow", ModelError), ("no_memory", ModelUnavailableError)]
)
def test_a_hidden_state_fails_as_an_answer_does(with_states, ollama, fault, error):
    ollama.fault = fault
    with pytest.raises(error):
        with_states.hidden_state("heat", "Hot?")


def test_having_states_is_part_of_the_identity(with_states, ollama):
    assert with_states.has_states
    ollama.models = {ollama_tag(TEST_MODEL)}
    with Ollama(ollama.url, TEST_MODEL) as plain:
        assert (plain.has_states, plain.digest) == (False, with_states.digest)
        assert plain.identity != with_states.identity


def test_smollm3_opens_each_of_its_turns_with_empty_reasoning():
    template = chat_format("<|im_start|> /no_think").template
    assert template.endswith("<|im_start|>assistant\n<think>\n\n</think>\n")
    assert '{{ if eq .Role "assistant" }}<think>\n\n</think>\n{{ end }}' in template
