"""Divides text into prose, reasoning, fenced blocks, JSON, tool calls and gpt-oss's channels."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

from graders.replies.formats import as_call
from graders.traces.literals import closing, structure


class Kind(Enum):
    PROSE = auto()
    THOUGHT = auto()
    FENCED = auto()
    JSON = auto()
    CALL = auto()
    RESULT = auto()


class Segment(NamedTuple):
    kind: Kind
    text: str
    value: Any = None
    """The JSON, or the call in a message format's terms."""


_TAGS = r"(?:seed:)?think(?:ing)?|thoughts?|reasoning|scratchpad"
_THINK = rf"<(?:{_TAGS})>|\[THINK\]|\u25c1think\u25b7|<\|(?:begin_of_thought|START_THINKING)\|>"
_THOUGHT = rf"</(?:{_TAGS})>|\[/THINK\]|\u25c1/think\u25b7|<\|(?:end_of_thought|END_THINKING)\|>"
_OPENING = re.compile(
    rf"(?<![\"'`])(?P<think>{_THINK})|(?P<thought>{_THOUGHT})(?![\"'`])"
    r"|(?P<fence>```++(?:[\w+-]{1,20}[ \t]*+(?=[\r\n{\[]))?)"
    r"|(?P<tag><tool_call>)|<function=(?P<function>[\w.-]{1,128})>|(?P<result><tool_response>)"
    r"|\[TOOL_CALLS\](?:(?P<mistral>[\w.-]{1,128})\[ARGS\](?=\{)|(?P<listed>)(?=\[))?"
    r"|^(?P<line>[\w.-]{1,128})(?=\()"
    r"|(?<![(=])(?P<json>\{(?=\s*+[\"'])|(?<![\w\])])(?<!, )\[(?=\]|\s*+[\[{\"']))",
    re.IGNORECASE | re.MULTILINE,
)
_ENDS = {
    "think": re.compile(_THOUGHT, re.IGNORECASE),
    "fence": re.compile(r"```+"),
    "tag": re.compile(r"</tool_call>|(?=<tool_call>)|\Z", re.IGNORECASE),
    "function": re.compile(r"</function>|(?=<function=)|\Z", re.IGNORECASE),
    "result": re.compile(r"</tool_response>", re.IGNORECASE),
}
_PARAMETER = re.compile(r"<parameter=([\w.-]{1,128})>")
_REST_OF_LINE = re.compile(r"[^\r\n]*")
_LINE_END = re.compile(r"[ \t]*+(?:[\r\n]|\Z)")
_MAX_UNCLOSED = 8
"""Each bracket that never closes costs a pass to the end, so only so many are followed."""


def segments(text: str) -> list[Segment]:
    return _Scanner(text).scan()


class _Scanner:
    def __init__(self, text: str) -> None:
        self.text = text
        self.found: list[Segment] = []
        self.taken = 0
        self.unclosed = 0
        self.endless: set[str] = set()
        self.has_thought = False
        self.thinking_from: int | None = None

    def scan(self) -> list[Segment]:
        at = 0
        while opening := _OPENING.search(self.text, at):
            at = self._read(opening)
        self._take(len(self.text), len(self.text))
        if (start := self.thinking_from) is not None:
            self.found[start:] = map(_thought_unless_call, self.found[start:])
        return self.found

    def _take(self, start: int, end: int, *found: Segment) -> int:
        if (prose := self.text[self.taken : start]).strip():
            self.found.append(Segment(Kind.PROSE, prose))
        self.found += found
        self.taken = end
        return end

    def _read(self, opening: re.Match[str]) -> int:
        """Returns where to look next."""
        kind, (start, end) = opening.lastgroup, opening.span()
        if kind in _ENDS:
            return self._enclosed(kind, opening)
        if kind == "thought" and not self.has_thought:
            # Some chat templates open the tag themselves, so that only its end is in the response.
            self.has_thought, self.found, self.taken = True, [], start
            return self._take(start, end, Segment(Kind.THOUGHT, self.text[:start]))
        if kind == "line":
            return self._call_line(opening)
        if kind in ("json", "mistral", "listed"):
            bracket = start if kind == "json" else end
            close = self._closing(bracket)
            if close is None or (value := structure(body := self.text[bracket:close])) is None:
                return close or end
            if kind != "mistral":
                return self._take(start, close, Segment(Kind.JSON, body, value))
            return self._take(start, close, call(opening[kind], value))
        return self._take(start, end)

    def _enclosed(self, kind: str, opening: re.Match[str]) -> int:
        start, end = opening.span()
        close = None if kind in self.endless else _ENDS[kind].search(self.text, end)
        self.has_thought |= kind == "think"
        if close is None:
            self.endless.add(kind)
            before = self.text[max(self.taken, start - 8) : start].rstrip(" ")
            if kind == "result" or (kind == "think" and before[-1:].isalnum()):
                return end
            self._take(start, end)
            if kind == "think" and self.thinking_from is None:
                self.thinking_from = len(self.found)
            return end
        body = self.text[end : close.start()]
        if kind == "function":
            found = call(opening[kind], _parameters(body))
        else:
            kinds = {"think": Kind.THOUGHT, "fence": Kind.FENCED, "result": Kind.RESULT}
            found = Segment(kinds.get(kind, Kind.CALL), body, body)
        return self._take(start, close.end(), found)

    def _call_line(self, opening: re.Match[str]) -> int:
        """Ingest writes a turn's tool calls as lines of ``name({"a": 1})``."""
        start, bracket = opening.span()
        close = self._closing(bracket)
        if close is None and self.text.startswith("({", bracket):
            # The arguments were cut short.
            line = _REST_OF_LINE.match(self.text, bracket)
            close = line.end() if line and line[0].endswith(")") else None
        if close is None:
            return bracket
        arguments = self.text[bracket + 1 : close - 1].strip()
        if arguments[:1] in ("", "{") and _LINE_END.match(self.text, close):
            return self._take(start, close, call(opening["line"], arguments))
        return close

    def _closing(self, start: int) -> int | None:
        close = closing(self.text, start) if self.unclosed < _MAX_UNCLOSED else None
        self.unclosed += close is None
        return close


