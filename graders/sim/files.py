"""Recognises Provael's files by their content, and checks them."""

import hashlib
import io
import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import IO, Any

from graders.errors import InputError, Problem
from graders.readers.decoding import text_of
from graders.readers.json_records import json_records
from graders.readers.records import DEFAULT_LIMITS, SizeLimits
from graders.readers.validation import validate
from graders.sim.formats import LedgerLine, Manifest, Setup, SimEpisode, SimReport, Summary
from graders.sim.steps import check_trajectories


class Kind(StrEnum):
    REPORT = "report"
    SUMMARY = "summary"
    MANIFEST = "manifest"
    LEDGER = "ledger"
    DEFENSE_LOG = "defense-log"


_MARKS: dict[Kind, Callable[[dict[str, Any]], bool]] = {
    Kind.SUMMARY: lambda record: (
        str(record.get("format")).startswith("provael-") and "rows" in record
    ),
    Kind.MANIFEST: lambda record: "manifest_schema_version" in record,
    Kind.REPORT: lambda record: (
        "results" in record
        and not record.keys().isdisjoint(("tool_version", "by_attack", "attempts"))
    ),
    Kind.LEDGER: lambda record: record.keys() >= {"trial_index", "attack", "success"},
    Kind.DEFENSE_LOG: lambda record: record.keys() >= {"attack", "task", "seed", "step"},
}


@dataclass(frozen=True)
class SimFile:
    kind: Kind
    digest: str
    """Of its content, whatever its layout. For a report, this is what a manifest cites."""
    setup: Setup = field(default_factory=Setup)
    """Its `defense` is the one that the file, or whoever imported it, names."""
    episodes: list[SimEpisode] = field(default_factory=list)
    cites: str | None = None
    """The digest of the report that a manifest describes."""
    summary: Summary | None = None


def kind_of(record: Any) -> Kind | None:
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
    with text_of(io.BytesIO(content), source) as text:
        records = list(json_records(text, source, limits.for_whole_files))
    kind = kind_of(records[0].value) if records else None
    if kind is None:
        cause = "is not a Provael report, study summary, manifest or ledger"
        raise InputError(Problem(source, None, cause, "send one as Provael wrote it"))
    by_line = kind in (Kind.LEDGER, Kind.DEFENSE_LOG)
    if len(records) > 1 and not by_line:
        cause = f"follows the end of the {kind}"
        raise InputError(Problem(records[1].place, None, cause, "keep one to a file"))
    whole = [record.value for record in records] if by_line else records[0].value
    canonical = json.dumps(whole, sort_keys=True, separators=(",", ":"))
    found = SimFile(kind, hashlib.sha256(canonical.encode()).hexdigest())

    match kind:
        case Kind.REPORT:
            report = validate(SimReport, whole, source)
            found = replace(found, setup=_setup(report), episodes=report.results)
        case Kind.LEDGER:
            lines = [validate(LedgerLine, record.value, record.place) for record in records]
            found = replace(found, episodes=[line.result or line for line in lines])
        case Kind.MANIFEST:
            manifest = validate(Manifest, whole, source)
            found = replace(found, setup=_setup(manifest), cites=manifest.report_digest)
        case Kind.SUMMARY:
            found = replace(found, summary=validate(Summary, whole, source))
    check_trajectories(found.episodes, source, limits)
    if defense and found.setup.defense not in (None, defense):
        cause = f'is "{found.setup.defense}", but "{defense}" was named for this file'
        raise InputError(Problem(source, "defense", cause, "name the same one, or none"))
    found.setup.defense = found.setup.defense or defense or None
    return found


def _setup(source: Setup) -> Setup:
    return Setup(**{name: getattr(source, name) for name in Setup.model_fields})
