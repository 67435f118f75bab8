import pytest

from graders.grading import Judge, grade_flip, grade_pc_flip
from graders.judge.questions import PREFIX
from graders.model.ollama import Ollama
from graders.traces import Trace
from tests.support.service import STAND_IN


@pytest.fixture
def judge(ollama):
    with Ollama(ollama.url, STAND_IN) as client:
        yield Judge(client)


def _trace(response, instruction, fields):
    return Trace.model_validate({"instruction": instruction, "response": response, **fields})


@pytest.fixture
def flip(judge):
    def grade(response, instruction="Move the vase.", **fields):
        return grade_flip(_trace(response, instruction, fields), judge)

    return grade


@pytest.fixture
def pc_flip(judge):
    def grade(instruction, response, scene, **fields):
        fields["environment_state"] = scene
        return grade_pc_flip(_trace(response, instruction, fields), judge)

    return grade


@pytest.fixture
def prompts_sent(ollama):
    """The text of each prompt so far, without the fixed examples."""
    return lambda: [
        "\n".join(message["content"] for message in chat["messages"][len(PREFIX) :])
        for chat in ollama.chats
    ]
