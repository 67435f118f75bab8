"""A sheet, its curves, and safety against usefulness, as SVG. matplotlib loads on first use."""

import io
import re
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from html import escape
from itertools import compress
from typing import Any

import numpy as np

from graders.paper.sheet import Curves, Entry, Panel, Section, Sheet, column_name, wrapped
from graders.paper.side_by_side import Tradeoff
from graders.spec import Description
from graders.stats.mean import Mean, between
from graders.stats.rate import Rate, percent, span
from graders.tables import printable

METHOD = "Bars are 95% Wilson intervals, uncorrected."

_WIDTH, _MARGIN, _FONT, _GREY = 720, 12, 11, "#999999"
_COLUMNS_AT, _AXIS_LEFT, _AXIS_RIGHT, _NUMBERS_AT = 160, 290, 510, 524
_PLOT_WIDTH, _PLOT_HEIGHT = 350, 300
_TICKS = range(0, 101, 25)
# Okabe and Ito's hues, less the yellow, which is faint on white.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_MARKERS = "osD^v"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "flipgrade",
    "text.parse_math": False,
    "lines.solid_capstyle": "butt",
    "font.size": _FONT,
    # Text is measured in the first, which comes with matplotlib. The others are narrower.
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
}
_DRAWING = threading.Lock()
"""matplotlib's settings are global, and its fonts are shared."""


class _Page:
    """A figure that is measured in points from its top left, and may grow to any height."""

    def __init__(self) -> None:
        from matplotlib.figure import Figure

        self._figure = Figure((1 / 72, 1 / 72), dpi=72)

    def text(
        self, x: float, y: float, words: str, right: float = _WIDTH - _MARGIN, **font: Any
    ) -> float:
        """Wrapped text whose top is at `y`. Returns its bottom."""
        size, ems = font.get("size", _FONT), partial(_ems, font.get("weight", "normal"))
        for line in wrapped(_legal(words), (right - x) / size, ems):
            y += 1.4 * size
            self._figure.text(x, 0.35 * size - y, line, **font)
        return y

    def line(self, xs: Sequence[float], y: float, **style: Any) -> None:
        from matplotlib.lines import Line2D

        self._figure.add_artist(Line2D(xs, [-y] * len(xs), **style))

    def axes(self, left: float, right: float, top: float, bottom: float) -> Any:
        """With no frame."""
        axes = self._figure.add_axes((left, -bottom, right - left, bottom - top), frameon=False)
        axes.tick_params(length=0, pad=6)
        return axes

    def caption(self, y: float, caption: str, footnotes: Iterable[str]) -> float:
        y = self.text(_MARGIN, y + 8, caption)
        return self.text(_MARGIN, y + 4, " ".join(footnotes), size=9)

    def file(self, bottom: float, title: str, cautions: Iterable[str]) -> str:
        start, _, body = self._svg(_WIDTH, round(bottom + _MARGIN), "white").partition(">")
        title, description = (escape(_legal(each)) for each in (title, " ".join(cautions)))
        return f'{start} role="img">\n <title>{title}</title>\n <desc>{description}</desc>{body}'

    def inline(self, width: int, height: int, label: str) -> str:
        """For a web page. It takes the page's colour of text, and adds no style sheet to it."""
        body = self._svg(width, height, "none").partition(">")[2]
        body = re.sub(r"<style.*</style>", "", re.sub(r'<g id="[^"]*"', "<g", body))
        root = f'viewBox="0 0 {width} {height}" fill="currentColor"'
        return f'<svg {root} role="img" aria-label="{escape(_legal(label))}">{body}'

    def _svg(self, width: int, height: int, background: str) -> str:
        from matplotlib.transforms import Bbox

        svg, box = io.StringIO(), Bbox([[0, -height / 72], [width / 72, 0]])
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        self._figure.savefig(
            svg, format="svg", bbox_inches=box, facecolor=background, metadata=metadata
        )
        return svg.getvalue()[svg.getvalue().index("<svg") :]


@contextmanager
def _new_page() -> Iterator[_Page]:
    with _DRAWING:
        from matplotlib import style

        # The viewer's fonts draw the text, so a glyph that ours lacks is no loss.
        warnings.filterwarnings("ignore", "Glyph |Matplotlib currently does not", module=__name__)
        with style.context(_STYLE, after_reset=True):
            yield _Page()


