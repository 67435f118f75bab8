"""Stores a request's traces with their gradings and jobs, a batch at a time in one transaction."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from app import queue
from app.db.database import among, among_hashes
from app.db.tables import Alias, Run, Scene, StoredTrace
from app.services.grading.descriptions import enrol
from app.services.runs import open_runs
from app.services.traces import incoming
from app.services.traces.frames import NewImages
from app.services.traces.incoming import Incoming, batches
from app.services.traces.outside import OutsideScores
from graders.errors import ConflictError, Problem
from graders.registry import registry
from graders.resources import Receipt
from graders.traces.document import digest


class LockOrderError(Exception):
    """A late trace names a run that had to be locked earlier, to rule out a deadlock.

    Start again, and pass `store` every run.
    """


def store(
    session: Session,
    traces: Iterable[Incoming],
    *,
    dry_run: bool = False,
    runs: Iterable[str] = (),
    take_ids: Callable[[list[str]], object] | None = None,
) -> Receipt:
    """Raises `ConflictError` where an id is taken by other content.

    `take_ids` gets the ids of each batch, which the receipt then lacks.
    """
    receipt, jobs, grown = Receipt(), 0, set[int]()
    locked, scores = set(open_runs(session, runs)), OutsideScores(session)
    # A dry run stores no batch, so it has to remember them.
    sent = defaultdict[str, dict[bytes, bytes]](dict)
    with closing(batches(traces)) as coming, NewImages() as images:
        for batch in map(partial(_as_stored, session), coming):
            by_run = defaultdict[str, list[Incoming]](list)
            for trace in batch:
                by_run[trace.run].append(trace)
            found = _existing(session, by_run) if dry_run else _opened(session, by_run, locked)
            for name, own in by_run.items():
                new = list(_new(session, found.get(name), own, sent[name] if dry_run else {}))
                scores.check(found.get(name), own)
                if new and not dry_run:
                    queued = incoming.insert(session, found[name], new)
                    images.add(image for trace in new for image in trace.images)
                    queue.enqueue(session, queued)
                    jobs += len(queued)
                    grown.add(found[name].pk)
                if not dry_run:
                    scores.store(found[name], own)
                receipt.accepted += len(new)
                receipt.duplicates += len(own) - len(new)
            (take_ids or receipt.ids.extend)([trace.id for trace in batch])
        for run_pk in sorted(grown):
            enrol(session, run_pk, registry())
        queue.note_added(session, jobs)
        images.write(session)
    receipt.warnings += scores.warnings
    return receipt


def _existing(session: Session, names: Iterable[str]) -> dict[str, Run]:
    return {run.name: run for run in session.scalars(select(Run).where(among(Run.name, names)))}


def _opened(session: Session, names: Iterable[str], locked: set[str]) -> dict[str, Run]:
    if (late := set(names) - locked) and locked and min(late) < max(locked):
        raise LockOrderError
    locked |= late
    return open_runs(session, names) if late else _existing(session, names)


def _as_stored(session: Session, traces: list[Incoming]) -> list[Incoming]:
    """A trace that is an alias of a stored one takes that one's id and hash."""
    query = (
        select(
            Run.name, Alias.id_hash, Alias.content_hash, StoredTrace.id, StoredTrace.content_hash
        )
        .join_from(Alias, StoredTrace)
        .join(Run)
        .where(among_hashes(Alias.id_hash, (trace.id_hash for trace in traces)))
    )
    stored = {row[:3]: row[3:] for row in session.execute(query)}
    for at, trace in enumerate(traces if stored else ()):
        if old := stored.get((trace.run, trace.id_hash, trace.written.content_hash)):
            written = trace.written._replace(content_hash=old[1])
            traces[at] = trace._replace(id=old[0], id_hash=digest(old[0]), written=written)
    return traces


def _new(
    session: Session, run: Run | None, traces: list[Incoming], sent: dict[bytes, bytes]
) -> Iterator[Incoming]:
    stored = defaultdict[bytes, set[bytes | None]](set)
    if run is not None and run.traces:
        query = (
            select(StoredTrace.id_hash, StoredTrace.content_hash, Scene.content_hash)
            .outerjoin(Scene)
            .where(StoredTrace.run_pk == run.pk)
            .where(among_hashes(StoredTrace.id_hash, (trace.id_hash for trace in traces)))
        )
        for id_hash, *contents in session.execute(query):
            stored[id_hash].update(contents)
    for trace in traces:
        key, content = trace.id_hash, trace.written.content_hash
        if key not in stored and key not in sent:
            sent[key] = content
            yield trace
        elif content != sent.get(key) and content not in stored.get(key, ()):
            cause = f'is "{trace.id[:80]}", which run "{trace.run}" already has with other content'
            fix = (
                "give it a new id or run, or attach a scene with `graders rerun --states`. A file "
                "that was imported with other flags, or by an earlier flipgrade, needs a new --run"
            )
            raise ConflictError(Problem(trace.place, "id", cause, fix))
