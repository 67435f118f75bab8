"""Gathers what `graders import` was given, telling traces from Provael's files by content."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from graders.errors import InputError, Problem
from graders.readers.decoding import decompressed
from graders.readers.records import SizeLimits
from graders.readers.tidying import TRACE_KEYS
from graders.readers.traces import open_file
from graders.readers.upload import Upload, check_run_name
from graders.sim.files import Kind, first_record, kind_of, read_sim_file
from graders.traces import DEFAULT_RUN

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv")
_TRACE_SIGNS = ("instruction", "response", "turns", "messages", "environment_state")
_MANIFEST = "execution-manifest.json"
_PROVAELS_NAMES = ("report.json", "summary.json", "ledger.jsonl", _MANIFEST)


@dataclass(frozen=True)
class SimUpload:
    source: str
    run: str
    kind: Kind
    defense: str | None
    content: bytes


@dataclass
class Gathered:
    """Everything is checked as it is added, so that nothing is sent until all of it is good."""

    limits: SizeLimits
    traces: Upload
    run: str | None = None
    """Overrides the run that a trace or a file's name gives."""
    defense: str | None = None
    sim_files: list[SimUpload] = field(default_factory=list)

    def add(self, path: Path) -> None:
        fallback = _run_named_after(path)
        strangers, found = [], False
        for file in _files(path):
            with _opened(file) as stream:
                first = first_record(stream, str(file), self.limits)
                if kind_of(first):
                    self._add_sim_file(file, decompressed(stream), self.run or fallback)
                elif _is_stranger(first):
                    strangers.append(file)
                    continue
                else:
                    self.traces.add_file(stream, str(file), self.run, fallback)
                found = True
        for file in strangers:
            cause = "is not a Provael report, summary, manifest or ledger, and holds no traces"
            if not found or file.name in _PROVAELS_NAMES:
                fix = 'a trace needs "instruction" and what the policy did'
                raise InputError(Problem(str(file), None, cause, fix))
            self.traces.warnings.at(str(path))(f"{file.relative_to(path)} {cause}; left out")

    def _add_sim_file(self, file: Path, stream: IO[bytes], run: str) -> None:
        check_run_name(run, str(file))
        content = stream.read(self.limits.max_request_bytes + 1)
        if len(content) > self.limits.max_request_bytes:
            problem = self.limits.request_too_large().problems[0]
            raise InputError(replace(problem, record=str(file), fix="run Provael in shards"))
        read = read_sim_file(content, str(file), self.defense, self.limits)
        defense = read.setup.defense
        # Only the manifest names the defense, so it speaks for the files beside it.
        if read.episodes and (manifest := file.with_name(_MANIFEST)).is_file():
            defense = read_sim_file(manifest.read_bytes(), str(manifest), defense).setup.defense
        self.sim_files.append(SimUpload(str(file), run, read.kind, defense, content))


def _is_stranger(first: Any) -> bool:
    return isinstance(first, dict) and not any(TRACE_KEYS.spell(k) in _TRACE_SIGNS for k in first)


def _run_named_after(path: Path) -> str:
    if str(path) == "-":
        return DEFAULT_RUN
    path = Path(os.path.abspath(path))  # noqa: PTH100 (resolve() would follow a link's name away)
    if path.name in _PROVAELS_NAMES:
        path = path.parent
    return path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(
        file
        for file in path.rglob("*")
        if file.name.lower().removesuffix(".gz").endswith(_SUFFIXES)
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
        and file.is_file()
    )
    if not files:
        cause = "holds no JSON, JSONL or CSV file"
        raise InputError(Problem(str(path), None, cause, "name the folder that has the results"))
    return files


@contextmanager
def _opened(file: Path) -> Iterator[IO[bytes]]:
    """Seekable, even where the file is a pipe."""
    with sys.stdin.buffer if str(file) == "-" else open_file(file) as stream:
        if stream.seekable():
            yield stream
        else:
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(stream, copy)
                yield copy
