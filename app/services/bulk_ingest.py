"""Stores a large request in parts, so that Postgres writes one while Python reads the next.

All of the parts are in the caller's one transaction.
"""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

from sqlalchemy.orm import Session

from app.services.ingest import Incoming, store
from graders.resources import Receipt

PART = 1000


def store_as_read(session: Session, traces: Iterator[Incoming]) -> Receipt:
    read = list(islice(traces, PART))
    if len(read) < PART:
        return store(session, read)
    part, written = read[:], list[Future[Receipt]]()
    with session.begin_nested() as attempt:
        with ThreadPoolExecutor(1) as writer:
            while part and all(trace.run == read[0].run for trace in part):
                if written:
                    written[-1].result()
                written.append(writer.submit(store, session, part))
                read += (part := list(islice(traces, PART)))
        accepted = sum(receipt.result().accepted for receipt in written)
        if not part:
            ids = [trace.id for trace in read]
            return Receipt(accepted=accepted, duplicates=len(ids) - accepted, ids=ids)
        # Several runs must be locked at once and in order, or two requests could deadlock.
        attempt.rollback()
    return store(session, [*read, *traces])
