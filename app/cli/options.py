"""Options that several commands share. Every option is also a GRADERS_* variable."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Annotated, Any

import typer

from app.settings import PREFIX, Settings
from graders.errors import GradersError

# Each group has the help of some fields of `Settings`, which gives their types and checks them.
DATABASE = {
    "data_dir": "Holds the embedded database. Default: a per-user folder.",
    "database_url": "Your own Postgres, instead of the embedded one.",
}
SERVICE = {
    "url": "The service. Default: the one running here, or one started for this command.",
    "api_key": "For a service that is not on loopback.",
    **DATABASE,
}
HOSTING = {
    "host": "The address to listen on. Default: 127.0.0.1.",
    "port": "Default: 8000.",
    **DATABASE,
}
WORKERS = {"workers": "Default: 1. With 0, model gradings wait for a worker."}
MODEL_SERVER = {
    "ollama_url": "Default: the Ollama running here, or an embedded one.",
    "openai_url": "An openai: model's server, ending in /v1. Its key is GRADERS_OPENAI_API_KEY.",
    "concurrency": "Model calls that a worker keeps in flight. Default: 1.",
    "context_tokens": "The model's context. Default: what its server tells.",
}
MODEL = {
    "model": "An Ollama tag, hf:OWNER/NAME for Hugging Face weights, or openai:NAME.",
    **MODEL_SERVER,
}
SECOND_LOOK = {
    "second_model": "A larger model for doubtful questions, named as --model is; or none.",
    "fast": "No explanation, and no question where the hidden state answers. Less accurate.",
}

Command = Callable[..., None]


def with_settings(*groups: Mapping[str, str]) -> Callable[[Command], Command]:
    """Adds the groups' options to a command, whose first parameter gets them as `Settings`."""
    shared = [_setting(name, about) for group in groups for name, about in group.items()]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**given: Any) -> None:
            settings = Settings.load(**{each.name: given.pop(each.name) for each in shared})
            command(settings, **given)

        _, *own = inspect.signature(command).parameters.values()
        run.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        return run

    return decorate


def _setting(name: str, about: str) -> inspect.Parameter:
    kind: Any = Settings.model_fields[name].annotation
    declared = typer.Option(
        help=about, envvar=PREFIX + name.upper(), rich_help_panel="Settings", show_default=False
    )
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, declared]
    )


def option(flag: str, about: str, **details: Any) -> Any:
    variable = PREFIX + flag.partition("/")[0].removeprefix("--").replace("-", "_").upper()
    return typer.Option(flag, help=about, envvar=variable, **details)


FORMAT = option("--format", "How to write it.")
BY = option("--by", "What a row stands for.")
Run = Annotated[str, typer.Argument(metavar="RUN", help="The run's name.")]
Bom = Annotated[bool, option("--bom", "Start CSV with the byte-order mark that Excel needs.")]
Filter = Annotated[
    list[str] | None,
    option(
        "--filter",
        "Only some traces, as in task=stack, metadata.level=4, condition=no_bump or q=knife. "
        "May be repeated.",
        metavar="NAME=VALUE",
    ),
]


def filters_in(given: list[str] | None) -> dict[str, Any]:
    """As keywords of the client, whose own are therefore no filters."""
    filters: dict[str, Any] = {}
    for each in given or ():
        name, equals, value = each.partition("=")
        if not equals or name in (*filters, "self", "run", "by", "format", "bom"):
            raise GradersError(
                f'--filter is "{each[:80]}"; give a field once, with its value, as in task=stack.'
            )
        filters[name] = value
    return filters
