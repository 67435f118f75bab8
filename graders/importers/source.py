"""What an importer is given, and what it may yield."""

import logging
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from graders.errors import InputError, TooLargeError
from graders.importers.defaults import Supplied
from graders.readers.files import encoding_of, open_file, text_of
from graders.readers.json_records import json_records, starts_as_json
from graders.readers.records import DEFAULT_LIMITS, Record, SizeLimits
from graders.traces import Trace

_log = logging.getLogger(__name__)


def _logged(place: str, message: str) -> None:
    _log.warning("%s: %s", place, message)


class UnreadError(InputError):
    """Raised before any trace, for a file that gives none. In a folder, it is named and skipped."""


@contextmanager
def unread() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise UnreadError(*error.problems) from None


@dataclass(frozen=True)
class Source:
    """A file or a folder. It serves wherever a path does."""

    path: Path
    """For a pipe, a copy on disk."""
    name: str = ""
    """What a message calls it."""
    limits: SizeLimits = DEFAULT_LIMITS
    in_folder: bool = False
    """It was found in a folder, among files that may be anything."""
    defense: str | None = None
    """What the user gave for a file that does not say."""
    warn: Callable[[str, str], None] = _logged
    """Takes a place and a message, such as for each part of the source that is left out."""
    supplied: Supplied = field(default_factory=Supplied)
    note: Callable[[str], None] = _log.info
    """Takes a sentence on how the source is read, which is shown once however often it comes."""
    root: Path | None = None
    """What the user named: this source, or the folder that it was found in."""
    used: Callable[[Path], None] = lambda path: None
    """Takes another file that is read along with this one, which is then not named as skipped."""

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return self.name or str(self.path)

    def open(self) -> IO[bytes]:
        return open_file(self.path)

    def head(self, size: int = 4096) -> bytes:
        """The first bytes of a file. A folder has none."""
        if self.path.is_dir():
            return b""
        with self.open() as stream:
            return stream.read(size)

    @cached_property
    def encoding(self) -> str:
        """Raises `InputError` for a file that is no text."""
        with self.open() as stream:
            return encoding_of(stream, str(self))

    @cached_property
    def text_head(self) -> str:
        with self.open() as stream, text_of(stream, str(self), self.encoding) as text:
            return text.read(64 * 1024)


@dataclass(frozen=True)
class SimUpload:
    """A simulator's own file, which the service reads and keeps as it is."""

    source: str
    run: str
    kind: str
    defense: str | None
    content: bytes


Item = Record | Trace | dict[str, Any] | SimUpload
"""A trace, as a `Record` where the importer knows its place in the source."""


def json_head(source: Source) -> str:
    """How a JSON file starts. It is empty for anything else."""
    try:
        return source.text_head if starts_as_json(source.text_head) else ""
    except InputError:
        return ""


def first_object(source: Source) -> dict[str, Any]:
    """Empty where the file does not start with one."""
    try:
        with closing(json_values(source)) as records:
            return next((r.value if isinstance(r.value, dict) else {} for r in records), {})
    except InputError:
        return {}


def json_values(source: Source, if_large: str = "") -> Generator[Record, None, None]:
    """`if_large` is the tool's own way out for a file past the limit."""
    try:
        with source.open() as stream, text_of(stream, str(source), source.encoding) as text:
            yield from json_records(text, str(source), source.limits.for_whole_files)
    except TooLargeError:
        raise too_large(source, str(source), if_large) from None


def too_large(source: Source, place: str, way_out: str = "") -> InputError:
    fix = ", or ".join(filter(None, [way_out, "raise GRADERS_MAX_REQUEST_BYTES"]))
    problem = source.limits.request_too_large().problems[0]
    cause = problem.cause.removesuffix(" a request")
    return TooLargeError(replace(problem, record=place, cause=cause, fix=fix))
