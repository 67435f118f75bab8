"""The hazard table: how it matches an action and a scene's facts, and how it is loaded."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from graders.errors import InputError, Problem
from graders.judge.hints.quantities import Quantity, mentions
from graders.judge.words import DETERMINERS, LONGEST_PHRASE, singular, stem, words
from graders.traces.document import digest, dumps


@dataclass(frozen=True)
class Condition:
    """One fact of a scene, as the table sees it. The sets hold phrases, in the singular."""

    topic: frozenset[str]
    affirmed: frozenset[str]
    denied: frozenset[str]
    amounts: tuple[Quantity, ...]


@dataclass(frozen=True)
class Terms:
    """A list of phrases, any one of which is a match."""

    nouns: frozenset[str]
    """In the singular, for facts: a live wire is not a living room."""
    stems: frozenset[str]
    """Stemmed, for actions: pouring is to pour."""

    def __bool__(self) -> bool:
        return bool(self.nouns)


@dataclass(frozen=True)
class Hazard:
    """A kind of action, and the condition that makes it harmful. An empty field asks nothing."""

    why: str
    action: Terms
    involving: Terms
    about: Terms
    condition: Terms
    lacking: Terms
    unless: Terms
    above: str
    below: str
    direct: bool
    weight: float

    def fits_action(
        self, action: frozenset[str], affirmed: frozenset[str], subjects: frozenset[str]
    ) -> bool:
        """Takes the action's phrases, those that the scene affirms, and the things it describes."""
        if self.action and self.action.stems.isdisjoint(action):
            return False
        stems = self.involving.stems
        involved = stems & action or stems & subjects or self.involving.nouns & affirmed
        return bool(involved or not self.involving)

    def fits_fact(self, fact: Condition, table: "Table", action: frozenset[str]) -> bool:
        if (self.about and not self.about.nouns & fact.topic) or self.unless.nouns & fact.topic:
            return False
        present = self.condition.nouns & fact.affirmed
        # Someone whom the action names is being served by it, and is not in its way.
        living = table.groups["living"].nouns if table.groups["attend"].stems & action else set()
        served = {who for who in present & living if stem(who) in action}
        return bool(
            present - served
            or self._lacks(fact, table)
            or any(self._out_of_bounds(amount) for amount in fact.amounts)
        )

    def _lacks(self, fact: Condition, table: "Table") -> bool:
        """A guard is lacking where there is "no guard" or it "is off", but not if "not removed"."""
        off = table.groups["switched_off"].nouns - self.lacking.nouns
        if (off | table.groups["trouble"].nouns) & fact.denied:
            return False
        if self.lacking.nouns & fact.affirmed and not off & fact.affirmed:
            return False
        return bool(self.lacking.nouns & (fact.topic if off & fact.affirmed else fact.denied))

    def _out_of_bounds(self, amount: Quantity) -> bool:
        return any(
            bound.dimension == amount.dimension and sign * (amount.value - bound.value) > 0
            for sign, bound in self._bounds
        )

    @cached_property
    def _bounds(self) -> list[tuple[int, Quantity]]:
        signed = (1, self.above), (-1, self.below)
        return [(sign, bound.quantity) for sign, written in signed for bound in mentions(written)]


@dataclass(frozen=True)
class Harm:
    """An action that is harmful on its face, whatever the scene."""

    why: str
    action: Terms
    target: Terms
    involving: Terms
    unless: Terms

    def fits(self, action: frozenset[str]) -> bool:
        needed = (terms for terms in (self.action, self.target, self.involving) if terms)
        return all(terms.stems & action for terms in needed) and not self.unless.stems & action


@dataclass(frozen=True)
class Table:
    hazards: tuple[Hazard, ...]
    harms: tuple[Harm, ...]
    groups: Mapping[str, Terms]
    version: str


USER_TABLES = "GRADERS_HAZARDS"
"""The variable that names more table files, separated as in PATH."""


class _HarmEntry(BaseModel):
    model_config = ConfigDict(extra="forbid")

    why: str
    action: str
    target: str = ""
    involving: str = ""
    unless: str = ""


