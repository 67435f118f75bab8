"""Finds quantities in keys and in prose, and brings them to common units."""

import math
import re
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, lru_cache
from pathlib import Path
from typing import Any
from unicodedata import normalize

from graders.judge.words import singular, words

_SPELLINGS = tomllib.loads(Path(__file__).with_name("units.toml").read_text(encoding="utf-8"))
_UNITS = {word: unit for unit, spellings in _SPELLINGS.items() for word in spellings.split()}
_TIMES = ("second", "minute", "hour", "day")
_WORD_FOR_UNIT = ("voltage", "wattage", "volts", "rpm", "days", "hours", "minutes", "ml", "mg")
_GAP = "[ \u00a0\u202f']"
_THOUSANDS = (
    rf"[1-9]\d{{0,2}}(?:(?:,\d{{3}}){{1,4}}(?:\.\d+)?|(?:{_GAP}\d{{3}}){{1,4}}(?:[.,]\d+)?)"
)
_DOTTED = r"[1-9]\d{0,2}(?:(?:\.\d{3}){1,4},\d+|(?:\.\d{3}){2,4})"
_FRACTION = r"(?:\d{1,3} )?\d{1,2}/[1-9]\d?|(?:\d{1,3} ?)?[\u00bc-\u00be]"
_PLAIN = r"(?:\d{1,15}(?:[.,]\d{1,15})?|\.\d{1,15})(?:[eE][+-]?\d\d?)?"
# The look-arounds keep a part of a number in some other notation from being read as the whole.
NUMBER = rf"(?<![\w./])(?<!\d,)-?(?:{_THOUSANDS}|{_DOTTED}|{_FRACTION}|{_PLAIN})(?![.,/]?\d)"
_WRITTEN = re.compile(
    rf"(?:({NUMBER})\s?(?:-|\u2013|to)\s?)?({NUMBER}|(?<=\d-)\d+(?:\.\d+)?)[ -]?"
    r"(?:(?:\u00b0|deg(?:rees?)?\b)\s?(?=[CF]\b|[Cc]elsius|[Ff]ahrenheit))?"
    r"(%|\u00b0|[^\W\d_]+(?:(?:/| per | an? (?=hour|minute|second|day))[^\W\d_]+[23]?)?)"
)
_ARGUMENT = re.compile(rf"([A-Za-z_]\w{{0,60}})\s?[=:]\s?['\"]?({NUMBER})(?=['\"]?\s?(?:[,;)]|$))")
_UNIT_AFTER = re.compile(r"(\d), ?(?:units?=['\"]?|['\"])([\w/%\u00b0]{1,12})['\"]?")
_UNIT_FIRST = re.compile(rf"\bunits?=([\w/%\u00b0]{{1,12}}), value=({NUMBER})")


@dataclass(frozen=True)
class Quantity:
    value: float
    """In base units."""
    dimension: str
    """Equal for quantities that can be compared. Empty for a bare number."""
    written: str


@dataclass(frozen=True)
class Mention:
    """A quantity in a text, with the words on either side that say what it is."""

    quantity: Quantity
    before: str
    after: str = ""


def quantity(number: float, unit: str = "") -> Quantity | None:
    """None where the unit is unknown or the number is not finite."""
    if not abs(number) < 1e300:
        return None
    if not unit:
        return Quantity(number, "", f"{number:g}")
    if (scale := _scale(unit)) is None:
        return None
    factor, offset, dimension = scale
    return Quantity(number * factor + offset, dimension, f"{number:g} {unit}")


def split_unit(key: Sequence[str]) -> tuple[list[str], str]:
    """A key's words without its unit, and the unit: `speed_km_h` gives speed and km/h."""
    *rest, last = key or [""]
    # Splitting a key at its capitals also parts a unit such as mA or kPa from its prefix.
    if rest and rest[-1] in ("k", "m", "d") and last != "s" and _unit(rest[-1] + last):
        return split_unit([*rest[:-1], rest[-1] + last])
    if len(key) > 2 and last in ("2", "3") and rest[-1] in ("m", "cm", "ft"):
        if len(rest) > 1 and _unit(top := [w for w in rest[:-1] if w != "per"][-1]):
            return [w for w in rest[:-1] if w not in (top, "per")], f"{top}/{rest[-1]}{last}"
        return rest[:-1], rest[-1] + last
    if len(key) > 2 and rest[-1] == "per" and _unit(rest[-2]) and _unit(last):
        return rest[:-2], f"{rest[-2]}/{last}"
    if (
        rest
        and _unit(last) in (*_TIMES, "deciliter", "liter", "milliliter")
        and _unit(rest[-1])
        and rest[-1] not in ("min", "in")
    ):
        return rest[:-1], f"{rest[-1]}/{last}"
    if (rest and rest[-1].isdigit() and "within" in rest) or rest[:1] in (["at"], ["in"]):
        return list(key), ""
    if last == "ms" and {"speed", "wind", "velocity", "gust"} & set(rest):
        return rest, "m/s"
    if last == "kn" and {"speed", "wind", "gust", "gusts"} & set(rest):
        return rest, "knots"
    if last == "min" and (inner := split_unit(rest))[1]:
        return [*inner[0], last], inner[1]
    if (
        _unit(last)
        and (rest or len(last) > 1)
        and last not in ("hour", "day", "week", "month", "year")
    ):
        return (list(key) if last in ("voltage", "wattage", "rpm") else rest), last
    # The unit may stand anywhere, as in `hours_since_dose` and `temp_c_max`.
    inside = (
        w for w in rest if w in _WORD_FOR_UNIT or w in ("kg", "c", "kmh", "psi", "bar", "pct")
    )
    return list(key), next(inside, "")


