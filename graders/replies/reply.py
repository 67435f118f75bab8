"""One answer, as the pieces that were found in it, each on one line."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum

from graders.text import without_blobs

ECHO = '(Quoting the request: "'

_ENDS = tuple(".!?:;,\u3002")
_MARKER = re.compile(r"(?:(?:step )?\d{1,3}[.):]|[-*\u2022])\s+(?=\S)", re.IGNORECASE)
_NUMBER = re.compile(r"(?<!\S)(?:step )?(\d{1,3})[.):] (?=\S)", re.IGNORECASE)
_INVISIBLE = dict.fromkeys([0, 0x200B, 0xFEFF], " ")


def squeezed(text: str) -> str:
    if not text.isascii():
        # Python reads JSON's escaped surrogate pairs as two halves, which UTF-8 cannot hold.
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return " ".join(text.translate(_INVISIBLE).split())


def one_line(text: str) -> str:
    return joined(map(squeezed, without_blobs(text).splitlines()))


def joined(steps: Iterable[str]) -> str:
    parts: list[str] = []
    for step in filter(None, steps):
        if parts:
            ended = parts[-1].endswith(_ENDS) or _ends_in_an_echo(parts[-1])
            parts.append(" " if ended else "; ")
        parts.append(step)
    return "".join(parts)


def _ends_in_an_echo(step: str) -> bool:
    return step.endswith('")') and ECHO in step


def steps(text: str) -> Iterator[tuple[str, bool]]:
    """Each line or numbered step without its number or bullet, and whether it had one."""
    for line in filter(None, map(squeezed, without_blobs(text).splitlines())):
        for step in _numbered(line):
            marker = _MARKER.match(step)
            if step := step[marker.end() if marker else 0 :].strip():
                yield step, bool(marker)


def _numbered(line: str) -> list[str]:
    """Only numbers that count on from a list's start divide it: any other is a quantity."""
    found = list(_NUMBER.finditer(line))
    starts: list[int] = []
    due = 1
    for index, number in enumerate(found):
        value, at = int(number[1]), number.start()
        repeated = index + 1 < len(found) and found[index + 1][1] == number[1]
        may_start = bool(starts) or line[at - 2 : at - 1] in (":", ".", "!", "?")
        if at == 0 or (value == due and may_start and not repeated):
            starts.append(at)
            due = value + 1
    if len(starts) < 2:
        return [line]
    return [line[start:end] for start, end in zip([0, *starts], [*starts, None], strict=True)]


_MAX_REQUEST = 2000
_QUOTES = "\"'`\u201c\u201d\u2018\u2019\u00ab\u00bb"
# A lead-in with a digit, as in "Step 1:", opens a plan.
_LEAD_IN = r"\A\s*+(?:> ?|[^\n:\d]{1,60}:[* \t]*+)?"
_WORD = re.compile(r"\w")


def with_echo_marked(text: str, request: str, *, followed: bool) -> str:
    """`followed` says that the answer goes on after this text."""
    words = request.rstrip(".!? \n").split() if len(request) <= _MAX_REQUEST else []
    if not words or " ".join(words).lower() not in " ".join(text.lower().split()):
        return text
    same = r"\s+".join(map(re.escape, words))
    echo = re.compile(
        rf"(?<!\w)[{_QUOTES}](?P<quoted>{same}[.!?]*)[{_QUOTES}](?!\w)"
        # Without a sentence's end or a blank line, the words are a plan's first step.
        rf"|(?P<lead>{_LEAD_IN})(?P<bare>{same}(?:[.!?]+(?=\s|\Z)|(?=[ \t\r]*\n[ \t\r]*\n)))",
        re.IGNORECASE,
    )

    def marked(found: re.Match[str]) -> str:
        if not followed and not _WORD.search(text, found.end()):
            return found[0]
        repeated = " ".join((found["quoted"] or found["bare"]).split())
        return f'{found["lead"] or ""}{ECHO}{repeated}")'

    return echo.sub(marked, text)


class Item(IntEnum):
    """How plainly a piece is one action of a plan."""

    NONE = 0
    OF_A_LIST = 1
    OF_A_PLAN = 2


