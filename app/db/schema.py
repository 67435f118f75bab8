"""Brings a database to the schema that this code knows."""

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, func, select
from sqlalchemy.exc import ProgrammingError

from app.db.database import UNAVAILABLE, Database
from app.errors import SetupError
from graders.bundled import bundled

_MIGRATION_LOCK = 0x666C6970


def alembic_config(connection: Connection | None = None) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(bundled("migrations")).replace("%", "%%"))
    return config


def is_ours(name: str | None, kind: str, _parents: object) -> bool:
    """Keeps Alembic from comparing the queue's tables, which are Procrastinate's to define."""
    return not (kind == "table" and name is not None and name.startswith("procrastinate_"))


def is_current(connection: Connection) -> bool:
    """Whether the schema is the latest. One that this code does not know is an error."""
    scripts = ScriptDirectory.from_config(alembic_config())
    found = MigrationContext.configure(connection).get_current_revision()
    if found is not None and found not in {script.revision for script in scripts.walk_revisions()}:
        raise SetupError(
            f"The database is at schema version {found}, newer than the "
            f"{scripts.get_current_head()} that this flipgrade knows; upgrade flipgrade. "
            "Nothing was changed."
        )
    return found == scripts.get_current_head()


def migrate(database: Database, to: str = "head") -> None:
    """Applies what is missing, all or nothing. Processes that start together take turns."""
    try:
        with database.engine.begin() as connection:
            connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            if not is_current(connection):
                command.upgrade(alembic_config(connection), to)
    except UNAVAILABLE as error:
        raise database.unreachable(error) from None
    except ProgrammingError as error:
        cause = str(error.orig).partition("\n")[0]
        raise SetupError(
            f"The database at {database} cannot be migrated ({cause}); give flipgrade an empty "
            "database that its user owns. Nothing was changed."
        ) from None
