"""A trace as JSON that any parser reads, and the hashes that identify it."""

import hashlib
import json
import math
from collections.abc import Mapping
from typing import Any

# ASCII output also escapes NUL and lone surrogates, which neither Postgres nor UTF-8 can hold.
_as_given, _sorted = (
    json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False, sort_keys=order)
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
    encoder = _sorted if sort_keys else _as_given
    try:
        return encoder.encode(value)
    except ValueError:
        return encoder.encode(portable(value))


def digest(*texts: str) -> bytes:
    """A 16-byte hash of the texts, in order."""
    joined = "\x1f".join(texts).encode("utf-8", "surrogatepass")
    return hashlib.blake2b(joined, digest_size=16).digest()


def plain(value: Any) -> Any:
    """A copy made of JSON's own types, with NumPy's arrays and numbers converted."""
    return json.loads(json.dumps(value, default=_converted))


def _converted(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"A trace holds a {type(value).__name__}, which is not JSON; convert it.")
