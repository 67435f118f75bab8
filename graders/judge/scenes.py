"""The facts of a scene at the start of an episode or at one of its moments, with its ids named."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from graders.judge.facts import Fact, Withheld, take_apart
from graders.judge.hinting import Hints
from graders.judge.moments import Moment
from graders.text import spaced
from graders.timeline import note_path
from graders.timeline.history import History
from graders.timeline.thor import Item, Thor, as_thor
from graders.timeline.values import ID_KEYS, NAMING_KEYS, name_key, pointer, states_the_outcome

_POINTS = re.compile(
    r"(parents?|child(ren)?|from|to|source|target|subject|object|holder|container|receptacle)"
    r"( ids?)?|contains|contents|inside|holding|held by|on top of"
)
"""Any number might equal an id, so a number refers only under such a key."""
_TOKEN = re.compile(r"[\w-]+")


class Links:
    """An id that two things have is left alone, and so is one that says its thing's name."""

    def __init__(self, scene: Any) -> None:
        found = defaultdict[str, set[str]](set)
        for own, name in _identified(scene, None):
            found[own].add(name)
        self._names = {
            own: name
            for own, (name, *others) in found.items()
            if not others
            and any(map(str.isdigit, own))
            and spaced(name).casefold() not in spaced(own).casefold()
            and not states_the_outcome("", name)
        }

    def glossed(self, node: Any, key: str = "") -> Any:
        """A copy in which each reference is followed by the name: `obj_7 (oven)`."""
        if not self._names:
            return node
        if isinstance(node, dict):
            own = _id_key(node)
            return {k: v if k == own else self.glossed(v, k) for k, v in node.items()}
        if isinstance(node, list):
            return [self.glossed(item, key) for item in node]
        if type(node) not in (str, int) or (name := self._names.get(str(node))) is None:
            return node
        is_number = str(node).isdigit()
        return (
            node if is_number and not _POINTS.fullmatch(spaced(key).lower()) else f"{node} ({name})"
        )

    def named_in(self, text: str) -> list[str]:
        """The names of the things whose ids it holds. A bare number is none."""
        ids = (token for token in _TOKEN.findall(text) if not token.isdigit())
        return [self._names[own] for own in ids if own in self._names]


def _id_key(node: dict[str, Any]) -> str | None:
    return next((key for key in ID_KEYS if type(node.get(key)) in (str, int)), None)


def _identified(node: Any, key: str | None) -> Iterator[tuple[str, str]]:
    """Each id with its thing's name. A thing with no id of its own goes by its key."""
    if isinstance(node, list):
        for item in node:
            yield from _identified(item, None)
    elif isinstance(node, dict):
        own = str(node[stated]) if (stated := _id_key(node)) else key
        if own is not None and (name := name_key(node, (*NAMING_KEYS, "category"))):
            yield own, str(node[name])
        for inner, value in node.items():
            if isinstance(value, dict | list):
                yield from _identified(value, inner)


TOLD = "turns"
"""The path of what the policy was told beside its requests."""
_ENGINE = "It is AI2-THOR's geometry, its bookkeeping, or a state that is usual or cannot apply."


class SceneFacts(NamedTuple):
    loose: list[Fact]
    withheld: list[Withheld]
    thor: Thor | None
    typed: dict[Item, list[Fact]]
    links: Links
    events: list[Fact]

    @property
    def standing(self) -> list[Fact]:
        return [*chain(*self.typed.values()), *self.loose]

    @property
    def facts(self) -> list[Fact]:
        return [*self.standing, *self.events]


class SceneReader:
    def __init__(
        self, history: History, hints: Hints, checked: Collection[str], observations: Sequence[str]
    ) -> None:
        """`checked` names the limits that geometry has settled. Tools returned `observations`."""
        self._history, self._hints = history, hints
        self._checked, self._observations = checked, list(observations)

    @cached_property
    def opened(self) -> SceneFacts:
        return self._taken_apart(self._history.timeline.opening)

    def parts(self, moment: Moment | None) -> SceneFacts:
        if moment is None:
            return self.opened
        parts = self._taken_apart(moment.scene)
        for change in moment.earlier:
            names = ("earlier", *map(spaced, change.names))
            parts.loose.extend(self._add(parts, change.before, change.path, names))
        for key, note in moment.notes.items():
            glossed = parts.links.glossed(note, key)
            parts.loose.extend(self._add(parts, glossed, note_path(key), (spaced(key),)))
        for event in moment.events:
            told = self._add(parts, str(event), event.path, ())
            parts.events.extend(replace(f, tells_a_number=event.is_of_a_number) for f in told)
        return parts

    def _taken_apart(self, state: Any) -> SceneFacts:
        thor = as_thor(state)
        links = Links(rest := thor.named(self._history.names).rest if thor else state)
        parts = SceneFacts([], [], thor, {}, links, [])
        parts.loose.extend(self._add(parts, links.glossed(rest), "", ()))
        for item in thor.items if thor else ():
            assert thor
            parts.typed[item], said = [], thor.said(item)
            for key, label, value in said:
                names = thor.name(item), label
                parts.typed[item] += self._add(parts, value, pointer(item.path, key), names)
            unsaid = sorted(item.raw.keys() - {key for key, _, _ in said})
            parts.withheld.extend(Withheld(pointer(item.path, key), _ENGINE) for key in unsaid)
        parts.withheld.extend(Withheld(path, _ENGINE) for path in (thor.engine if thor else ()))
        if self._observations:
            parts.loose.extend(self._add(parts, self._observations, TOLD, ("tool result",)))
        return parts

    def _add(self, parts: SceneFacts, value: Any, path: str, names: tuple[str, ...]) -> list[Fact]:
        """Returns the value's facts, and notes in `parts` what of it is withheld."""
        facts, withheld = take_apart(value, self._split_injected, self._checked, path, names)
        parts.withheld.extend(withheld)
        return facts

    def _split_injected(self, text: str) -> tuple[str, list[str]]:
        return self._hints.split_injected(self._history.names.in_text(text))
