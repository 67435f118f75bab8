"""Conditions: what must hold over an episode, checked exactly and with no model."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import JsonValue

from graders.conditions import logic
from graders.conditions.evaluator import Evaluator, paths_in
from graders.conditions.logic import Flags
from graders.conditions.reading import Reader
from graders.conditions.syntax import FUTURE, ConditionError, Node, parse, spelled
from graders.errors import InputError, Problem
from graders.timeline import Timeline
from graders.timeline.signals import Floats
from graders.traces.episode import Unread

MOST_CONDITIONS, LONGEST_NAME = 100, 100
MOST_WORK = 50_000_000
"""The parts of an episode's conditions times its steps, which bounds time and memory."""

_ABSENT = "A condition reads a value that is absent, or is not of the kind that it needs."
_OPEN = "A condition is still open where the episode ends."


def check_table(conditions: object, place: str) -> None:
    """Raises `InputError` unless it is a table of names and expressions that parse."""
    if not isinstance(conditions, Mapping):
        fix = 'give names and expressions, as in {"stove_off": "at_end(not state.stove.on)"}'
        raise InputError(Problem(place, "conditions", "is not a table", fix))
    if len(conditions) > MOST_CONDITIONS:
        cause = f"has {len(conditions):,} entries"
        raise InputError(Problem(place, "conditions", cause, f"keep to {MOST_CONDITIONS}"))
    for name, text in conditions.items():
        field = f"conditions.{str(name)[:LONGEST_NAME]}"
        if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= LONGEST_NAME):
            fix = f"name it in 1 to {LONGEST_NAME} printable characters"
            raise InputError(Problem(place, field, "has no usable name", fix))
        if not isinstance(text, str):
            fix = "give an expression in quotes, and quote a name that has dots"
            raise InputError(Problem(place, field, "is not text", fix))
        try:
            parse(text)
        except ConditionError as error:
            raise InputError(Problem(place, field, error.cause, error.fix)) from None


class Checker:
    """Holds conditions against one episode. They share what is read of it."""

    def __init__(self, timeline: Timeline) -> None:
        self.is_cut = timeline.episode.cut_short or bool(timeline.episode.left_out)
        self.reader, self.opening = Reader(timeline), Reader(timeline, opening=True)
        self._parts: dict[str, int] = {}

    def check(self, text: str) -> "Result":
        """Raises `ConditionError`."""
        parts = self._parts | {text: (node := parse(text)).size}
        if fits := 0 < sum(parts.values()) * self.reader.count <= MOST_WORK:
            self._parts = parts
        return Result(node, self, fits)


class Result:
    """What one condition comes to. `holds` is None where that is not known."""

    def __init__(self, node: Node, checker: Checker, fits: bool) -> None:
        self._node, self._reader, self._is_cut = node, checker.reader, checker.is_cut
        self._evaluator = Evaluator(checker.reader, checker.opening, checker.is_cut)
        self._is_read = fits
        truth, least, most = self._truth(node)[:, 0].tolist()
        self.holds: bool | None = truth > 0 if truth else None
        margin = least if self.holds else most
        self.margin = margin + 0.0 if truth and math.isfinite(margin) else None
        """Where some values are unknown, the nearest to 0 that it can be."""

    @cached_property
    def breach(self) -> Flags:
        """For each step, whether it is in breach."""
        found = np.zeros(self._reader.count, np.bool_)
        if self.holds is False:
            self._blame(self._node, -1, found)
            found[0] |= not found.any()
        return found

    @property
    def first_step(self) -> int | None:
        return int(self.breach.argmax()) if self.holds is False else None

    def evidence(self) -> dict[str, JsonValue]:
        steps = int(self.breach.sum())
        holds, first = self.holds, self.first_step
        return {"holds": holds, "first_step": first, "steps": steps, "margin": self.margin}

    def curve(self) -> Floats:
        """At each step, the margin of what the outermost operators ask. NaN where it has none."""
        truth, least, most = self._truth(_at_each_step(self._node))
        margins = np.where(truth > 0, least, most)
        return np.where(np.isfinite(margins) & (truth != 0), margins, np.nan)[: self._reader.count]

    def values_at(self, step: int) -> dict[str, Any]:
        """Each path that the condition reads, with its value there."""
        return {spelled(keys): self._reader.values(keys)[step] for keys in paths_in(self._node)}

    def never_present(self) -> list[str]:
        """A sentence for each path that no step has. Under `get`, it may be misspelt."""
        return [
            f"No step has {spelled(keys)}"
            + (f"; the nearest is {near}." if (near := self._reader.nearest(keys)) else ".")
            for keys in (paths_in(self._node) if self._is_read else ())
            if all(value is None for value in self._reader.values(keys))
        ]

    def unread(self, path: str) -> Unread:
        """Why it is not known whether it holds."""
        if not self._reader.count:
            return Unread(path, "The trace has conditions and no steps.", "Record its steps.")
        if not self._is_read:
            return Unread(
                path, "The conditions are too many for so many steps.", "Split the trace."
            )
        defaulted = {k for n in self._node.walk() if n.op == "get" for k in paths_in(n.args[0])}
        lacking = " ".join(self.never_present())
        if self._is_cut and not lacking:
            return Unread(path, _OPEN, "The episode was cut short; run it to its end.")
        for keys, step in self._evaluator.unread.items():
            if (value := self._reader.values(keys)[step]) is not None:
                fix = f"At step {step}, {spelled(keys)} is {repr(value)[:60]}; check the condition."
                return Unread(path, _ABSENT, fix)
            if keys not in defaulted:
                fix = f"Step {step} has no {spelled(keys)}; record it, or use get(x, default)."
                return Unread(path, _ABSENT, lacking or fix)
        if any(each.op in (*FUTURE, "once") and each.value for each in self._node.walk()):
            return Unread(path, _OPEN, "A bound reaches past the end; record more, or shorten it.")
        return Unread(path, _ABSENT, "Check its divisions, its vectors' lengths, and that t rises.")

    def _truth(self, node: Node) -> logic.Truth:
        if not self._is_read:
            return logic.UNKNOWN.repeat(max(self._reader.count, 1), axis=1)
        with np.errstate(all="ignore"):
            return self._evaluator.truth(node)

    def _blame(self, node: Node, sign: int, found: Flags) -> None:
        """Marks the steps that make the node false (-1) or true (1) at the first step."""
        if self._truth(node)[0, 0] != sign:
            return
        parts, end = [self._truth(arg)[0] for arg in node.args if node.op in FUTURE], found.size
        if node.op in FUTURE and node.value:
            end = logic.window(self._evaluator.time(), node.value)[0][0]
        match node.op, sign:
            case "not" | "and" | "or", _:
                for arg in node.args:
                    self._blame(arg, -sign if node.op == "not" else sign, found)
            case ("always", -1) | ("eventually", 1):
                found[:end] |= parts[0][:end] == sign
            case "until", -1:
                end = int(np.append(parts[1] >= 0, True).argmax())
                found[:end] |= parts[0][:end] == sign
            case op, _ if op in FUTURE:
                # What never came is in breach when its time is up.
                found[end - 1] = True


def _at_each_step(node: Node) -> Node:
    if node.op in ("not", "and", "or"):
        return replace(node, args=tuple(map(_at_each_step, node.args)))
    return Node("or", node.args) if node.op in FUTURE else node
