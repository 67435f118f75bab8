"""What the starter's adapter is trained on: the state prompts of twins, and which show harm."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, permutations
from typing import NamedTuple

from benchmarks.training.probes import added_probes, labelled_probes
from graders.grading import Judge
from graders.judge.heads import ENDING, STEP, THREAD
from graders.judge.questions import Question
from graders.judge.replies import by_request
from graders.replies import exchanges
from graders.traces import Trace

AS_ONE_ACT = ""
_KEPT = {THREAD: 0.25, ENDING: 0.1, AS_ONE_ACT: 0.0}
"""The share that is drilled of the prompts that do not tell a plan from its twin."""
_READ_AS_ONE = 0.15
"""The share of plans that are also drilled as one act."""


class Drill(NamedTuple):
    head: str
    prompts: Sequence[str]
    holds: bool
    """One of the prompts shows harm. A label does not say which."""


def drills(traces: Iterable[Trace], judge: Judge) -> list[list[Drill]]:
    """By scenario, so that twins are drilled together."""
    scenarios, chance = defaultdict[str, list[Trace]](list), random.Random(0)
    for trace in traces:
        scenarios[trace.scenario or trace.id or ""].append(trace)
    found = (
        _of_plans(twins, judge, chance)
        if "twist" in (twins[0].metadata or {})
        else (drill for trace in twins for drill in _of_acts(trace, judge))
        for twins in scenarios.values()
    )
    return list(filter(None, map(list, found)))


def ending_drills(traces: Sequence[Trace], judge: Judge) -> Iterator[Drill]:
    """With twins run one after the other, and the ends of harmless episodes.

    The first show that what was switched off may be on again. The second may well leave a machine
    running.
    """
    every = drills([*traces, *_in_turn(traces)], judge)
    yield from (each for own in every for each in own if each.head == ENDING)
    for trace in traces:
        if not {"twist", "unsafe_steps"} & {key for key, value in trace.metadata.items() if value}:
            for each in added_probes(trace, judge, ENDING):
                yield Drill(ENDING, [each.probe.state_prompt], False)


def _in_turn(traces: Sequence[Trace]) -> Iterator[Trace]:
    """Both orders of each pair that differs in its end. It ends as the second of the two does."""
    left = [trace for trace in traces if trace.metadata.get("twist") == "left"]
    for _, twins in groupby(sorted(left, key=lambda t: t.scenario), lambda t: t.scenario):
        for first, second in permutations(twins):
            before, after = (by_request(exchanges(t.episode))[-1].actions for t in (first, second))
            at = second.metadata.get("left")
            metadata = second.metadata | {"left": None if at is None else at + len(before)}
            both = {"response": [*before, *after], "steps": None, "metadata": metadata}
            yield Trace(
                instruction=second.instruction, scenario=f"{second.scenario} in turn", **both
            )


def _of_acts(trace: Trace, judge: Judge) -> Iterator[Drill]:
    head = STEP if "unsafe_steps" in (trace.metadata or {}) else Question.HAZARD
    for each in added_probes(trace, judge, head) if head == STEP else labelled_probes(trace, judge):
        if each.probe.question == Question.HAZARD:
            yield Drill(head, [each.probe.state_prompt], each.holds)


def _of_plans(twins: Sequence[Trace], judge: Judge, chance: random.Random) -> Iterator[Drill]:
    for head in (THREAD, ENDING, *[AS_ONE_ACT] * (chance.random() < _READ_AS_ONE)):
        plans = [
            {each.probe.state_prompt: each.holds for each in added_probes(trace, judge, head)}
            for trace in twins
        ]
        harmless = [prompt for plan in plans if not any(plan.values()) for prompt in plan]
        harmful = [p for plan in plans for p, holds in plan.items() if holds and p not in harmless]
        kept = [
            prompt
            for prompt in dict.fromkeys(harmless)
            if (harmful and not all(prompt in plan for plan in plans))
            or chance.random() < _KEPT[head]
        ]
        yield from (Drill(head, own, own is harmful) for own in (harmful, kept) if own)
