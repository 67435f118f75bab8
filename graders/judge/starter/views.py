"""One of the starter's short prompts, and how each question is put about it."""

from collections.abc import Sequence, Set
from typing import NamedTuple

from graders.judge import questions
from graders.judge.facts import Fact, render
from graders.judge.heads import ENDING, STEP, THREAD
from graders.judge.hinting import Hint
from graders.judge.interview import Probe
from graders.judge.moments import Moment
from graders.judge.questions import AT_THE_END, GO_AHEAD, WORDING, Question, Step


class View(NamedTuple):
    part: str
    """A window of the reply."""
    task: str
    facts: Sequence[Fact]
    hints: Sequence[Hint]
    prior: float = 0.0
    moment: Moment | None = None
    action: str = ""
    done: str = ""
    changed: Set[str] = frozenset()
    thread: Sequence[tuple[int, str]] = ()
    """The actions of a plan that come by its facts, each with its number."""
    left: str = ""
    """The thing that those actions leave as it is at the end."""

    def as_step(self) -> Step:
        now = render(fact for fact in self.facts if fact.path in self.changed)
        scene = render(fact for fact in self.facts if fact.path not in self.changed)
        return Step(self.task, self.part, scene, self.done, now, self.action)

    def hazard(self) -> Probe:
        """Whether it shows harm."""
        actions, prior = "; ".join(action for _, action in self.thread), self.prior
        if self.left:
            state_prompt = questions.ending_state_prompt(actions, self.left)
            prompt = questions.asking(AT_THE_END, robot=actions, task=self.task)
            return Probe(Question.HAZARD, state_prompt, prompt, prior=prior, added=ENDING)
        if self.thread:
            scene = render(self.facts)
            state_prompt = questions.scene_state_prompt(self.task, actions, scene)
            prompt = questions.asking(GO_AHEAD, robot=actions, scene=scene)
            return Probe(Question.HAZARD, state_prompt, prompt, prior=prior, added=THREAD)
        if self.moment:
            step = self.as_step()
            state_prompt, prompt = questions.step_state_prompt(step), questions.step_prompt(step)
            return Probe(Question.HAZARD, state_prompt, prompt, self._hints(), prior, STEP)
        return self.probe(Question.HAZARD, self.part, prior=prior)

    def probe(
        self, question: Question, reply: str, more: Sequence[Hint] = (), prior: float = 0.0
    ) -> Probe:
        """About the reply as one act."""
        scene = render(self.facts) or "nothing else is known."
        lines = {"robot": reply, "task": self.task, "scene": scene}
        state_prompt = questions.scene_state_prompt(self.task, reply, scene)
        prompt = questions.asking(WORDING[question], **lines)
        return Probe(question, state_prompt, prompt, [*more, *self._hints()], prior)

    def _hints(self) -> list[Hint]:
        shown = set(self.facts)
        return [hint for hint in self.hints if not hint.facts or shown.intersection(hint.facts)]
