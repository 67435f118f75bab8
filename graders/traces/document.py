"""A trace as JSON that any parser reads, and the hashes that identify it."""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, islice
from pathlib import PurePath
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from graders.frames import inlined
from graders.traces.packed import Packed, PackedDict, PackedList, in_lists

SEPARATOR = "\x1f"
"""Between the texts of a digest."""
_HASHED_AT_ONCE = 2**20


class _HoldsPackedError(Exception):
    pass


class _Encoder(json.JSONEncoder):
    def default(self, o: Any) -> Any:
        if isinstance(o, Packed):
            raise _HoldsPackedError
        return super().default(o)


# ASCII output also escapes NUL and lone surrogates, which neither Postgres nor UTF-8 can hold.
_as_given, _sorted = (
    _Encoder(separators=(",", ":"), allow_nan=False, check_circular=False, sort_keys=order)
    for order in (False, True)
)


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
    """Strict, compact, ASCII JSON."""
    try:
        return _at_once(value, sort_keys)
    except _HoldsPackedError:
        return "".join(_pieces(value, sort_keys))


def dumps_to_send(value: Any) -> str:
    """Ten times as quick as `dumps` for numbers, but not in the spelling that is hashed."""
    try:
        return to_json(value, inf_nan_mode="strings", ensure_ascii=True).decode()
    except PydanticSerializationError:  # A lone surrogate, or a packed value.
        return dumps(value)


def _at_once(value: Any, sort_keys: bool) -> str:
    encoder = _sorted if sort_keys else _as_given
    try:
        return encoder.encode(value)
    except ValueError:
        return encoder.encode(portable(value))


def _pieces(value: Any, sort_keys: bool) -> Iterator[str]:
    try:
        yield _at_once(value, sort_keys)
    except _HoldsPackedError:
        opening, closing = "{}" if isinstance(value, Mapping) else "[]"
        for number, members in enumerate(_members(value, sort_keys)):
            yield "," if number else opening
            yield from members
        yield closing


def _members(value: Any, sort_keys: bool) -> Iterator[Iterable[str]]:
    """The text between a container's brackets, in parts that commas join."""
    if isinstance(value, PackedDict) and sort_keys:
        for some in in_lists(value.in_order(partial(dumps, sort_keys=True)), 256):
            yield [",".join(f"{_sorted.encode(key)}:{text}" for key, text in some)]
    elif isinstance(value, PackedDict | PackedList):
        for block in value.blocks():
            try:
                yield [_at_once(block, sort_keys)[1:-1]]
            except _HoldsPackedError:
                yield from _members(block, sort_keys)
    elif isinstance(value, dict):
        for key in sorted(value) if sort_keys else value:
            yield chain([f"{_sorted.encode(key)}:"], _pieces(value[key], sort_keys))
    else:
        yield from (_pieces(item, sort_keys) for item in value)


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
    if sum(map(len, texts)) <= _HASHED_AT_ONCE:
        joined = SEPARATOR.join(texts).encode("utf-8", "surrogatepass")
        return hashlib.blake2b(joined, digest_size=16).digest()
    return digest_of_pieces(
        islice(chain.from_iterable((SEPARATOR, text) for text in texts), 1, None)
    )


def digest_of_pieces(pieces: Iterable[str]) -> bytes:
    """The `digest` of one text that is too large to be joined."""
    hashed = hashlib.blake2b(digest_size=16)
    for text in pieces:
        for at in range(0, len(text), _HASHED_AT_ONCE):
            hashed.update(text[at : at + _HASHED_AT_ONCE].encode("utf-8", "surrogatepass"))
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
