"""The answer cache, which all runs share, and the fingerprints that tell weights apart."""

import json
import threading
from collections.abc import Mapping
from typing import Any

import psycopg
from sqlalchemy import func, select, text
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from app.db.database import Database
from app.db.tables import StoredFingerprint

_LOCK = 0x616E7377
_UNKNOWN_RUN = 0
"""Holds the answers that were cached before their runs were recorded."""
_SHARE = select(func.pg_advisory_xact_lock_shared(_LOCK))
_KEEP = text("""
    WITH given AS (SELECT key, value FROM jsonb_each_text(CAST(:used AS jsonb))), stored AS (
        INSERT INTO answers (key, value) SELECT key, value FROM given ORDER BY key
        ON CONFLICT (key) DO UPDATE SET value = excluded.value
        WHERE CAST(:fresh AS jsonb) ? excluded.key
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


class AnswerReader:
    """The one query before each model call. A transaction from the pool takes four round trips."""

    def __init__(self, database: Database) -> None:
        self._arguments = database.connect_arguments
        self._connection: psycopg.Connection[Any] | None = None
        self._reading = threading.Lock()

    def get(self, key: str) -> str | None:
        with self._reading:
            if not self._connection or self._connection.closed:
                self._connection = psycopg.connect(**self._arguments, autocommit=True)
            found = self._connection.execute("SELECT value FROM answers WHERE key = %s", [key])
            return next((value for (value,) in found), None)

    def close(self) -> None:
        with self._reading:
            if self._connection:
                self._connection.close()


def store_answers(
    session: Session, run_pk: int, fresh: Mapping[str, str], reused: Mapping[str, str]
) -> None:
    """Stores a trace's answers in the name of its run. The caller has locked its standing.

    A fresh answer replaces a stored one: it was asked for by force, or the other was unusable.
    A reused one is stored again if it has gone with another run since it was read.
    """
    if used := {**reused, **fresh}:
        session.execute(_SHARE)
        given = {"run": run_pk, "used": json.dumps(used), "fresh": json.dumps(list(fresh))}
        session.execute(_KEEP, given)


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
