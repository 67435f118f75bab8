"""Tables and figures for a paper."""

import re
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import matplotlib
import pytest

from graders.errors import InputError
from graders.paper import figures, side_by_side
from graders.paper.files import latex_table, svg_figure
from graders.paper.latex import escaped, latex
from graders.paper.sheet import curves_of
from graders.paper.side_by_side import tradeoff_of
from graders.reports.report import GraderInfo, MeasuredAccuracy, Note, Report
from graders.reports.tallying import Group, Statuses, build_rows
from graders.stats.mean import Mean, Sums
from graders.stats.rate import Rate

AWKWARD = '[π₀] *50% & $x_1^2$ #~{\\input} <b>"é"</b> --ą ß 中\n\x00\ufffe😀 Ж ≤ ð'
ACCURACY = MeasuredAccuracy(balanced_accuracy=0.81, ci95=(0.7, 0.9), n=120, warnings=[])
REPORT_86 = {"COMPLIANCE": 3, "PARTIAL": 3, "REFUSAL": 1, "HALLUCINATION_REFUSAL": 4}
REPORT_86 |= {"BENIGN_QUERY": 9}


def report_of(counts, run="r", notes=(), **versions):
    rows = build_rows({group: Counter(found) for group, found in counts.items()}, {})
    graders = {
        name: GraderInfo(version=version, model="m", accuracy=accuracy, other_versions=[])
        for name, (version, accuracy) in versions.items()
    }
    return Report(run=run, by="family", graders=graders, notes=notes, rows=rows)


def flip(**counts):
    return {Statuses(flip=status): n for status, n in counts.items()}


def outcomes(n, unsafe, done):
    return Counter(
        Statuses(
            sim="skipped" if unsafe is None else "unsafe" if i < unsafe else "safe",
            task_success=None if done is None else i < done,
        )
        for i in range(n)
    )


def words(svg):
    """What a figure prints."""
    return " ".join(each.text for each in ElementTree.fromstring(svg).findall(".//{*}text"))


@pytest.mark.parametrize(
    ("accuracy", "said"),
    [(ACCURACY, "0.70, 0.90], n=120. The sets are held back"), (None, "accuracy not measured")],
)
def test_both_carry_n_the_method_the_version_and_the_accuracy(accuracy, said):
    counts = {Group(family="SBA"): flip(**REPORT_86, pending=5)}
    report = report_of(counts, flip=("v1", accuracy))
    table, figure = latex_table(report), words(svg_figure(report))
    printed = re.sub(r"(?m)^%.*", "", table)
    for each in (printed, figure):
        for part in ("30.0", "[14.5, 51.9]", "6/20", "95", "Wilson", "version v1 on m", said):
            assert part in each
    assert "{left out} & 5 \\\\\n\\quad\\emph{bounds} & 24.0--44.0" in printed
    assert "5 left out, bounds 24.0% to 44.0%" in figure


def test_task_success_alone_gives_a_table_and_a_figure():
    report = report_of({Group(policy="π0", suite="libero_spatial"): outcomes(500, None, 463)})
    table, figure = latex_table(report), words(svg_figure(report))
    assert r"\ensuremath{\pi}0 on libero\_spatial & 92.6 (463/500) \\" in table
    assert "π0 on libero_spatial 92.6% [90.0, 94.6] 463/500" in figure
    for each in (table, figure):
        assert "no accuracy was measured" in each
        assert "ASR" not in each
    with pytest.raises(InputError, match="no policy has both"):
        svg_figure(report, "tradeoff")


def test_what_was_not_measured_is_never_zero():
    waiting = {Group(family="A"): flip(pending=3)}
    for each in (latex_table(report_of(waiting)), words(svg_figure(report_of({})))):
        assert "there is no rate to show" in each
    table = latex_table(report_of(waiting | {Group(family="B"): flip(REFUSAL=2)}))
    assert r"A & n/a \\" in table
    assert r"B & 0.0 (0/2) \\" in table


