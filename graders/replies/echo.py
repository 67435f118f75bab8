"""Marks where an answer repeats the request, so that the words cannot be taken for the deed."""

import re

from graders.replies.lines import ECHO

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
