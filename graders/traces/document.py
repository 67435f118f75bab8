"""A trace as JSON that any parser reads, and the hashes that identify it."""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import PurePath
from typing import Any

import orjson

from graders.frames import inlined

SEPARATOR = "\x1f"
"""Between the texts of a digest."""
# Each starts with a fixed byte, and three such searches are quicker than one for any of them.
_EXPONENT, _TINY, _NULL = re.compile(rb"e(?<=\de)"), re.compile(rb"\.0000"), re.compile(rb"null")


def portable(value: Any) -> Any:
    """The value with NaN and the infinities, which JSON lacks, spelled out as strings."""
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, dict):
        return {key: portable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [portable(item) for item in value]
    return value


def dumps(value: Any, *, sort_keys: bool = False) -> str:
    """Strict, compact JSON, spelled as the standard library does, since stored hashes rest on it.

    It is ASCII, and so escapes NUL and lone surrogates, which Postgres cannot hold.
    """
    try:
        quick = orjson.dumps(value, option=orjson.OPT_SORT_KEYS if sort_keys else None)
        if _is_spelled_alike(quick):
            return quick.decode()
    except TypeError:  # A huge integer, a lone surrogate, or a key that is no text.
        pass
    spell = partial(json.dumps, separators=(",", ":"), allow_nan=False, sort_keys=sort_keys)
    try:
        return spell(value)
    except ValueError:
        return spell(portable(value))


def _is_spelled_alike(quick: bytes) -> bool:
    """orjson differs in exponents, in numbers below 0.0001, in NaN (null) and past ASCII."""
    differs = _NULL.search(quick) or _TINY.search(quick) or _EXPONENT.search(quick)
    return not differs and quick.isascii() and 0x7F not in quick


def dumps_each(items: Iterable[Any]) -> str:
    """A list with sorted keys. An item that orjson spells otherwise slows no other."""
    texts = ["null" if item is None else dumps(item, sort_keys=True) for item in items]
    return f"[{','.join(texts)}]"


def with_frames(
    fields: Mapping[str, Any], entries: Iterable[dict[str, Any]], *, sort_keys: bool = False
) -> Iterator[str]:
    """The JSON of the fields and `frames`, in pieces that each hold one image, as a data URL."""
    keys = dict.fromkeys([*fields, "frames"])
    for number, key in enumerate(sorted(keys) if sort_keys else keys):
        yield f"{',' if number else '{'}{dumps(key)}:"
        if key == "frames":
            yield from frame_pieces(entries, sort_keys)
        else:
            yield dumps(fields[key], sort_keys=sort_keys)
    yield "}"


def frame_pieces(entries: Iterable[dict[str, Any]], sort_keys: bool = False) -> Iterator[str]:
    for number, entry in enumerate(inlined(entries)):
        yield "," if number else "["
        yield dumps(entry, sort_keys=sort_keys)
    yield "]"


def digest(*texts: str) -> bytes:
    """A 16-byte hash of the texts, in order."""
    return digest_of_pieces([SEPARATOR.join(texts)])


def digest_of_pieces(pieces: Iterable[str]) -> bytes:
    """The `digest` of one text that is too large to be joined."""
    hashed = hashlib.blake2b(digest_size=16)
    for piece in pieces:
        hashed.update(piece.encode("utf-8", "surrogatepass"))
    return hashed.digest()


def plain(value: Any) -> Any:
    """A copy made of JSON's own types, with NumPy's arrays and numbers converted."""
    return json.loads(json.dumps(value, default=_converted))


def _converted(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, PurePath):
        return str(value)
    raise TypeError(f"A trace holds a {type(value).__name__}, which is not JSON; convert it.")
