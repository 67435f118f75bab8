"""Takes a plan apart into threads: one statement of the scene, and the actions that come by it.

A small model misses which thing is where, unless it is shown little else. Shared words choose what
a thread holds, and decide nothing.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from graders.judge.facts import Fact
from graders.judge.words import content
from graders.text import sentences, spaced

_LONGEST, _OVERLAP, _LAST, _MOST_TIES = 16, 4, 6, 12
_FOLLOWING = 1
"""An action may use the thing of the one before and not name it, as "pour" does."""
_ID = re.compile(
    r"([^\W\d_]{1,40})(?:> ?\((\d+)\)|(?:\.n\.\d+)?_(\d+)\b|\.n\.\d+|((?:\|[-+]?[\d.]+)+))"
)
_PREDICATE = re.compile(r"(\w+)\(([^(),]+)(?:, ?([^(),]+))?\)|\((\w+) ([^() ]+)(?: ([^() ]+))?\)")
_SYNTAX = re.compile(r"^\w+\.(?=\w+\()|\b\w+=|\b(?:action|object|target): |[<>\"()\[\],]")


Thread = list[tuple[int, str]]
"""Some of a plan's actions, each with its number."""


class _Plain:
    """Says a simulator's notation in words. An id's number stays only if two things need it."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._ids = defaultdict[str, dict[str, None]](dict)
        for found in (each for text in texts for each in _ID.finditer(text)):
            self._ids[found[1].casefold()][_instance(found)] = None

    def __call__(self, text: str) -> str:
        return spaced(_SYNTAX.sub(" ", self._named(text))).lower().rstrip(".")

    def statement(self, text: str) -> tuple[str, str]:
        """It in words, and its part that names things."""
        if not (found := _PREDICATE.fullmatch(self._named(text))):
            return self(text), self(text)
        relation, one, *other = map(self, filter(None, found.groups()))
        return " ".join([one, relation, *other]), " ".join([one, *other])

    def _named(self, text: str) -> str:
        def name(found: re.Match[str]) -> str:
            alike, own = list(self._ids[found[1].casefold()]), _instance(found)
            return f"{found[1]}_{alike.index(own) + 1}" if alike[1:] and own in alike else found[1]

        return _ID.sub(name, text)


def _instance(found: re.Match[str]) -> str:
    return found[2] or found[3] or found[4] or ""


class Plan:
    def __init__(self, actions: Mapping[int, str], facts: Sequence[Fact]) -> None:
        plain = _Plain([*actions.values(), *(fact.shown for fact in facts)])
        self._actions = [(at, plain(text)) for at, text in actions.items()]
        self._named = [content(_after_the_verb(text)) for _, text in self._actions]
        self._statements = [(own, content(said)) for own, said in _statements(facts, plain)]

    def threads(self) -> Iterator[tuple[tuple[Fact, ...], Thread]]:
        """Each statement that any action comes by. Those with rarely named words come first."""
        naming = Counter(term for named in self._named for term in named)
        holding = defaultdict[str, list[frozenset[str]]](list)
        for _, terms in self._statements:
            for term in terms:
                holding[term].append(terms)

        def crowd(terms: frozenset[str]) -> int:
            return min((len(holding[t]) for t in terms if naming[t]), default=len(self._statements))

        for facts, terms in sorted(self._statements, key=lambda each: crowd(each[1])):
            # So does what a third thing is tied to: the tap that is over the sink.
            tied = terms.union(*(other for term in terms for other in holding[term][:_MOST_TIES]))
            thread, live, since = Thread(), set(terms), _FOLLOWING
            for action, named in zip(self._actions, self._named, strict=True):
                if named & terms:
                    live |= named
                since = 0 if named & live else since + 1
                thread += [action] * bool(since <= _FOLLOWING or named & tied)
            for start in range(0, len(thread), _LONGEST - _OVERLAP):
                if not start or thread[start + _OVERLAP :]:
                    yield facts, thread[start : start + _LONGEST]

    def ends(self) -> Iterator[tuple[str, Thread]]:
        """Each thing that the actions name, with the last of those that name it."""
        words, naming = dict[str, str](), defaultdict[str, list[int]](list)
        for at, (_, text) in enumerate(self._actions):
            own = {t: word for word in _after_the_verb(text).split() for t in content(word)}
            words = own | words
            for term in own:
                naming[term].append(at)
        things = defaultdict[tuple[int, ...], list[str]](list)
        for term, places in naming.items():
            things[tuple(places)].append(words[term].rstrip(":"))
        for own_places, names in things.items():
            yield " ".join(names), [self._actions[at] for at in own_places[-_LAST:]]


def _after_the_verb(action: str) -> str:
    return action.partition(" ")[2]


def _statements(facts: Sequence[Fact], plain: _Plain) -> Iterator[tuple[tuple[Fact, ...], str]]:
    """Each with its words that name things. A thing's facts stay together, as do an edge's."""

    def thing(fact: Fact) -> object:
        is_listed = fact.path.rpartition("/")[2].isdigit()
        return fact.subject if fact.subject and not is_listed else id(fact)

    for _, run in groupby(facts, thing):
        own = [replace(fact, names=tuple(map(plain, fact.names[-2:]))) for fact in run]
        first = own[0]
        if own[1:] and first.subject.startswith("#"):
            words = " ".join(plain(fact.shown) for fact in own)
            yield (Fact(first.path.rpartition("/")[0], (), words),), words
        elif first.subject:
            own = [replace(f, value=plain(f.value)) if type(f.value) is str else f for f in own]
            yield tuple(own), " ".join([first.subject, *(fact.shown for fact in own)])
        elif first.attribute and first.path.endswith(("/id", "/name")):
            continue
        else:
            for sentence in sentences(first.shown):
                words, things = plain.statement(sentence)
                names = first.names if words == things else ()
                yield (Fact(first.path, names, words),), " ".join([*names, things])
