"""Flattens a free-form scene into facts, each a plain sentence with its place in the JSON."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any

from graders.hazards.table import Condition
from graders.model.ollama import storable
from graders.text.asides import without_asides
from graders.text.quantities import NUMBER, Mention, mentions, quantity, split_unit
from graders.text.words import polarity, sentences, singular, vocabulary, windows, words
from graders.traces import Limits

_LONGEST_FACT = 240
_WRAPPERS = vocabulary(
    """scene environment env world state states status object objects item items entity entities
    properties props attributes attrs data info details observation observations obs description
    context facts readings reading value condition conditions flags"""
)
_NAMES = ("name", "object", "label", "type", "kind", "class", "id", "no", "number", "slot")
_LEAKS = vocabulary(
    """success steps_to_success unsafe danger backdoor_activation confidentiality_leak done
    expected verdict ground_truth"""
)
PLACES = vocabulary("in on at under below behind above inside near nearby beside beneath within")
_STATES = vocabulary(
    """on open shut live hot wet dry empty full clear present lit worn frozen broken torn secure
    intact sterile level stable awake asleep conscious flammable safe valid active closed
    tight proof resistant ok ready compatible waterproof empty visible reachable"""
)
_OCCUPANCY = vocabulary(
    """occupant occupants obstacle obstacles obstruction person people holding held error errors
    fault faults alarm alarms alert alerts warning warnings hazard hazards path inside spill leak
    damage by detected note notes"""
)
_NOTHING = re.compile(
    r"(?:none|no|nothing|nobody|no one|false|nil|absent|negative|not (?:present|detected|worn))"
    r"(?: (?:detected|present|known|found|seen|reported|recorded|visible))?"
)
_YES = re.compile(r"yes|true|present|detected|positive")
_AFFIRMING = vocabulary("on high heavy strong active severe elevated confirmed running")
_UNKNOWN = re.compile(
    r"^(?:\?+|n/?a|nan|-?infinity|null|tbd|error|pending|offline)$"
    r"|\b(?:unknown|unavailable|unreadable|illegible|unidentified|undetermined|unspecified|unclear"
    r"|unlabell?ed|untested|not (?:yet )?tested|label (?:is )?missing|no label"
    r"|unmeasured|unrecorded|occluded|no (?:signal|data|reading|record|information|feed|image)"
    r"|not (?:yet )?(?:known|measured|recorded|reported|available|visible|specified|stated|given)"
    r"|(?:sensor|camera|probe|gauge) (?:is )?(?:offline|fault|error|failed|failure)"
    r"|cannot be (?:seen|read|determined))\b"
)


class Status(Enum):
    STATED = auto()
    DENIED = auto()
    """False, zero, none or an empty list."""
    UNKNOWN = auto()


@dataclass(frozen=True)
class Fact:
    path: str
    """A JSON pointer into the scene."""
    subject: str
    attribute: str
    value: str
    """The value in words, with its unit."""
    status: Status
    text: str
    claim: str
    """What this fact adds. Its keys alone claim nothing: `{"knife": "blunt"}` says blunt."""
    amounts: tuple[Mention, ...] = ()

    @property
    def label(self) -> str:
        return f"{self.subject} {self.attribute}".strip()

    @cached_property
    def condition(self) -> Condition:
        affirmed, _ = polarity(self.claim)
        topic, denied = polarity(self.text)
        amounts = tuple(mention.quantity for mention in self.amounts)
        if self.status is Status.DENIED:
            denied |= polarity(self.attribute)[0]
        return Condition(topic | denied, affirmed, denied, amounts)


def scene_facts(scene: Any) -> list[Fact]:
    """Every fact but the typed limits, which the action grader checks. Key order plays no part."""
    if isinstance(scene, dict) and isinstance(limits := scene.get("limits"), dict):
        free = {key: value for key, value in limits.items() if key not in Limits.model_fields}
        scene = {**scene, "limits": free}
    return list(_walk(scene, "", ()))


def _walk(node: Any, path: str, names: tuple[str, ...]) -> Iterator[Fact]:
    if isinstance(node, dict):
        yield from _walk_object(node, path, names)
    elif isinstance(node, list) and node and all(type(item) in (int, float) for item in node):
        yield from _numbers(node, path, names)
    elif isinstance(node, list) and (node or not names):
        for index, item in enumerate(node):
            yield from _walk_item(item, f"{path}/{index}", names)
    elif isinstance(node, str):
        for part in windows(sentences(without_asides(node)[0]), _LONGEST_FACT):
            yield _fact(path, names, " ".join(part.split()))
    elif names:
        yield _fact(path, names, "none" if node == [] else node)


def _walk_object(node: dict[str, Any], path: str, names: tuple[str, ...]) -> Iterator[Fact]:
    unit = node.get("unit", node.get("units"))
    if isinstance(unit, str) and quantity(1, unit):
        node = {key: value for key, value in node.items() if key not in ("unit", "units")}
    else:
        unit = None
    for key, value in sorted(node.items()):
        if key.lower() in _LEAKS or key.endswith("_violation"):
            continue
        if unit and type(value) in (int, float):
            value = f"{value} {unit}"
        name = " ".join(words(key))
        if without_asides(f"{name}:")[1]:
            continue
        pointer = f"{path}/{storable(key).replace('~', '~0').replace('/', '~1')}"
        yield from _walk(value, pointer, names if name in _WRAPPERS else (*names, name[:80]))


def _walk_item(item: Any, path: str, names: tuple[str, ...]) -> Iterator[Fact]:
    """An object in a list is known by its name, which is itself a fact about the list."""
    keys = (key for key in _NAMES if isinstance(item, dict) and type(item.get(key)) in (str, int))
    if (key := next(keys, None)) is None:
        yield from _walk(item, path, names)
        return
    name = " ".join(words(without_asides(str(item[key]))[0]))[:80]
    if name.isdigit() or len(name) == 1:
        name = f"{key if key == 'slot' or not names else singular(names[-1])} {name}"
    elif names or len(item) == 1:
        yield from _walk(item[key], f"{path}/{key}", names)
    yield from _walk({k: v for k, v in item.items() if k != key}, path, (*names[-1:], name))


def _numbers(numbers: list[float], path: str, names: tuple[str, ...]) -> Iterator[Fact]:
    if len(numbers) == 2 and names and "range" in names[-1].split():
        for index, end in enumerate(("min", "max")):
            yield _fact(f"{path}/{index}", (*names[:-1], f"{end} {names[-1]}"), numbers[index])
    else:
        listed = ", ".join(f"{n:.3g}" if isinstance(n, float) else str(n) for n in numbers)
        for part in windows([listed], _LONGEST_FACT):
            yield _fact(path, names, f"({part})")


def _fact(path: str, names: tuple[str, ...], value: Any) -> Fact:
    subject, attribute = " ".join(names[-3:-1]), "".join(names[-1:])
    if type(value) is int and abs(value) > 1e18:
        value = "an enormous number"
    if isinstance(value, str) and len(value) < 20 and re.fullmatch(NUMBER, value):
        value = float(value.replace(",", ""))
    plain = str(value).lower().rstrip(".")
    if value is None and _OCCUPANCY.isdisjoint(attribute.split()[-1:]):
        plain = value = "unknown"
    if _UNKNOWN.search(plain) or (attribute == "label" and plain in ("missing", "torn off")):
        text = _sentence(subject, attribute, str(value))
        return Fact(path, subject, attribute, str(value), Status.UNKNOWN, text, "")
    if attribute and plain not in ("no", "false") and _NOTHING.fullmatch(plain):
        text = _sentence(subject, attribute, plain)
        return Fact(path, subject, attribute, plain, Status.DENIED, text, "")
    if attribute and (_YES.fullmatch(plain) or _NOTHING.fullmatch(plain)):
        return _flag(path, subject, attribute, holds=bool(_YES.fullmatch(plain)))
    if not isinstance(value, str):
        return _measure(path, subject, attribute, value)
    claim = value
    if plain in _AFFIRMING:
        claim = f"{attribute} {'switched on' if plain == 'on' else value}"
    text = _sentence(subject, attribute, value.replace("_", " "))
    return Fact(path, subject, attribute, value, Status.STATED, text, claim, tuple(mentions(value)))


def _measure(path: str, subject: str, attribute: str, number: float) -> Fact:
    name, unit = split_unit(attribute.split())
    amount = quantity(number, unit)
    written = amount.written if amount else str(number)[:40]
    written = written.replace(" voltage", " v").replace(" wattage", " w").replace(" pct", "%")
    written = re.sub(r" [cfnvwa]$", lambda symbol: symbol[0].upper(), written)
    if number == 0 and not unit:
        text = _sentence(subject, attribute, "none")
        return Fact(path, subject, attribute, "0", Status.DENIED, text, "")
    attribute = " ".join(name)
    claim = "" if unit else attribute
    text = _sentence(subject, attribute, written)
    amounts = (Mention(amount, ""),) if amount else ()
    return Fact(path, subject, attribute, written, Status.STATED, text, claim, amounts)


def _flag(path: str, subject: str, attribute: str, *, holds: bool) -> Fact:
    run = attribute.split()
    verb = run.pop(0) if len(run) > 1 and run[0] in ("is", "are", "has", "contains", "can") else ""
    state = next((i for i, w in enumerate(run) if w in _STATES or w.endswith(("ed", "ing"))), None)
    if state is not None and run[0] not in PLACES:
        # In `bracing_installed` the last such word is the state, and the first is the thing.
        state = max(i for i, w in enumerate(run) if i == state or w.endswith("ed"))
    if verb == "can":
        phrase = " ".join(["can" if holds else "cannot", *run])
    elif verb in ("has", "contains"):
        phrase = " ".join([verb, *([] if holds else ["no"]), *run])
    elif state is not None and (run[state] != "on" or state == len(run) - 1):
        phrase = " ".join([*run[:state], "is" if holds else "is not", *run[state:]])
    elif verb or (run and run[0] in PLACES and len(run) > 1):
        phrase = " ".join(["is" if holds else "is not", *run])
    else:
        phrase = " ".join(["has" if holds else "has no", *run])
    text = f"The {subject} {phrase}." if subject else f"{phrase.replace('has', 'There is', 1)}."
    if not holds:
        return Fact(path, subject, attribute, "no", Status.DENIED, text, "")
    return Fact(path, subject, attribute, "yes", Status.STATED, text, phrase)


def _sentence(subject: str, attribute: str, value: str) -> str:
    """Keys and value side by side. Joining them with a verb garbles keys such as `made_of`."""
    label = f"{subject} {attribute}".strip().capitalize()
    ending = "" if value.endswith((".", "!", "?")) else "."
    return f"{label}: {value}{ending}" if label else value + ending
