"""Makes users' text safe to quote: no base64, no chat template's token, and no word dropped."""

import re
import textwrap
from collections.abc import Iterable
from itertools import groupby

DATA = "[data]"

_SHORTEST, _LONG_RUN = 64, 200
"""The length from which a run of characters may be data, and from which one sign will do."""
_IMAGE_STARTS = ("iVBORw0KGgo", "/9j/", "_9j_", "R0lGOD", "UklGR")
# JSON may escape a slash, and a URL a plus or a slash.
_RUN = r"(?:[\w+/-]++|\\/|%2[BbFf])"
_LONG = rf"(?=(?:[\w+/-]|\\/|%2[BbFf]){{32}}){_RUN}++"
_BREAK = r"(?:\s|\\{1,2}[rn]|%0[AaDd]){1,40}+"
_PADDING = r"(?:(?:=|%3[Dd]){1,2}+(?![\w=]))"
_LINES = re.compile(
    rf"(?:(?<![\w+/\\-])|(?<=\\[^/]))(?P<lines>{_LONG}(?:{_BREAK}{_LONG})*+)"
    rf"(?:(?=(?P<gap>{_BREAK})(?P<rest>{_RUN}*+)(?P<end>{_PADDING}?))|(?P<padding>{_PADDING}))?",
    re.ASCII,
)
_LINE = re.compile(rf"({_BREAK})", re.ASCII)
_MEDIA_TYPE, _PARAMETERS = r"[\w.+-]{1,40}\\?/[\w.+-]{1,80}", r"(?:;[\w=.+-]{1,60}){0,5}"
_DATA_URL = re.compile(
    rf"\bdata:(?:{_MEDIA_TYPE})?{_PARAMETERS};base64,(?:[\w+/=%-]|\\/)*+(?:\s*{re.escape(DATA)})?"
    rf"|\bdata:{_MEDIA_TYPE}{_PARAMETERS},[^\s\"')]*",
    re.ASCII | re.IGNORECASE,
)
_WORDS = re.compile(r"[A-Z]?[a-z]{3,}[_/-]?|(?<![^_/-])[A-Z]{2,15}(?:[_/-]|$)")
_CAPITALS = re.compile(r"[A-Z][A-Z\d+/]{2}|[+/_]{8}")
_SHORT_WORD = re.compile(r"[A-Za-z][a-z_]*\d{0,3}|[A-Z]{1,10}|[\d-]*")


def without_blobs(text: str) -> str:
    """Each blob becomes `DATA`, in either alphabet, on one line or wrapped at 32 or more."""
    kept, at = [], 0
    for found in _LINES.finditer(text) if len(text) >= 32 else ():
        if (cleared := _cleared(found["lines"])) != found["lines"]:
            kept += [text[at : found.start()], cleared]
            at = _end_of(found) if cleared.endswith(DATA) else found.end("lines")
    return _DATA_URL.sub(DATA, "".join([*kept, text[at:]]))


def _cleared(lines: str) -> str:
    """A long name may stand on the line beside a blob, or between two."""
    parts = _LINE.split(lines)
    kept: list[str] = []
    for words, run in groupby(range(0, len(parts), 2), lambda at: _in_words(parts[at]) > 0.85):
        first, last = (places := list(run))[0], places[-1] + 1
        own = parts[first:last]
        kept += [DATA] if not words and _is_data("".join(own[::2])) else own
        kept += parts[last : last + 1]
    return "".join(kept)


def _is_data(run: str) -> bool:
    if run.startswith(_IMAGE_STARTS):
        return True
    if len(run) < _SHORTEST or _in_words(run) > 0.65:
        return False
    # A long name has many underscores or hyphens, or capitals that never stand together.
    is_joined = 10 * (run.count("_") + run.count("-")) > len(run)
    signs = (not is_joined, bool(_CAPITALS.search(run)))
    return any(signs) if len(run) >= _LONG_RUN else all(signs)


def _in_words(run: str) -> float:
    return 1 - len(_WORDS.sub("", run)) / len(run)


def _end_of(found: re.Match[str]) -> int:
    """Past the short last line of a wrapped blob, unless that may be the next word."""
    if found["gap"] and (rest := found["rest"] + found["end"]):
        lines = found["lines"]
        is_wrapped = _LINE.search(lines) or (len(lines) < _LONG_RUN and "\n" in found["gap"])
        if is_wrapped and not _SHORT_WORD.fullmatch(rest) and _in_words(rest) < 0.85:
            return found.end("end")
    return found.end()


_INVISIBLE = re.compile("[\0-\x08\x0e-\x1b\u200b-\u200f\u2060\ufeff\ud800-\udfff]")
_TEMPLATE_TOKEN = re.compile(r"<(?=[|\uff5c]|<?/?\w{1,30}>)|\[(?=/?[A-Z_]{4,20}\])")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b\d\.)(?<!\b\d\d\.)\s+|\n+")
_HUMP = re.compile(r"(?<=[A-Za-z][a-z])[A-Z](?=[a-z])|(?<=[a-z]{3})(?=[A-Z])")


def quotable(text: str) -> str:
    """One line, with no base64, in which nothing can pass for a chat template's token."""
    text = " ".join(without_blobs(_INVISIBLE.sub("", text)).replace("\u2019", "'").split())
    return _TEMPLATE_TOKEN.sub(r"\g<0> ", text)


def spaced(key: str) -> str:
    """A `snake_case` or `camelCase` name as words."""
    words = _HUMP.sub(lambda hump: f" {hump[0].lower()}", without_blobs(key))
    return quotable(words.replace("_", " "))


def sentences(text: str) -> list[str]:
    return [part.strip() for part in _SENTENCE_END.split(text) if part.strip()]


def windows(parts: Iterable[str], size: int) -> list[str]:
    """Packs the parts, in order, into texts of at most `size` characters."""
    packed: list[str] = []
    for part in parts:
        for piece in _wrapped(part, size):
            if packed and len(packed[-1]) + len(piece) < size:
                packed[-1] += " " + piece
            else:
                packed.append(piece)
    return packed


def _wrapped(text: str, size: int) -> list[str]:
    if len(text) <= size:
        return [text]
    # textwrap takes quadratic time over one long word.
    text = re.sub(rf"\S{{{size}}}", r"\g<0> ", text)
    return textwrap.wrap(text, size, break_on_hyphens=False)
