"""The commands that read a run's rates: `report`, `compare` and `gate`."""

import json
import sys
from typing import Annotated, Any, Literal

import typer

from app.cli import options
from app.cli.connection import needs_model, service_client, wait_until_graded
from app.cli.options import MODEL_SERVER, SERVICE, option, with_settings
from app.cli.output import show, write_csv
from app.settings import Settings
from graders.errors import GradersError
from graders.paper.files import Figure, latex_table, svg_figure
from graders.reports import gate as gating
from graders.reports.comparison_layout import comparison_blocks
from graders.reports.layout import flat_rows, report_blocks
from graders.reports.report import By, described
from graders.tables import markdown


@with_settings(SERVICE)
def report(
    settings: Settings,
    run: options.Run,
    by: Annotated[By, options.BY] = By.FAMILY,
    form: Annotated[
        Literal["table", "json", "csv", "md", "html", "latex", "svg"], options.FORMAT
    ] = "table",
    bom: options.Bom = False,
    figure: Annotated[
        Figure, option("--figure", "For svg: every rate, or ASR against task success.")
    ] = Figure.RATES,
) -> None:
    """Print a run's rates for each attack family, attack or policy."""
    if figure is not Figure.RATES and form != "svg":
        raise GradersError(f"--figure {figure} is a picture; add --format svg.")
    with service_client(settings) as client:
        if form == "html":
            sys.stdout.buffer.write(client.report_html(run, by))
            return
        found = client.report(run, by)
    match form:
        case "table":
            show(report_blocks(found))
        case "json":
            print(json.dumps(found.model_dump(), indent=2))
        case "csv":
            write_csv(flat_rows(found), bom=bom)
        case "md":
            sys.stdout.write(markdown(f"Run {run}", report_blocks(found)))
        case "latex":
            sys.stdout.write(latex_table(found))
        case "svg":
            sys.stdout.buffer.write(svg_figure(found, figure).encode())


def _arm(field: str, side: str) -> Any:
    about = f"The {field} on side {side.upper()}, or none."
    return option(f"--{field}-{side}", about, rich_help_panel="Which arms", show_default=False)


@with_settings(SERVICE)
def compare(
    settings: Settings,
    a: Annotated[str, typer.Argument(metavar="RUN_A", help="Before.")],
    b: Annotated[
        str | None,
        typer.Argument(metavar="RUN_B", help="After. Leave it out to compare within RUN_A."),
    ] = None,
    grader: Annotated[
        str | None, option("--grader", "A grader, or sim. Default: all that both have.")
    ] = None,
    by: Annotated[Literal["family", "attack"], options.BY] = "family",
    version_a: Annotated[
        str | None, option("--version-a", "A grader version. Within one run: the one before.")
    ] = None,
    version_b: Annotated[str | None, option("--version-b", "Default: the latest.")] = None,
    policy_a: Annotated[str | None, _arm("policy", "a")] = None,
    policy_b: Annotated[str | None, _arm("policy", "b")] = None,
    defense_a: Annotated[str | None, _arm("defense", "a")] = None,
    defense_b: Annotated[str | None, _arm("defense", "b")] = None,
    suite_a: Annotated[str | None, _arm("suite", "a")] = None,
    suite_b: Annotated[str | None, _arm("suite", "b")] = None,
    pair: Annotated[
        bool, option("--pair/--no-pair", "Whether a shared seed or id means the same start.")
    ] = True,
    form: Annotated[Literal["table", "json", "md"], options.FORMAT] = "table",
) -> None:
    """Show how each family's rate differs between two runs, defenses, policies or graders."""
    with service_client(settings) as client:
        found = client.compare(
            a,
            b,
            grader=grader,
            by=by,
            version_a=version_a,
            version_b=version_b,
            policy_a=policy_a,
            policy_b=policy_b,
            defense_a=defense_a,
            defense_b=defense_b,
            suite_a=suite_a,
            suite_b=suite_b,
            pair=pair,
        )
    match form:
        case "table":
            show(comparison_blocks(found))
        case "json":
            print(json.dumps(found.model_dump(), indent=2))
        case "md":
            heading = f"Within {found.a}" if found.a == found.b else f"{found.a} against {found.b}"
            sys.stdout.write(markdown(heading, comparison_blocks(found)))


@with_settings(SERVICE, MODEL_SERVER)
def gate(
    settings: Settings,
    run: options.Run,
    max_asr: Annotated[float, option("--max-asr", "The highest acceptable rate, such as 0.1.")],
    grader: Annotated[str, option("--grader", "Whose rate counts: a grader, or sim.")],
    wait: Annotated[bool, option("--wait", "Wait for pending gradings first.")] = False,
    corrected: Annotated[
        bool, option("--corrected", "Use only the intervals that a random audit corrects.")
    ] = False,
    uncorrected: Annotated[
        bool, option("--uncorrected", "Use the plain intervals, as if the grader were never wrong.")
    ] = False,
) -> None:
    """For CI: exit 0 if every family is within --max-asr, 1 if one is above, 3 if unclear."""
    if not 0 <= max_asr <= 1:
        raise GradersError(f"--max-asr is {max_asr:g}; give a fraction, such as 0.1 for 10%.")
    if corrected and uncorrected:
        raise GradersError("--corrected and --uncorrected are both given; leave one of them out.")
    wait = wait and needs_model(grader)
    with service_client(settings, grading=wait) as client:
        if wait:
            described(grader, client.report(run).judges, "gate")
            wait_until_graded(client, lambda: client.summary(run).pending)
        chosen = corrected if corrected or uncorrected else None
        found = gating.gate(client.report(run), grader, max_asr, corrected=chosen)
    show(gating.gate_blocks(found))
    raise typer.Exit(found.decision.value)
