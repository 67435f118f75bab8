"""Reads one large JSON object a block of members at a time."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from graders.errors import TooLargeError
from graders.frames import entries_in, inline_size, is_entry
from graders.readers.records import SizeLimits
from graders.traces.packed import PackedDict, PackedList, unpack

if TYPE_CHECKING:
    from graders.readers.json_records import Scanner

LARGE: Any = object()
"""Stands for an array or an object that the scanner has left unread."""
CLOSING = {"[": "]", "{": "}"}
_INLINE_IMAGE = re.compile(r'"image"\s*:\s*"data:', re.IGNORECASE)


def images_in(record: Any) -> int:
    """The characters that its frames' images take, which a trace's limit does not count."""
    return inline_size(entries_in(record.get("frames"))) if isinstance(record, dict) else 0


class LargeRecord:
    def __init__(self, scanner: "Scanner", place: str, limits: SizeLimits) -> None:
        self._scanner, self._place, self._limits = scanner, place, limits
        self._start = scanner.bytes_read()
        self._frames: list[Any] | None = None
        self._images = 0

    def read(self) -> Any:
        """A dictionary, whose large members are packed. Frames are not: images do not compress."""
        value = self._container(1)
        if isinstance(value, PackedDict):
            value = value.opened()
        if isinstance(value, PackedList):
            return unpack(value)
        if self._frames is not None and value["frames"] is None:
            value["frames"] = self._frames
        if not images_in(value):
            self._images = 0
            self._check_size()
        return value

    def _container(self, depth: int) -> Any:
        if depth > self._limits.max_json_depth:
            raise self._limits.too_deep(self._place)
        opening = self._scanner.peek()
        self._scanner.skip()
        blocks = self._blocks(opening, depth)
        packed = PackedList(blocks) if opening == "[" else PackedDict(blocks)
        self._scanner.skip()
        self._check_size()
        if not packed or (isinstance(packed, PackedDict) and packed.repeats_a_key()):
            return unpack(packed)
        return packed

    def _blocks(self, opening: str, depth: int) -> Iterator[Any]:
        more = self._scanner.peek() != CLOSING[opening]
        while more:
            if block := self._scanner.members(opening):
                more = self._goes_on(opening)
            else:
                block, more = self._one_by_one(opening, depth)
            self._images += images_in(block) if depth == 1 else 0
            self._check_size()
            nested = block
            for _ in range(depth - 1):
                nested = [nested]
            self._limits.check_depth(self._place, nested)
            yield block

    def _one_by_one(self, opening: str, depth: int) -> tuple[Any, bool]:
        """A block, and whether members follow it."""
        scanner, keys, values, more = self._scanner, [], [], True
        full = scanner.position + scanner.block_size
        while more and scanner.position < full:
            if opening == "{":
                self._expect('"', "a name in double quotes")
                keys.append(scanner.member(self._place))
                self._expect(":", "':' after a name")
                scanner.skip()
            value = scanner.member(self._place)
            if value is LARGE and depth == 1 and keys[-1:] == ["frames"] and self._at_frames():
                value, self._frames = None, list(self._entries())
            values.append(self._container(depth + 1) if value is LARGE else value)
            more = self._goes_on(opening)
        return (dict(zip(keys, values, strict=True)) if keys else values), more

    def _at_frames(self) -> bool:
        return self._scanner.peek() == "[" and self._scanner.has_ahead(_INLINE_IMAGE)

    def _entries(self) -> Iterator[Any]:
        scanner, limits = self._scanner, self._limits
        # Base64 takes a third more, and some writers escape its slashes.
        most = max(limits.max_trace_bytes, limits.max_frame_bytes * 3 // 2)
        scanner.skip()
        number, are_frames, more = 0, True, scanner.peek() != "]"
        while more:
            try:
                entry = scanner.member(self._place, most)
            except TooLargeError:
                if are_frames and scanner.has_ahead(_INLINE_IMAGE):
                    raise limits.frame_too_large(self._place, number) from None
                raise
            number += 1
            if are_frames := are_frames and is_entry(entry):
                self._images += len(entry["image"])
                if number > limits.max_frames:
                    raise limits.too_many_frames(self._place)
                if self._images > limits.max_request_bytes:
                    raise limits.frames_too_large(self._place)
            self._check_size()
            limits.check_depth(self._place, [[entry]])
            yield entry
            more = self._goes_on("[")
        scanner.skip()

    def _goes_on(self, opening: str) -> bool:
        if self._scanner.peek() == CLOSING[opening]:
            return False
        self._expect(",", f"',' or '{CLOSING[opening]}'")
        self._scanner.skip()
        return True

    def _expect(self, mark: str, described: str) -> None:
        if not (found := self._scanner.peek()):
            raise self._scanner.cut_short(self._place)
        if found != mark:
            raise self._scanner.invalid(f"expected {described}, not {found!r}")

    def _check_size(self) -> None:
        if self._scanner.bytes_read() - self._start - self._images > self._limits.max_trace_bytes:
            raise self._limits.trace_too_large(self._place)
