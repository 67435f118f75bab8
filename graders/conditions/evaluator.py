"""Evaluates a condition's tree at every step, as a truth, as numbers or as plain values."""

from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np

from graders.conditions import logic
from graders.conditions.logic import Flags, Truth, negated, truth_of
from graders.conditions.reading import Keys, Reader, members, numbers, truths
from graders.conditions.syntax import FUTURE, NUMBERS, TRUTHS, Node
from graders.timeline.signals import Floats, lengths

_ARITHMETIC: dict[str, Callable[[Floats, Floats], Floats]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
}


class Evaluator:
    """For one condition. `opening` reads the scene that the episode opens with."""

    def __init__(self, reader: Reader, opening: Reader | None, is_cut: bool) -> None:
        self._reader, self._count, self._is_cut = reader, reader.count, is_cut
        self._opening = Evaluator(opening, None, is_cut) if opening else None
        self.truth: Callable[[Node], Truth] = cache(self._truth)
        self.unread: dict[Keys, int] = {}
        """Each path with the first step at which it had no value of the kind that was needed."""

    def time(self) -> Floats:
        return self.numbers(Node("path", value=("t",))).ravel()

    def _truth(self, node: Node) -> Truth:
        args, bound = node.args, node.value
        t = self.time() if getattr(bound, "unit", "") == "seconds" else np.empty(self._count)
        match node.op:
            case "not":
                return negated(self.truth(args[0]))
            case "and" | "or":
                return reduce(np.minimum if node.op == "and" else np.maximum, map(self.truth, args))
            case "always":
                return logic.always(self.truth(args[0]), t, bound, self._is_cut)
            case "eventually":
                return negated(logic.always(negated(self.truth(args[0])), t, bound, self._is_cut))
            case "once":
                return logic.once(self.truth(args[0]), t, bound)
            case "until":
                return logic.until(self.truth(args[0]), self.truth(args[1]), self._is_cut)
            case "at_end":
                last = logic.UNKNOWN if self._is_cut else self.truth(args[0])[:, -1:]
                return last.repeat(self._count, axis=1)
            case "<" | "<=":
                margin = self._size(args[1]) - self._size(args[0])
                holds = margin > 0 if node.op == "<" else margin >= 0
                return truth_of(holds, np.isnan(margin), margin)
            case "==" | "in":
                test = _equal if node.op == "==" else _within
                found = truths(list(map(test, self.values(args[0]), self.values(args[1]))))
            case "initial" | "previous":
                return self._shifted(node, lambda each: each.truth(args[0]))
            case "get":
                return np.where(self._absent(args[0]), self.truth(args[1]), self.truth(args[0]))
            case "contact":
                found = self._reader.contact(args[0].value, args[1].value)
            case "does":
                found = self._reader.does(args[0].value)
            case _:
                found = truths(self.values(node))
        self._note(node, found[0] == 0)
        return found

    def numbers(self, node: Node) -> Floats:
        """A row for each axis. What is not known is NaN."""
        args = node.args
        match node.op:
            case "path":
                found = self._reader.numbers(node.value)
                self._note(node, np.isnan(found).any(axis=0))
                return found
            case "constant":
                return numbers([node.value]).repeat(self._count, axis=1)
            case "initial" | "previous":
                return self._shifted(node, lambda each: each.numbers(args[0]))
            case "get":
                given, default = map(self.numbers, args)
                if (absent := self._absent(args[0])).all():
                    return default
                return np.where(~absent, *self._alike(given, default))
            case op if op in NUMBERS:
                found = self._computed(op, list(map(self.numbers, args)))
                return np.where(np.isinf(found), np.nan, found)
        return numbers(self.values(node))

    def values(self, node: Node) -> list[Any]:
        match node.op:
            case "path":
                return self._reader.values(node.value)
            case "constant":
                return [node.value] * self._count
            case "item":
                return members(self.values(node.args[0]), [node.value])
            case "get":
                pairs = zip(*map(self.values, node.args), strict=True)
                return [default if value is None else value for value, default in pairs]
            case "initial" | "previous":
                own = self.values(node.args[0])
                first = early.values(node.args[0]) if (early := self._early(node)) else own[:1]
                return first * self._count if node.op == "initial" else first + own[:-1]
            case op if op in TRUTHS:
                return [bool(each > 0) if each else None for each in self.truth(node)[0].tolist()]
        rows = self.numbers(node)
        known, listed = ~np.isnan(rows).any(axis=0), (rows.T if len(rows) > 1 else rows[0]).tolist()
        return [value if is_known else None for value, is_known in zip(listed, known, strict=True)]

    def _computed(self, op: str, args: list[Floats]) -> Floats:
        first, last, unknown = args[0], args[-1], np.full((1, self._count), np.nan)
        match op:
            case "abs":
                return np.abs(first)
            case "vector":
                return np.vstack(args)
            case "min" | "max":
                rows = np.vstack(args)
                return np.asarray(rows.min(axis=0) if op == "min" else rows.max(axis=0))[None]
            case "norm":
                return lengths(first)[None]
            case "distance":
                return lengths(first - last)[None] if len(first) == len(last) else unknown
            case "speed":
                seconds = np.diff(self.time())
                speeds = lengths(np.diff(first)) / np.where(seconds > 0, seconds, np.nan)
                return np.append(0 * first[:, 0].sum(), speeds)[None]
            case "angle" if len(first) == len(last) == 4:
                cosine = np.abs((first * last).sum(axis=0)) / (lengths(first) * lengths(last))
                return np.asarray(2 * np.arccos(np.minimum(cosine, 1)))[None]
            case "angle":
                return unknown
        return _ARITHMETIC[op](*self._alike(first, last))

    def _size(self, node: Node) -> Floats:
        """One number a step. A force may be recorded as a vector, and is then its magnitude."""
        rows = self.numbers(node)
        if len(rows) == 1 or (node.op, node.value) == ("path", ("force",)):
            return rows[0] if len(rows) == 1 else lengths(rows)
        self._note(node, np.ones(self._count, np.bool_))
        return np.full(self._count, np.nan)

    def _alike(self, one: Floats, other: Floats) -> tuple[Floats, Floats]:
        """A number goes with any vector. Vectors of different lengths give nothing known."""
        fit = len(one) == len(other) or 1 in (len(one), len(other))
        return (one, other) if fit else (one, np.full_like(one, np.nan))

    def _shifted(self, node: Node, read: Callable[["Evaluator"], Floats]) -> Floats:
        own = read(self)
        first = read(early) if (early := self._early(node)) else own[:, :1]
        if node.op == "initial":
            return first.repeat(self._count, axis=1)
        first = first if len(first) == len(own) else np.full((len(own), 1), np.nan)
        return np.hstack([first, own[:, :-1]])

    def _early(self, node: Node) -> "Evaluator | None":
        """The opening scene has no future."""
        return self._opening if node.ops.isdisjoint(FUTURE) else None

    def _absent(self, node: Node) -> Flags:
        return np.array([value is None for value in self.values(node)])

    def _note(self, node: Node, unknown: Flags) -> None:
        if unknown.any():
            for keys in paths_in(node):
                self.unread.setdefault(keys, int(unknown.argmax()))


def paths_in(node: Node) -> list[Keys]:
    named = {"contact": ("contacts",), "does": ("action",)}
    read = (each.value if each.op == "path" else named.get(each.op) for each in node.walk())
    return [keys for keys in dict.fromkeys(read) if keys]


def _equal(one: Any, other: Any) -> bool | None:
    """Unknown for a thing against a word, since `stove != 'on'` would hold of any stove."""
    if any(value is None or value != value for value in (one, other)):
        return None
    is_alike = all(isinstance(one, kind) == isinstance(other, kind) for kind in (dict, list))
    return bool(one == other) if is_alike else None


def _within(item: Any, whole: Any) -> bool | None:
    if isinstance(whole, str | dict):
        return item in whole if isinstance(item, str) else None
    if not isinstance(whole, list) or _equal(item, item) is None:
        return None
    found = {_equal(item, each) for each in whole}
    return True if True in found else None if None in found else False
