"""Divides gpt-oss's harmony format into its channels, with or without the special tokens."""

import re
from collections.abc import Iterator

from graders.replies.segments import Kind, Segment, call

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
