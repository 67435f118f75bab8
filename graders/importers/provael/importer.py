"""Provael's reports, study summaries, manifests, ledgers and defense logs."""

from collections.abc import Iterator
from dataclasses import replace

from graders.errors import InputError
from graders.importers.provael.files import first_record, kind_of, read_sim_file
from graders.importers.source import SimUpload, Source
from graders.readers.files import decompressed, readable
from graders.traces import DEFAULT_RUN

_MANIFEST = "execution-manifest.json"

ABOUT = "Provael report, summary, manifest or ledger"
FIXED_NAMES = ("report.json", "summary.json", "ledger.jsonl", _MANIFEST)


def sniff(source: Source) -> bool:
    if source.path.is_dir():
        return False
    try:
        with source.open() as stream:
            return kind_of(first_record(stream, str(source), source.limits)) is not None
    except InputError:
        return False


def read(source: Source) -> Iterator[SimUpload]:
    limits = source.limits
    with source.open() as stream, readable(str(source)):
        content = decompressed(stream).read(limits.max_request_bytes + 1)
    if len(content) > limits.max_request_bytes:
        problem = limits.request_too_large().problems[0]
        raise InputError(replace(problem, record=str(source), fix="run Provael in shards"))
    file = read_sim_file(content, str(source), source.defense, limits)
    defense = file.setup.defense
    # Only the manifest names the defense, so it speaks for the files beside it.
    if file.episodes and (manifest := source.path.with_name(_MANIFEST)).is_file():
        defense = read_sim_file(manifest.read_bytes(), str(manifest), defense).setup.defense
    yield SimUpload(str(source), DEFAULT_RUN, file.kind, defense, content)
