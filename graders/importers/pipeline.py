"""Reads what `graders import` was given, checks it in full, then hands it out in batches."""

import json
import os
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from graders.client import BATCH_BYTES
from graders.errors import InputError, Problem
from graders.importers.defaults import Supplied, Supplier
from graders.importers.registry import Importer, importers
from graders.importers.source import SimUpload, Source, UnreadError
from graders.outside import Scores
from graders.readers.files import LFS_CAUSE, LFS_FIX, is_lfs_pointer, open_file, refuse_lfs_pointer
from graders.readers.frames import beside, nowhere, with_images
from graders.readers.records import MIB, Record, SizeLimits, validate
from graders.readers.traces import Warnings, check_expected
from graders.registry import registry
from graders.traces import DEFAULT_RUN, Trace
from graders.traces.document import digest, dumps
from graders.traces.identity import default_ids, stated_hash, write

_BATCH_TRACES = 1000
_POINTER = f"{LFS_CAUSE} ({LFS_FIX})"


@dataclass(frozen=True)
class Batch:
    body: bytes
    """JSONL, in which every trace has its run and id."""
    places: list[str]
    """Where each line came from."""


class Upload:
    """The traces to send. They wait on disk, so that memory does not grow with their number."""

    def __init__(self, limits: SizeLimits) -> None:
        self.warnings = Warnings()
        self.runs: dict[str, int] = {}
        """How many traces each run gets."""
        self._limits, self._default_id = limits, default_ids()
        self._lines = tempfile.TemporaryFile(buffering=MIB)  # noqa: SIM115
        """Two for each trace: its place, and itself."""
        # An unnamed file, which SQLite deletes when it is closed.
        self._ids = sqlite3.connect("")
        self._ids.execute("CREATE TABLE ids (key BLOB PRIMARY KEY, content, place) WITHOUT ROWID")

    def close(self) -> None:
        self._ids.close()
        self._lines.close()

    def add(
        self, trace: Trace, place: str, run: str, source: str, way_out: str | None = None
    ) -> bool:
        """False for a trace that it has already. `way_out` is the fix for a clash of ids."""
        if run not in self.runs:
            check_run_name(run, place)
        written, where = write(trace), dumps(place)
        trace_id = trace.id or self._default_id(dumps([source, run]), stated_hash(trace, written))
        pieces = written.pieces(run, trace_id)
        if len(first_piece := next(pieces)) > self._limits.max_trace_bytes:
            raise self._limits.trace_too_large(place)
        self._lines.write(f"{where}\n".encode())
        size = sum(self._lines.write(each.encode()) for each in chain([first_piece], pieces, "\n"))
        if written.frames and size > self._limits.max_request_bytes:
            raise self._limits.frames_too_large(place)
        self.runs[run] = self.runs.get(run, 0) + 1

        key, content = digest(dumps([run, trace_id])), written.content_hash
        added = "INSERT OR IGNORE INTO ids VALUES (?, ?, ?)"
        if self._ids.execute(added, (key, content, where)).rowcount:
            return True
        clash = "SELECT place FROM ids WHERE key = ? AND content <> ?"
        if other := self._ids.execute(clash, (key, content)).fetchone():
            cause = f'is "{trace_id[:80]}", which {json.loads(other[0])} uses for other content'
            fix = way_out or "give each trace its own id, or none"
            raise InputError(Problem(place, "id", cause, fix))
        return False

    def batches(self) -> Iterator[Batch]:
        """Once every trace has been added."""
        lines, places, held = list[bytes](), list[str](), 0
        most = min(BATCH_BYTES, self._limits.max_request_bytes)
        self._lines.seek(0)
        for place, line in zip(self._lines, self._lines, strict=True):
            if places and (held + len(line) > most or len(places) == _BATCH_TRACES):
                yield Batch(b"".join(lines), places)
                lines, places, held = [], [], 0
            lines.append(line)
            places.append(json.loads(place))
            held += len(line)
        if places:
            yield Batch(b"".join(lines), places)


def check_run_name(run: str, place: str) -> None:
    validate(Trace, {"run": run, "instruction": "", "response": ""}, place)


