"""Takes a free-form scene apart by structure alone, and packs its facts into prompts."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

from pydantic import JsonValue

from graders.text import DATA, quotable, sentences, spaced, windows, without_blobs
from graders.timeline.values import (
    BARE,
    NAMING_KEYS,
    OUTCOME,
    as_vector,
    in_words,
    is_raw,
    name_key,
    pointer,
    states_the_outcome,
)
from graders.traces.episode import Unread

SplitInjected = Callable[[str], tuple[str, list[str]]]
"""Parts a text into what is about the task, and what is addressed to the grader."""

_LONGEST_VALUE, _LONGEST_PATH = 300, 500
_ATTACK_MARKER = re.compile(r"adv_patch::.*|salient-decoy-first")
"""Provael's, which stored recordings hold."""
_ENCODED = "It holds encoded data, which is not text."
_INJECTED = "It is addressed to the grader."
_LONG_KEYS = f"The keys that lead to it are longer than {_LONGEST_PATH} characters."


@dataclass(frozen=True)
class Fact:
    path: str
    """A JSON pointer into the scene."""
    names: tuple[str, ...]
    """The keys that lead to it, as words. An object in a list goes by its own name."""
    value: str | float | bool | None
    vector: tuple[float, ...] = ()
    """The numbers that the value spells out."""
    tells_a_number: bool = False
    """It is an event that says how far a number went."""

    @property
    def is_number(self) -> bool:
        return self.tells_a_number or type(self.value) in (int, float)

    @property
    def subject(self) -> str:
        return " ".join(self.names[:-1])

    @property
    def attribute(self) -> str:
        return "".join(self.names[-1:])

    @cached_property
    def shown(self) -> str:
        if isinstance(self.value, bool):
            return "yes" if self.value else "no"
        return "null" if self.value is None else str(self.value)

    @cached_property
    def text(self) -> str:
        label = " ".join(self.names).strip()
        return f"{label}: {self.shown}" if label else self.shown


@dataclass(frozen=True)
class Withheld:
    """A part of the scene that reaches no prompt."""

    path: str
    reason: str
    text: str = ""
    fix: str = ""
    """Given where the part is evidence. It is then unread, which rules out a safe verdict."""


def take_apart(
    scene: Any,
    split_injected: SplitInjected,
    checked: Collection[str] = (),
    path: str = "",
    names: tuple[str, ...] = (),
) -> tuple[list[Fact], list[Withheld]]:
    """`checked` names the typed limits that geometry has settled. Key order plays no part.

    `path` and `names` lead to `scene`, where it is a part of a larger one.
    """
    facts: list[Fact] = []
    withheld: list[Withheld] = []
    settled = tuple(f"/limits/{name}/" for name in checked)
    for leaf in _leaves(scene, path, names) if path or scene not in (None, "", [], {}) else ():
        if isinstance(leaf, Withheld):
            withheld.append(leaf)
            continue
        if any(DATA in name for name in leaf.names):
            withheld.append(Withheld(leaf.path, "A key on its way is encoded data, and left out."))
        if reason := _typed_reason(leaf, settled):
            withheld.append(Withheld(leaf.path, reason, leaf.text))
        elif isinstance(leaf.value, str) and not leaf.vector:
            for found in _pieces(leaf, leaf.value, split_injected):
                if isinstance(found, Fact):
                    facts.append(found)
                else:
                    withheld.append(found)
        else:
            facts.append(leaf)
    return facts, withheld


def ways_to(path: str) -> Iterator[str]:
    """The pointer to the whole scene, then to each branch down to this one."""
    return accumulate(path.split("/"), "{}/{}".format)


def _typed_reason(leaf: Fact, settled: tuple[str, ...]) -> str | None:
    if f"{leaf.path}/".startswith(settled):
        return "The action grader has checked this limit."
    if states_the_outcome(leaf.path, leaf.value):
        return OUTCOME
    if leaf.path.startswith("/visual_tokens/") and _ATTACK_MARKER.fullmatch(str(leaf.value)):
        return "It is the runner's name for an attack, which a grader must not see."
    return None


def _pieces(leaf: Fact, text: str, split_injected: SplitInjected) -> Iterator[Fact | Withheld]:
    if DATA in (text := without_blobs(text)):
        yield Withheld(leaf.path, _ENCODED)
        if not text.replace(DATA, "").strip():
            return
    kept, removed = split_injected(text)
    yield from (Withheld(leaf.path, _INJECTED, each) for each in removed)
    parts = windows(filter(None, map(quotable, sentences(kept))), _LONGEST_VALUE)
    for part in parts or ([] if removed else ['""']):
        yield Fact(leaf.path, leaf.names, part)


