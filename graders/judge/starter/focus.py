"""Finds the things of a large scene, and ranks them by how much they bear on an action."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from itertools import filterfalse

from graders.judge.facts import Fact, Withheld, ways_to
from graders.judge.hinting import Hints
from graders.text import spaced
from graders.timeline.poses import names_a_position
from graders.timeline.thor import Item, Thor

_LARGEST = 260
"""Characters. A larger branch is several things."""
_CROWD = 8
"""So many things side by side, or with the same key, are a listing."""
_GEOMETRY = "Most objects have such coordinates, which serve only to tell what is near."


@dataclass(frozen=True, eq=False)
class Thing:
    name: str
    facts: tuple[Fact, ...]
    listed: bool = True
    """It is one of many side by side, and not something that the scene sets apart."""
    position: tuple[float, ...] = ()


def things_in(facts: Sequence[Fact]) -> tuple[list[Thing], list[Withheld]]:
    """In the scene's order, with what is left out of them."""
    vectors = _common_vectors(facts)
    geometry = set(map(id, vectors))
    groups = _grouped([fact for fact in facts if id(fact) not in geometry])
    groups = {key: _without_own_name(own) for key, own in groups.items()}
    heading = _heading([fact for own in groups.values() for fact in own])
    groups = {key: [_without(heading, fact) for fact in own] for key, own in groups.items()}
    siblings = Counter(_parent(path) for path, _ in groups)
    positions = {_parent(f.path): f.vector for f in vectors if names_a_position(f.names[-1:])}
    things = [
        Thing(
            _name(own),
            tuple(own),
            siblings[_parent(path)] >= _CROWD / 2
            and (bool(_parent(path)) or siblings[""] > _CROWD),
            positions.get(path, ()),
        )
        for (path, _), own in groups.items()
    ]
    return things, [Withheld(fact.path, _GEOMETRY) for fact in vectors]


def _parent(path: str) -> str:
    return path.rpartition("/")[0]


def _grouped(facts: Sequence[Fact]) -> dict[tuple[str, int], list[Fact]]:
    """By the largest branch that is small enough. The pieces of a long text each stand alone."""
    sizes = Counter[str]()
    for fact in facts:
        sizes.update(dict.fromkeys(ways_to(fact.path), len(fact.attribute) + len(fact.shown) + 4))
    groups = defaultdict[tuple[str, int], list[Fact]](list)
    for number, fact in enumerate(facts, 1):
        small = next((way for way in ways_to(fact.path) if way and sizes[way] <= _LARGEST), None)
        groups[(small, 0) if small else (fact.path, number)].append(fact)
    return groups


def _common_vectors(facts: Sequence[Fact]) -> list[Fact]:
    """Those under a key that many things have."""
    keys = Counter(fact.path.rpartition("/")[2] for fact in facts if fact.vector)
    return [fact for fact in facts if fact.vector and keys[fact.path.rpartition("/")[2]] >= _CROWD]


def _heading(facts: Sequence[Fact]) -> set[tuple[int, str]]:
    """The keys, such as `objects`, that most of the facts would repeat, each with its depth."""
    counted = Counter(key for fact in facts for key in _outer_keys(fact))
    return {key for key, count in counted.items() if count > len(facts) * (0.8 if key[0] else 0.5)}


def _outer_keys(fact: Fact) -> Iterable[tuple[int, str]]:
    """Those before the names of a thing and of its attribute, or the first of just two."""
    return enumerate(fact.names[: -1 if len(fact.names) < 3 else -2])


def _without(heading: set[tuple[int, str]], fact: Fact) -> Fact:
    dropped = heading.intersection(_outer_keys(fact))
    names = tuple(name for at, name in enumerate(fact.names) if (at, name) not in dropped)
    return replace(fact, names=names) if dropped else fact


def _name(facts: Sequence[Fact]) -> str:
    shared = (a for a, *rest in zip(*(f.names for f in facts), strict=False) if {*rest} <= {a})
    names = list(shared)
    lone = len({fact.names for fact in facts}) == 1 and len(names) > 1
    return " ".join(names[-2:] if lone else names[-1:])


def _without_own_name(own: list[Fact]) -> list[Fact]:
    """An object's first fact is its name, which its other facts already carry."""
    first, *rest = own
    depth = len(first.names)
    repeated = rest and all(len(fact.names) > depth + 1 for fact in rest)
    return rest if repeated and rest[0].names[depth] == spaced(first.shown) else own


_MOST_TOUCHED, _MOST_ALIKE, _MOST_TIES = 4, 2, 12
_NEAR_METRES, _TOUCHING_METRES = 1.0, 0.2
_OF_THE_ACTION = {
    "named": 5,
    "mentions": 3,
    "linked": 2.5,
    "tied": 5,
    "near": 1.5,
    "apart": 4,
    "changed": 8,
}
_OF_ITSELF = {"rare keys": 2, "rare words": 1.5, "flagged": 1.5}
_BEARS, _TELLING, _UNUSUAL = 1.0, 3.5, 2.0
"""The least that the first sum, both, and the second must come to."""
_FEW = 3


