"""A file's bytes as text, Git LFS pointers, and the libraries that only some formats need."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from graders.errors import InputError, Problem
from graders.readers.records import MIB

WINDOWS = "cp1252"
_EXAMINED = 4 * MIB
# With more code pages to choose from, a short file with one accent is a matter of luck.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", WINDOWS)
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or a workbook (.xlsx)",
    b"\xd0\xcf\x11\xe0": "an Excel workbook (.xls)",
    b"BZh91AY": "a bzip2 archive",
    b"\xfd7zXZ\0": "an xz archive",
    b"(\xb5/\xfd": "a zstd archive",
    b"PAR1": "a Parquet file",
    b"ARROW1": "a Feather or Arrow file",
    b"FEA1": "a Feather file",
}


def binary_format(head: bytes) -> str | None:
    """What to call a file that starts so, if it is a table or an archive and not text."""
    return next((kind for mark, kind in _NOT_TEXT.items() if head.startswith(mark)), None)


def decompressed(stream: IO[bytes]) -> IO[bytes]:
    """The stream from its start, unpacked if it is gzip. It must be seekable."""
    if _head(stream, 2) == b"\x1f\x8b":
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
        name = error.encoding.upper().replace("CHARMAP", "Windows-1252")
        cause = (
            f"is not {name} text: byte 0x{error.object[error.start]:02x} "
            f"after {before.decode(error.encoding, 'ignore')!r} belongs to another encoding"
        )
        raise InputError(Problem(source, None, cause, "save it as UTF-8")) from None


@contextmanager
def text_of(stream: IO[bytes], source: str) -> Iterator[io.TextIOWrapper]:
    """The stream's text. The stream itself stays open."""
    import chardet  # Slow to load, and most commands read no file.

    with readable(source):
        plain = decompressed(stream)
        if kind := binary_format(_head(plain, 8)):
            cause = f"is {kind}, which no importer reads"
            raise InputError(Problem(source, None, cause, "unpack it, or save its table as CSV"))
        found = chardet.detect(
            _head(plain, _EXAMINED),
            max_bytes=_EXAMINED,
            include_encodings=_ENCODINGS,
            compat_names=False,
        )["encoding"]
        # UTF-8 includes ASCII, and the control characters for which chardet names no encoding.
        text = io.TextIOWrapper(plain, "utf-8" if found in (None, "ascii") else found)
        try:
            yield text
        finally:
            if not text.closed:
                text.detach()


def _head(stream: IO[bytes], size: int) -> bytes:
    stream.seek(0)
    head = stream.read(size)
    stream.seek(0)
    return head


LFS_CAUSE = "is a Git LFS pointer, not the file itself"
LFS_FIX = "run `git lfs pull` in its repository"

_START = b"version https://git-lfs.github.com/spec/"


def is_lfs_pointer(path: Path) -> bool:
    try:
        with path.open("rb") as stream:
            return stream.read(len(_START)) == _START
    except OSError:
        return False


def refuse_lfs_pointer(path: Path, place: object) -> None:
    if is_lfs_pointer(path):
        raise InputError(Problem(str(place), None, LFS_CAUSE, LFS_FIX))


@contextmanager
def needs_formats(place: object) -> Iterator[None]:
    """Wraps the import of such a library, so that its absence is told with the fix.

    An importer uses it in `read`, never in `sniff`, which runs on every file.
    """
    try:
        yield
    except ImportError as error:
        library = (error.name or "a library").partition(".")[0]
        absent = isinstance(error, ModuleNotFoundError)
        cause = f"needs {library}, which " + ("is not installed" if absent else f"fails ({error})")
        fix = "run `pip install '.[formats]'` in flipgrade's folder"
        raise InputError(Problem(str(place), None, cause, fix)) from None