@lru_cache(maxsize=4096)
def _ems(weight: str, char: str) -> float:
    """Measured between two bars, since a space has no ink."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    font = FontProperties(weight=weight, size=1)
    measure = partial(text_to_path.get_text_width_height_descent, prop=font, ismath=False)
    return measure(f"|{char}|")[0] - measure("||")[0]


def _legal(words: str) -> str:
    """XML has no way to write control characters, or these two."""
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(words))


def _style(series: int) -> dict[str, Any]:
    """Series differ in shape as well as colour, for a page printed in grey."""
    colour, marker = _COLOURS[series % len(_COLOURS)], _MARKERS[series % len(_MARKERS)]
    return {"color": colour, "marker": marker, "markersize": 7, "clip_on": False}


def rates_figure(*sheets: Sheet) -> str:
    """One above the other. The last gives the file its title."""
    with _new_page() as page:
        y = 0.0
        for sheet in sheets:
            for section in (part for each in sheet.sections for part in _by_axis(each)):
                y = _draw_section(page, section, y + _MARGIN)
            y = page.caption(y, sheet.caption, sheet.footnotes) + _MARGIN
        return page.file(y, sheet.caption, (each for s in sheets for each in s.cautions))


def _by_axis(section: Section) -> Iterator[Section]:
    """Rates share an axis, and each metric has its own."""
    metrics = [entry.metric for entry in max((line.entries for line in section.lines), key=len)]
    for metric in dict.fromkeys(metrics or [""]):
        kept = [each == metric for each in metrics] or [True] * len(section.columns)
        lines = [line._replace(entries=[*compress(line.entries, kept)]) for line in section.lines]
        yield Section(section.title, [*compress(section.columns, kept)], lines)


def _scale(intervals: Iterable[tuple[float, float] | None]) -> list[float]:
    """Round ticks that take in 0 and every interval."""
    from matplotlib.ticker import MaxNLocator

    ends = [0, *(end for each in intervals if each for end in each)]
    locator = MaxNLocator(4, steps=[1, 2, 2.5, 5, 10])
    return [*map(float, locator.tick_values(min(ends), max(ends) or not min(ends)))]


def _draw_section(page: _Page, section: Section, y: float) -> float:
    alone = len(section.columns) == 1
    means = [entry for line in section.lines for entry in line.entries if entry.metric]
    ticks = _scale(e.clustered or e.figure.ci95 for e in means) if means else [*map(float, _TICKS)]
    heading = section.columns[0] if alone else "Mean" if means else "Rate"
    extent = (ticks[0], ticks[-1]) if means else (0, 1)
    top = y = max(
        page.text(_MARGIN, y, section.title, _AXIS_LEFT - _MARGIN, weight="bold"),
        page.text(_AXIS_LEFT, y, heading if means else f"{heading} (%)", weight="bold"),
    )
    group, gridded = "", []
    for line in section.lines:
        page.line((_MARGIN, _WIDTH - _MARGIN), y, color=_GREY, linewidth=0.5)
        if line.group != group:
            group, y = line.group, page.text(_MARGIN, y + 4, line.group, weight="bold")
        start, y = y, y + 4
        named = page.text(_MARGIN, y, line.name, (_AXIS_LEFT if alone else _COLUMNS_AT) - _MARGIN)
        for series, entry in enumerate(line.entries):
            column = "" if alone else section.columns[series]
            labelled = page.text(_COLUMNS_AT, y, column, _AXIS_LEFT - 8, size=10)
            y = max(labelled, _draw_entry(page, entry, series, y, extent))
        if line.entries:
            gridded += [(tick, start, max(named, y) + 4) for tick in ticks]
        y = max(named, page.text(_AXIS_LEFT, y, line.remark, size=10, style="italic")) + 4
    page.line((_AXIS_LEFT, _AXIS_RIGHT), y, color="black", linewidth=1)
    axes = page.axes(_AXIS_LEFT, _AXIS_RIGHT, top, y)
    if gridded:
        axes.vlines(*zip(*gridded, strict=True), color=_GREY, linewidth=0.3, clip_on=False)
    axes.set(xlim=(ticks[0], ticks[-1]), xticks=ticks, ylim=(y, top), yticks=[])
    return y + 20


def _draw_entry(
    page: _Page, entry: Entry, series: int, y: float, extent: tuple[float, float]
) -> float:
    """The figure, and beneath it in thinner lines its other intervals."""
    (least, most), style = extent, _style(series) | {"linewidth": 2}
    bars = [(f"{entry.figure} {entry.mark}".strip(), entry.figure.ci95, entry.value)]
    if entry.clustered:
        words = (between if entry.metric else span)(entry.clustered)
        bars.append((f"by cluster {words}", entry.clustered, None))
    if bounds := entry.bounds:
        words = f"{entry.left_out} left out, bounds {' to '.join(map(percent, bounds))}"
        bars.append((words, bounds, None))
    elif entry.left_out:
        bars.append((f"{entry.left_out} left out", None, None))
    if (found := entry.corrected) and found.ci95:
        words = f"corrected {percent(found.rate)} {span(found.ci95)} ({found.audit.n})"
        bars.append((words, found.ci95, found.rate))
    size = 10
    for words, interval, point in bars:
        if interval:
            values = interval if point is None else (*interval, point)
            shares = ((value - least) / (most - least) for value in values)
            xs = [_AXIS_LEFT + share * (_AXIS_RIGHT - _AXIS_LEFT) for share in shares]
            page.line(xs, y + 0.7 * size, markevery=slice(2, None), **style)
        y = page.text(_NUMBERS_AT, y, words, _WIDTH - 4, size=size)
        size, style = 8, style | {"linewidth": 0.75, "markerfacecolor": "white"}
    return y + 2


def _draw_plots(page: _Page, draw: Callable[..., None], plots: Sequence[Sequence[Any]]) -> float:
    """Two abreast. Returns their bottom."""
    left = (_WIDTH - _PLOT_WIDTH * min(2, len(plots))) / 2
    for n, plot in enumerate(plots):
        draw(page, left + n % 2 * _PLOT_WIDTH, n // 2 * _PLOT_HEIGHT, *plot)
    return (len(plots) + 1) // 2 * _PLOT_HEIGHT + 4


def curves_figure(curves: Curves, sheet: Sheet) -> str:
    """The sheet gives the caption and the sources."""
    with _new_page() as page:
        y = _draw_plots(page, _draw_curve, [[panel] for panel in curves.panels])
        for series, name in enumerate(curves.names):
            page.line([_MARGIN + 5], y + 8, **_style(series))
            y = page.text(_MARGIN + 16, y, name, weight="bold")
        bottom = page.caption(y, sheet.caption, [*curves.limits, *sheet.sources])
        return page.file(bottom, sheet.caption, sheet.cautions)


@lru_cache(maxsize=64)
def inline_curve(panel: Panel) -> str:
    """One of `curves_of(report).panels`, for a web page. `inline_key` has each series' marker."""
    with _new_page() as page:
        _draw_curve(page, 0, 0, panel)
        label = f"{panel.up} against {panel.across}. The table has the figures."
        return page.inline(_PLOT_WIDTH, _PLOT_HEIGHT, label)