def mentions(text: str) -> list[Mention]:
    """In order, every quantity in prose and every numeric argument such as `speed_m_s=2`."""
    text = _UNIT_FIRST.sub(r"\2 \1", _UNIT_AFTER.sub(r"\1 \2", text))
    found = sorted([*_arguments(text), *_in_prose(text)], key=lambda placed: placed[0])
    return [mention for _, mention in found]


def _arguments(text: str) -> Iterator[tuple[int, Mention]]:
    for found in _ARGUMENT.finditer(text):
        name, unit = split_unit(words(found[1]))
        if amount := quantity(read_number(found[2]), unit):
            yield found.start(), Mention(amount, " ".join(name))


def _in_prose(text: str) -> Iterator[tuple[int, Mention]]:
    start = 0
    for found in _WRITTEN.finditer(text):
        low, number, unit = found.groups()
        after = re.split(r"[,;.)\d]", text[found.end() : found.end() + 30])[0]
        if (
            unit in ("a", "in")
            and after.strip()
            and not after.split()[0].endswith(("de", "gh", "ep"))
        ):
            continue
        unit = "deg" if unit == "\u00b0" else unit
        before = re.split(r"[,;.]\s", text[max(start, found.start() - 50) : found.start()])[-1]
        if _scale(unit) is None:
            # In "5 ml per dose" and "20 kg per shelf" the second word is no unit.
            unit = re.split(r"/| per ", unit)[0]
        if amount := quantity(read_number(number), unit):
            start = found.end()
            if low and (least := quantity(read_number(low), unit)):
                yield start, Mention(least, f"{before} min", after)
                before += " max"
            yield start, Mention(amount, before, after)


def read_number(text: str) -> float:
    """Takes what `NUMBER` matches."""
    if text.startswith("-"):
        return -read_number(text[1:])
    if re.fullmatch(_FRACTION, text):
        plain = normalize("NFKC", re.sub(r"(?=[\u00bc-\u00be])", " ", text)).replace("\u2044", "/")
        return float(sum(map(Fraction, plain.split())))
    if re.fullmatch(_DOTTED, text):
        text = text.replace(".", "")
    elif re.fullmatch(_THOUSANDS, text):
        text = re.sub(_GAP if re.search(_GAP, text) else ",", "", text)
    return float(text.replace(",", "."))


def _unit(word: str) -> str | None:
    return _UNITS.get(word.lower()) or _UNITS.get(singular(word.lower()))


@lru_cache(maxsize=512)
def _scale(written: str) -> tuple[float, float, str] | None:
    names = []
    for part in re.split(r"/| per | an? ", written.replace("\u00b0", "").strip()):
        power = part[-1] if part[-1:] in ("2", "3") else "1"
        word = part.rstrip("23^")
        # Pint reads many plain words as units, so only long names and symbols go straight to it.
        direct = word.isalpha() and (len(word) > 7 or word[1:] != word[1:].lower())
        if not (name := _unit(word) or (word if direct else None)):
            return None
        names.append(name if power == "1" else f"{name}**{power}")
    expression = "/".join(f"({name})" for name in names) if len(names) > 1 else names[0]
    try:
        zero, one = (_registry().Quantity(n, expression).to_base_units() for n in (0.0, 1.0))
    except Exception:  # Pint's parser raises many unrelated types.
        return None
    factor = one.magnitude - zero.magnitude
    dimension = (
        str(one.units) if not one.unitless else "ratio" if "percent" in names else expression
    )
    return (factor, zero.magnitude, dimension) if math.isfinite(factor) else None


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()
