"""Streams records from JSON: one value, an array, or values one after another in any layout."""

import json
import re
from collections.abc import Iterator
from typing import IO

from graders.errors import InputError, Problem
from graders.readers.records import Record, SizeLimits

_CHUNK = 256 * 1024
# Files joined with `cat` have byte-order marks between records; DOS tools end with Ctrl-Z.
_CONTENT = re.compile(r"[^\s\ufeff\x1a]")
_decoder = json.JSONDecoder()


def json_records(text: IO[str], source: str, limits: SizeLimits) -> Iterator[Record]:
    scanner = _Scanner(text, source, limits)
    while first := scanner.peek():
        if first == "[":
            yield from _array(scanner)
        elif first == ",":
            scanner.skip()
        elif scanner.skip_remark():
            continue
        else:
            yield scanner.record()


def _array(scanner: "_Scanner") -> Iterator[Record]:
    scanner.skip()
    item = 0
    while scanner.peek() != "]":
        item += 1
        yield scanner.record(f", item {item}")
        match scanner.peek():
            case ",":
                scanner.skip()
            case "":
                raise scanner.cut_short()
            case other if other != "]":
                raise scanner.invalid(f"expected ',' or ']' after item {item}")
    scanner.skip()


class _Scanner:
    """Holds one record's worth of text at a time, and knows which line it is on."""

    def __init__(self, text: IO[str], source: str, limits: SizeLimits) -> None:
        self._text, self._source, self._limits = text, source, limits
        self._buffer, self._at, self._line = "", 0, 1

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while not (found := _CONTENT.search(self._buffer, self._at)):
            self._advance(len(self._buffer))
            if not self._fill():
                return ""
        self._advance(found.start())
        return found.group()

    def skip(self) -> None:
        self._at += 1

    def skip_remark(self) -> bool:
        """Passes a comment line or a Markdown fence, if one starts here."""
        while len(self._buffer) - self._at < 3 and self._fill():
            pass
        if not self._buffer.startswith(("#", "//", "```"), self._at):
            return False
        while (end := self._buffer.find("\n", self._at)) < 0:
            self._at = len(self._buffer)
            if not self._fill():
                return True
        self._at = end
        return True

    def record(self, suffix: str = "") -> Record:
        place = f"{self._source} line {self._line}{suffix}"
        while True:
            try:
                value, end = _decoder.raw_decode(self._buffer, self._at)
                break
            except json.JSONDecodeError as error:
                self._read_on(error, place)
            except RecursionError:
                raise self._limits.too_deep(place) from None
            except ValueError:
                raise self.invalid("a number has too many digits") from None
        written = self._buffer[self._at : end]
        if len(written if written.isascii() else written.encode()) > self._limits.max_trace_bytes:
            raise self._limits.trace_too_large(place)
        if written.count("{") + written.count("[") > self._limits.max_json_depth:
            self._limits.check_depth(place, value)
        self._advance(end)
        return Record(place, value)

    def invalid(self, why: str) -> InputError:
        place = f"{self._source} line {self._line}"
        fix = "correct it there, writing each record as one JSON object"
        return InputError(Problem(place, None, f"is not valid JSON ({why})", fix))

    def cut_short(self) -> InputError:
        place = f"{self._source} line {self._line}"
        cause = "is cut short: the JSON that starts here never ends"
        return InputError(Problem(place, None, cause, "write or copy it again in full"))

    def _read_on(self, error: json.JSONDecodeError, place: str) -> None:
        """Reads more where the end of the buffer may explain the error; otherwise raises it."""
        unterminated = error.msg.startswith("Unterminated")
        rest = self._buffer[error.pos :]
        if unterminated or len(rest) <= len(r"\ud83d\ude00"):
            if len(self._buffer) - self._at > self._limits.max_trace_bytes:
                raise self._limits.trace_too_large(place)
            if self._fill():
                return
            opened = self._buffer[self._at : self._at + 1] in ("{", "[", "")
            if opened and (unterminated or re.fullmatch(r"[\w.+\\-]*\s*", rest)):
                raise self.cut_short()
        lines = self._buffer.count("\n", self._at, error.pos)
        where = f"on line {self._line + lines}, " if lines else ""
        raise self.invalid(f"{error.msg.removesuffix(' at')} {where}near {rest[:20]!r}")

    def _advance(self, to: int) -> None:
        self._line += self._buffer.count("\n", self._at, to)
        self._at = to

    def _fill(self) -> bool:
        held = len(self._buffer) - self._at
        more = self._text.read(max(_CHUNK, min(3 * held, self._limits.max_trace_bytes - held)))
        if more:
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)
