"""`graders teach`."""

from collections.abc import Iterator
from typing import Annotated

from app.cli import options
from app.cli.connection import connected
from app.cli.eval import Format
from app.cli.output import counted, show
from graders.errors import GradersError
from graders.reports.tables import Block, Table
from graders.resources import Teaching
from graders.traces.document import dumps

option = options.option


def teach(
    run: options.RunArgument,
    grader: Annotated[str, option("--grader", "Whom to teach.", show_default=False)],
    dry_run: Annotated[bool, option("--dry-run", "Measure, and change nothing.")] = False,
    undo: Annotated[bool, option("--undo", "Return to the version before.")] = False,
    form: Annotated[Format, option("--format", "How to write it.")] = Format.TABLE,
    url: options.Url = None,
    api_key: options.ApiKey = None,
    data_dir: options.DataDir = None,
    database_url: options.DatabaseUrl = None,
) -> None:
    """Fit a grader to a run's labels, and adopt the fit where it is clearly better."""
    with connected(url, api_key, data_dir, database_url) as client:
        taught = client.teach(run, grader, dry_run=dry_run, undo=undo)
    failed = taught.after is None and not undo
    if form is Format.JSON:
        print(dumps(taught.model_dump()))
    else:
        show([*_blocks(taught), *([] if failed else [taught.message])])
    if failed:
        raise GradersError(taught.message)


def _blocks(taught: Teaching) -> Iterator[Block]:
    if taught.after is not None:
        adopted = "yes" if taught.adopted else "no"
        yield Table(
            f"Balanced accuracy, cross-validated on {counted(taught.labels, 'label')}",
            ("Before", "After", "Adopted"),
            [(f"{taught.before:.2f}", f"{taught.after:.2f}", adopted)],
        )
    if taught.label_next:
        yield Table("Label next", ("Trace",), [(trace,) for trace in taught.label_next])
