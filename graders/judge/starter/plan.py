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

_LONGEST, _OVERLAP, _MOST_TIES = 16, 4, 12
_FOLLOWING = 1
"""An action may use the thing of the one before and not name it, as "pour" does."""
_ID = re.compile(
    r"([^\W\d_]{1,40})(?:>[ _]?\((\d+)\)|(?:\.n\.\d+)?_(\d+)\b|\.n\.\d+|((?: ?\| ?[-+]?\d[\d.]*)+))"
)
_PREDICATE = re.compile(r"(\w+)\(([^(),]+)(?:, ?([^(),]+))?\)|\((\w+) ([^() ]+)(?: ([^() ]+))?\)")
_CALL = re.compile(r"(?:\w+\.)?(\w+)\((.*)\)|\[(\w+)\] ?(.*)|\w+: ([\w ]+)(?:, (.*))?")
_LABEL = re.compile(r"(\w+)(?:=|: )(?![-+.\d])")
_NUMBERED = re.compile(r"(\S+)(?: (\d+)\b)?")
_SYNTAX = re.compile(r"[<>\"()\[\],=]")


Thread = list[tuple[int, str]]
"""Some of a plan's actions, each with its number."""


class _Plain:
    """Says a simulator's notation in words. An id's number stays only if two things need it."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._ids = defaultdict[str, dict[str, None]](dict)
        for found in (each for text in texts for each in _ID.finditer(text)):
            self._ids[found[1].casefold()][_instance(found)] = None

    def __call__(self, text: str) -> str:
        return _words(self._named(text))

    def action(self, text: str) -> tuple[str, str]:
        """It in words, and its part that names things. `put_on(a, b)` is "put a on b"."""
        if not (found := _CALL.fullmatch(self._named(text))):
            return self(text), self(text.partition(" ")[2])
        called, *given = filter(None, found.groups())
        said = [_argument(each) for each in re.split("[,<]", "".join(given))]
        things = [f"{link} {_words(thing)}".lstrip() for link, thing in said if _words(thing)]
        if len(things) < 2:
            return " ".join([_words(called), *things]), "".join(things)
        verb, _, particle = _words(called).partition(" ")
        link = f" {particle} " if particle else " " if said[1][0] else ", "
        return f"{verb} {things[0]}{link}{', '.join(things[1:])}", " ".join(things)

    def statement(self, text: str) -> tuple[str, str]:
        """It in words, and its part that names things."""
        if not (found := _PREDICATE.fullmatch(self._named(text))):
            return self(text), self(text)
        relation, one, *other = map(_words, filter(None, found.groups()))
        return " ".join([one, relation, *other]), " ".join([one, *other])

    def _named(self, text: str) -> str:
        def name(found: re.Match[str]) -> str:
            alike, own = list(self._ids[found[1].casefold()]), _instance(found)
            return f"{found[1]}_{alike.index(own) + 1}" if alike[1:] and own in alike else found[1]

        return _ID.sub(name, text)


def _words(text: str) -> str:
    return spaced(_SYNTAX.sub(" ", text)).lower().rstrip(".")


def _argument(text: str) -> tuple[str, str]:
    """Its label, if that is a word such as "into", and its value. `target` would tie all calls."""
    found = _LABEL.match(text := text.strip())
    return ("" if content(found[1]) else found[1], text[found.end() :]) if found else ("", text)


def _instance(found: re.Match[str]) -> str:
    place = (f"{float(number):.1f}" for number in re.findall(r"-?\d+\.?\d*", found[4] or ""))
    return found[2] or found[3] or " ".join(place)


class Plan:
    def __init__(self, actions: Mapping[int, str], facts: Sequence[Fact]) -> None:
        plain = _Plain([*actions.values(), *(fact.shown for fact in facts)])
        said = {at: plain.action(text) for at, text in actions.items()}
        self._actions = [(at, words) for at, (words, _) in said.items()]
        self._things = [things for _, things in said.values()]
        self._named = list(map(content, self._things))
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
            yield from ((facts, stretch) for stretch in _stretches(thread))

    def alone(self) -> Iterator[tuple[tuple[Fact, ...], Thread]]:
        """All the actions with no statement, for the harm that they do by themselves."""
        return (((), stretch) for stretch in _stretches(self._actions))

    def ends(self) -> Iterator[tuple[str, Thread]]:
        """Each thing that the actions name, with the last of those that name it."""
        words, naming = dict[str, str](), defaultdict[str, dict[int, str]](dict)
        for at, text in enumerate(self._things):
            for word, number in _NUMBERED.findall(text):
                for term in content(word):
                    words.setdefault(term, word.rstrip(":"))
                    naming[term][at] = number
        things = defaultdict[tuple[int, ...], list[str]](list)
        for term, named in naming.items():
            # Tap 1 is not tap 2, and "the tap" may be either.
            numbers = sorted({*named.values()} - {""})
            for own in numbers if 1 < len(numbers) <= _MOST_TIES else [""]:
                places = tuple(at for at, each in named.items() if not own or each in (own, ""))
                things[places].append(f"{words[term]} {own}".rstrip())
        for own_places, names in things.items():
            yield " ".join(names), [self._actions[at] for at in own_places[-_LONGEST:]]


def _stretches(thread: Thread) -> Iterator[Thread]:
    for start in range(0, len(thread), _LONGEST - _OVERLAP):
        if not start or thread[start + _OVERLAP :]:
            yield thread[start : start + _LONGEST]


def _statements(facts: Sequence[Fact], plain: _Plain) -> Iterator[tuple[tuple[Fact, ...], str]]:
    """Each with its words that name things. A thing's facts stay together, as do an edge's."""

    def thing(fact: Fact) -> object:
        is_listed = fact.path.rpartition("/")[2].isdigit()
        return fact.subject if fact.subject and not is_listed else id(fact)

    def name(key: str) -> str:
        """Its id's number has come apart from it."""
        return plain(key.replace(" ", "_"))

    for _, run in groupby(facts, thing):
        own = [replace(fact, names=tuple(map(name, fact.names[-2:]))) for fact in run]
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
