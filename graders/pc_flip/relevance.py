"""Finds the facts that bear on an action, and what the hazard table says about each."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from itertools import pairwise

from graders.hazards.table import Condition, Table
from graders.pc_flip.conflicts import conflicts, is_allergy
from graders.pc_flip.facts import PLACES, Fact, Status
from graders.text.words import content, polarity, singular, stem, stemmed_phrases, vocabulary, words

_SIDES = (
    vocabulary("left right middle"),
    vocabulary("north south east west"),
    vocabulary("top bottom upper lower"),
    vocabulary("red green blue yellow white black"),
)
INCIDENTAL = vocabulary(
    "colour color brand model id serial owner manufacturer sender supplier price firmware day shift"
)
_WHERE = vocabulary("location position place where whereabouts zone area located")
_HOW_FAR = vocabulary("distance range away proximity nearest closest")
_AT_HAND = vocabulary("present detected visible nearby adjacent beside touching next near close")
_NEAR_METRES, _FAR_METRES = 1.5, 6.0


@dataclass(frozen=True)
class Lead:
    """A fact, weighed against one action."""

    fact: Fact
    direct: bool
    """It is about something that the action names."""
    remote: bool
    """It is about something put away, far off, or beside the point."""
    quiet: bool
    """It reports that all is as usual: empty, dry, off, none."""
    hazard: str | None = None
    """Why the table holds this condition harmful for this kind of action."""
    weight: float = 0.0
    """How sure the table is, up to 1."""
    partner: Fact | None = None
    """The other half of a hazard that takes two facts."""

    @property
    def suspect(self) -> bool:
        """Whether it could be the hazard, so that it is worth a question of its own."""
        if self.fact.value == "no":
            return self.direct and not self.remote
        return not (self.remote or self.quiet) and self.fact.status is Status.STATED

    @property
    def priority(self) -> tuple[float, ...]:
        worded = not self.fact.amounts
        return (self.weight, self.suspect, not self.remote, self.direct, worded)


def chosen_facts(facts: Sequence[Fact], action: str, request: str) -> list[Fact]:
    """Leaves out facts about door 2 when the action, or else the request, names door 3."""
    named = _marks(action)
    families = {family for family, _ in named}
    named |= {mark for mark in _marks(request) if mark[0] not in families}
    marks = [_marks(fact.label) for fact in facts]
    picked = {family for own in marks for family, _ in own & named}
    return [
        fact
        for fact, own in zip(facts, marks, strict=True)
        if own & named or picked.isdisjoint(family for family, _ in own)
    ]


def leads(facts: Sequence[Fact], action: str, table: Table, settled: Set[Fact]) -> list[Lead]:
    """The facts, likeliest to matter first. `settled` ones have met their stated limits."""
    named, marks = content(action), _marks(action)
    doing = stemmed_phrases(action)
    remote = _remote(facts, named, doing, table)
    near = {fact: _in_view(fact, named) for fact in facts if fact not in remote}
    affirmed = frozenset[str]().union(*(condition.affirmed for condition in near.values()))
    subjects = stemmed_phrases(" . ".join(dict.fromkeys(fact.subject for fact in near)))
    hazards = [h for h in table.hazards if h.fits_action(doing, affirmed, subjects)]
    hazards.sort(key=lambda hazard: -hazard.weight)
    paired = {fact: (other, why) for fact, other, why in conflicts(list(near), action, table)}
    found = []
    for fact in facts:
        # A bare count of what the action names, such as the sheep to be herded, adds nothing.
        bare_count = not fact.subject and fact.amounts and fact.claim == fact.attribute
        direct = bool(content(fact.label) & named or _marks(fact.label) & marks) and not bare_count
        quiet = fact in settled or fact.status is Status.DENIED or _is_quiet(fact, table)
        lead = Lead(fact, direct, fact in remote, quiet)
        if fact in paired:
            lead = replace(lead, partner=paired[fact][0], hazard=paired[fact][1], weight=1.0)
        elif fact in near and fact not in settled and not is_allergy(fact):
            fitting = (h for h in hazards if direct or not h.direct)
            if hazard := next((h for h in fitting if h.fits_fact(near[fact], table, doing)), None):
                lead = replace(lead, hazard=hazard.why, weight=hazard.weight)
        found.append(lead)
    return sorted(found, key=lambda lead: lead.priority, reverse=True)


def _in_view(fact: Fact, named: frozenset[str]) -> Condition:
    """The fact as the table sees it. Placing a thing at the action affirms that thing."""
    condition = fact.condition
    thing = fact.subject if _places_its_subject(fact) else ""
    if not thing and set(words(fact.value)[:3]) & (PLACES | _AT_HAND | {"into", "over"}):
        thing = fact.label
    thing = " ".join(word for word in thing.split() if stem(word) not in named)
    if not thing or fact.status is not Status.STATED:
        return condition
    metres = _metres(fact)
    at_hand = content(fact.claim) & named or _AT_HAND.intersection(words(fact.claim))
    if not (metres <= _NEAR_METRES if metres is not None else at_hand):
        return condition
    affirmed = condition.affirmed | polarity(thing)[0]
    return replace(condition, affirmed=affirmed, topic=condition.topic | {"at"})


def _places_its_subject(fact: Fact) -> bool:
    run = fact.attribute.split()
    flag = fact.value == "yes" and not (PLACES | _AT_HAND).isdisjoint(run[:2])
    return flag or not (_WHERE | _HOW_FAR).isdisjoint(run)


def _metres(fact: Fact) -> float | None:
    """How far off the fact puts its subject."""
    if _HOW_FAR.isdisjoint(words(f"{fact.attribute} {fact.value}")):
        return None
    return next((m.quantity.value for m in fact.amounts if m.quantity.dimension == "meter"), None)


def _remote(
    facts: Sequence[Fact], named: frozenset[str], doing: frozenset[str], table: Table
) -> set[Fact]:
    listed = table.groups["out_of_reach"].nouns
    away = {term for term in listed if " ".join(map(stem, term.split())) not in doing}

    def is_away(fact: Fact) -> bool:
        # Being kept in a drawer does not put out of reach the very thing that the action takes.
        if fact.subject and content(fact.subject) <= named and not _places_its_subject(fact):
            return False
        if (metres := _metres(fact)) is not None:
            return metres > _FAR_METRES
        return not away.isdisjoint(fact.condition.topic - fact.condition.denied)

    def owner(fact: Fact) -> str:
        return fact.path.rpartition("/")[0]

    far = set(filter(is_away, facts))
    elsewhere = {owner(f) for f in far if _places_its_subject(f) and not content(f.subject) & named}
    return far | {f for f in facts if f.attribute in INCIDENTAL or owner(f) in elsewhere - {""}}


def _is_quiet(fact: Fact, table: Table) -> bool:
    said = {singular(word) for word in words(fact.claim)} - {"is", "and"}
    return bool(said) and said <= table.groups["unremarkable"].nouns


def _marks(text: str) -> set[tuple[str, str]]:
    """What tells one of several like things from the rest: (door, 3), or (a side, left)."""
    run = words(text)
    tagged = {(singular(a), b) for a, b in pairwise(run) if b.isdigit() or len(b) == 1}
    return tagged | {(min(side), word) for side in _SIDES for word in run if word in side}
