"""Both back ends against real Ollama, with the 135M model. Its answers are noise."""

import numpy as np
import pytest

from app.runtime.ollama import ollama_on_demand
from app.settings import Settings
from graders import Ollama, OpenAICompatible
from graders.model.names import TEST_MODEL, ollama_tag
from graders.model.protocol import Message
from graders.model.provision import ensure_model

pytestmark = pytest.mark.real_model
ASK = [Message("system", "You judge."), Message("user", "Is 1250 more than 37? Answer Yes or No.")]


@pytest.fixture(scope="module")
def url():
    with ollama_on_demand(Settings(), patience=600) as started:
        ensure_model(started(), TEST_MODEL)
        yield started()


def test_ollamas_openai_api_gives_the_answer_of_its_own(url):
    with (
        Ollama(url, TEST_MODEL) as own,
        OpenAICompatible(f"{url}/v1", ollama_tag(TEST_MODEL)) as v1,
    ):
        (odds, call), (expected, _) = v1.log_odds("more", ASK), own.log_odds("more", ASK)
        assert v1.served.version == own.served.version
        assert v1.write("more", ASK, 4)[0].text
    assert call.probabilities
    assert odds == pytest.approx(expected, abs=0.3)


def test_the_model_cut_short_gives_a_state_that_depends_on_the_prompt(url):
    with Ollama(url, TEST_MODEL) as model:
        one, other = (model.hidden_state("more", each)[0] for each in ("Is it hot?", "Hi"))
    assert one.shape == (576,)
    assert 0 < np.dot(one, other) < 0.999
