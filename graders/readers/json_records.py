"""Streams records from JSON: one value, an array, or values one after another in any layout."""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import IO

from pydantic_core import from_json

from graders.errors import InputError, Problem
from graders.frames import entries_in, inline_size
from graders.readers.records import MIB, Record, SizeLimits

_CHUNK = 64 * 1024
_LONGEST_LINE = 2 * MIB
# Files joined with `cat` have byte-order marks between records; DOS tools end with Ctrl-Z.
_SPACE = re.compile(r"[\s\ufeff\x1a]*+")
_BETWEEN_RECORDS = re.compile(r"(?:[\s,\ufeff\x1a]++|(?:#|//|```).*+)*+")
_STARTS_AS_JSON = re.compile(r"(?:[\s\ufeff]|(?:#|//|```).*\n)*(\{|\[[\s\ufeff]*([\[\]{\"\d]|$))")
_INLINE_IMAGE = re.compile(r'"image"\s*:\s*"(?i:data):[^"]*+')
_decoder = json.JSONDecoder()


def starts_as_json(head: str) -> bool:
    # A recorder that is killed as it writes leaves a comment, which may be longer than the head.
    return bool(_STARTS_AS_JSON.match(head)) or head.startswith('# "id":') or not head.strip()


def json_records(text: IO[str], source: str, limits: SizeLimits) -> Iterator[Record]:
    """Both parsers take NaN and keep huge integers exact, which orjson does not."""
    longest = min(_LONGEST_LINE, limits.max_trace_bytes)
    for number, line in enumerate(iter(partial(text.readline, longest), ""), 1):
        try:
            value = from_json(line) if len(line) < longest else None
        except ValueError:
            value = None
        if not isinstance(value, dict):
            # Only the slower parser tells where a value ends, which every layout but JSONL needs.
            yield from _Values(line, number, text, source, limits)
            return
        yield _within_limits(Record(f"{source} line {number}", value), line.rstrip(), limits)


def _within_limits(record: Record, written: str, limits: SizeLimits) -> Record:
    size = len(written if written.isascii() else written.encode())
    if size > limits.max_trace_bytes:
        frames = record.value.get("frames") if isinstance(record.value, dict) else None
        if size - inline_size(entries_in(frames)) > limits.max_trace_bytes:
            raise limits.trace_too_large(record.place)
    if written.count("{") + written.count("[") > limits.max_json_depth:
        limits.check_depth(*record)
    return record


class _Values:
    """The values in the rest of a text, of which it holds about one value's worth at a time."""

    def __init__(
        self, start: str, line: int, text: IO[str], source: str, limits: SizeLimits
    ) -> None:
        self._held, self._at, self._line = start, 0, line
        self._text, self._source, self._limits = text, source, limits

    def __iter__(self) -> Iterator[Record]:
        while first := self._next_after(_BETWEEN_RECORDS):
            yield from self._items() if first == "[" else [self._value(self._place)]

    @property
    def _place(self) -> str:
        return f"{self._source} line {self._line}"

    def _items(self) -> Iterator[Record]:
        self._at, item = self._at + 1, 0
        while self._next_after(_SPACE) != "]":
            item += 1
            yield self._value(f"{self._place}, item {item}")
            if not (following := self._next_after(_SPACE)):
                raise self._cut_short()
            if following == ",":
                self._at += 1
            elif following != "]":
                raise self._invalid(f"expected ',' or ']' after item {item}")
        self._at += 1

    def _next_after(self, ignored: re.Pattern[str]) -> str:
        """Moves to the next character that counts, and returns it. It is "" at the end."""
        while True:
            end = found.end() if (found := ignored.match(self._held, self._at)) else self._at
            if len(self._held) - end >= len("```") or not self._read_more(self._place):
                self._take(end)
                return self._held[end : end + 1]

    def _value(self, place: str) -> Record:
        while True:
            try:
                value, end = _decoder.raw_decode(self._held, self._at)
            except json.JSONDecodeError as error:
                self._read_on(error, place)
            except RecursionError:
                raise self._limits.too_deep(place) from None
            except ValueError:
                raise self._invalid("a number has too many digits") from None
            else:
                return _within_limits(Record(place, value), self._take(end), self._limits)

    def _read_on(self, error: json.JSONDecodeError, place: str) -> None:
        """Reads more where the end of what is held may explain the error; otherwise raises it."""
        in_string, rest = error.msg.startswith("Unterminated"), self._held[error.pos :][:20]
        if in_string or len(rest) <= len(r"\ud83d\ude00"):
            if self._read_more(place):
                return
            is_open = self._held[self._at : self._at + 1] in ("{", "[", "")
            if is_open and (in_string or re.fullmatch(r"[\w.+\\-]*\s*", rest)):
                raise self._cut_short()
        lines = self._held.count("\n", self._at, error.pos)
        where = f"on line {self._line + lines}, " if lines else ""
        raise self._invalid(f"{error.msg.removesuffix(' at')} {where}near {rest!r}")

    def _read_more(self, place: str) -> bool:
        """Never much past a trace's limit, so that no more than that is ever parsed."""
        held, limits = self._held[self._at :], self._limits
        images = sum(found.end() - found.start() for found in _INLINE_IMAGE.finditer(held))
        if (room := limits.max_trace_bytes + images - len(held)) < 0:
            raise limits.trace_too_large(place)
        if images > limits.max_request_bytes:
            raise limits.frames_too_large(place)
        if more := self._text.read(max(_CHUNK, min(3 * len(held), room))):
            self._held, self._at = held + more, 0
        return bool(more)

    def _take(self, end: int) -> str:
        taken, self._at = self._held[self._at : end], end
        self._line += taken.count("\n")
        return taken

    def _invalid(self, why: str) -> InputError:
        fix = "correct it there, writing each record as one JSON object"
        return InputError(Problem(self._place, None, f"is not valid JSON ({why})", fix))

    def _cut_short(self) -> InputError:
        cause = "is cut short: the JSON that starts here never ends"
        return InputError(Problem(self._place, None, cause, "write or copy it again in full"))
