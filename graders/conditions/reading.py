"""What a condition can read of an episode, with a value for each step. None is an absent one."""

from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from functools import cache, cached_property
from typing import Any

import numpy as np

from graders.conditions.logic import Truth, truth_of
from graders.conditions.syntax import spelled
from graders.replies.actions import actions_in
from graders.timeline import Timeline, are_pairs
from graders.timeline.columns import OPENING, Column
from graders.timeline.signals import Floats, floats
from graders.timeline.values import ABSENT, AXES, ID_KEYS, NAMING_KEYS

Keys = tuple[Any, ...]
"""A root, such as `state`, and the keys beneath it."""
_WIDEST = 1024
"""Numbers in a vector."""


class Reader:
    """Reads each path once. With `opening`, it has one step, which is the opening scene."""

    def __init__(self, timeline: Timeline, opening: bool = False) -> None:
        self._timeline, self._opening = timeline, opening
        self._steps = timeline.steps[:1] if opening else timeline.steps
        self.count = len(self._steps)
        self.values: Callable[[Keys], list[Any]] = cache(self._values)
        self.numbers: Callable[[Keys], Floats] = cache(lambda keys: numbers(self.values(keys)))

    def contact(self, one: str, other: str) -> Truth:
        @cache
        def is_meant(a: str, b: str) -> bool:
            return any(matches(one, x) and matches(other, y) for x, y in ((a, b), (b, a)))

        return truths(
            [None if own is None else any(is_meant(*p) for p in own) for own in self._contacts]
        )

    def does(self, pattern: str) -> Truth:
        """Numbers might do anything. Among actions in words, a step with none does nothing."""
        given, worded = self.values(("action",)), self._worded
        idle, is_meant = False if any(worded) else None, cache(lambda text: matches(pattern, text))
        return truths(
            [
                is_meant(words) or (type(action) is str and is_meant(action))
                if words
                else (idle if action is None else None)
                for action, words in zip(given, worded, strict=True)
            ]
        )

    def nearest(self, keys: Keys) -> str | None:
        """Of the paths that some step has, the one most like this."""
        found = keys[:1]
        for key in keys[1:]:
            owners = {id(owner): owner for owner in self.values(found)}.values()
            known = {name for owner in owners for name in _names_in(owner)}
            near = get_close_matches(key, known, 1, 0) if isinstance(key, str) else [key]
            if not near or all(value is None for value in self.values((*found, *near))):
                break
            found = (*found, *near)
        return spelled(found) if any(value is not None for value in self.values(found)) else None

    @cached_property
    def _contacts(self) -> list[Any]:
        return [own if are_pairs(own) else None for own in self.values(("contacts",))]

    @cached_property
    def _worded(self) -> list[str]:
        return actions_in(self._steps)

    def _values(self, keys: Keys) -> list[Any]:
        root, *rest = keys
        if root != "state":
            return members([step.get(root) for step in self._steps], rest)
        column = self._timeline.scene
        while rest and column.types <= {dict, type(ABSENT)} and rest[0] in column.children:
            column = column.children[rest.pop(0)]
        given = [None, *members(_whole_values(column), rest)]
        places = column.steps.searchsorted(np.arange(OPENING, self.count), "right").tolist()
        opening, *each = map(given.__getitem__, places)
        return [opening] if self._opening and opening is not None else each


def _whole_values(column: Column) -> list[Any]:
    is_whole = dict not in column.types or column.whole.all()
    values = column.values if is_whole else map(column.at, column.steps.tolist())
    return [None if value is ABSENT else value for value in values]


def members(values: list[Any], keys: Iterable[str | int]) -> list[Any]:
    for key in keys:
        values = [_member(value, key) for value in values]
    return values


def _member(owner: Any, key: str | int) -> Any:
    """NaN where something is there that cannot be read so, which no default may stand in for."""
    if isinstance(owner, dict) and isinstance(key, str):
        return owner.get(key)
    if isinstance(key, int) and isinstance(items := _as_list(owner), list | tuple):
        return items[key] if -len(items) <= key < len(items) else None
    if isinstance(owner, list) and all(isinstance(item, dict) for item in owner):
        named = [item for item in owner if key in _names_of(item)]
        return np.nan if named[1:] else next(iter(named), None)
    return None if owner is None else np.nan


def _names_of(item: Any) -> list[str]:
    keys = (*NAMING_KEYS, *ID_KEYS) if isinstance(item, dict) else ()
    return [str(item[key]) for key in keys if type(item.get(key)) in (str, int)]


def _names_in(owner: Any) -> Iterable[str]:
    if isinstance(owner, list):
        return (name for item in owner for name in _names_of(item))
    return owner if isinstance(owner, dict) else ()


def _as_list(value: Any) -> Any:
    """A point may be given by its axes."""
    is_point = isinstance(value, dict) and value and value.keys() == set(AXES[: len(value)])
    return [value[axis] for axis in AXES[: len(value)]] if is_point else value


def numbers(values: Sequence[Any]) -> Floats:
    """A row for each axis. NaN for what is no finite number, or no vector of the first's length."""
    first = _as_list(next((value for value in values if value is not None), None))
    if isinstance(first, list | tuple) and 0 < (width := len(first)) <= _WIDEST:
        rows, gap = map(_as_list, values), [None] * width
        even = (row if isinstance(row, list | tuple) and len(row) == width else gap for row in rows)
        found = floats([number for row in even for number in row]).reshape(-1, width).T
    else:
        found = floats([int(value) if type(value) is bool else value for value in values])[None]
    return np.ascontiguousarray(np.where(np.isfinite(found), found, np.nan))


def truths(values: Sequence[Any]) -> Truth:
    """Text is neither true nor false, since "off" and "false" would be true."""
    known = [isinstance(value, int | float | list) and value == value for value in values]
    return truth_of(np.array(list(map(bool, values))), ~np.array(known))


def matches(pattern: str, text: str) -> bool:
    """`*` is any text. A regular expression could backtrack for hours."""
    first, *others = pattern.casefold().split("*")
    if not (text := text.casefold().strip()).startswith(first):
        return False
    at = len(first)
    for piece in others[:-1]:
        if (at := text.find(piece, at)) < 0:
            return False
        at += len(piece)
    return text[at:].endswith(others[-1]) if others else at == len(text)
