"""`graders keys`. It goes to the database, not the API, so that no key can make another."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from app.cli import options
from app.cli.output import result, say, show
from app.settings import Settings
from graders.reports.tables import Table

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

cli = typer.Typer(no_args_is_help=True, help="Make, list and revoke API keys.")
Name = Annotated[str, typer.Argument(help="Who or what holds the key.")]


@cli.command()
def create(
    name: Name,
    scope: Annotated[
        Literal["read", "write"], options.option("--scope", "A write key can also read.")
    ] = "read",
    data_dir: options.DataDir = None,
    database_url: options.DatabaseUrl = None,
) -> None:
    """Make a key, and print it this once."""
    from app.services.keys import Scope, create_key

    with _transaction(data_dir, database_url) as session:
        key = create_key(session, name, Scope(scope))
    say(f'The {scope} key "{name}" is shown only now. Pass it as GRADERS_API_KEY, or sign in.')
    result(key)


@cli.command("list")
def list_(data_dir: options.DataDir = None, database_url: options.DatabaseUrl = None) -> None:
    """List the keys by name."""
    from app.services.keys import list_keys

    with _transaction(data_dir, database_url) as session:
        rows = [
            (
                key.name,
                key.scope,
                key.created_at.astimezone(UTC).date(),
                "revoked" if key.revoked_at else "active",
            )
            for key in list_keys(session)
        ]
    table = Table("API keys", ("Name", "Scope", "Made", "State"), rows)
    show([table if rows else "There are no keys. Make one with `graders keys create NAME`."])


@cli.command()
def revoke(
    name: Name, data_dir: options.DataDir = None, database_url: options.DatabaseUrl = None
) -> None:
    """Revoke a key, and end its sign-ins."""
    from app.services.keys import revoke_key

    with _transaction(data_dir, database_url) as session:
        revoke_key(session, name)
    result(f'The key "{name}" is revoked.')


@contextmanager
def _transaction(data_dir: Path | None, database_url: str | None) -> Iterator["Session"]:
    from app.cli.hosting import opened_database

    settings = Settings.load(data_dir=data_dir, database_url=database_url)
    with opened_database(settings) as database, database.begin() as session:
        yield session
