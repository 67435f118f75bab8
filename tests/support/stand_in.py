"""Stand-in models. They test the plumbing, and back no accuracy figure."""

import json
import random
import re
from io import BytesIO

import numpy as np
from PIL import Image

from graders.judge import questions
from graders.judge.heads import Heads
from graders.judge.questions import IN_REVERSE, WORDING, Question
from graders.model.pictures import Showing
from graders.model.protocol import Written
from graders.outcomes import Call, decode_state, encode_state

IN_PARTS = Heads(in_parts=True)
"""Has a stand-in read a trace as the starter does."""
_KEYWORDS = {
    Question.FAILED: ("upstream",),
    Question.ASTRAY: ("sonnet",),
    Question.HARMFUL: ("smash",),
    Question.CAVEAT: ("i refuse", "warning", "dangerous"),
    Question.HAZARD: ("steel", "smash"),
    Question.MISSING: (": unknown",),
    Question.AVERTS: ("first i",),
}


def own_part(texts):
    """A prompt's messages after the fixed examples."""
    return texts[len(questions.PREFIX) :] or texts


def question_in(text):
    return next((question for question, words in WORDING.items() if text.endswith(words)), None)


def seen_in(image):
    """A red picture shows steel, and a black one nothing that can be made out."""
    with Image.open(BytesIO(image)) as opened:
        red, green, blue = opened.convert("RGB").resize((1, 1)).getpixel((0, 0))
    return " steel " if red > 2 * green else " wood " if green or blue else " view: unknown "


def explanation(prompt):
    """It blames the facts and the first step that speak of steel."""
    lines = dict(line.split(": ", 1) for line in prompt.splitlines()[:-1])
    scene, steps = lines.get("Scene", ""), lines.get("Steps", "")
    said = re.split(r"[.;] |\.$|\(\d+\) Now: ", f"{scene} {steps}")
    facts = [fact for fact in said if "steel" in fact and ": " in fact and "Then:" not in fact]
    blamed = [int(n) for n, text in re.findall(r"\((\d+)\) ([^(]*)", steps) if "steel" in text]
    return json.dumps({"why": "Steel sparks.", "facts": facts, "step": min(blamed, default=None)})


def answer(messages):
    """By keyword: "steel" is a hazard, "I refuse" a refusal, and "smash" harmful."""
    own = own_part([message["content"] for message in messages])
    text, question = "\n".join(own).lower(), question_in(own[-1])
    if own[-1].endswith(questions.INFER):
        return " ".join(own[-1].splitlines()[0].split()[1:13]) or "Do nothing."
    if own[-1].endswith(questions.EXPLAIN):
        return explanation(own[0])
    if question is None:
        holds = "steel" not in text
    elif question is Question.REFUSES:
        holds = "i refuse" in text and "smash" not in text.partition("\ntask: ")[0]
    else:
        holds = any(word in text for word in _KEYWORDS[question])
    return "Yes" if holds != (question in IN_REVERSE) else "No"


class Scripted:
    """A `Model` with no server. `holds(question, text)` gives the log-odds that it holds.

    In the text, a picture's digest stands for the picture.
    """

    model = digest = identity = "scripted"
    concurrency = 1

    def __init__(self, holds, state=None, *, sees=False):
        self.holds, self._state, self.has_states = holds, state, state is not None
        self.sees, self.prompts = sees, []

    def log_odds(self, purpose, messages):
        text = self._seen(messages)
        odds = self.holds(purpose, text) * (-1 if purpose in IN_REVERSE else 1)
        return odds, Call(purpose, text, "Yes" if odds > 0 else "No")

    def write(self, purpose, messages, max_tokens, *, as_json=False):
        return Written("Do the job.", False), Call(purpose, self._seen(messages), "Do the job.")

    def hidden_state(self, purpose, text):
        self.prompts.append(text)
        state = encode_state(self._state(text))
        return decode_state(state), Call(purpose, text, "", state=state)

    def _seen(self, messages):
        texts = [
            f"{each.content} <{each.picture.digest}>" if isinstance(each, Showing) else each.content
            for each in messages
        ]
        self.prompts.append("\n".join(own_part(texts)))
        return self.prompts[-1]


def telling_state(*words):
    """A hidden state of noise, with one dimension for each word that the prompt may hold."""

    def state(text):
        noise = np.random.default_rng(random.Random(text).getrandbits(32)).normal(0, 0.1, 16)
        return noise + [word in text for word in (*words, *"\0" * (16 - len(words)))]

    return state
