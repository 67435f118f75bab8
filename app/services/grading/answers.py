"""The answer cache, which all runs share, and the fingerprints that tell weights apart."""

from collections.abc import Mapping

from sqlalchemy import Connection, bindparam, func, select, text
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from app.db.database import Database
from app.db.tables import Answer, Standing, StoredFingerprint

_LOCK = 0x616E7377
_UNKNOWN_RUN = 0
"""Holds the answers that were cached before their runs were recorded."""
_ANSWER = select(Answer.value).where(Answer.key == bindparam("key"))
_RUN_OF_TRACE = (
    select(Standing.run_pk)
    .where(Standing.trace_pk == bindparam("trace"))
    .with_for_update(key_share=True)
)
_SHARE = select(func.pg_advisory_xact_lock_shared(_LOCK))
_KEEP = text("""
    WITH given AS (
        SELECT * FROM unnest(CAST(:keys AS text[]), CAST(:values AS text[])) AS given (key, value)
    ), stored AS (
        INSERT INTO answers (key, value) SELECT key, value FROM given ORDER BY key
        ON CONFLICT (key) DO UPDATE SET value = excluded.value
        WHERE excluded.key = ANY(CAST(:fresh AS text[]))
        RETURNING key
    )
    INSERT INTO answer_uses (run_pk, key)
    SELECT :run, key FROM given WHERE (SELECT count(*) FROM stored) >= 0 ORDER BY key
    ON CONFLICT DO NOTHING
""")
"""The count makes `stored` run first, so that every worker takes its locks in one order."""
_RELEASE = text("""
    WITH released AS (DELETE FROM answer_uses WHERE run_pk IN (:run, :unknown) RETURNING key)
    DELETE FROM answers WHERE key = ANY(ARRAY(
        SELECT key FROM released WHERE (
            SELECT run_pk FROM answer_uses
            WHERE key = released.key AND run_pk NOT IN (:run, :unknown) LIMIT 1
        ) IS NULL
    ))
""")


def cached_answer(connection: Connection, key: str) -> str | None:
    value: str | None = connection.scalar(_ANSWER, {"key": key})
    return value


def keep(
    session: Session, trace_pk: int, fresh: Mapping[str, str], reused: Mapping[str, str]
) -> None:
    """Stores a trace's answers in the name of its run, unless that was deleted meanwhile.

    A fresh answer replaces a stored one: it was asked for by force, or the other was unusable.
    A reused one is stored again if it has gone with another run since it was read.
    """
    if (fresh or reused) and (run_pk := session.scalar(_RUN_OF_TRACE, {"trace": trace_pk})):
        _store(session, run_pk, fresh, reused)


def cache_answers(session: Session, answers: Mapping[str, str]) -> None:
    """Stores answers in the name of no run. Unless one uses them, the next deletion takes them."""
    _store(session, _UNKNOWN_RUN, answers, {})


def _store(
    session: Session, run_pk: int, fresh: Mapping[str, str], reused: Mapping[str, str]
) -> None:
    used = {**reused, **fresh}
    session.execute(_SHARE)
    given = {"keys": list(used), "values": list(used.values()), "fresh": list(fresh)}
    session.execute(_KEEP, {"run": run_pk, **given})


def release(session: Session, run_pk: int) -> None:
    """Deletes the answers that no other run is known to use. It holds up workers until commit."""
    # Two runs that are deleted together would each leave a shared answer to the other.
    session.execute(select(func.pg_advisory_xact_lock(_LOCK)))
    session.execute(_RELEASE, {"run": run_pk, "unknown": _UNKNOWN_RUN})


class Fingerprints:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, key: str) -> str | None:
        with self._database.begin() as session:
            return session.scalar(select(StoredFingerprint.value).filter_by(key=key))

    def put(self, key: str, value: str) -> None:
        """Of workers that race, the first wins."""
        with self._database.begin() as session:
            row = insert(StoredFingerprint).values(key=key, value=value)
            session.execute(row.on_conflict_do_nothing())
