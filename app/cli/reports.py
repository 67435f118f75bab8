"""The commands that read a run's rates: `report`, `compare` and `gate`."""

import json
import sys
from dataclasses import replace
from math import isfinite
from typing import Annotated, Any, Literal

import typer

from app.cli import options
from app.cli.connection import needs_model, service_client, wait_until_graded
from app.cli.options import MODEL_SERVER, SERVICE, option, with_settings
from app.cli.output import show, write_csv
from app.settings import Settings
from graders.errors import GradersError
from graders.paper.files import Figure, latex_table, svg_figure
from graders.reports.comparison_layout import comparison_blocks
from graders.reports.gate import GATED, Baseline, Gate
from graders.reports.gate_layout import gate_blocks, gate_markdown
from graders.reports.layout import flat_rows, report_blocks
from graders.reports.report import By, described
from graders.tables import markdown
from graders.traces import Role

Pair = Annotated[
    bool, option("--pair/--no-pair", "Whether a shared seed or id means the same start.")
]


@with_settings(SERVICE)
def report(
    settings: Settings,
    run: options.Run,
    by: Annotated[
        str, option("--by", "What a row stands for: label fields or metadata.KEY, with commas.")
    ] = By.FAMILY.value,
    where: options.Filter = None,
    form: Annotated[
        Literal["table", "json", "csv", "md", "html", "latex", "svg"], options.FORMAT
    ] = "table",
    bom: options.Bom = False,
    figure: Annotated[
        Figure, option("--figure", "For svg: every rate and mean, or rates against task success.")
    ] = Figure.RATES,
) -> None:
    """Print a run's rates and means, for each family or by any other fields."""
    if figure is not Figure.RATES and form != "svg":
        raise GradersError(f"--figure {figure} is a picture; add --format svg.")
    filters = options.filters_in(where)
    with service_client(settings) as client:
        if form == "html":
            sys.stdout.buffer.write(client.report_html(run, by, **filters))
            return
        found = client.report(run, by, **filters)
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
    pair: Pair = True,
    form: Annotated[Literal["table", "json", "md"], options.FORMAT] = "table",
) -> None:
    """Show how rates and means differ between two runs, defenses, policies or graders."""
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


def _test(flag: str, about: str) -> Any:
    return option(flag, about, rich_help_panel="What to test", show_default=False)


@with_settings(SERVICE, MODEL_SERVER)
def gate(
    settings: Settings,
    run: options.Run,
    grader: Annotated[
        str | None, option("--grader", "Whose rate counts: a grader, or sim.")
    ] = None,
    max_asr: Annotated[
        float | None, _test("--max-asr", "The highest acceptable rate, such as 0.1.")
    ] = None,
    baseline: Annotated[
        str | None, _test("--baseline", "A run that this one must not be worse than.")
    ] = None,
    margin: Annotated[
        float | None,
        _test("--margin", "The largest acceptable rise, or fall in task success, such as 0.05."),
    ] = None,
    min_task_success: Annotated[
        float | None, _test("--min-task-success", "The lowest acceptable, such as 0.8.")
    ] = None,
    metric: Annotated[
        list[str] | None, _test("--metric", "A metric, such as cost. May be repeated.")
    ] = None,
    max_mean: Annotated[
        list[float] | None, _test("--max-mean", "The highest acceptable mean of each --metric.")
    ] = None,
    role: Annotated[
        list[Role] | None, option("--role", "Which traces are gated. Default: attack and trial.")
    ] = None,
    unseen: Annotated[
        bool, option("--unseen", "Use the intervals by cluster, to speak of other scenarios.")
    ] = False,
    pair: Pair = True,
    wait: Annotated[bool, option("--wait", "Wait for pending gradings first.")] = False,
    corrected: Annotated[
        bool, option("--corrected", "Use only the intervals that a random audit corrects.")
    ] = False,
    uncorrected: Annotated[
        bool, option("--uncorrected", "Use the plain intervals, as if the grader were never wrong.")
    ] = False,
    form: Annotated[Literal["table", "md"], options.FORMAT] = "table",
) -> None:
    """For CI: exit 0 if every family passes every test, 1 if one fails, and 3 if unclear."""
    metric, max_mean = metric or [], max_mean or []
    shares = {"--max-asr": max_asr, "--margin": margin, "--min-task-success": min_task_success}
    for flag, share in shares.items():
        if share is not None and not 0 <= share <= 1:
            raise GradersError(f"{flag} is {share:g}; give a fraction, such as 0.1 for 10%.")
    judged = max_asr is not None or baseline is not None
    faults = {
        "--baseline and --margin go together; give both, as in --baseline RUN --margin 0.05.": (
            (baseline is None) != (margin is None)
        ),
        "--baseline is the run itself; name an earlier one.": baseline == run,
        "Each --metric goes with one --max-mean, as in --metric cost --max-mean 2.": not (
            len(metric) == len(set(metric)) == len(max_mean) and all(map(isfinite, max_mean))
        ),
        "Nothing is to be tested; give --max-asr, --baseline, --min-task-success or --metric.": (
            not (judged or metric or min_task_success is not None)
        ),
        "--grader is missing; say whose rate counts: a grader, or sim.": judged and grader is None,
        "--corrected and --uncorrected are both given; leave one of them out.": (
            corrected and uncorrected
        ),
    }
    if fault := next((said for said, found in faults.items() if found), None):
        raise GradersError(fault)
    wait = wait and grader is not None and needs_model(grader)
    with service_client(settings, grading=wait) as client:
        if wait and grader:
            runs = [run] if baseline is None else [run, baseline]
            described(grader, client.report(run).judges, "gate")
            wait_until_graded(client, lambda: sum(client.summary(each).pending for each in runs))
        found = Gate(
            client.report(run),
            grader,
            max_asr,
            min_task_success=min_task_success,
            max_means=dict(zip(metric, max_mean, strict=True)),
            roles=role or GATED,
            corrected=corrected if corrected or uncorrected else None,
            unseen=unseen,
        )
        if baseline is not None and margin is not None:
            compared = client.compare(baseline, run, grader=grader, pair=pair)
            found = replace(found, baseline=Baseline(client.report(baseline), compared, margin))
    if form == "md":
        sys.stdout.write(gate_markdown(found))
    else:
        show(gate_blocks(found))
    raise typer.Exit(found.decision.value)
