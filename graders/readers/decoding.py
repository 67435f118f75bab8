"""Bytes to text: gzip, byte-order marks, UTF-16 and UTF-32, and any line ending."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

from graders.errors import InputError, Problem

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decompressed(stream: IO[bytes]) -> IO[bytes]:
    """The stream from its start, unpacked if it is gzip. It must be seekable."""
    if _head(stream).startswith(b"\x1f\x8b"):
        return cast(IO[bytes], gzip.GzipFile(fileobj=stream, mode="rb"))
    return stream


@contextmanager
def readable(source: str) -> Iterator[None]:
    """Turns a fault in unpacking or decoding into a message that names the source."""
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        cause = f"is gzip that is damaged or cut short ({error})"
        raise InputError(Problem(source, None, cause, "compress or copy it again")) from None
    except UnicodeDecodeError as error:
        before = error.object[max(0, error.start - 30) : error.start]
        cause = (
            f"is not {error.encoding.upper()} text: byte 0x{error.object[error.start]:02x} "
            f"after {before.decode(error.encoding, 'ignore')!r} belongs to another encoding"
        )
        raise InputError(Problem(source, None, cause, "save it as UTF-8")) from None


@contextmanager
def text_of(stream: IO[bytes], source: str) -> Iterator[IO[str]]:
    """The stream's text. The stream itself stays open."""
    with readable(source):
        plain = decompressed(stream)
        head = _head(plain)
        if head.startswith(b"PK\x03\x04"):
            fix = "unpack it, or save the sheet as CSV"
            raise InputError(Problem(source, None, "is a zip archive or a workbook", fix))
        text = io.TextIOWrapper(plain, encoding=_encoding(head))
        try:
            yield text
        finally:
            if not text.closed:
                text.detach()


def _head(stream: IO[bytes]) -> bytes:
    stream.seek(0)
    head = stream.read(4)
    stream.seek(0)
    return head


def _encoding(head: bytes) -> str:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    match [byte == 0 for byte in head]:
        case [False, True, False, True]:
            return "utf-16-le"
        case [True, False, True, False]:
            return "utf-16-be"
        case _:
            return "utf-8-sig"
