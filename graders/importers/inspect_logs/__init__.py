"""Inspect's logs, as JSON or as `.eval` archives, which hold a JSON entry for each sample."""

import copy
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any
from zipfile import ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from pydantic import BaseModel

from graders.errors import InputError, Problem
from graders.importers.inspect_logs.samples import Header, Sample, Samples
from graders.importers.source import (
    Source,
    UnreadError,
    first_object,
    json_head,
    json_values,
    too_large,
)
from graders.readers.files import needs_formats
from graders.readers.records import Record, validate
from graders.traces.turns import mapping

ABOUT = "Inspect log"

_VERSIONS = (1, 2, 3)
_USUAL_START = re.compile(r'\s*\{\s*"version":\s*\d+,\s*"status":\s*"\w+",\s*"eval":\s*\{')
_HEADERS = ("header.json", "_journal/start.json")
"""An unfinished log has only the second."""
_FIRST_ENTRY = re.compile(rb"PK\x03\x04.{26}(_journal/|header\.json)", re.DOTALL)
_SAMPLE = re.compile(r"samples/(.*)_epoch_(\d+)\.json", re.DOTALL)
_ZSTANDARD = 93


def sniff(source: Source) -> bool:
    if _is_archive(source):
        return True
    if _USUAL_START.match(head := json_head(source)):
        return True
    first = first_object(source) if '"eval"' in head and '"task_id"' in head else {}
    return "plan" in first and {"task", "model", "task_id"} <= mapping(first.get("eval")).keys()


def read(source: Source) -> Iterator[Record]:
    with _log(source) as (header, samples):
        if source.in_folder and (retry := _retry_of(header, source)):
            cause = f"was run again in {retry}"
            raise UnreadError(Problem(str(source), None, cause, "that is read instead"))
        converter = Samples(header, source)
        for place, sample in samples:
            yield Record(place, converter.trace(validate(Sample, sample, place)))
    if not converter.count:
        cause = f'holds no samples, and its status is "{header.status}"'
        fix = "run the task to its end, without --no-log-samples"
        raise UnreadError(Problem(str(source), None, cause, fix))
    converter.warn()


@contextmanager
def _log(source: Source) -> Iterator[tuple[Header, Iterable[Record]]]:
    if _is_archive(source):
        try:
            file = ZipFile(source.path)
        except (BadZipFile, NotImplementedError, ValueError, OSError) as error:
            raise _damaged(str(source), error) from None
        with file:
            archive = _Archive(file, source)
            yield _header(archive.header(), source), archive.samples()
        return
    (_, log), *more = json_values(source, "run `inspect log convert --to eval`")
    if more:
        raise InputError(Problem(more[0].place, None, "follows a whole log", "keep one to a file"))
    header, samples = _header(log, source), validate(_Listed, log, str(source)).samples or ()
    yield header, (Record(f"{source} sample {n}", each) for n, each in enumerate(samples, 1))


class _Listed(BaseModel):
    samples: list[Any] | None = None


def _header(fields: Any, source: Source) -> Header:
    if (version := mapping(fields).get("version", 1)) not in _VERSIONS:
        cause = f"is {str(version)[:20]}, and only Inspect's log versions 1 to 3 are known here"
        fix = "upgrade flipgrade, or write the log with an earlier Inspect"
        raise InputError(Problem(str(source), "version", cause, fix))
    return validate(Header, fields, str(source))


def _retry_of(header: Header, source: Source) -> str | None:
    """A retry keeps the task's id, which ends its file's name, and copies the finished samples."""
    if header.status == "success" or not re.fullmatch(r"\w+", header.eval.task_id):
        return None
    for path in sorted(source.path.parent.glob(f"*{header.eval.task_id}*")):
        with suppress(InputError, ValueError), _log(replace(source, path=path)) as (other, _):
            if other.eval.task_id == header.eval.task_id and other.status == "success":
                return path.name
    return None


def _is_archive(source: Source) -> bool:
    try:
        if not (head := source.head(64)).startswith(b"PK\x03\x04"):
            return False
        if _FIRST_ENTRY.match(head):  # The list of entries is at the end, which may be cut off.
            return True
        with ZipFile(source.path) as archive:
            return not set(_HEADERS).isdisjoint(archive.namelist())
    except (InputError, BadZipFile, NotImplementedError, ValueError):
        return False


class _Archive:
    def __init__(self, archive: ZipFile, source: Source) -> None:
        self._archive, self._source = archive, source
        # A sample that was logged again has two entries, and the later one counts.
        self._entries = {entry.filename: entry for entry in archive.infolist()}

    def header(self) -> Any:
        if not (name := next((name for name in _HEADERS if name in self._entries), None)):
            raise _damaged(str(self._source), "it has no header")
        return self._read(name).value

    def samples(self) -> Iterator[Record]:
        names = [name for name in self._entries if name.startswith("samples/")]
        if odd := [name for name in names if not (name.endswith("/") or _SAMPLE.fullmatch(name))]:
            cause = f"holds samples in a layout that is not known here ({odd[0][:80]})"
            fix = "import the log that it was converted from, or upgrade flipgrade"
            raise InputError(Problem(str(self._source), None, cause, fix))
        found = filter(None, map(_SAMPLE.fullmatch, names))
        for name in sorted(found, key=lambda name: (name[1].zfill(20), name[2].zfill(20))):
            yield self._read(name[0])

    def _read(self, name: str) -> Record:
        entry, place = self._entries[name], f"{self._source} {name}"
        if max(entry.file_size, entry.compress_size) > self._source.limits.max_request_bytes:
            raise too_large(self._source, place)
        try:
            if entry.compress_type == _ZSTANDARD:
                return Record(place, json.loads(self._zstandard(entry)))
            with self._archive.open(entry) as stream:
                return Record(place, json.loads(stream.read(entry.file_size + 1)))
        except RecursionError:
            raise self._source.limits.too_deep(place) from None
        except InputError:
            raise
        except (BadZipFile, EOFError, OSError, RuntimeError, ValueError, zlib.error) as error:
            raise _damaged(place, error) from None

    def _zstandard(self, entry: ZipInfo) -> bytes:
        """`zipfile` knows this method only from Python 3.14, so it is asked for the bare bytes."""
        with needs_formats(self._source):
            import zstandard
        bare = copy.copy(entry)
        bare.compress_type, bare.file_size = ZIP_STORED, entry.compress_size
        del bare.CRC
        try:
            with self._archive.open(bare) as stream:
                frames = zstandard.ZstdDecompressor().stream_reader(stream, read_across_frames=True)
                content = frames.read(entry.file_size + 1)
        except zstandard.ZstdError as error:
            raise BadZipFile(error) from None
        if zlib.crc32(content) != entry.CRC:
            raise BadZipFile("its checksum is wrong")
        return content


def _damaged(place: str, why: object) -> InputError:
    cause = f"is an Inspect log that is cut short or damaged ({why})"
    return InputError(Problem(place, None, cause, "copy it again, once Inspect has written it"))