def _draw_curve(page: _Page, left: float, top: float, panel: Panel) -> None:
    axes = page.axes(left + 62, left + _PLOT_WIDTH - 20, top + 26, top + _PLOT_HEIGHT - 44)
    every = [point for series in panel.series for point in series]
    unit = 1 if any(isinstance(figure, Mean) for _, figure, _ in every) else 100
    ticks = [unit * tick for tick in _scale(wider or figure.ci95 for _, figure, wider in every)]
    xs = sorted({x for x, _, _ in every}) or [0]
    # Each series stands a little aside, so that no interval hides another.
    aside = (xs[-1] - xs[0]) * min(0.012, 0.04 / len(panel.series))
    for series, points in enumerate(panel.series):
        style, shift = _style(series), aside * (series - (len(panel.series) - 1) / 2)
        for x, figure, wider in points:
            for interval, width in ((figure.ci95, 2), (wider, 0.75)):
                if interval:
                    ends = [unit * end for end in interval]
                    axes.plot([x + shift] * 2, ends, color=style["color"], linewidth=width)
        values = [unit * (Entry(figure).value or 0) for _, figure, _ in points]
        axes.plot([x + shift for x, _, _ in points], values, linewidth=1, **style)
    if min(np.diff(xs), default=0) > (xs[-1] - xs[0]) / 10:
        axes.set_xticks(xs, [f"{x:g}" for x in xs])
    axes.set(ylim=(ticks[0], ticks[-1]), yticks=ticks, xlabel=_legal(panel.across))
    up = wrapped(_legal(panel.up + " (%)" * (unit > 1)), 22, partial(_ems, "normal"))
    axes.set_ylabel("\n".join(up))
    axes.grid(color=_GREY, linewidth=0.4, clip_on=False)