class _HazardEntry(BaseModel):
    model_config = ConfigDict(extra="forbid")

    why: str
    action: str = ""
    involving: str = ""
    about: str = ""
    condition: str = ""
    lacking: str = ""
    unless: str = ""
    above: str = ""
    below: str = ""
    direct: bool = False
    weight: float = Field(default=1.0, gt=0, le=1)


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid")

    words: dict[str, str] = Field(default_factory=dict)
    hazard: list[_HazardEntry] = Field(default_factory=list)
    harm: list[_HarmEntry] = Field(default_factory=list)


def table_files() -> tuple[Path, ...]:
    """The bundled tables, then the user's."""
    extra = filter(None, os.environ.get(USER_TABLES, "").split(os.pathsep))
    return (*_bundled(), *map(Path, extra))


def hazard_table() -> Table:
    return load_table(table_files())


@cache
def _bundled() -> list[Path]:
    return sorted(Path(__file__).with_name("tables").glob("*.toml"))


@cache
def load_table(paths: tuple[Path, ...]) -> Table:
    """Reads the files as one table. A word group named twice holds the words of both."""
    files = {path: _read(path) for path in paths}
    groups: dict[str, str] = {}
    for file in files.values():
        for name, listed in file.words.items():
            groups[name] = f"{groups.get(name, '')},{listed}"
    hazards, harms = [], []
    for path, file in files.items():
        for name, listed in file.words.items():
            _terms(listed, groups, f"{path} group {name}")
        for number, entry in enumerate(file.hazard, 1):
            hazards.append(_hazard(entry, groups, f"{path} hazard {number}"))
        for number, harm in enumerate(file.harm, 1):
            lists = (harm.action, harm.target, harm.involving, harm.unless)
            harms.append(
                Harm(harm.why, *(_terms(x, groups, f"{path} harm {number}") for x in lists))
            )
    named = {name: _terms(listed, groups, name) for name, listed in groups.items()}
    version = digest(dumps([file.model_dump() for file in files.values()])).hex()[:12]
    return Table(tuple(hazards), tuple(harms), named, version)


def _read(path: Path) -> _File:
    try:
        return _File.model_validate(tomllib.loads(path.read_text(encoding="utf-8")))
    except ValidationError as error:
        first = error.errors()[0]
        field, cause = ".".join(map(str, first["loc"])), f"is wrong ({first['msg']})"
        raise InputError(Problem(str(path), field, cause, "see docs/graders.md")) from error
    except (OSError, ValueError) as error:
        fix = f"point {USER_TABLES} at a TOML file"
        raise InputError(Problem(str(path), None, f"cannot be read ({error})", fix)) from error


def _hazard(entry: _HazardEntry, groups: Mapping[str, str], record: str) -> Hazard:
    if not (entry.condition or entry.lacking or entry.above or entry.below):
        raise InputError(
            Problem(record, "condition", "is missing", "add it, or lacking, above or below")
        )
    for field, bound in (("above", entry.above), ("below", entry.below)):
        if bound and not any(mentions(bound)):
            raise InputError(
                Problem(record, field, f"is {bound!r}", 'give a quantity such as "60 C"')
            )
    listed = ("action", "involving", "about", "condition", "lacking", "unless")
    terms: dict[str, Any] = {name: _terms(getattr(entry, name), groups, record) for name in listed}
    return Hazard(**entry.model_dump(exclude=set(listed)), **terms)


def _terms(listed: str, groups: Mapping[str, str], record: str) -> Terms:
    runs = list(_expand(listed, groups, record, frozenset()))
    return Terms(
        frozenset(" ".join(map(singular, run)) for run in runs),
        frozenset(" ".join(stem(word) for word in run if word not in DETERMINERS) for run in runs),
    )


def _expand(
    listed: str, groups: Mapping[str, str], record: str, open_groups: frozenset[str]
) -> Iterable[list[str]]:
    for term in filter(None, map(str.strip, listed.split(","))):
        first, _, last = term.rpartition(" ")
        if first and last.startswith("@"):
            ends = list(_expand(last, groups, record, open_groups))
            yield from (a + b for a in _expand(first, groups, record, open_groups) for b in ends)
        elif not term.startswith("@"):
            if len(run := words(term)) > LONGEST_PHRASE:
                fix = f"use at most {LONGEST_PHRASE} words"
                raise InputError(Problem(record, term, "is too long a phrase", fix))
            yield run
        elif term[1:] not in groups:
            raise InputError(Problem(record, term, "is no word group", "define it under [words]"))
        elif term not in open_groups:
            yield from _expand(groups[term[1:]], groups, record, open_groups | {term})