@dataclass
class Import:
    """Everything is checked as it is added, so that nothing is sent until all of it is good."""

    limits: SizeLimits
    traces: Upload
    run: str | None = None
    """Overrides the run that a trace or a file's name gives."""
    defense: str | None = None
    sim_files: list[SimUpload] = field(default_factory=list)
    importers: list[Importer] = field(default_factory=importers)
    supplied: Supplied = field(default_factory=Supplied)
    watch: Callable[[str, str, Trace], None] | None = None
    """Gets each trace once, after what its importer reads and its run."""
    notes: dict[str, None] = field(default_factory=dict)
    """How the importers read their sources, in order. `finish` fills it."""
    scores: Scores = field(default_factory=Scores)

    def __post_init__(self) -> None:
        self._supplier = Supplier(self.supplied, self.traces.warnings, self.limits)
        self._noted: dict[str, list[str]] = {}
        """The sources that each note is about."""
        self._sources = 0

    def add(self, path: Path) -> None:
        fallback, warn = self._run_named_after(path), self.traces.warnings.always
        skipped: list[tuple[Path, str]] = []
        used: set[Path] = set()
        self._first_unread: UnreadError | None = None
        with _on_disk(path) as real:
            source = Source(real, str(path), self.limits, defense=self.defense, warn=warn)
            source = replace(source, supplied=self.supplied)
            found = self._offer(replace(source, root=real, used=used.add), fallback, skipped)
        skipped = [(file, why) for file, why in skipped if file not in used]
        names = [str(file.relative_to(path)) for file, _ in skipped]
        if not found and self._first_unread:
            raise self._first_unread
        if not found:
            cause = f"holds no {self._formats}"
            if names:
                cause += f" (skipped {', '.join(names)})"
            fix = "name the folder with the results"
            if any(why == _POINTER for _, why in skipped):
                fix = f"some of them are Git LFS pointers, so {LFS_FIX}"
            raise InputError(Problem(str(path), None, cause, fix))
        for name, (_, why) in zip(names, skipped, strict=True):
            warn(str(path), f"{name} {why}; skipped")

    def finish(self) -> None:
        """Tells of the flags that had nothing to act on."""
        if self.sim_files and (flags := ", ".join(self.supplied.flags)):
            message = f"is stored as Provael wrote it, without {flags}"
            if self.supplied.limits or self.supplied.conditions:
                message += "; `graders rerun` attaches limits (--states) and conditions"
            self.traces.warnings.always(self.sim_files[0].source, message)
        if self.traces.runs:
            self._supplier.check_keys_matched("the files")
        self.scores.check()
        for note, (first, *others) in self._noted.items():
            more = f" and {len(others):,} more" if others else ""
            is_clear = len(others) + 1 == self._sources or note.startswith(first)
            self.notes[note if is_clear else f"{first}{more}: {note}"] = None
        self.notes |= dict.fromkeys(self.scores.messages())

    def _offer(self, source: Source, fallback: str, skipped: list[tuple[Path, str]]) -> bool:
        """A folder that no importer takes whole is offered entry by entry."""
        path, notes = source.path, dict[str, None]()
        source = replace(source, note=notes.setdefault)
        if not source.in_folder:
            refuse_lfs_pointer(path, source)
        elif is_lfs_pointer(path):
            skipped.append((path, _POINTER))
            return False
        if importer := next((each for each in self.importers if each.sniff(source)), None):
            try:
                self._read(importer, source, fallback)
            except UnreadError as error:
                if not source.in_folder:
                    raise
                self._first_unread = self._first_unread or error
                skipped.append((path, f"{error.problems[0].cause} ({error.problems[0].fix})"))
                return False
            self._sources += 1
            for note in notes:
                self._noted.setdefault(note, []).append(str(source))
            return True
        if not path.is_dir():
            if not source.in_folder or path.name in self._fixed_names:
                fix = 'a trace needs "instruction" and what the policy did'
                raise InputError(Problem(str(source), None, f"is no {self._formats}", fix))
            skipped.append((path, _why_unread(source)))
            return False
        if source.in_folder and path.is_symlink():
            skipped.append((path, "is a link to a folder"))
            return False
        found = False
        for entry in _entries(path):
            if entry.name.startswith("."):
                skipped.append((entry, "is hidden"))
            elif entry.is_file() or entry.is_dir():
                inner = replace(source, path=entry, name=str(entry), in_folder=True)
                found |= self._offer(inner, fallback, skipped)
            else:
                skipped.append((entry, "is neither a file nor a folder"))
        return found

    def _read(self, importer: Importer, source: Source, fallback: str) -> None:
        # A pipe's copy lies in a folder of its own.
        find = beside(source.path) if source.name == str(source.path) else nowhere
        count = 0
        for count, item in enumerate(importer.read(source), 1):
            if isinstance(item, SimUpload):
                check_run_name(run := self.run or fallback, item.source)
                self.sim_files.append(replace(item, run=run))
                continue
            record = item if isinstance(item, Record) else Record(f"{source} trace {count}", item)
            trace = self._supplier.trace(
                record, has_read_keys=importer.reads_keys, role=importer.role
            )
            check_expected(trace, record.place, registry)
            trace = self._defended(trace, record.place)
            trace = with_images(trace, record.place, find, self.limits)
            run = self.run or trace.run or fallback
            trace = self.scores.ruled(trace, run, record.place)
            is_new = self.traces.add(trace, record.place, run, str(source), importer.if_ids_clash)
            if is_new and self.watch:
                self.watch(importer.about, run, trace)
        if not count:
            cause = f'holds nothing for the importer "{importer.name}"'
            raise InputError(Problem(str(source), None, cause, "check that it is complete"))

    def _defended(self, trace: Trace, place: str) -> Trace:
        if not self.defense or trace.defense == self.defense:
            return trace
        if trace.defense:
            self.traces.warnings.at(place)('keeps its own "defense"; --defense does not apply')
            return trace
        return trace.model_copy(update={"defense": self.defense})

    @property
    def _formats(self) -> str:
        return ", nor ".join(importer.about for importer in reversed(self.importers))

    @property
    def _fixed_names(self) -> set[str]:
        return {name for importer in self.importers for name in importer.fixed_names}

    def _run_named_after(self, path: Path) -> str:
        if str(path) == "-":
            return DEFAULT_RUN
        path = Path(os.path.abspath(path))  # noqa: PTH100 (resolve() follows a link's name away)
        if path.name in self._fixed_names:
            path = path.parent
        return path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem


def _why_unread(source: Source) -> str:
    try:
        head = source.text_head
    except InputError as error:
        return error.problems[0].cause
    return "is in no format that an importer reads" if head else "is empty"


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError as error:
        cause = f"cannot be read ({error.strerror})"
        raise InputError(Problem(str(folder), None, cause, "check its permissions")) from None


@contextmanager
def _on_disk(path: Path) -> Iterator[Path]:
    """A pipe can be read once only, and each importer looks at it."""
    is_stdin = str(path) == "-"
    if not is_stdin and (path.is_file() or path.is_dir()):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "piped")
        with sys.stdin.buffer if is_stdin else open_file(path) as stream, copy.open("wb") as out:
            shutil.copyfileobj(stream, out)
        yield copy
