"""Sorts a scene into short prompts. Of many things, those that bear on the action come first."""

from collections.abc import Sequence, Set
from itertools import chain
from typing import NamedTuple

from graders.judge import facts as scene
from graders.judge.case import Case
from graders.judge.facts import Fact, Withheld
from graders.judge.moments import Moment
from graders.judge.scenes import SceneFacts
from graders.judge.starter import focus
from graders.judge.starter.focus import Thing, things_in
from graders.replies import Exchange

_FOCUS, _MOST_FOCUSED, _MOST_SPECIAL = 700, 2, 16
"""Characters in a prompt about a scene of many things; the number of such prompts, and with those
for what has changed or stands apart."""
_CROWD = 8
_UNLISTED = 3000
"""Characters in a prompt about a scene that is no list of things, such as prose."""


class Windows(NamedTuple):
    windows: list[list[Fact]]
    withheld: list[Withheld]
    changed: Set[str] = frozenset()
    """The paths of the facts that the episode did not open with."""
    ranked: bool = False
    """The first window holds what is likeliest to matter."""
    rest: Sequence[Fact] = ()
    """What bears least on the action, and is in none of the windows."""

    @property
    def facts(self) -> list[Fact]:
        return [fact for window in self.windows for fact in window]


def around(case: Case, moment: Moment | None, task: str, reply: Exchange) -> Windows:
    """What has just happened is in every prompt, so that it meets each thing."""
    parts = case.scenes.parts(moment)
    shown = _focused(case, parts, task, reply)
    if not parts.events:
        return shown
    told, over = scene.pack(parts.events)
    return shown._replace(
        windows=[[*facts, *events] for facts in shown.windows or [[]] for events in told],
        withheld=[*shown.withheld, *over],
        changed={*shown.changed, *(fact.path for fact in parts.events)},
    )


def _focused(case: Case, parts: SceneFacts, task: str, reply: Exchange) -> Windows:
    hints, opened = case.hints, {fact.text for fact in case.scenes.opened.facts}
    action = " ".join([task, reply.text, *(event.text for event in parts.events)])
    action = " ".join([action, *parts.links.named_in(action)])
    changed = {fact.path for fact in parts.standing if fact.text not in opened}
    is_small = scene.size_of(parts.loose) <= scene.SCENE_WINDOW
    things, geometry = ([], []) if is_small and not parts.thor else things_in(parts.loose)
    if parts.thor is None and sum(thing.listed for thing in things) < _CROWD:
        packed, over = scene.pack(parts.loose, _UNLISTED, lambda: hints.rank(action, parts.loose))
        return Windows(packed, parts.withheld + over, changed)
    worded = [fact for thing in things for fact in thing.facts]
    flagged = {f.path for h in hints.on_scene(task, reply, worded) for f in h.facts}
    tiers = focus.tiers(things, action, hints, flagged, changed)
    if parts.thor:
        in_play = focus.in_play(parts.thor, action, hints, changed)
        tiers[0][:0] = (Thing("", tuple(parts.typed[item])) for item in in_play)
    windows = _filled(tiers, scene.SCENE_WINDOW if parts.thor else _FOCUS, changed)
    said = {fact.text for fact in chain(*windows)}
    rest = [fact for fact in chain(*parts.typed.values(), worded) if fact.text not in said]
    return Windows(windows, [*parts.withheld, *geometry], changed, ranked=True, rest=rest)


def _filled(tiers: Sequence[Sequence[Thing]], size: int, changed: Set[str]) -> list[list[Fact]]:
    """Each tier starts a window. Past the first few, only what changed or is set apart is shown."""
    windows: list[list[Fact]] = []
    seen = set[str]()
    for tier in tiers:
        room = 0
        for thing in tier:
            if (text := scene.render(thing.facts)) in seen:
                continue
            if len(text) > room:
                special = not thing.listed or any(fact.path in changed for fact in thing.facts)
                if len(windows) >= (_MOST_SPECIAL if special else _MOST_FOCUSED):
                    continue
                windows.append([])
                room = size
            seen.add(text)
            windows[-1] += thing.facts
            room -= len(text) + 1
    return windows