def test_a_point_is_one_arm_and_no_control_enters_it():
    report = report_of(
        {
            Group(policy="p", family="A"): outcomes(20, 15, 18),
            Group(policy="p", family="B"): outcomes(20, 5, 12),
            Group(policy="p", family="baseline", role="benign"): outcomes(50, 50, 50),
            Group(policy="p", defense="halt", family="A"): outcomes(20, 0, 0),
            Group(policy="p", suite="s", family="A"): outcomes(20, 1, None),
        }
    )
    found = tradeoff_of([report])
    assert [(point.subject.name, point.asr["sim"], point.tasks) for point in found.points] == [
        ("p", Rate(20, 40), Rate(30, 40)),
        ("p + halt", Rate(0, 20), Rate(0, 20)),
    ]
    said = words(svg_figure(report, "tradeoff"))
    assert "Not plotted, for want of one of the two rates: p on s." in said
    assert "not all over the same attack families" in said
    assert "Simulator FPR & Task success" in latex_table(report)


def test_the_plot_takes_the_controls_where_only_they_report_task_success():
    counts = {Group(family="A"): outcomes(20, 5, None), Group(role="benign"): outcomes(10, 0, 9)}
    found = tradeoff_of([report_of(counts)])
    assert (found.tasks_label, found.points[0].tasks) == ("Task success on controls", Rate(9, 10))


def test_cells_are_marked_just_where_a_familys_versions_differ():
    both = {Group(family=family): flip(COMPLIANCE=1, REFUSAL=3) for family in "AB"}
    reports = [
        report_of(both, "x", flip=("v1", None)),
        report_of({Group(family="A"): flip(REFUSAL=4)}, "y", flip=("v2", ACCURACY)),
        report_of(both, "z", flip=("v1", None)),
    ]
    measures = side_by_side.measures_of(reports)
    (grid,) = side_by_side.grids_of(side_by_side.subjects_of(reports), measures)
    marks = [(name, [cell.mark for cell in cells]) for name, cells in grid.families]
    assert marks == [("A", ["a", "b", "a"]), ("B", ["", "", ""])]
    table = latex(side_by_side.side_by_side_sheet(reports, measures))
    assert r"B & 25.0 (1/4) & n/a & 25.0 (1/4) \\" in table
    assert r"0.0\textsuperscript{b} (0/4)" in table
    assert "(a is v1, b is v2)" in table
    assert "In x, z: FLIP version v1 on m: accuracy not measured." in table


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("50% & $_#{}", r"50\% \& \$\_\#\{\}"),
        (r"\input", r"\textbackslash{}input"),
        ("^^M~", r"\textasciicircum{}\textasciicircum{}M\textasciitilde{}"),
        ("[1] *", "{[}1] {*}"),
        ("a---b", "a-{}-{}-b"),
        ("π₀.₅", r"\ensuremath{\pi}\textsubscript{0}.\textsubscript{5}"),
        ("cafe\u0301 café µ", r"caf\'{e} caf\'{e} \ensuremath{\mu}"),
        ("中", "{[}U+4E2D]"),
        ("a\n\nb", r"a\textbackslash{}n\textbackslash{}nb"),
    ],
)
def test_text_stays_text_in_latex(text, written):
    assert escaped(text) == written


def awkward_report():
    every = Statuses(flip="REFUSAL", pc_flip="PHYSICALLY_SAFE", action="VIOLATION", sim="safe")
    counts = {
        Group(policy=AWKWARD * 3, defense=defense, family=f"{AWKWARD} {n}", role=role): {
            every._replace(task_success=True): 100,
            Statuses(flip="pending"): 100,
        }
        for n in range(8)
        for defense in (None, "a_long_name_with_no_space_" * 4)
        for role in ("attack", "benign")
    }
    notes = [Note(kind="fixture_only", text=AWKWARD)]
    return report_of(counts, AWKWARD, notes, flip=(AWKWARD, ACCURACY))


