"""Connections to Postgres, and why it takes no writes just now."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Literal, Self, cast

import psycopg
from psycopg import sql
from sqlalchemy import (
    ARRAY,
    ColumnElement,
    LargeBinary,
    SQLColumnExpression,
    any_,
    create_engine,
    event,
    func,
    literal,
    make_url,
    select,
)
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import ArgumentError, InterfaceError, OperationalError, TimeoutError
from sqlalchemy.orm import Session, sessionmaker
from sqlalchemy.types import NullType

from app.db.tables import Base
from app.errors import SetupError

_FILE_LAYER = ("md.c", "fd.c", "buffile.c")
"""Postgres has no code for a quota or a read-only mount, but says which source file met it."""


@dataclass(frozen=True)
class Outage:
    state: Literal["unavailable", "full", "read-only", "unwritable"]
    cause: str
    """With the fix. Anyone may read it, so it names no host or path."""

    @property
    def detail(self) -> str:
        """For a service that is running."""
        return f"{self.cause} Work resumes by itself."


DOWN = Outage(
    "unavailable",
    "The database is unavailable; try again shortly. If this lasts, check that Postgres is "
    "running and that its disk is not full.",
)
FULL = Outage(
    "full",
    "The database's disk is full; free some space on it, or enlarge it.",
)
READ_ONLY = Outage(
    "read-only",
    "The database is read-only; turn off default_transaction_read_only, which some hosts set when "
    "the disk is full, or point --database-url at the primary.",
)
UNWRITABLE = Outage(
    "unwritable",
    "Postgres cannot write its files; check that its disk is not full, over a quota or mounted "
    "read-only. Its log has the cause.",
)


class OutageError(Exception):
    def __init__(self, outage: Outage) -> None:
        super().__init__(outage.detail)
        self.outage = outage


def outage_of(error: BaseException) -> Outage:
    """`DOWN` where the error says no more than that."""
    match getattr(error, "orig", error):
        case OutageError(outage=outage):
            return outage
        case psycopg.errors.DiskFull():
            return FULL
        case psycopg.errors.ReadOnlySqlTransaction():
            return READ_ONLY
        case psycopg.Error(diag=diagnosis) if diagnosis.source_file in _FILE_LAYER:
            return UNWRITABLE
        case _:
            return DOWN


def as_outage(context: ExceptionContext) -> OperationalError | None:
    """For SQLAlchemy's `handle_error`: a refusal to write is no fault of the statement."""
    outage = outage_of(context.original_exception)
    if outage is READ_ONLY:
        # A connection can stay read-only after the database has ceased to be, or after a failover.
        context.is_disconnect = True
    return None if outage is DOWN else OperationalError(None, None, context.original_exception)


UNAVAILABLE = (
    OperationalError,
    InterfaceError,
    TimeoutError,
    psycopg.OperationalError,
    OutageError,
)
"""Errors that mean "try again": Postgres is down, full, read-only, busy, or broke a deadlock."""


class Database:
    def __init__(self, url: str, wait_seconds: float = 30) -> None:
        """`wait_seconds` is how long to wait for a connection when all are in use."""
        try:
            parsed = make_url(url)
            if parsed.get_backend_name() not in ("postgresql", "postgres"):
                raise ValueError
        except (ArgumentError, ValueError):
            raise SetupError(
                "--database-url is not a Postgres URL; use postgresql://USER:PASSWORD@HOST/NAME."
            ) from None
        defaults = {"connect_timeout": "10", "client_encoding": "utf8"}
        self.engine = create_engine(
            parsed.set(drivername="postgresql+psycopg", query=defaults | dict(parsed.query)),
            pool_timeout=wait_seconds,
            pool_pre_ping=True,
            hide_parameters=True,
        )
        event.listen(self.engine, "handle_error", as_outage)
        self._sessions = sessionmaker(self.engine, expire_on_commit=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.engine.dispose()

    def __str__(self) -> str:
        """Where it is, with no password."""
        url = self.engine.url
        host = url.host or url.query.get("host") or "localhost"
        return f"{host}{f':{url.port}' if url.port else ''}/{url.database or ''}"

    @property
    def connect_arguments(self) -> dict[str, Any]:
        """For a plain psycopg connection."""
        arguments = self.engine.dialect.create_connect_args(self.engine.url)[1]
        return {name: value for name, value in arguments.items() if name != "context"}

    def begin(self) -> AbstractContextManager[Session]:
        """A transaction. The request or job that opens it commits it; a service never does."""
        return self._sessions.begin()

    @contextmanager
    def snapshot(self) -> Iterator[Session]:
        """A transaction in which every query sees the same moment, so that figures add up."""
        with self._sessions() as session:
            session.connection(execution_options={"isolation_level": "REPEATABLE READ"})
            # Compiling a report's query takes longer than running it, and so does spilling to disk.
            tuning = {"jit": "off", "work_mem": "32MB"}
            session.execute(select(*(func.set_config(*pair, True) for pair in tuning.items())))
            yield session

    def unreachable(self, error: Exception) -> SetupError:
        if (outage := outage_of(error)) is not DOWN:
            return SetupError(f"Postgres at {self} takes no writes. {outage.cause}")
        cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
        return SetupError(
            f"Postgres at {self} cannot be used ({cause}); start it, or fix --database-url."
        )


def driver(session: Session) -> psycopg.Connection[Any]:
    """The psycopg connection under the session, inside the session's transaction."""
    return cast(psycopg.Connection[Any], session.connection().connection.driver_connection)


def among(column: SQLColumnExpression[Any], values: Iterable[Any]) -> ColumnElement[bool]:
    """Like IN, but with one parameter, so that there is no limit on the number of values."""
    return column == any_(literal(list(values), ARRAY(column.type)))  # type: ignore[attr-defined]


def among_hashes(
    column: SQLColumnExpression[bytes], hashes: Iterable[bytes]
) -> ColumnElement[bool]:
    """`among` for thousands of hashes, which the driver would otherwise convert one by one."""
    listed = ",".join(f'"\\\\x{each.hex()}"' for each in hashes)
    return column == any_(literal(f"{{{listed}}}", NullType()).cast(ARRAY(LargeBinary)))


def reserve_pks(session: Session, table: type[Base], count: int) -> list[int]:
    """Keys, in rising order, for rows that must point at each other before they are written."""
    query = (
        "SELECT array_agg(nextval((SELECT pg_get_serial_sequence(%s, 'pk')::regclass))) "
        "FROM generate_series(1, %s)"
    )
    ((pks,),) = driver(session).execute(query, (table.__tablename__, count))
    return sorted(pks or ())


def copy_rows(
    session: Session, table: type[Base], columns: Sequence[str], rows: Iterable[Sequence[Any]]
) -> None:
    """Bulk insert. It bypasses column types, so pass `AnyText` values through `escape`."""
    statement = sql.SQL("COPY {} ({}) FROM STDIN").format(
        sql.Identifier(table.__tablename__), sql.SQL(", ").join(map(sql.Identifier, columns))
    )
    with driver(session).cursor() as cursor, cursor.copy(statement) as copy:
        for row in rows:
            copy.write_row(row)
