"""The entry point: registers the commands, and turns errors into one line and an exit status."""

import io
import os
import signal
import sys
import threading
from importlib.metadata import version
from typing import Annotated

import typer

from app import logs
from app.cli import importing, labels, reports, runs, serve, setup
from app.cli.output import say
from graders.errors import GradersError

cli = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
cli.command()(serve.demo)
cli.command()(serve.serve)
cli.command()(serve.worker)
cli.command("import")(importing.import_files)
cli.command()(importing.record)
cli.command()(importing.recorder)
cli.command()(runs.rerun)
cli.command()(runs.runs)
cli.command()(runs.export)
cli.command()(runs.delete)
cli.command()(reports.report)
cli.command()(reports.compare)
cli.command()(reports.gate)
cli.command()(labels.teach)
cli.command("eval")(labels.evaluate)
cli.command()(setup.doctor)
cli.command()(setup.migrate)
cli.command()(setup.prepare)

_labels = typer.Typer(no_args_is_help=True, help="Import and export reviewers' labels.")
_labels.command("import")(labels.import_labels)
_labels.command("export")(labels.export_labels)
cli.add_typer(_labels, name="labels")

_keys = typer.Typer(no_args_is_help=True, help="Make, list and revoke API keys.")
_keys.command("create")(setup.keys_create)
_keys.command("list")(setup.keys_list)
_keys.command("revoke")(setup.keys_revoke)
cli.add_typer(_keys, name="keys")

_STOPS = (signal.SIGINT, signal.SIGTERM)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"flipgrade {version('flipgrade')}")
        raise typer.Exit


@cli.callback()
def _graders(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Grade embodied safety traces with FLIP and PC-FLIP on local models."""


def _interrupt(*_: object) -> None:
    # A second signal must not cut short the clean-up that the first one starts.
    for stop in _STOPS:
        signal.signal(stop, lambda *_: None)
    raise KeyboardInterrupt


def _interrupt_again(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops an exception raised inside a finaliser, which is where a signal may land."""
    if lost.exc_type is KeyboardInterrupt:
        signal.signal(signal.SIGTERM, _interrupt)
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGTERM)).start()
    else:
        sys.__unraisablehook__(lost)


def main() -> None:
    for stop in _STOPS:
        signal.signal(stop, _interrupt)
    sys.unraisablehook = _interrupt_again
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Commands for people log as text, and so do the workers that they start.
    if sys.argv[1:2] not in (["serve"], ["worker"]):
        os.environ.setdefault("GRADERS_LOG_FORMAT", "text")
    logs.configure(os.environ.get("GRADERS_LOG_FORMAT", "auto"))
    try:
        cli(prog_name="graders")
    except GradersError as error:
        say(logs.redact(str(error)))
        sys.exit(2)


if __name__ == "__main__":
    main()
