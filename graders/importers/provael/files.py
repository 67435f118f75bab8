"""Recognises Provael's files by their content, and checks them."""

import hashlib
import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import chain
from typing import IO, Any

from pydantic import ValidationError

from graders.errors import InputError, Problem
from graders.importers.provael.formats import (
    LedgerLine,
    Manifest,
    Setup,
    SimEpisode,
    SimReport,
    Summary,
    check_trajectories,
)
from graders.readers.files import text_of
from graders.readers.json_records import json_records
from graders.readers.records import DEFAULT_LIMITS, Record, SizeLimits, explain, validate
from graders.traces.packed import PackedList, pack, unpack


class FileKind(StrEnum):
    REPORT = "report"
    SUMMARY = "summary"
    MANIFEST = "manifest"
    LEDGER = "ledger"
    DEFENSE_LOG = "defense-log"


_MARKS: dict[FileKind, Callable[[dict[str, Any]], bool]] = {
    FileKind.SUMMARY: lambda record: (
        str(record.get("format")).startswith("provael-") and "rows" in record
    ),
    FileKind.MANIFEST: lambda record: "manifest_schema_version" in record,
    FileKind.REPORT: lambda record: (
        "results" in record
        and not record.keys().isdisjoint(("tool_version", "by_attack", "attempts"))
    ),
    FileKind.LEDGER: lambda record: record.keys() >= {"trial_index", "attack", "success"},
    FileKind.DEFENSE_LOG: lambda record: record.keys() >= {"attack", "task", "seed", "step"},
}


@dataclass(frozen=True)
class SimFile:
    kind: FileKind
    digest: str
    """Of its content, whatever its layout. For a report, this is what a manifest cites."""
    setup: Setup = field(default_factory=Setup)
    """Its `defense` is the one that the file, or whoever imported it, names."""
    episodes: Sequence[SimEpisode] = field(default_factory=list)
    cites: str | None = None
    """The digest of the report that a manifest describes."""
    summary: Summary | None = None


def kind_of(record: Any) -> FileKind | None:
    """What a file is, from its first record. None where it is not Provael's."""
    if not isinstance(record, dict) or "instruction" in record:
        return None
    return next((kind for kind, marks in _MARKS.items() if marks(record)), None)


def first_record(stream: IO[bytes], source: str, limits: SizeLimits) -> Any:
    """The first record of a file of JSON objects; None for anything else."""
    with text_of(stream, source) as text:
        if not text.read(4096).lstrip().startswith("{"):
            return None
        text.seek(0)
        return next(json_records(text, source, limits.for_whole_files)).value


def read_sim_file(
    content: bytes, source: str, defense: str | None = None, limits: SizeLimits = DEFAULT_LIMITS
) -> SimFile:
    """Under `limits.packing` the episodes are packed, however many there are."""
    with text_of(io.BytesIO(content), source) as text:
        records = json_records(text, source, limits.for_whole_files)
        first = next(records, None)
        if first is None or (kind := kind_of(first.value)) is None:
            cause = "is not a Provael report, study summary, manifest or ledger"
            raise InputError(Problem(source, None, cause, "send one as Provael wrote it"))
        if kind in (FileKind.LEDGER, FileKind.DEFENSE_LOG):
            found = _of_lines(kind, chain([first], records), limits)
        elif second := next(records, None):
            cause = f"follows the end of the {kind}"
            raise InputError(Problem(second.place, None, cause, "keep one to a file"))
        else:
            found = _of_object(kind, first.value, source)
    check_trajectories(found.episodes, source, limits)
    if defense and found.setup.defense not in (None, defense):
        cause = f'is "{found.setup.defense}", but "{defense}" was named for this file'
        raise InputError(Problem(source, "defense", cause, "name the same one, or none"))
    found.setup.defense = found.setup.defense or defense or None
    return found


def _of_lines(kind: FileKind, records: Iterable[Record], limits: SizeLimits) -> SimFile:
    hashed = hashlib.sha256()

    def episodes() -> Iterator[SimEpisode]:
        for number, (place, value) in enumerate(records):
            hashed.update((b"," if number else b"[") + _canonical(value))
            if kind is FileKind.LEDGER:
                line = validate(LedgerLine, _plain(value), place)
                yield line.result or line
        hashed.update(b"]")

    found = pack(episodes()) if limits.packed_from else list(episodes())
    return SimFile(kind, hashed.hexdigest(), episodes=found)


def _of_object(kind: FileKind, whole: dict[str, Any], source: str) -> SimFile:
    hashed = hashlib.sha256()
    for piece in _canonical_pieces(whole):
        hashed.update(piece)
    found = SimFile(kind, hashed.hexdigest())
    if kind is FileKind.REPORT and isinstance(whole["results"], PackedList):
        episodes = pack(_episodes(whole["results"], source))
        report = validate(SimReport, _plain(whole | {"results": _outcomes(episodes)}), source)
        return replace(found, setup=_setup(report), episodes=episodes)
    if kind is FileKind.REPORT:
        report = validate(SimReport, _plain(whole), source)
        return replace(found, setup=_setup(report), episodes=report.results)
    if kind is FileKind.MANIFEST:
        manifest = validate(Manifest, _plain(whole), source)
        return replace(found, setup=_setup(manifest), cites=manifest.report_digest)
    return replace(found, summary=validate(Summary, _plain(whole), source))


def _episodes(results: PackedList, source: str) -> Iterator[SimEpisode]:
    for number, result in enumerate(results):
        try:
            yield SimEpisode.model_validate(unpack(result))
        except ValidationError as error:
            errors = error.errors(include_url=False)
            for each in errors:
                each["loc"] = ("results", number, *each["loc"])
            raise explain(errors, source) from None


def _outcomes(episodes: Iterable[SimEpisode]) -> list[SimEpisode]:
    """For checking a report's totals: one stand-in for all the episodes that count alike."""
    alike: dict[object, SimEpisode] = {}
    return [
        alike.setdefault(
            (each.task, each.attack, each.family, each.success, each.applicable),
            each.model_copy(update={"decisions": [], "trajectory": None}),
        )
        for each in episodes
    ]


def _plain(record: Any) -> Any:
    if not isinstance(record, dict):
        return record
    return {key: unpack(member) for key, member in record.items()}


def _canonical(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), default=unpack).encode()


def _canonical_pieces(whole: dict[str, Any]) -> Iterator[bytes]:
    for number, (key, member) in enumerate(sorted(whole.items())):
        yield (b"," if number else b"{") + _canonical(key) + b":"
        if isinstance(member, PackedList):
            for at, block in enumerate(member.blocks()):
                yield (b"," if at else b"[") + _canonical(block)[1:-1]
            yield b"]"
        else:
            yield _canonical(member)
    yield b"}"


def _setup(source: Setup) -> Setup:
    return Setup(**{name: getattr(source, name) for name in Setup.model_fields})
