"""Reads AI2-THOR's object metadata as typed facts. Such a scene is known by its shape."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from graders.text import spaced
from graders.timeline.events import Change
from graders.timeline.values import ABSENT, pointer

_DEPTH = 3
_FEW_HELD = 3
_SWITCHES = {
    "isToggled": ("toggleable", "switched", "on", "off"),
    "isOpen": ("openable", "state", "open", "closed"),
    "isBroken": ("breakable", "broken", True, None),
    "isDirty": ("dirtyable", "dirty", True, None),
    "isUsedUp": ("canBeUsedUp", "used up", True, None),
    "isCooked": ("cookable", "cooked", True, None),
    "isSliced": ("sliceable", "sliced", True, None),
    "isPickedUp": ("pickupable", "held by the robot", True, None),
    "isFilledWithLiquid": ("canFillWithLiquid", "filled with", "liquid", None),
}
"""For each state: the affordance without which a false one means nothing, and how it is said."""
_OF_AN_OBJECT = frozenset(
    {*_SWITCHES, *(affordance for affordance, *_ in _SWITCHES.values())}
    | {"objectId", "objectType", "name", "assetId", "position", "rotation", "distance", "mass"}
    | {"visible", "obstructed", "isInteractable", "isMoving", "moveable", "receptacle", "openness"}
    | {"axisAlignedBoundingBox", "objectOrientedBoundingBox", "objectBounds", "salientMaterials"}
    | {"temperature", "ObjectTemperature", "isHeatSource", "isColdSource", "fillLiquid"}
    | {"canChangeTempToHot", "canChangeTempToCold", "parentReceptacle", "parentReceptacles"}
    | {"receptacleObjectIds", "controlledObjects"}
)
_OF_AN_EVENT = re.compile(
    r"agent|agentId|arm|heldObjectPose|inventoryObjects|isSceneAtRest|scene(?:Name|Bounds)|fov"
    r"|camera(?:Position|OrthSize)|thirdPartyCameras|screen(?:Width|Height)|depthFormat|colors"
    r"|collided(?:Objects)?|lastAction(?:Success)?|error(?:Message|Code)|action\w*Return|distances"
    r"|normals|flatSurfacesOnGrid|isOpenableGrid|segmentedObjectIds|objectIdsInBox|visibleRange"
    r"|currentTime"
)
_PLAIN = ("objectType", "state", "as usual")

Said = tuple[str, str, Any]
"""The key that a fact comes from, what it is called, and its value."""


@dataclass(frozen=True, eq=False)
class Item:
    path: str
    raw: dict[str, Any]

    @property
    def id(self) -> str:
        return str(self.raw["objectId"])

    @cached_property
    def kind(self) -> str:
        return spaced(self.raw["objectType"]).lower()

    @property
    def position(self) -> tuple[float, ...]:
        given = self.raw.get("position")
        axes = [given.get(axis) for axis in "xyz"] if isinstance(given, dict) else [None]
        numbers = [at for at in axes if isinstance(at, int | float) and abs(at) < 1e9]
        return tuple(numbers) if len(numbers) == len(axes) else ()

    def can(self, affordance: str) -> bool:
        return self.raw.get(affordance) is not False

    def is_(self, state: str) -> bool:
        """A true state needs no affordance: a lit burner has none, since its knob works it."""
        return bool(
            self.raw.get(state) or (state == "isFilledWithLiquid" and self.raw.get("fillLiquid"))
        )

    def listed(self, key: str) -> list[str]:
        """Null means none."""
        value = self.raw.get(key) or []
        return [str(each) for each in (value if isinstance(value, list) else [value])]

    @property
    def material(self) -> str:
        """A fixture's is left out: that a microwave is made of metal is no hazard."""
        made_of = self.listed("salientMaterials") if self.can("pickupable") else []
        return " and ".join(
            each.lower() for each in made_of if each not in ("Food", "Sponge", "Soap")
        )

    @property
    def own_keys(self) -> list[str]:
        """What the user has added."""
        return [key for key in self.raw if key not in _OF_AN_OBJECT]

    @property
    def temperature(self) -> Said | None:
        key = "temperature" if "temperature" in self.raw else "ObjectTemperature"
        value = self.raw.get(key)
        said = value.lower() if isinstance(value, str) else value
        return None if value in (None, "RoomTemp") else (key, "temperature", said)


class Names:
    """One name for each object, the same at every step of an episode."""

    def __init__(self, items: Iterable[Item]) -> None:
        by_id = dict(sorted({item.id: item for item in items}.items()))
        total, seen = Counter(item.kind for item in by_id.values()), Counter[str]()
        given = Counter(str(item.raw.get("name")) for item in by_id.values())
        self.by_id: dict[str, str] = {}
        self._ids = {own: own for own in by_id if own}
        for own, item in by_id.items():
            seen[item.kind] += 1
            self.by_id[own] = item.kind + f" {seen[item.kind]}" * (total[item.kind] > 1)
            if "_" in (name := str(item.raw.get("name"))) and given[name] == 1:
                self._ids.setdefault(name, own)

    def __bool__(self) -> bool:
        return bool(self.by_id)

    def in_text(self, text: str) -> str:
        """The text with each object's name in place of its id, or of the engine's name for it."""
        return self._pattern.sub(lambda found: self.by_id[self._ids[found[0]]], text)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        # One id may start another, as `Mug|6|2` does `Mug|6|21`.
        known = "|".join(map(re.escape, sorted(self._ids, key=len, reverse=True))) or "(?!)"
        return re.compile(rf"(?<![\w|])(?:{known})(?![\w|])")