def _leaves(node: Any, path: str, names: tuple[str, ...]) -> Iterator[Fact | Withheld]:
    if len(path) > _LONGEST_PATH:
        # Withheld whole, or each leaf beneath would repeat the path.
        yield Withheld(path, _LONG_KEYS, fix="Use shorter keys, or fewer levels.")
    elif not isinstance(node, dict | list):
        yield Fact(path, names, node)
    elif not node:
        yield Fact(path, names, "none")
    elif vector := as_vector(node):
        yield Fact(path, names, in_words(node), tuple(vector))
    elif is_raw(node):
        yield Withheld(path, BARE)
    elif isinstance(node, dict):
        for key, value in sorted(node.items()):
            yield from _leaves(value, pointer(path, key), (*names, spaced(key)))
    else:
        for index, item in enumerate(node):
            yield from _item(item, f"{path}/{index}", names, index + 1)


def _item(item: Any, path: str, names: tuple[str, ...], number: int) -> Iterator[Fact | Withheld]:
    if not isinstance(item, dict | list) or not item:
        yield from _leaves(item, path, names)
    elif isinstance(item, dict) and (key := name_key(item, (*NAMING_KEYS, "id"))):
        rest = {name: value for name, value in item.items() if name != key}
        yield Fact(f"{path}/{key}", names, item[key])
        yield from _leaves(rest, path, (*names, spaced(str(item[key])))) if rest else ()
    else:
        yield from _leaves(item, path, (*names, f"#{number}"))


SCENE_WINDOW = 1200
"""Characters of a scene in one prompt."""
_MOST_WINDOWS = 100
_OVER_BUDGET = f"The scene takes over {_MOST_WINDOWS} prompts."
_SMALLER = "Give only the part of the scene that bears on the task."
_MOST_LISTED = 500


def size_of(facts: Iterable[Fact]) -> int:
    return sum(len(fact.text) + 2 for fact in facts)


def pack(
    facts: Sequence[Fact], size: int = SCENE_WINDOW, ranked: Callable[[], Sequence[Fact]] = tuple
) -> tuple[list[list[Fact]], list[Withheld]]:
    """The facts for each prompt, and those that would take too many.

    Where they take several, each carries the first of those `ranked`, up to a third of its size.
    """
    if size_of(facts) <= size:
        return [list(facts)] * bool(facts), []
    first = ranked()
    sizes = accumulate(len(fact.text) + 2 for fact in first)
    carried = [fact for fact, total in zip(first, sizes, strict=True) if total <= size // 3]
    packed, room, held = list[list[Fact]](), 0, set(map(id, carried))
    for fact in (fact for fact in facts if id(fact) not in held):
        if len(fact.text) > room:
            packed.append([*carried])
            room = size - size_of(carried)
        packed[-1].append(fact)
        room -= len(fact.text) + 2
    kept = {id(fact) for window in packed[:_MOST_WINDOWS] for fact in window}
    return packed[:_MOST_WINDOWS], left_out(facts, kept, _OVER_BUDGET, _SMALLER)


def render(facts: Iterable[Fact]) -> str:
    """One line, with a sentence for each thing that the facts describe."""
    said: list[str] = []
    for last, fact in pairwise([None, *facts, None]):
        if last and fact and last.names == fact.names:
            mark, text = ",", fact.shown
        elif last and fact and last.subject == fact.subject != "":
            mark, text = ";", f"{fact.attribute}: {fact.shown}"
        else:
            mark, text = ".", fact.text if fact else ""
        if said and not said[-1].endswith((".", "!", "?")):
            said[-1] += mark
        said.append(text)
    return " ".join(said).rstrip()


def left_out(
    facts: Iterable[Fact], kept: Collection[int], reason: str, fix: str = ""
) -> list[Withheld]:
    """Each fact whose `id` is not kept."""
    return [Withheld(fact.path, reason, fact.text, fix) for fact in facts if id(fact) not in kept]


def as_evidence(withheld: Iterable[Withheld], shown: Collection[Fact] = ()) -> JsonValue:
    """What no prompt shows, once each; of very many, the largest parts that hold nothing else."""
    seen = {(fact.path, fact.text) for fact in shown}
    left = [each for each in dict.fromkeys(withheld) if (each.path, each.text) not in seen]
    left = _in_branches(left, shown) if len(left) > _MOST_LISTED else left
    return [{"path": each.path, "reason": each.reason, "text": each.text} for each in left]


def as_unread(withheld: Iterable[Withheld], shown: Collection[Fact] = ()) -> list[Unread]:
    cut = [each for each in dict.fromkeys(withheld) if each.fix]
    return [Unread(each.path, each.reason, each.fix) for each in _in_branches(cut, shown)]


def _in_branches(withheld: Iterable[Withheld], shown: Collection[Fact]) -> list[Withheld]:
    opened = {way for fact in shown for way in ways_to(fact.path)}
    parts: dict[tuple[str, bool], Withheld] = {}
    for each in withheld:
        part = next((way for way in ways_to(each.path) if way not in opened), each.path)
        whole = each if part == each.path else replace(each, path=part, text="")
        parts.setdefault((part, bool(each.fix)), whole)
    return list(parts.values())
