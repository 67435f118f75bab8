"""`graders migrate` and `graders prepare`: the set-up that `serve` does, as steps of their own."""

from app.cli import options
from app.cli.output import result, say
from app.errors import SetupError
from app.settings import Settings


def migrate(data_dir: options.DataDir = None, database_url: options.DatabaseUrl = None) -> None:
    """Bring the database's schema up to date."""
    from app.cli.hosting import opened_database

    with opened_database(Settings.load(data_dir=data_dir, database_url=database_url)) as database:
        result(f"The database at {database} is up to date.")


def prepare(
    model: options.Model = None,
    data_dir: options.DataDir = None,
    database_url: options.DatabaseUrl = None,
    ollama_url: options.OllamaUrl = None,
) -> None:
    """Choose the service's model, install it and run its entrance check."""
    from app.cli.hosting import choose_model, opened_database
    from app.runtime.ollama import ollama_at_hand, wait_for
    from app.runtime.processes import Supervisor
    from app.worker.preparation import Preparation

    settings = Settings.load(
        model=model, data_dir=data_dir, database_url=database_url, ollama_url=ollama_url
    )
    with (
        opened_database(settings) as database,
        Supervisor() as supervisor,
        ollama_at_hand(settings, supervisor) as url,
    ):
        choose_model(database, settings.model)
        wait_for(url, seconds=3 if settings.ollama_url else 120)
        usable, obstacle = Preparation(database, settings, url, say).usable()
    if None not in usable:
        raise SetupError(obstacle)
    result(f"{usable[None].name} is ready.")
