"""Recognises and checks Provael's reports, summaries, manifests, ledgers and defense logs."""

import hashlib
import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import chain
from typing import Any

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
from graders.importers.source import SimUpload, Source, first_object, json_head, too_large
from graders.readers.files import decompressed, readable, text_of
from graders.readers.json_records import json_records
from graders.readers.records import DEFAULT_LIMITS, Record, SizeLimits, validate
from graders.traces import DEFAULT_RUN

_MANIFEST = "execution-manifest.json"

ABOUT = "Provael report, summary, manifest or ledger"
FIXED_NAMES = ("report.json", "summary.json", "ledger.jsonl", _MANIFEST)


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


def sniff(source: Source) -> bool:
    return json_head(source).lstrip().startswith("{") and kind_of(first_object(source)) is not None


def read(source: Source) -> Iterator[SimUpload]:
    limits = source.limits
    with source.open() as stream, readable(str(source)):
        content = decompressed(stream).read(limits.max_request_bytes + 1)
    if len(content) > limits.max_request_bytes:
        raise too_large(source, str(source), "run Provael in shards")
    file = read_sim_file(content, str(source), source.defense, limits)
    defense = file.setup.defense
    # Only the manifest names the defense, so it speaks for the files beside it.
    if file.episodes and (manifest := source.path.with_name(_MANIFEST)).is_file():
        defense = read_sim_file(manifest.read_bytes(), str(manifest), defense).setup.defense
    yield SimUpload(str(source), DEFAULT_RUN, file.kind, defense, content)


def read_sim_file(
    content: bytes, source: str, defense: str | None = None, limits: SizeLimits = DEFAULT_LIMITS
) -> SimFile:
    with text_of(io.BytesIO(content), source) as text:
        records = json_records(text, source, limits.for_whole_files)
        first = next(records, None)
        if first is None or (kind := kind_of(first.value)) is None:
            cause = "is not a Provael report, study summary, manifest or ledger"
            raise InputError(Problem(source, None, cause, "send one as Provael wrote it"))
        if kind in (FileKind.LEDGER, FileKind.DEFENSE_LOG):
            found = _of_lines(kind, chain([first], records))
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


def _of_lines(kind: FileKind, records: Iterable[Record]) -> SimFile:
    hashed, episodes = hashlib.sha256(), []
    for number, (place, value) in enumerate(records):
        hashed.update((b"," if number else b"[") + _canonical(value))
        if kind is FileKind.LEDGER:
            line = validate(LedgerLine, value, place)
            episodes.append(line.result or line)
    hashed.update(b"]")
    return SimFile(kind, hashed.hexdigest(), episodes=episodes)


def _of_object(kind: FileKind, whole: dict[str, Any], source: str) -> SimFile:
    digest = hashlib.sha256(_canonical(whole)).hexdigest()
    if kind is FileKind.REPORT:
        report = validate(SimReport, whole, source)
        return SimFile(kind, digest, _setup(report), report.results)
    if kind is FileKind.MANIFEST:
        manifest = validate(Manifest, whole, source)
        return SimFile(kind, digest, _setup(manifest), cites=manifest.report_digest)
    return SimFile(kind, digest, summary=validate(Summary, whole, source))


def _canonical(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def _setup(source: Setup) -> Setup:
    return Setup(**{name: getattr(source, name) for name in Setup.model_fields})
