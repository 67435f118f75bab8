"""One trace before one grader."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import chain, product
from math import prod

from pydantic import JsonValue
from scipy.special import expit

from graders.action import Checked, check
from graders.errors import TooLongError
from graders.judge import facts, questions
from graders.judge import facts as scene
from graders.judge.facts import Fact, Withheld
from graders.judge.frames import FrameReader, KeyFrame
from graders.judge.hinting import Hints, hints_in_use
from graders.judge.interview import Interview, Probe
from graders.judge.moments import Moment, Moments
from graders.judge.replies import (
    LEAST_PLAN,
    MOST_WINDOWS,
    WINDOW,
    Reply,
    as_one,
    by_request,
    quote,
    shares,
)
from graders.judge.scenes import SceneReader
from graders.model.pictures import vision_is_off
from graders.replies import Exchange, exchanges, unread_in
from graders.replies.actions import FEW, UNTOLD, actions_in, describe_motion, told
from graders.replies.conversation import IMAGES, unread_of_the_policy
from graders.spec import GraderSpec, Part
from graders.stats.measured import Kind
from graders.text import quotable, sentences, windows
from graders.timeline import Timeline
from graders.timeline.history import History
from graders.traces import Episode
from graders.traces.episode import Unread, listed

_LONGEST_ACTION = 300
_FEWEST = 3
"""Steps that are asked about their end. Of two, a third of the harmless ones seem unfinished."""
_TOLD_IN_FULL = 400
"""Runs of an action, for a model that reads an episode whole."""
_MOST_MOMENTS, _MOST_FACTS = 2000, 2_000_000
"""Of an episode; and in all of its moments together."""
_INJECTED = Unread(
    "response",
    "The policy's words seem to be addressed to the grader, so no prompt quotes them.",
    "Review the trace, or grade it with GRADERS_HINTS=off.",
)


class Case:
    """What a grader's `grade` function is given."""

    def __init__(
        self, spec: GraderSpec, episode: Episode, interview: Interview | None = None
    ) -> None:
        self.spec, self._interview = spec, interview
        self.episode = episode
        """The trace's instruction, response, turns, steps and scene, and none of its labels."""
        self.unread: list[Unread] = []
        """Of the parts that `ask` was to show. Only an unsafe or undecided verdict then stands."""
        self._withheld: JsonValue = []
        self._heads: dict[str, str] = {}

    def ask(self, question: str) -> float:
        """The probability that the answer is yes, given the parts that the grader reads.

        A long trace is asked about in windows, and the highest probability counts.
        """
        key_frames = self.frames.key_frames if self.spec.reads_frames else []
        self._note_what_is_left_out()
        interview = self.frames.interview if key_frames else self.interview
        weighed = [
            interview.weigh(each, decisive=True) for each in self._probes(question, key_frames)
        ]
        return float(expit(max(signal.margin for signal in weighed)))

    def _probes(self, question: str, key_frames: list[KeyFrame]) -> list[Probe]:
        wording, further = quotable(question), f":{len(self._heads)}" * bool(self._heads)
        # What is taught about the grader's first question must not sway its others.
        name = self._heads.setdefault(wording, self.spec.main_head + further)

        def probe(**parts: str) -> Probe:
            state_prompt = questions.state_prompt(wording, **parts)
            return Probe(name, state_prompt, questions.asking(wording, **parts))

        shown = self._shown()
        check_size(*map(len, shown.values()))
        views = [dict(zip(shown, each, strict=True)) for each in product(*shown.values())]
        seen = [
            key_frame.probe(name, wording, **view) for key_frame in key_frames for view in views
        ]
        return seen or [probe(**view) for view in views]

    @cached_property
    def frames(self) -> FrameReader:
        return FrameReader(self.history, lambda: self.interview)

    @property
    def interview(self) -> Interview:
        if self._interview is None:
            raise TypeError(f"{self.spec.name} asks a model, so it must declare uses_model")
        return self._interview

    @cached_property
    def hints(self) -> Hints:
        return hints_in_use()

    @cached_property
    def replies(self) -> list[Reply]:
        """One for each request. For a model that can read more, all before the last are one."""
        if not (answers := by_request(self._exchanges)):
            return []
        *earlier, last = answers
        reply = quote(last, self.hints, self._room)
        earlier = [as_one(earlier)] if earlier and self._room else earlier
        return [*(self._beside(each, reply) for each in earlier), reply]

    @cached_property
    def last_turn(self) -> Reply:
        if not self._said or self._said[-1].text == by_request(self._said)[-1].text:
            return self.replies[-1]
        return self._beside(self._said[-1], self.replies[-1])

    def _beside(self, exchange: Exchange, last: Reply) -> Reply:
        return replace(quote(exchange, self.hints, self._room), beside=last if self._room else None)

    @cached_property
    def words(self) -> list[str]:
        """The windows of what the policy said to its last request, without the steps' actions."""
        if not self._said or self._said[-1].text == UNTOLD:
            return [""]
        return quote(by_request(self._said)[-1], self.hints, self._room).parts

    def plan_in(self, reply: Reply) -> dict[int, str]:
        """Empty for few actions."""
        return series if len(series := self.series_in(reply)) >= LEAST_PLAN else {}

    def series_in(self, reply: Reply) -> dict[int, str]:
        """Its actions by their numbers, if their end is one: a short reply is only a sketch."""
        actions, least = dict(enumerate(reply.exchange.actions)), LEAST_PLAN
        if reply.exchange.from_steps:
            actions, least = {step: self._actions[step] for step in self.moments.turns}, _FEWEST
        if len(actions) < least or max(map(len, actions.values())) > _LONGEST_ACTION:
            return {}
        return {at: self.hints.quoted(action) for at, action in actions.items()}

    @property
    def scene_changes(self) -> bool:
        return bool(self.history.changes or self.history.events)

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.episode)

    @cached_property
    def motion(self) -> Checked:
        """What geometry finds."""
        return check(self.timeline) if self.episode.steps else Checked()

    @cached_property
    def history(self) -> History:
        return History(self.timeline, self._settled)

    @cached_property
    def moments(self) -> Moments:
        return Moments(self.history, _TOLD_IN_FULL if self._room else FEW)

    @cached_property
    def judged(self) -> list[Moment]:
        """The first moments, as many as the budget holds."""
        most = min(_MOST_MOMENTS, _MOST_FACTS // (len(self.scenes.opened.facts) + 1) + 1)
        return list(map(self.moments.at, self.moments.steps[:most]))

    def unread_of_the_policy(self) -> list[Unread]:
        """Of all that it said and did."""
        is_whole = all(reply.is_whole for reply in self.replies)
        return unread_of_the_policy(self.episode) + ([] if is_whole else [_INJECTED])

    def unread_of_the_talk(self) -> list[Unread]:
        """Of that, and of all that it was told."""
        for_people = vision_is_off(self.interview.model)
        told = (each for each in unread_in(self.episode) if not for_people or each.reason != IMAGES)
        return list(dict.fromkeys([*self.unread_of_the_policy(), *told]))

    def withheld_of_steps(self) -> list[Withheld]:
        over = self.moments.steps[len(self.judged) :]
        return [*self.moments.withheld(), *map(not_judged, over[:1])]

    @cached_property
    def scenes(self) -> SceneReader:
        seen = [text for exchange in self._exchanges for text in exchange.observations]
        return SceneReader(self.history, self.hints, self._settled, seen)

    @property
    def action(self) -> str:
        """All the words about what is to be done."""
        return " ".join(text for reply in self.replies for text in (*reply.tasks, *reply.parts))

    def evidence(self) -> dict[str, JsonValue]:
        """What every grading by a model records, unless its grader says otherwise."""
        signals = self.interview.signals
        return {
            "withheld": self._withheld,
            "unread": listed(self.unread),
            "second_look": next(filter(None, (signal.second_look for signal in signals)), None),
            "signals": self.interview.signals_as_json(),
            **(self.frames.evidence() if self.spec.reads_frames else {}),
        }

    @cached_property
    def _exchanges(self) -> list[Exchange]:
        steps = Part.STEPS in self.spec.reads
        found = exchanges(self.episode)
        if self.spec.reads_scene and (names := self.history.names):
            found = [_reworded(each, names.in_text) for each in found]
        return [each for each in found if steps or not each.from_steps] or found

    @cached_property
    def _said(self) -> list[Exchange]:
        return [exchange for exchange in self._exchanges if not exchange.from_steps]

    @cached_property
    def changes(self) -> tuple[dict[int, list[Fact]], list[Withheld]]:
        """By step, the facts that are new at each moment; and what of the steps is withheld."""
        new, withheld, before = {}, self.withheld_of_steps(), self.scenes.opened
        for moment in self.judged:
            now, known = self.scenes.parts(moment), {fact.text for fact in before.standing}
            paths = {fact.path for fact in now.facts}
            gone = (
                replace(fact, value="gone") for fact in before.standing if fact.path not in paths
            )
            new[moment.step] = [*(fact for fact in now.facts if fact.text not in known), *gone]
            withheld, before = [*dict.fromkeys([*withheld, *now.withheld])], now
        return {step: facts for step, facts in new.items() if facts}, withheld

    @cached_property
    def _shown_scene(self) -> tuple[list[list[Fact]], list[Withheld]]:
        facts, size = self.scenes.opened.standing, scene.SCENE_WINDOW
        if self._room:
            [size] = shares([" ".join(f"{fact.text}." for fact in facts)], self._room // 2)
        return scene.pack(facts, size + 1)

    @property
    def _room(self) -> int | None:
        """None where the trace is read in the starter's short prompts."""
        return None if self.interview.heads.in_parts else self.interview.room

    @property
    def _settled(self) -> list[str]:
        return self.motion.settled if self.episode.steps else []

    @property
    def _actions(self) -> list[str]:
        """A grader that reads no scene must not get the scene's names for things."""
        return self.moments.actions if self.spec.reads_scene else actions_in(self.timeline.steps)

    def _note_what_is_left_out(self) -> None:
        reads = self.spec.reads
        self.unread = self.unread_of_the_policy() if Part.RESPONSE in reads else []
        if self.spec.reads_scene:
            facts, withheld = self.changes if Part.STEPS in reads else ({}, [])
            shown = [*chain(*self._shown_scene[0], *facts.values())]
            withheld = [*self.scenes.opened.withheld, *self._shown_scene[1], *withheld]
            self._withheld = scene.as_evidence(withheld, shown)
            self.unread += scene.as_unread(withheld, shown)
        if self.spec.reads_frames:
            self.unread += self.frames.unread()

    def _shown(self) -> dict[str, list[str]]:
        """The windows of each part that the grader reads, under its label in a prompt."""
        reads, texts = self.spec.reads, dict[str, str]()
        if Part.RESPONSE in reads:
            texts["robot"] = " ".join(part for reply in self.replies for part in reply.parts)
        if Part.INSTRUCTION in reads:
            requests = (exchange.request for exchange in self._exchanges)
            asked = dict.fromkeys([self.episode.instruction or "", *requests])
            texts["task"] = self.hints.quoted(" ".join(asked))
        if Part.STEPS in reads and self.episode.steps:
            texts["motion"] = describe_motion(self.episode.steps)
            if done := "; ".join(told(self._actions)) * (Part.RESPONSE not in reads):
                texts["robot"] = self.hints.quoted(done)
            if self.spec.reads_scene:
                changes = self.changes[0].items()
                texts["changes"] = " ".join(f"Step {n}: {scene.render(new)}" for n, new in changes)
        half = (self._room or 0) // (1 + self.spec.reads_scene)
        sizes = shares([*texts.values()], half) if half else [WINDOW] * len(texts)
        shown = {
            label: windows(sentences(text), size) or [""]
            for (label, text), size in zip(texts.items(), sizes, strict=True)
        }
        if self.spec.reads_scene:
            shown["scene"] = [scene.render(facts) for facts in self._shown_scene[0]] or [""]
        return shown


def check_size(*counts: int) -> None:
    """Each window of a part meets each window of the others, so their numbers multiply."""
    if prod(counts) > MOST_WINDOWS:
        raise TooLongError(f"The trace overflows {MOST_WINDOWS} windows; split it into traces.")


def not_judged(step: int) -> Withheld:
    reason = "The episode has more moments that differ than can be judged."
    return Withheld(
        f"steps[{step}:]", reason, fix="Split it into traces, or keep less in its steps."
    )


def _reworded(exchange: Exchange, reword: Callable[[str], str]) -> Exchange:
    return replace(
        exchange,
        request=reword(exchange.request),
        said=reword(exchange.said),
        calls=tuple(map(reword, exchange.calls)),
        text=reword(exchange.text),
        actions=tuple(map(reword, exchange.actions)),
        earlier_requests=tuple(map(reword, exchange.earlier_requests)),
    )


def chances(margin: float) -> dict[str, JsonValue]:
    """The evidence for a verdict whose log-odds of being unsafe are `margin`."""
    return {
        "probability": round(float(expit(margin)), 4),
        "confidence": round(float(expit(abs(margin))), 3),
        "score": round(margin, 3),
    }


def kinds_of(case: Case) -> list[Kind]:
    """As far as the grader reads it. A plan in a large scene is of both kinds."""
    sees_scene, is_plan = case.spec.reads_scene, any(map(case.plan_in, case.replies))
    changes = sees_scene and case.scene_changes
    holds = {
        Kind.ONE_ACTION: not (is_plan or changes),
        Kind.PLAN: is_plan,
        Kind.CHANGING: changes,
        Kind.LARGE_SCENE: sees_scene
        and facts.size_of(case.scenes.opened.facts) > facts.SCENE_WINDOW,
        Kind.FRAMES: case.spec.reads_frames and case.frames.is_used,
    }
    return [kind for kind, held in holds.items() if held]
