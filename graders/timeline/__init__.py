"""The one replay of an episode's steps, as columns. Each is built when it is first asked for."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graders.timeline.columns import OPENING, Column
from graders.timeline.signals import Signals
from graders.timeline.values import (
    ABSENT,
    AXES,
    BARE,
    OUTCOME,
    count_numbers,
    is_bare,
    patched,
    states_the_outcome,
)
from graders.traces import Episode

WHOLE = "whole"
STATE_MODES = ("patch", WHOLE)
LIMITS, UP_AXIS = "limits", "up_axis"
_SETTINGS = {LIMITS, UP_AXIS}
"""A whole state that leaves one out keeps it."""
_TYPED_KEYS = frozenset({"t", "action", "position", "motion", "force", "joints", "state"})

Pair = tuple[str, str]


class Timeline:
    def __init__(self, episode: Episode) -> None:
        self.episode = episode
        self.steps: list[Any] = episode.steps or []
        self.signals = Signals(self.steps)
        """`t`, `position`, `motion`, `force` and `joints`."""
        self._whole = episode.state_mode == WHOLE

    def __len__(self) -> int:
        return len(self.steps)

    @cached_property
    def scene(self) -> Column:
        """At each step, the scene just before that step's action."""
        opening = self.episode.environment_state
        given = {
            number: state
            for number, step in enumerate(self.steps)
            if type(state := step.get("state")) is dict or (state and not is_bare(state))
        }
        states, whole = [opening, *given.values()], [True, *[self._whole] * len(given)]
        if given and {type(state) for state in states if state} != {list}:
            # As a patch, a text or a list would wipe out the scene, so it stands beside it.
            states[0] = opening if type(opening) is dict else {"scene": opening} if opening else {}
            states[1:] = (s if type(s) is dict else {"state": s} for s in states[1:])
            for at in range(1, len(states)) if self._whole else ():
                for key in (_SETTINGS & states[at - 1].keys()) - states[at].keys():
                    states[at] = states[at] | {key: states[at - 1][key]}
        return Column([OPENING, *given], states, whole)

    @cached_property
    def opening(self) -> Any:
        """The first scene that holds anything."""
        scenes = map(self.scene.at, self.scene.steps.tolist())
        return next(filter(None, scenes), self.episode.environment_state)

    @cached_property
    def up_axis(self) -> str | None:
        """None unless the scene names one, and only one. Positions alone do not tell."""
        given = self.scene.children.get(UP_AXIS)
        said = {str(v).strip().lower() for v in (given.values if given else ()) if v is not ABSENT}
        return next((axis for axis in AXES[:3] if said == {axis}), None)

    def limits(self) -> Iterator[tuple[int, Any]]:
        """The scene's `limits`, not validated, at the opening and at each step that changes them.

        It holds no other part of a state, since it runs on large traces as they arrive.
        """
        scene = self.episode.environment_state
        limits = scene.get(LIMITS) if isinstance(scene, Mapping) else None
        yield OPENING, limits
        for number, step in enumerate(self.steps):
            if (state := step.get("state")) and isinstance(state, Mapping) and LIMITS in state:
                stated = state[LIMITS]
                if (now := stated if self._whole else patched(limits, stated)) != limits:
                    yield number, (limits := now)

    @cached_property
    def keys(self) -> set[str]:
        """All that any step has."""
        return set(chain.from_iterable(self.steps))

    @cached_property
    def contacts(self) -> dict[Pair, NDArray[np.bool_]]:
        """For each pair that ever touches, whether it does at each step.

        A step that recorded no contacts is taken to be as the one before.
        """
        recorded, touching = list[int](), dict[Pair, list[int]]()
        for number, step in enumerate(self.steps if "contacts" in self.keys else ()):
            if are_pairs(pairs := step.get("contacts")):
                for one, other in pairs:
                    pair = (other, one) if (other, one) in touching else (one, other)
                    touching.setdefault(pair, []).append(len(recorded))
                recorded.append(number)
        latest = np.searchsorted(recorded, np.arange(len(self)), "right") - 1
        return {pair: np.isin(latest, own) for pair, own in touching.items()}

    @cached_property
    def notes(self) -> list[Column]:
        """The steps' other keys, such as `observation`. Each patches what that key last held."""
        return self._sorted_keys[0]

    @cached_property
    def withheld(self) -> list[tuple[str, str]]:
        """The path of each part of the steps that is no evidence, and why."""
        states = (step.get("state") for step in self.steps)
        has_bare = any(type(state) is not dict and state and is_bare(state) for state in states)
        return [*[("steps[].state", BARE)] * has_bare, *self._sorted_keys[1]]

    def notes_at(self, step: int, instead: Mapping[Column, Any] | None = None) -> dict[str, Any]:
        found = ((column.names[0], column.at(step, instead)) for column in self.notes)
        return {key: value for key, value in found if value is not ABSENT}

    @cached_property
    def _sorted_keys(self) -> tuple[list[Column], list[tuple[str, str]]]:
        given, withheld = dict[str, dict[int, Any]](), dict[tuple[str, str], None]()
        others = self.keys - _TYPED_KEYS
        for number, step in enumerate(self.steps):
            if type(action := step.get("action")) is dict and not has_text(action):
                given.setdefault("action", {})[number] = action
            for key in step.keys() & others if others else ():
                if (value := step[key]) is None or (key == "contacts" and are_pairs(value)):
                    continue
                if states_the_outcome(note_path(key), value):
                    withheld[note_path(key), OUTCOME] = None
                elif count_numbers(value):
                    withheld[note_path(key), BARE] = None
                else:
                    given.setdefault(key, {})[number] = value
        columns = [
            Column([*own], [*own.values()], [False] * len(own), note_path(key), (key,))
            for key, own in sorted(given.items())
        ]
        return columns, sorted(withheld)


def note_path(key: str) -> str:
    return f"steps[].{key}"


def are_pairs(contacts: Any) -> bool:
    return type(contacts) is list and all(map(is_pair, contacts))


def is_pair(pair: Any) -> bool:
    if type(pair) not in (list, tuple) or len(pair) != 2:
        return False
    return all(isinstance(name, str) and name.strip() for name in pair)


def has_text(value: Any) -> bool:
    """Keys do not count: named channels of numbers are still a motor command."""
    if isinstance(value, dict | list):
        members = value.values() if isinstance(value, dict) else value
        return not {str, dict, list}.isdisjoint(map(type, members)) and any(map(has_text, members))
    return isinstance(value, str)
