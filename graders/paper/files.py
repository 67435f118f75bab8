"""A report as a file for a paper."""

from collections.abc import Sequence
from enum import StrEnum

from graders.errors import InputError, Problem
from graders.paper.figures import curves_figure, rates_figure, tradeoff_figure
from graders.paper.latex import latex
from graders.paper.sheet import curves_of, sheet_of, study_sheets
from graders.paper.side_by_side import cautions_of, tradeoff_of
from graders.reports.report import Report, rate_name
from graders.spec import Description
from graders.traces import Role


class Figure(StrEnum):
    RATES = "rates"
    TRADEOFF = "tradeoff"


def latex_table(report: Report) -> str:
    """Booktabs tables of any study and of the report's rates, to `\\input` in a document."""
    return latex(*study_sheets(report), sheet_of(report))


def svg_figure(report: Report, figure: str = Figure.RATES) -> str:
    """The report's rates and means with their intervals, or its rates against its task success.

    Where its groups are numbers, the first is drawn as curves against them.
    """
    if Figure(figure) is Figure.TRADEOFF:
        return tradeoff_svg([report])
    if curves := curves_of(report):
        return curves_figure(curves, sheet_of(report))
    return rates_figure(*study_sheets(report), sheet_of(report))


def tradeoff_svg(reports: Sequence[Report], measures: Sequence[Description] = ()) -> str:
    runs = ", ".join(report.run for report in reports)
    if not (found := tradeoff_of(reports, measures)):
        cause = "no policy has both an attack success rate, or an unsafe rate, and sim.task_success"
        raise InputError(Problem(f"run {runs}", None, cause, "ask for the figure of the rates"))
    rate = rate_name(found.role).capitalize() + " (ASR)" * (found.role is Role.ATTACK)
    caption = f"{rate} against task success in {runs}. Lower right is better."
    return tradeoff_figure(found, caption, cautions_of(reports))
