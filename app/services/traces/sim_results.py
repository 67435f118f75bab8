"""Keeps Provael's files, and the traces that they amount to."""

import json
from collections.abc import Collection, Iterator

from sqlalchemy import ColumnElement, Select, delete, select
from sqlalchemy.orm import Session, defer

from app.db.database import among_hashes
from app.db.tables import Run, SimResult, StoredLabel, StoredTrace
from app.errors import NotFoundError
from app.services.runs import open_runs
from app.services.traces import ingest
from app.services.traces.incoming import prepare
from graders.errors import ConflictError, Problem
from graders.importers.provael.files import FileKind, SimFile, read_sim_file
from graders.importers.provael.traces import each_trace
from graders.readers.records import SizeLimits
from graders.resources import SimReceipt
from graders.traces import Trace
from graders.traces.document import digest, dumps

_ALREADY_CHECKED = SizeLimits(2**40, 2**40, 200)


def store_sim_result(session: Session, name: str, file: SimFile, content: bytes) -> SimReceipt:
    run = open_runs(session, [name])[name]
    key = digest(file.digest, file.setup.defense or "")
    stored = _of(run).where(SimResult.key == key)
    is_new = session.scalar(stored.with_only_columns(SimResult.pk)) is None

    others = list(_bearing_on(session, run, file, SimResult.key != key))
    before, after = _ids(others), _ids([*others, file])
    # A manifest can name a report's defense, and a report a ledger's policy, after the fact. The
    # episodes are then filed again under the right name.
    _remove(session, run, before - after)
    new = _first_of_each(after - _present(session, run, after), [*others, file])
    receipt = ingest.store(session, prepare(new, name))
    if is_new:
        facts = {"kind": file.kind, "digest": file.digest, "setup": dumps(file.setup.model_dump())}
        session.add(SimResult(run_pk=run.pk, key=key, content=content, **facts))
    return SimReceipt(
        kind=file.kind,
        accepted=receipt.accepted,
        duplicates=max(0, len(file.episodes) - receipt.accepted),
        ids=receipt.ids,
        warnings=list(_warnings(file, others)),
    )


def list_sim_results(session: Session, run: Run) -> list[SimResult]:
    return list(session.scalars(_of(run).options(defer(SimResult.content))))


def original(session: Session, run: Run, pk: int) -> bytes:
    found = session.scalar(_of(run).where(SimResult.pk == pk))
    if found is None:
        raise NotFoundError(f'Run "{run.name}" has no sim result {pk}; list them to see the ids.')
    return found.content


def parsed(result: SimResult) -> SimFile:
    defense = json.loads(result.setup)["defense"]
    return read_sim_file(result.content, f"stored {result.kind}", defense, _ALREADY_CHECKED)


def _ids(files: list[SimFile]) -> set[str]:
    return {trace.id or "" for trace in each_trace(files)}


def _first_of_each(ids: set[str], files: list[SimFile]) -> Iterator[tuple[str, Trace]]:
    """Each trace is made a second time, which spares holding them all."""
    for trace in each_trace(files) if ids else ():
        if trace.id and trace.id in ids:
            ids.remove(trace.id)
            yield f"episode {trace.id}", trace


def _of(run: Run) -> Select[SimResult]:
    return select(SimResult).where(SimResult.run_pk == run.pk).order_by(SimResult.pk)


def _bearing_on(
    session: Session, run: Run, file: SimFile, others: ColumnElement[bool]
) -> Iterator[SimFile]:
    """The stored files that can change what this one means, or that it can change."""
    if file.kind in (FileKind.SUMMARY, FileKind.DEFENSE_LOG):
        return
    kinds = {result.kind for result in list_sim_results(session, run)} | {file.kind}
    reports = SimResult.kind == FileKind.REPORT.value
    if FileKind.LEDGER not in kinds:
        reports &= SimResult.digest == (file.cites or file.digest)
    wanted = reports | SimResult.kind.in_([FileKind.MANIFEST.value, FileKind.LEDGER.value])
    yield from map(parsed, session.scalars(_of(run).where(wanted, others)))


def _with_ids(run: Run, ids: Collection[str]) -> ColumnElement[bool]:
    return (StoredTrace.run_pk == run.pk) & among_hashes(StoredTrace.id_hash, map(digest, ids))


def _present(session: Session, run: Run, ids: Collection[str]) -> set[str]:
    """An id stands for its episode, so a recording with richer steps counts as the same trace."""
    return set(session.scalars(select(StoredTrace.id).where(_with_ids(run, ids))))


def _remove(session: Session, run: Run, ids: Collection[str]) -> None:
    if ids:
        labelled = select(StoredTrace.id).join(StoredLabel).where(_with_ids(run, ids))
        if trace_id := session.scalar(labelled.limit(1)):
            cause = f'gives another policy or defense to "{trace_id}", which has been reviewed'
            raise ConflictError(Problem("body", None, cause, "import the folder as a new run"))
        removal = delete(StoredTrace).where(_with_ids(run, ids)).returning(StoredTrace.pk)
        run.traces -= len(session.scalars(removal).all())
        session.flush()


def _warnings(file: SimFile, others: list[SimFile]) -> Iterator[str]:
    if file.kind is FileKind.LEDGER and not others:
        yield "A ledger names no policy or suite; they are filled in when its report is imported."