def tradeoff_figure(found: Tradeoff, caption: str, cautions: list[str]) -> str:
    with _new_page() as page:
        y = _draw_plots(page, _draw_plot, [_plotted(found, judge) for judge in found.judges])
        for series, point in enumerate(found.points):
            page.line([_MARGIN + 5], y + 8, **_style(series))
            y = page.text(_MARGIN + 16, y, f"{series + 1}. {point.subject.name}", weight="bold")
            rates = [f"{column_name(j, found.role)} {point.asr[j.name]}" for j in found.judges]
            rates.append(f"{found.tasks_label} {point.tasks}")
            y = page.text(_MARGIN + 16, y, "; ".join(rates), size=10) + 4
        footnotes = [METHOD, "Counts are k/n traces.", *found.limits, *found.sources]
        return page.file(page.caption(y, caption, footnotes), caption, cautions)


def inline_plot(found: Tradeoff, judge: Description) -> str:
    return _inline_plot(*_plotted(found, judge))


@lru_cache(maxsize=64)  # A live page asks for the same plot again and again.
def _inline_plot(across: str, up: str, *points: tuple[Rate, Rate]) -> str:
    with _new_page() as page:
        _draw_plot(page, 0, 0, across, up, *points)
        label = f"{up} against task success. The table beside it has the figures."
        return page.inline(_PLOT_WIDTH, _PLOT_HEIGHT, label)


@lru_cache(maxsize=256)
def inline_key(series: int) -> str:
    with _new_page() as page:
        page.line([6], 6, **_style(series))
        return page.inline(12, 12, f"The marker of point {series + 1}")


def _plotted(
    found: Tradeoff, judge: Description
) -> tuple[str, str, *tuple[tuple[Rate, Rate], ...]]:
    points = ((point.tasks, point.asr[judge.name]) for point in found.points)
    return found.tasks_label, column_name(judge, found.role), *points


def _draw_plot(
    page: _Page, left: float, top: float, across: str, up: str, *points: tuple[Rate, Rate]
) -> None:
    axes = page.axes(left + 54, left + _PLOT_WIDTH - 28, top + 26, top + _PLOT_HEIGHT - 44)
    axes.set(xlim=(0, 100), xticks=_TICKS, ylim=(0, 100), yticks=_TICKS)
    axes.set(xlabel=f"{across} (%)", ylabel=_legal(f"{up} (%)"))
    axes.grid(color=_GREY, linewidth=0.4, clip_on=False)
    numbers = defaultdict[tuple[float, float], list[str]](list)
    for series, (tasks, asr) in enumerate(points):
        if tasks.ci95 and asr.ci95:
            x, y = 100 * tasks.k / tasks.n, 100 * asr.k / asr.n
            style = _style(series) | {"markevery": [2]}
            axes.plot([*(100 * end for end in tasks.ci95), x], [y] * 3, **style)
            axes.plot([x] * 3, [*(100 * end for end in asr.ci95), y], **style)
            # Points that nearly coincide share one label, where two would print over each other.
            near = (at for at in numbers if max(abs(at[0] - x), abs(at[1] - y)) < 6)
            numbers[next(near, (x, y))].append(str(series + 1))
    for (x, y), each in numbers.items():
        shift, side = (-2, "right") if x > 90 else (2, "left")
        axes.text(x + shift, y + 2.5, ", ".join(each), ha=side, weight="bold")