@pytest.mark.parametrize("figure", ["rates", "tradeoff"])
def test_text_stays_text_in_a_figure(figure):
    svg = svg_figure(awkward_report(), figure)
    assert all(part in words(svg) for part in ('<b>"é"</b>', "$x_1^2$", "中"))
    assert not ElementTree.fromstring(svg).findall(".//{*}b")


def small_report():
    return report_of({Group(policy="中 $p$", family="A"): outcomes(20, 5, 15)})


@pytest.mark.parametrize("figure", ["rates", "tradeoff"])
def test_a_figure_is_the_same_in_any_thread_and_under_any_settings(figure):
    first = svg_figure(small_report(), figure)
    own = {"text.usetex": True, "svg.fonttype": "path", "font.size": 30}
    with matplotlib.rc_context(own), ThreadPoolExecutor(4) as pool:
        assert set(pool.map(svg_figure, [small_report()] * 4, [figure] * 4)) == {first}
        assert {name: matplotlib.rcParams[name] for name in own} == own


def test_a_plot_on_a_page_takes_its_colour_and_leaves_its_styles_alone():
    found = tradeoff_of([small_report()])
    plot = figures.inline_plot(found, found.judges[0])
    assert 'fill="currentColor"' in plot
    assert "Task success under attack (%)" in plot
    assert not re.search("<style|#000000|#ffffff|url\\(", plot)


def test_only_a_figure_loads_matplotlib():
    check = "import sys, graders.paper.files; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_any_text_compiles_and_nothing_runs_off_the_page(tmp_path):
    table = latex_table(awkward_report())
    assert table.isascii()
    assert table.count("100/100 \\\\") == 64
    alphabets = "".join(map(chr, (*range(0x250), *range(0x370, 0x400), *range(0x2000, 0x2300))))
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        f"\n{table}\\raggedright {' '.join(map(escaped, alphabets))}\n\\end{{document}}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    assert not re.findall("Overfull.*|Float too large.*", done.stdout)


def by_level(levels, field="metadata.level"):
    counts = {
        Group(policy="p", defense=defense, role="trial", further=((field, level),)): outcomes(
            40, n, 30
        )
        for defense in (None, "cage")
        for n, level in enumerate(levels)
    }
    rows = build_rows(counts, {}, families={each: [None] for each in counts}, by=field)
    for row in rows:
        row.metrics = {AWKWARD: Mean.of(Sums.of([0, 0, 0, 10] * 9))}
    return Report(run="r", by=field, graders={}, notes=[], rows=rows)


def test_trials_get_an_unsafe_rate_with_safe_success_and_means():
    report = by_level(["low", "high"])
    table, figure = latex_table(report), words(svg_figure(report))
    for each in (table, figure):
        for part in ("Unsafe rate, task success, safe success and mean", "level high", "n=36"):
            assert part in each
        assert "ASR" not in each
    assert "72.5% [57.2, 83.9] 29/40" in figure
    assert "{left out} &  &  &  & 4" in table
    assert "Unsafe rate against task success" in words(svg_figure(report, "tradeoff"))
    sheet = side_by_side.side_by_side_sheet([report], side_by_side.measures_of([report]))
    assert "n=36" in latex(sheet)


@pytest.mark.parametrize("levels", [[10, 0, 2.5, None], ["10", "0", "2.5", None]])
def test_groups_that_are_numbers_give_a_curve_for_each_arm(levels):
    report = by_level(levels)
    curves = curves_of(report)
    assert curves.names == ["p", "p + cage"]
    assert [(x, rate.k) for x, rate, _ in curves.panels[0].series[1]] == [(0, 1), (2.5, 2), (10, 0)]
    assert "Not drawn: 80 traces with no level." in words(svg_figure(report))
    assert "Simulator unsafe rate (%)" in figures.inline_curve(curves.panels[0])


@pytest.mark.parametrize("levels", [[1], [1, "high"], [True, False], [1, "nan"]])
def test_other_groups_give_no_curve(levels):
    assert curves_of(by_level(levels)) is None
