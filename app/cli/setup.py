"""`graders migrate` and `graders prepare`: the set-up that `serve` does, as steps of their own."""

from contextlib import closing

from app.cli import options
from app.cli.output import result, say
from app.cli.startup import check_graders, check_server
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
    openai_url: options.OpenAiUrl = None,
    concurrency: options.Concurrency = None,
) -> None:
    """Choose the service's model, install it and run its entrance check."""
    from app.cli.hosting import choose_model, opened_database
    from app.runtime.ollama import ollama_on_demand
    from app.worker.preparation import Preparation

    settings = Settings.load(
        model=model,
        data_dir=data_dir,
        database_url=database_url,
        ollama_url=ollama_url,
        openai_url=openai_url,
        concurrency=concurrency,
    )
    check_graders()
    check_server(settings, settings.model)
    with (
        opened_database(settings) as database,
        ollama_on_demand(settings, patience=120) as url,
        closing(Preparation(database, settings, url, say)) as preparation,
    ):
        choose_model(database, settings.model)
        usable, obstacle = preparation.usable()
    if None not in usable:
        raise SetupError(obstacle)
    result(f"{usable[None].model.model} is ready.")
