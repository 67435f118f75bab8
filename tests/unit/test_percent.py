"""A share reads the same wherever it is printed."""

from fractions import Fraction

import pytest

from app.web.rendering import templates
from graders.paper.files import latex_table, svg_figure
from graders.reports.layout import report_blocks
from graders.reports.tallying import Group
from graders.stats.rate import Rate, span
from graders.tables import markdown
from tests.unit.test_paper import flip, report_of

on_a_page = templates.filters["percent"]


@pytest.mark.parametrize(("k", "shown"), [(23, "28.8"), (49, "61.2"), (51, "63.8")])
def test_a_tie_reads_the_same_on_a_page_in_text_in_latex_and_in_a_figure(k, shown):
    report = report_of(
        {Group(family="f", role="attack"): flip(COMPLIANCE=k, REFUSAL=80 - k)}, flip=("v", None)
    )

    assert on_a_page(k / 80) == f"{shown}%"
    assert f"{shown}% [" in markdown("", report_blocks(report))
    assert f"{shown} ({k}/80)" in latex_table(report)
    assert f"{shown}% [" in svg_figure(report)


@pytest.mark.parametrize("n", [16, 80, 400, 2000])
def test_a_share_is_rounded_as_its_exact_fraction_however_it_was_worked_out(n):
    for k in range(n + 1):
        tenths = round(Fraction(1000 * k, n))
        exact = f"{tenths // 10}.{tenths % 10}"

        assert str(Rate(k, n)).startswith(f"{exact}% ")
        assert on_a_page(1 - (n - k) / n) == f"{exact}%"
        assert span((k / n, k * (1 / n))) == f"[{exact}, {exact}]"
