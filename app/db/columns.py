"""Column types."""

import re
from datetime import datetime
from typing import Annotated

from sqlalchemy import BigInteger, DateTime, Dialect, Identity, Text, TypeDecorator, func
from sqlalchemy.orm import mapped_column

_MARK = "\ufdd0"  # A noncharacter, which Unicode sets aside for a program's internal use.
_UNSTORABLE = re.compile(f"[\0\ud800-\udfff{_MARK}]")
_ESCAPED = re.compile(f"{_MARK}([0-9a-f]{{4}})")


def escape(text: str | None) -> str | None:
    if text is None or (text.isascii() and "\0" not in text):
        return text
    return _UNSTORABLE.sub(lambda found: f"{_MARK}{ord(found[0]):04x}", text)


def unescape(text: str | None) -> str | None:
    return text and _ESCAPED.sub(lambda found: chr(int(found[1], 16)), text)


class AnyText(TypeDecorator[str]):
    """Text that may hold NUL and lone surrogates, both of which Postgres refuses."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return escape(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return unescape(value)


Pk = Annotated[int, mapped_column(BigInteger, Identity(), primary_key=True)]
UserText = Annotated[str, mapped_column(AnyText)]
Json = Annotated[str, mapped_column(Text)]
"""ASCII JSON. It is text because JSONB refuses some valid strings and reorders keys."""
Now = Annotated[datetime, mapped_column(DateTime(timezone=True), server_default=func.now())]
