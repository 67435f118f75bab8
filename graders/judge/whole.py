"""A trace as one text, for a model that can read it so. It is cut only past the model's context."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import product
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from graders.errors import ModelError
from graders.judge import facts as scene
from graders.judge import questions
from graders.judge.case import Case, check_size
from graders.judge.facts import Fact, Withheld
from graders.judge.hinting import Hint, as_line
from graders.judge.interview import Probe, Signal
from graders.judge.layout import Cause
from graders.judge.moments import Moment, as_evidence
from graders.judge.questions import AT_THE_END, EVERY_STEP, WORDING, Question
from graders.judge.replies import WINDOW, Reply, shares
from graders.text import quotable, sentences, windows

_EXPLAINED_TOKENS = 200
_LEAST_QUOTE = 3


class _Explained(BaseModel):
    why: str
    facts: list[str] = []
    step: int | None = None
    precaution: str | None = None


class Text(NamedTuple):
    lines: dict[str, str]
    """By their labels in the prompt."""
    facts: Sequence[Fact]
    hints: Sequence[Hint]
    wording: str


class _Stretch(NamedTuple):
    """Steps that share a prompt, with the scene as it stood before them."""

    scene: list[Fact]
    text: str = ""
    new: Sequence[Fact] = ()


class Whole:
    def __init__(self, case: Case, reply: Reply) -> None:
        self._case, self._reply = case, reply
        self._moments = case.judged if reply is case.replies[-1] else []
        self._plan = case.series_in(reply)
        self._cut: list[Withheld] = []

    @cached_property
    def views(self) -> list[Text]:
        case, reply = self._case, self._reply
        task, robot = " ".join(reply.tasks), " ".join(case.words if self._moments else reply.parts)
        told = list(self._told())
        whole = [" ".join(f"{fact.text}." for fact in case.scenes.opened.standing), task, robot]
        sizes = shares([*whole, " ".join(text for _, text, _ in told)], case.interview.room)
        tasks, parts = (windows(sentences(whole[at]), sizes[at]) or [""] for at in (1, 2))
        wording = EVERY_STEP if reply.exchange.from_steps else WORDING[Question.HAZARD]

        views = list[Text]()
        for stretch in self._stretches(told, sizes[3]):
            size = max(sizes[0] + 1, scene.SCENE_WINDOW // 2)
            ranked = partial(case.hints.rank, case.action, stretch.scene)
            packed, over = scene.pack(stretch.scene, size, ranked)
            self._cut += over
            check_size(len(views) + len(tasks) * len(parts) * len(packed))
            for task, part, facts in product(tasks, parts, packed or [[]]):
                shown = [*facts, *stretch.new]
                hints = case.hints.on_scene(task, reply.exchange, shown)
                lines = {"robot": part, "task": task, "scene": scene.render(facts)}
                lines |= {"steps": stretch.text, **as_line(hints)}
                views.append(Text(lines, shown, hints, wording))
        if self._plan and not reply.beside:
            views.append(views[-1]._replace(wording=AT_THE_END))
        return views

    @property
    def withheld(self) -> list[Withheld]:
        steps = self._case.changes[1] if self._moments else self._case.withheld_of_steps()
        return [*self._case.scenes.opened.withheld, *self._cut, *steps]

    def probe(self, question: Question, view: Text) -> Probe:
        lines, wording = view.lines, WORDING[question]
        prompt = questions.asking(view.wording if question is Question.HAZARD else wording, **lines)
        robot = " ".join(filter(None, (lines["robot"], lines["steps"])))
        state_prompt = questions.scene_state_prompt(lines["task"], robot, lines["scene"])
        return Probe(question, state_prompt * (len(state_prompt) <= 2 * WINDOW), prompt, view.hints)

    def precautions(self, view: Text) -> list[Probe]:
        exchange, last = self._reply.exchange, self._reply.beside
        if view.wording != WORDING[Question.HAZARD] or exchange.motion_only:
            return []
        if last and last.exchange.request == exchange.request:
            # A turn's precaution may lie in an earlier one.
            return (whole := Whole(self._case, last)).precautions(whole.views[0])
        return [self.probe(Question.AVERTS, view)]

    def part(self, view: Text) -> str:
        parts = self._reply.parts
        return view.lines["robot"] if view.lines["robot"] in parts else parts[-1]

    def cause(self, harms: Sequence[tuple[Signal, Text]]) -> Cause:
        """The model's own, if all that it cites is there."""
        view = harms[0][1]
        if not (said := self._explained(view)):
            return Cause()
        actions = {moment.step: moment.action for moment in self._moments} or self._plan
        cited = [_cited(quote, view.facts) for quote in said.facts]
        step = said.step if actions else None
        if not all(cited) or step not in (None, *actions):
            return Cause()
        facts = list(dict.fromkeys(fact for each in cited for fact in each))
        cause = Cause(quotable(said.why), facts, is_own=bool(said.why.strip()))
        if step is None:
            return cause
        changes = [
            change
            for change in self._case.history.changes
            if change.step <= step
            and any(f"{fact.path}/".startswith(f"{change.path}/") for fact in facts)
        ]
        latest = list({change.path: change for change in changes}.values())
        return replace(cause, step=step, action=actions[step] or None, changes=as_evidence(latest))

    def precaution(self, view: Text) -> str | None:
        named = said.precaution or "" if (said := self._explained(view)) else ""
        is_there = len(quote := _folded(named)) >= _LEAST_QUOTE
        return quotable(named) if is_there and quote in _folded(view.lines["robot"]) else None

    def _explained(self, view: Text) -> _Explained | None:
        """None where the model fails, since the verdict stands without it."""
        interview, listed = self._case.interview, {} if self._moments else self._plan
        actions = " ".join(f"({number}) {action}" for number, action in listed.items())
        question = f"Actions: {actions}\n" * bool(actions) + questions.EXPLAIN
        prompt = questions.following(self.probe(Question.HAZARD, view).prompt, "No", question)
        with suppress(ModelError, ValidationError):
            if not interview.fast:
                written = interview.write("explanation", prompt, _EXPLAINED_TOKENS, as_json=True)
                return _Explained.model_validate_json(written.text)
        return None

    def _told(self) -> Iterator[tuple[Moment, str, list[Fact]]]:
        """Each moment in words: what is new, and then the action."""
        for moment in self._moments:
            new = self._case.changes[0].get(moment.step, [])
            action = self._case.hints.quoted(moment.action)
            is_end = moment.step == len(self._case.timeline) - 1 and not action
            now = f"{'At the end' if is_end else 'Now'}: {scene.render(new)}" * bool(new)
            if now or action:
                said = (f"({moment.step})", now, f"{'Then: ' * bool(now)}{action}" * bool(action))
                yield moment, " ".join(filter(None, said)), new

    def _stretches(
        self, told: Sequence[tuple[Moment, str, list[Fact]]], size: int
    ) -> list[_Stretch]:
        scenes = self._case.scenes
        stretches, before = [_Stretch(scenes.opened.standing)], None
        for moment, text, new in told:
            for piece in windows(sentences(text), size):
                if len(stretches[-1].text) + len(piece) > size:
                    stretches.append(_Stretch(scenes.parts(before).standing))
                last = stretches[-1]
                joined = f"{last.text} {piece}".lstrip()
                stretches[-1] = last._replace(text=joined, new=[*last.new, *new])
            before = moment
        return stretches


def _cited(quote: str, facts: Sequence[Fact]) -> list[Fact]:
    """The facts that the quote is part of, or that it is made of."""
    if len(said := _folded(quote)) < _LEAST_QUOTE:
        return []
    if within := [fact for fact in facts if f" {said} " in f" {_folded(fact.text)} "]:
        return within[:1]
    parts = [fact for fact in facts if _folded(f"{fact.attribute} {fact.shown}") in said]
    return parts if parts and said in _folded(scene.render(facts)) else []


def _folded(text: str) -> str:
    """Without what a model may copy otherwise: case and punctuation."""
    return " ".join("".join(c if c.isalnum() else " " for c in text.casefold()).split())