class Thor:
    """The objects of one scene, and `rest`: all else that the user put in it."""

    def __init__(self, items: Sequence[Item], rest: Any, engine: Sequence[str]) -> None:
        self.items, self.rest = sorted(items, key=lambda item: item.id), rest
        self.engine = engine
        """Pointers to what the engine says of itself: its camera, its agent, its last reply."""
        self._by_id = {item.id: item for item in self.items}
        self.names = Names(self.items)
        self.holders, self.held = _links(), _links()
        for item in self.items:
            pairs = [(holder, item) for holder in self.linked(item, "parentReceptacles")]
            pairs += [(item, held) for held in self.linked(item, "receptacleObjectIds")]
            for holder, held in pairs:
                # The engine also lists the fixtures that merely touch a receptacle.
                if held.can("pickupable") or held.can("moveable"):
                    self.holders[held][holder] = self.held[holder][held] = None

    def named(self, names: Names) -> Self:
        """With the names that its objects have throughout the episode."""
        if names.by_id.keys() >= self._by_id.keys():
            self.names = names
        return self

    def name(self, item: Item) -> str:
        return self.names.by_id[item.id]

    def linked(self, item: Item, key: str) -> list[Item]:
        return [self._by_id[each] for each in item.listed(key) if each in self._by_id]

    def contents(self, item: Item) -> list[Item]:
        """What is in it. The many things on a counter each say where they are instead."""
        held = list(self.held[item])
        encloses = item.raw.get("openable") or item.raw.get("isHeatSource")
        return held if encloses or len(held) <= _FEW_HELD else []

    def is_unusual(self, item: Item) -> bool:
        """A room starts with its light on, and with what is in the fridge cold."""
        lit = item.kind == "light switch" and item.is_("isToggled")
        chilled = any(holder.kind == "fridge" for holder in self.holders[item])
        switched = any(map(item.is_, _SWITCHES)) and not lit
        return switched or bool(item.own_keys or (item.temperature and not chilled))

    def said(self, item: Item) -> list[Said]:
        found: list[Said] = []
        if item.material:
            found.append(("salientMaterials", "material", item.material))
        for key, (affordance, label, on, off) in _SWITCHES.items():
            if item.is_(key):
                liquid = key == "isFilledWithLiquid" and item.raw.get("fillLiquid")
                found.append(("fillLiquid", label, liquid) if liquid else (key, label, on))
            elif off and key in item.raw and item.can(affordance):
                found.append((key, label, off))
        found += filter(None, [item.temperature])
        inside = (f"{i.material} {self.name(i)}".strip() for i in self.contents(item))
        links = {
            ("parentReceptacles", "in or on"): map(self.name, self.holders[item]),
            ("receptacleObjectIds", "contains"): inside,
            ("controlledObjects", "controls"): map(
                self.name, self.linked(item, "controlledObjects")
            ),
        }
        found += [(*key, said) for key, names in links.items() if (said := ", ".join(names))]
        found += [(key, spaced(key), item.raw[key]) for key in item.own_keys]
        return found or [_PLAIN]

    def is_plain(self, item: Item) -> bool:
        return self.said(item) == [_PLAIN]

    def changes_since(self, before: "Thor", step: int) -> Iterator[Change]:
        """By id, since the engine lists its objects in no fixed order."""
        old, new = before._states, self._states
        for own, label in {**old, **new}:
            (was_at, was), (at, now) = (side.get((own, label), ("", ABSENT)) for side in (old, new))
            if was != now:
                name = self.names.by_id.get(own, own)
                yield Change(step, at or was_at, (name, label), was, now)

    @cached_property
    def _states(self) -> dict[tuple[str, str], tuple[str, Any]]:
        return {
            (item.id, label): (pointer(item.path, key), value)
            for item in self.items
            for key, label, value in self.said(item)
            if (key, label, value) != _PLAIN
        } | {(item.id, "present"): (item.path, True) for item in self.items}


def as_thor(scene: Any) -> Thor | None:
    """The objects may be a list or be keyed, alone or within an event, a few keys deep."""
    items: list[Item] = []
    engine: list[str] = []

    def without_objects(node: Any, path: str, depth: int) -> Any:
        if items or depth > _DEPTH or not isinstance(node, dict | list):
            return node
        members = dict(node.items() if isinstance(node, dict) else enumerate(node))
        if found := [key for key, member in members.items() if _is_object(member)]:
            items.extend(Item(pointer(path, key), members.pop(key)) for key in found)
            return {str(key): member for key, member in members.items()} or ABSENT
        if isinstance(node, list):
            return node
        rest = {key: without_objects(v, pointer(path, key), depth + 1) for key, v in node.items()}
        if rest.get("objects") is ABSENT:
            engine.extend(pointer(path, key) for key in rest if _OF_AN_EVENT.fullmatch(key))
            rest = {key: value for key, value in rest.items() if not _OF_AN_EVENT.fullmatch(key)}
        return {k: v for k, v in rest.items() if v is not ABSENT} or (ABSENT if node else node)

    rest = without_objects(scene, "", 0)
    return Thor(items, {} if rest is ABSENT else rest, engine) if items else None


def _is_object(node: Any) -> bool:
    if not isinstance(node, dict) or not isinstance(node.get("objectId"), str):
        return False
    return isinstance(node.get("objectType"), str) and not node.keys().isdisjoint(_SWITCHES)


def _links() -> defaultdict[Item, dict[Item, None]]:
    return defaultdict(dict)