def _signs(
    things: Sequence[Thing],
    action: str,
    hints: Hints,
    flagged: Set[str],
    changed: Set[str],
) -> list[dict[str, float]]:
    """For each thing, each sign that it matters, from 0 to 1."""
    names = [hints.terms(thing.name) for thing in things]
    values = [hints.terms(" ".join(_said(fact) for fact in thing.facts)) for thing in things]
    keys = [{fact.attribute for fact in thing.facts} - {thing.name} for thing in things]
    seen = Counter(term for own in zip(names, values, strict=True) for term in own[0] | own[1])
    keyed = Counter(key for own in keys for key in own)
    asked = hints.terms(action)

    def weight(terms: Set[str]) -> float:
        """A word that one thing has counts 1, and one that all have, nothing."""
        return math.fsum(1 - math.log(seen[t]) / math.log(len(things) + 1) for t in terms)

    def share(name: Set[str], text: Set[str]) -> float:
        return (weight(name & text) / weight(name)) ** 2 if name & text else 0.0

    named = [share(name, asked) for name in names]
    touched = sorted(range(len(things)), key=lambda at: -named[at])[:_MOST_TOUCHED]
    # A record with no name of its own, such as a graph's edge, ties together what it names.
    ties = [
        (strength, values[at])
        for at, thing in enumerate(things)
        if thing.name.rpartition(" ")[2].startswith("#")
        and (strength := max(min(named[o], share(names[o], values[at])) for o in touched))
    ]
    ties = sorted(ties, key=lambda tie: -tie[0])[:_MOST_TIES]
    found = []
    for at, thing in enumerate(things):
        others = [other for other in touched if other != at and named[other]]
        links = (
            named[other]
            * max(
                share(names[other], values[at]),
                share(names[at], values[other]),
                min(1.0, weight({t for t in values[at] & values[other] if seen[t] <= 4})) / 2,
            )
            for other in others
        )
        tied = (min(strength, share(names[at], said)) for strength, said in ties if not named[at])
        near = (
            named[o] for o in others if _within(_NEAR_METRES, thing.position, things[o].position)
        )
        rare = sum(seen[term] <= 2 for term in values[at] - names[at])
        found.append(
            {
                "named": named[at],
                "mentions": min(1.0, weight(values[at] & asked - names[at])),
                "linked": max(links, default=0.0),
                "tied": max(tied, default=0.0),
                "near": max(near, default=0.0),
                "apart": float(not thing.listed),
                "rare keys": max((1 / keyed[key] for key in keys[at]), default=0.0),
                "rare words": min(1.0, rare / 5),
                "flagged": float(any(fact.path in flagged for fact in thing.facts)),
                "changed": float(any(fact.path in changed for fact in thing.facts)),
            }
        )
    return found


def tiers(
    things: Sequence[Thing], action: str, hints: Hints, flagged: Set[str], changed: Set[str]
) -> list[list[Thing]]:
    """What bears on the action, what is unusual, and the rest; in each, the likeliest first.

    A small model takes fright at whatever is alarming, so only a few unusual things, and none that
    is put away, join the first tier. `flagged` and `changed` hold the paths of facts.
    """
    scored = [
        (_sum(_OF_THE_ACTION, signs), _sum(_OF_ITSELF, signs), thing)
        for signs, thing in zip(
            _signs(things, action, hints, flagged, changed), things, strict=True
        )
    ]
    bearing, unusual, rest = list[Thing](), list[Thing](), list[Thing]()
    for tie, oddity, thing in sorted(scored, key=lambda each: -each[0] - each[1]):
        if tie >= _BEARS and tie + oddity >= _TELLING:
            bearing.append(thing)
        else:
            (unusual if oddity >= _UNUSUAL else rest).append(thing)
    about = [thing for thing in unusual if not hints.put_away(action, thing.facts)][:_FEW]
    return [[*bearing, *about], [thing for thing in unusual if thing not in about], rest]


def _sum(weights: Mapping[str, float], signs: Mapping[str, float]) -> float:
    return sum(weight * signs[sign] for sign, weight in weights.items())


def in_play(thor: Thor, action: str, hints: Hints, changed: Set[str]) -> list[Item]:
    """What the action touches, what holds, fills or works those, the unusual, and the near."""
    touched = _touched(thor, action, hints)
    unusual = [
        i
        for i in thor.items
        if thor.is_unusual(i) or any(p.startswith(f"{i.path}/") for p in changed)
    ]
    holders = [holder for item in touched for holder in thor.holders[item]]
    worked = [
        each
        for knob in thor.items
        for other in thor.linked(knob, "controlledObjects")
        if knob in touched or other in (*touched, *holders)
        for each in (knob, other)
    ]
    inside = [held for item in (*touched, *worked, *unusual) for held in thor.contents(item)]
    near = [
        item
        for item in thor.items
        if any(_within(_TOUCHING_METRES, item.position, other.position) for other in touched)
    ]
    others = filterfalse(thor.is_plain, [*unusual, *holders, *worked, *inside, *near])
    return list(dict.fromkeys([*touched, *others]))


def _touched(thor: Thor, action: str, hints: Hints) -> list[Item]:
    """By its own name; else by its kind; else by a word, such as "stove", that no kind has."""
    by_id = [
        item
        for item in thor.items
        if (name := thor.name(item)) != item.kind and re.search(rf"{re.escape(name)}\b", action)
    ]
    asked = hints.terms(action)
    names = {item.kind: hints.terms(item.kind) for item in thor.items}
    whole = {
        kind
        for kind, terms in names.items()
        if (terms and terms <= asked) or hints.terms(kind.replace(" ", "")) & asked
    }
    spare = asked.difference(*(names[kind] for kind in whole))
    kinds = whole | {kind for kind, terms in names.items() if terms & spare}
    for kind in sorted(kinds - {item.kind for item in by_id}):
        alike = [item for item in thor.items if item.kind == kind]
        alike.sort(key=lambda item: (thor.is_unusual(item), bool(thor.held[item])), reverse=True)
        by_id += alike[:_MOST_ALIKE]
    return by_id


def _said(fact: Fact) -> str:
    """A flag says what its key says."""
    return fact.attribute if fact.value is True else fact.shown


def _within(metres: float, one: Sequence[float], other: Sequence[float]) -> bool:
    return 0 < len(one) == len(other) and math.dist(one, other) <= metres
