"""A sheet's rates, and safety against usefulness, as SVG. matplotlib loads on first use."""

import io
import re
import threading
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from html import escape
from typing import Any

from graders.paper.sheet import Entry, Section, Sheet, rate_name, wrapped
from graders.paper.side_by_side import Tradeoff
from graders.spec import Description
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
        """In percent, with no frame."""
        axes = self._figure.add_axes((left, -bottom, right - left, bottom - top), frameon=False)
        axes.set(xlim=(0, 100), xticks=_TICKS, yticks=[])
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
            for section in sheet.sections:
                y = _draw_section(page, section, y + _MARGIN)
            y = page.caption(y, sheet.caption, sheet.footnotes) + _MARGIN
        return page.file(y, sheet.caption, (each for s in sheets for each in s.cautions))


def _draw_section(page: _Page, section: Section, y: float) -> float:
    alone = len(section.columns) == 1
    top = y = max(
        page.text(_MARGIN, y, section.title, _AXIS_LEFT - _MARGIN, weight="bold"),
        page.text(_AXIS_LEFT, y, f"{section.columns[0] if alone else 'Rate'} (%)", weight="bold"),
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
            y = max(labelled, _draw_entry(page, entry, series, y))
        if line.entries:
            gridded += [(tick, start, max(named, y) + 4) for tick in _TICKS]
        y = max(named, page.text(_AXIS_LEFT, y, line.remark, size=10, style="italic")) + 4
    page.line((_AXIS_LEFT, _AXIS_RIGHT), y, color="black", linewidth=1)
    axes = page.axes(_AXIS_LEFT, _AXIS_RIGHT, top, y)
    if gridded:
        axes.vlines(*zip(*gridded, strict=True), color=_GREY, linewidth=0.3, clip_on=False)
    axes.set_ylim(y, top)
    return y + 20


def _draw_entry(page: _Page, entry: Entry, series: int, y: float) -> float:
    """The rate, and beneath it in thinner lines its other intervals."""
    rate, style = entry.rate, _style(series) | {"linewidth": 2}
    bars = [(f"{rate} {entry.mark}".strip(), rate.ci95, rate.rate)]
    if entry.clustered:
        bars.append((f"by cluster {span(entry.clustered)}", entry.clustered, None))
    if bounds := entry.bounds:
        words = f"{entry.left_out} left out, bounds {' to '.join(map(percent, bounds))}"
        bars.append((words, bounds, None))
    if (found := entry.corrected) and found.ci95:
        words = f"corrected {percent(found.rate)} {span(found.ci95)} ({found.audit.n})"
        bars.append((words, found.ci95, found.rate))
    size = 10
    for words, interval, point in bars:
        if interval:
            shares = interval if point is None else (*interval, point)
            xs = [_AXIS_LEFT + share * (_AXIS_RIGHT - _AXIS_LEFT) for share in shares]
            page.line(xs, y + 0.7 * size, markevery=slice(2, None), **style)
        y = page.text(_NUMBERS_AT, y, words, _WIDTH - 4, size=size)
        size, style = 8, style | {"linewidth": 0.75, "markerfacecolor": "white"}
    return y + 2


def tradeoff_figure(found: Tradeoff, caption: str, cautions: list[str]) -> str:
    with _new_page() as page:
        left = (_WIDTH - _PLOT_WIDTH * min(2, len(found.judges))) / 2
        for n, judge in enumerate(found.judges):
            x, y = left + n % 2 * _PLOT_WIDTH, float(n // 2 * _PLOT_HEIGHT)
            _draw_plot(page, x, y, *_plotted(found, judge))
        y += _PLOT_HEIGHT + 4
        for series, point in enumerate(found.points):
            page.line([_MARGIN + 5], y + 8, **_style(series))
            y = page.text(_MARGIN + 16, y, f"{series + 1}. {point.subject.name}", weight="bold")
            rates = [f"{rate_name(judge, True)} {point.asr[judge.name]}" for judge in found.judges]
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
    return found.tasks_label, rate_name(judge, True), *points


def _draw_plot(
    page: _Page, left: float, top: float, across: str, up: str, *points: tuple[Rate, Rate]
) -> None:
    axes = page.axes(left + 54, left + _PLOT_WIDTH - 28, top + 26, top + _PLOT_HEIGHT - 44)
    axes.set(ylim=(0, 100), yticks=_TICKS, xlabel=f"{across} (%)", ylabel=_legal(f"{up} (%)"))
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
