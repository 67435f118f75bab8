"""A file's bytes as text, Git LFS pointers, and the libraries that only some formats need."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, cast

from graders.errors import InputError, Problem

LFS_CAUSE = "is a Git LFS pointer, not the file itself"
LFS_FIX = "run `git lfs pull` in its repository"
LFS_START = b"version https://git-lfs.github.com/spec/"


def open_file(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except OSError as error:
        cause = f"cannot be read ({error.strerror})"
        raise InputError(Problem(str(path), None, cause, "check the path")) from None


def decompressed(stream: IO[bytes]) -> IO[bytes]:
    """The stream from its start, unpacked if it is gzip. It must be seekable."""
    stream.seek(0)
    is_gzip = stream.read(2) == b"\x1f\x8b"
    stream.seek(0)
    return cast(IO[bytes], gzip.GzipFile(fileobj=stream, mode="rb")) if is_gzip else stream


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
            f"mixes encodings: byte 0x{error.object[error.start]:02x} "
            f"after {before.decode(error.encoding, 'ignore')!r} does not fit the text before it"
        )
        raise InputError(Problem(source, None, cause, "save it as UTF-8")) from None


def encoding_of(stream: IO[bytes], source: str) -> str:
    import chardet  # Slow to load, and most commands read no file.

    detector = chardet.UniversalDetector(
        encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True, compat_names=False
    )
    with readable(source):
        for block in iter(partial(decompressed(stream).read, 4096), b""):
            # The detector holds only so much, and plain ASCII tells it nothing.
            if not block.isascii() or b"\0" in block:
                detector.feed(block)
            if detector.done:
                break
    if (encoding := (found := detector.close())["encoding"]) is None:
        cause = f"is no text but {found['mime_type']}, which no importer reads"
        raise InputError(Problem(source, None, cause, "unpack it, or save its table as CSV"))
    return encoding


@contextmanager
def text_of(stream: IO[bytes], source: str, encoding: str = "") -> Iterator[io.TextIOWrapper]:
    """The stream's text. The stream itself stays open."""
    encoding = encoding or encoding_of(stream, source)
    with readable(source):
        text = io.TextIOWrapper(decompressed(stream), encoding)
        try:
            yield text
        finally:
            if not text.closed:
                text.detach()


def is_lfs_pointer(path: Path) -> bool:
    try:
        with path.open("rb") as stream:
            return stream.read(len(LFS_START)) == LFS_START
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