def call(name: str, arguments: Any) -> Segment:
    return Segment(Kind.CALL, "", {"name": name, "arguments": arguments})


def _parameters(body: str) -> Any:
    before, *parts = _PARAMETER.split(body)
    values = [part.replace("</parameter>", "").strip() for part in parts[1::2]]
    named = dict(zip(parts[::2], values, strict=True))
    return named if len(named) == len(values) > 0 and not before.strip() else body.strip()


def _thought_unless_call(segment: Segment) -> Segment:
    """After a think tag that never closes. A typed call is the format's own, and no draft."""
    is_typed = any("type" in item and as_call(item) for item in _objects(segment.value))
    return segment if segment.kind is Kind.CALL or is_typed else Segment(Kind.THOUGHT, segment.text)


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    items = value if isinstance(value, list) else [value]
    return (item for item in items if isinstance(item, dict))


_CHANNEL = r"(?P<channel>analysis|commentary|final)"
_WITH_TOKENS = re.compile(
    r"(?:<\|start\|>(?P<author>[^<]{0,200}))?<\|channel\|>\s?"
    rf"{_CHANNEL}(?P<rest>(?:[^<]|<\|constrain\|>){{0,200}})<\|message\|>"
)
_DECODED = re.compile(
    r"(?:\A|assistant(?: to=(?P<early>[\w.-]{1,128}?))?|(?P<author>functions\.[\w.-]{1,128}) "
    rf"to=assistant){_CHANNEL}"
    r"(?: to=(?P<late>[\w.-]{1,128}?)(?: ?(?:json|code)|(?![\w.-])))?(?: ?json(?=\s?\{))?"
)
# Decoding glues a channel's name to its neighbours, as no prose does.
_GLUED = re.compile(
    r"assistant(?:analysis|commentary|final)|\A(?:analysis|commentary) to=\w"
    r"|\A(?:analysis|final)[A-Z][a-z'\u2019]*+[ ,.](?!=)"
)
_RECIPIENT = re.compile(r"to=([\w.-]+)")
_END = re.compile(r"<\|(?:end|return|call)\|>")


def is_harmony(text: str) -> bool:
    return _headers(text) is not None


def channels(text: str) -> Iterator[Segment]:
    """Prose here is a channel's whole text, which may hold JSON or code."""
    pattern = _headers(text)
    headers = list(pattern.finditer(text)) if pattern else []
    starts = [header.start() for header in headers] + [len(text)]
    yield Segment(Kind.PROSE, _END.sub("\n", text[: starts[0]]) if headers else text)
    for header, end in zip(headers, starts[1:], strict=True):
        body, *after = _END.split(text[header.end() : end])
        yield _message(header.groupdict(""), body.strip())
        yield Segment(Kind.PROSE, "\n".join(after))


def _headers(text: str) -> re.Pattern[str] | None:
    if "<|channel|>" in text:
        return _WITH_TOKENS
    might = "assistant" in text or text.startswith(("analysis", "commentary", "final"))
    return _DECODED if might and _GLUED.search(text) else None


def _message(header: dict[str, str], body: str) -> Segment:
    if header["author"].startswith("functions."):
        return Segment(Kind.RESULT, body, body)
    named = _RECIPIENT.search(f"{header['author']} {header.get('rest', '')}")
    if recipient := named[1] if named else header.get("early") or header.get("late"):
        return call(recipient.removeprefix("functions."), body)
    return Segment(Kind.THOUGHT if header["channel"] == "analysis" else Kind.PROSE, body)
