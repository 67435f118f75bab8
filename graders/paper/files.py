"""A report as a file for a paper."""

from collections.abc import Sequence
from enum import StrEnum

from graders.errors import InputError, Problem
from graders.paper.figures import rates_figure, tradeoff_figure
from graders.paper.latex import latex
from graders.paper.sheet import sheet_of, study_sheets
from graders.paper.side_by_side import cautions_of, tradeoff_of
from graders.reports.report import Report
from graders.spec import Description


class Figure(StrEnum):
    RATES = "rates"
    TRADEOFF = "tradeoff"


def latex_table(report: Report) -> str:
    """Booktabs tables of any study and of the report's rates, to `\\input` in a document."""
    return latex(*study_sheets(report), sheet_of(report))


def svg_figure(report: Report, figure: str = Figure.RATES) -> str:
    """The report's rates with their intervals, or its attack success against its task success."""
    if Figure(figure) is Figure.TRADEOFF:
        return tradeoff_svg([report])
    return rates_figure(*study_sheets(report), sheet_of(report))


def tradeoff_svg(reports: Sequence[Report], measures: Sequence[Description] = ()) -> str:
    runs = ", ".join(report.run for report in reports)
    if not (found := tradeoff_of(reports, measures)):
        cause = "no policy has both an attack success rate and sim.task_success"
        raise InputError(Problem(f"run {runs}", None, cause, "ask for the figure of the rates"))
    caption = f"Attack success rate (ASR) against task success in {runs}. Lower right is better."
    return tradeoff_figure(found, caption, cautions_of(reports))