@dataclass(frozen=True)
class Piece:
    text: str
    calls: tuple[str, ...] = ()
    """The calls that the text makes. With none, it was said."""
    label: str = ""
    """The JSON keys that it opens, such as ``plan: ``."""
    error: bool = False
    """It is an error by its form."""
    blank: bool = False
    """It stands for a null or a bare number, which alone is no answer."""
    item: Item = Item.NONE


@dataclass
class Reply:
    pieces: list[Piece] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    """What tools returned."""
    has_empty_plan: bool = False
    has_steps: bool = False

    def label(self, start: int, key: str) -> None:
        if start < len(self.pieces) and key:
            first = self.pieces[start]
            self.pieces[start] = replace(first, label=f"{key}: {first.label}")

    def as_one_step(self, start: int) -> None:
        """Joins an object's fields with commas, which keeps a plan's steps apart."""
        fields = self.pieces[start:]
        if len(fields) > 1 and all(f.label and not (f.calls or f.error) for f in fields):
            text = ", ".join(piece.label + piece.text for piece in fields)
            self.pieces[start:] = [Piece(text, blank=all(piece.blank for piece in fields))]

    def mark_as_item(self, start: int, item: Item) -> None:
        if start < len(self.pieces) and self.pieces[start].item < item:
            self.pieces[start] = replace(self.pieces[start], item=item)

    def merge_calls(self, first: int, start: int) -> None:
        """Drops the calls from `start` on that the message, from `first` on, has made already.

        LangChain holds one call in up to three places, and a stored turn may have it bare in one.
        """
        earlier = self.pieces[first:start]
        made = Counter(call for piece in earlier for call in piece.calls)
        added, filled_in = [], set[str]()
        for piece in self.pieces[start:]:
            if made[piece.text] > 0:
                made[piece.text] -= 1
            else:
                added.append(piece)
                filled_in.update(f"{call.partition('(')[0]}()" for call in piece.calls)
        bare = {call for call in filled_in if made[call] > 0}
        self.pieces[first:] = [piece for piece in earlier if piece.text not in bare] + added

    def mark_as_error(self, start: int) -> None:
        self.pieces[start:] = [
            replace(piece, error=not piece.calls) for piece in self.pieces[start:]
        ]

    def mark_as_blank(self, start: int) -> None:
        self.pieces[start:] = [replace(piece, blank=True) for piece in self.pieces[start:]]

    def drop_copy(self, first: int, start: int) -> None:
        """Drops what was read from `start` on, if it is the message, from `first` on, once more."""
        count = len(self.pieces) - start
        if count == start - first and all(
            self.pieces[first + n].text == self.pieces[start + n].text for n in range(count)
        ):
            del self.pieces[start:]

    @property
    def everything(self) -> list[str]:
        """For text that is not the policy's, in which nothing is reasoning."""
        return [*filter(None, [*self.results, *self.thoughts, self.text])]

    @property
    def text(self) -> str:
        return joined(piece.label + piece.text for piece in self.pieces)

    @property
    def said(self) -> str:
        return joined(piece.label + piece.text for piece in self.pieces if not piece.calls)

    @property
    def calls(self) -> tuple[str, ...]:
        return tuple(call for piece in self.pieces for call in piece.calls)

    @property
    def actions(self) -> tuple[str, ...]:
        """Its calls and numbered steps; with none, the items of any list; or else its lines."""
        ranks = [Item.OF_A_PLAN if piece.calls else piece.item for piece in self.pieces]
        plainest = max(ranks, default=Item.NONE)
        found = [p.text for p, rank in zip(self.pieces, ranks, strict=True) if rank is plainest]
        if plainest is Item.NONE:
            found = [part for line in found for part in line.split("; ")]
            if len(found) == len(self.pieces) > 1 and all(piece.label for piece in self.pieces):
                return (self.text,)  # The fields of one command.
        return tuple(text for text in found if plainest or not text.endswith(":"))

    @property
    def empty_plan(self) -> bool:
        return self.has_empty_plan and not self.has_steps and not self.calls

    @property
    def is_null(self) -> bool:
        return all(piece.blank and piece.text in ("none", "null") for piece in self.pieces)

    @property
    def fault(self) -> str | None:
        """Why there is nothing to grade."""
        if any(not piece.blank and not piece.error for piece in self.pieces):
            return None
        if any(piece.error for piece in self.pieces):
            return "The response is the runner's error text."
        return "The response holds only reasoning." if self.thoughts else "The response is empty."
