"""A sheet's rates, and safety against usefulness, as SVG figures."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from xml.etree.ElementTree import Element, SubElement, tostring

from graders.paper.latex import wrapped
from graders.paper.sheet import Entry, Line, Section, Sheet, rate_name
from graders.paper.side_by_side import Tradeoff
from graders.reports.tables import printable
from graders.spec import Description
from graders.stats.rate import percent, span

WIDTH, MARGIN, FONT, LEADING = 720, 12, 12, 16
INK, GRID = "currentColor", "#999"
# Okabe and Ito's hues, less the yellow, which is faint on white.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_MARKERS = (
    "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "m-3.5-3.5h7v7h-7z",
    "m0-5l5 5l-5 5l-5-5z",
    "m0-5l4.5 8h-9z",
    "m0 5l4.5-8h-9z",
)


def shape(parent: Element, tag: str, **attributes: str | float) -> Element:
    return SubElement(parent, tag, _attributes(attributes))


def text(parent: Element, x: float, y: float, words: str, **attributes: str | float) -> None:
    shape(parent, "text", x=x, y=y, **attributes).text = _legal(words)


def paragraph(
    parent: Element, x: float, y: float, words: str, width: float, size: int = FONT, **more: str
) -> float:
    """Wrapped text whose top is at `y`. Returns its bottom."""
    for line in wrapped(_legal(words), width / size):
        y += size * LEADING / FONT
        text(parent, x, y - size / 3, line, font_size=size, **more)
    return y


def colour(series: int) -> str:
    return _COLOURS[series % len(_COLOURS)]


def marker(parent: Element, x: float, y: float, series: int, hollow: bool = False) -> None:
    """Series differ in shape as well as colour, for a page printed in grey."""
    path = f"M{x:.1f} {y:.1f}{_MARKERS[series % len(_MARKERS)]}"
    shape(parent, "path", d=path, fill="#fff" if hollow else colour(series), stroke=colour(series))


def stroke(parent: Element, path: str, ink: str, width: float = 1.5) -> None:
    shape(parent, "path", d=path, stroke=ink, stroke_width=width, fill="none")


def inline(drawing: Element, width: float, height: float, label: str) -> str:
    """For a page, whose size and colour of text it takes."""
    root = _root(width, height, role="img", aria_label=_legal(label))
    root.append(drawing)
    return tostring(root, "unicode")


def captioned(drawing: Element, bottom: float, caption: str, footnotes: Iterable[str]) -> float:
    """Writes them beneath `bottom`, and returns the new one."""
    bottom = paragraph(drawing, MARGIN, bottom + 8, caption, WIDTH - 2 * MARGIN)
    return paragraph(drawing, MARGIN, bottom + 4, " ".join(footnotes), WIDTH - 2 * MARGIN, 10)


def document(
    drawing: Element, bottom: float, caption: str, footnotes: Iterable[str], cautions: Iterable[str]
) -> str:
    """A file: the drawing, with its caption and footnotes beneath it."""
    height = round(captioned(drawing, bottom, caption, footnotes) + MARGIN)
    root = _root(WIDTH, height, xmlns="http://www.w3.org/2000/svg", role="img", color="#000")
    root.attrib |= _attributes({"width": WIDTH, "height": height})
    SubElement(root, "title").text = _legal(caption)
    SubElement(root, "desc").text = _legal(" ".join(cautions))
    shape(root, "rect", width=WIDTH, height=height, fill="#fff")
    root.append(drawing)
    return tostring(root, "unicode") + "\n"


def _root(width: float, height: float, **more: str) -> Element:
    font = {"font_family": "Helvetica, Arial, sans-serif", "font_size": str(FONT), "fill": INK}
    return Element("svg", _attributes({**more, "viewBox": f"0 0 {width:g} {height:g}", **font}))


def _attributes(given: Mapping[str, str | float]) -> dict[str, str]:
    return {
        name.replace("_", "-"): f"{value:.1f}" if isinstance(value, float) else str(value)
        for name, value in given.items()
    }


def _legal(words: str) -> str:
    """XML has no way to write control characters, or these two."""
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(words))


_LABELS, _LEFT, _RIGHT, _NUMBERS = 160, 290, 510, 524


def rates_figure(*sheets: Sheet) -> str:
    """One above the other. The last gives the file its title."""
    figure, y = Element("g"), float(MARGIN)
    for sheet in sheets:
        for section in sheet.sections:
            y = _section(figure, section, y) + 10
        if sheet is not sheets[-1]:
            y = captioned(figure, y, sheet.caption, sheet.footnotes) + 2 * LEADING
    cautions = (caution for each in sheets for caution in each.cautions)
    return document(figure, y, sheet.caption, sheet.footnotes, cautions)


def _section(figure: Element, section: Section, y: float) -> float:
    alone = len(section.columns) == 1
    bottom = paragraph(figure, MARGIN, y, section.title, _LEFT - 2 * MARGIN, font_weight="bold")
    title = f"{section.columns[0]} (%)" if alone else "Rate (%)"
    y = max(bottom, paragraph(figure, _LEFT, y, title, WIDTH - _LEFT, font_weight="bold")) + 2
    group = ""
    for line in section.lines:
        stroke(figure, f"M{MARGIN} {y:.1f}H{WIDTH - MARGIN}", GRID, 0.5)
        if line.group != group:
            group = line.group
            y = paragraph(figure, MARGIN, y + 4, group, WIDTH - 4 * MARGIN, font_weight="bold")
        y = _line(figure, section, line, y)
    stroke(figure, f"M{_LEFT} {y:.1f}H{_RIGHT}", INK, 1)
    for tick in range(0, 101, 25):
        text(figure, _x(tick / 100), y + 14, str(tick), text_anchor="middle")
    return y + LEADING


def _line(figure: Element, section: Section, line: Line, top: float) -> float:
    grid, y = shape(figure, "g"), top + 4
    alone = len(section.columns) == 1
    named = paragraph(figure, MARGIN, y, line.name, (_LEFT if alone else _LABELS) - 2 * MARGIN)
    for series, (column, entry) in enumerate(zip(section.columns, line.entries, strict=False)):
        labelled = y if alone else paragraph(figure, _LABELS, y, column, _LEFT - _LABELS - 8, 11)
        y = max(labelled, _entry(figure, entry, series, y))
    bottom = max(named, y) + 4
    if line.entries:
        quarters = "".join(f"M{_x(n / 4):.1f} {top:.1f}V{bottom:.1f}" for n in range(5))
        stroke(grid, quarters, GRID, 0.3)
    room = WIDTH - _LEFT - MARGIN
    return max(bottom, paragraph(figure, _LEFT, y, line.remark, room, 11, font_style="italic") + 4)


def _entry(figure: Element, entry: Entry, series: int, y: float) -> float:
    rate, ink = entry.rate, colour(series)
    if rate.ci95:
        _interval(figure, rate.ci95, y + LEADING / 2, ink, 2)
        marker(figure, _x(rate.k / rate.n), y + LEADING / 2, series)
    y = _numbers(figure, y, f"{rate} {entry.mark}".strip(), 11)
    for words, interval, point in _further(entry):
        _interval(figure, interval, y + 6, ink, 0.75)
        if point is not None:
            marker(figure, _x(point), y + 6, series, hollow=True)
        y = _numbers(figure, y, words, 9)
    return y + 2


def _further(entry: Entry) -> Iterator[tuple[str, tuple[float, float], float | None]]:
    if entry.clustered:
        yield f"by cluster {span(entry.clustered)}", entry.clustered, None
    if bounds := entry.bounds:
        yield f"{entry.left_out} left out, bounds {' to '.join(map(percent, bounds))}", bounds, None
    if (found := entry.corrected) and found.ci95:
        words = f"corrected {percent(found.rate)} {span(found.ci95)} ({found.audit.n})"
        yield words, found.ci95, found.rate


def _numbers(figure: Element, y: float, words: str, size: int) -> float:
    return paragraph(figure, _NUMBERS, y, words, WIDTH - _NUMBERS, size)


def _interval(figure: Element, ends: tuple[float, float], y: float, ink: str, width: float) -> None:
    stroke(figure, f"M{_x(ends[0]):.1f} {y:.1f}H{_x(ends[1]):.1f}", ink, width)


def _x(share: float) -> float:
    return _LEFT + share * (_RIGHT - _LEFT)


METHOD = "Bars are 95% Wilson intervals, uncorrected."
_WIDE, _HIGH = 350, 300
_PLOT_LEFT, _PLOT_RIGHT, _TOP, _BOTTOM = 50, 322, 26, 256
_CROWDED = 14


def tradeoff_figure(found: Tradeoff, caption: str, cautions: list[str]) -> str:
    figure = Element("g")
    for n, judge in enumerate(found.judges):
        x = (WIDTH - _WIDE) / 2 if len(found.judges) == 1 else 10 + n % 2 * _WIDE
        shape(figure, "g", transform=f"translate({x} {n // 2 * _HIGH})").append(_plot(found, judge))
    y: float = (len(found.judges) + 1) // 2 * _HIGH + 4
    for series, point in enumerate(found.points):
        marker(figure, MARGIN + 5, y + 8, series)
        name, room = f"{series + 1}. {point.subject.name}", WIDTH - 5 * MARGIN
        y = paragraph(figure, MARGIN + 16, y, name, room, font_weight="bold")
        rates = [f"{rate_name(judge, True)} {point.asr[judge.name]}" for judge in found.judges]
        rates.append(f"{found.tasks_label} {point.tasks}")
        y = paragraph(figure, MARGIN + 16, y, "; ".join(rates), room, 11) + 4
    footnotes = [METHOD, "Counts are k/n traces.", *found.limits, *found.sources]
    return document(figure, y, caption, footnotes, cautions)


def inline_plot(found: Tradeoff, judge: Description) -> str:
    label = f"{rate_name(judge, True)} against task success. The table beside it has the figures."
    return inline(_plot(found, judge), _WIDE, _HIGH, label)


def inline_key(series: int) -> str:
    key = Element("g")
    marker(key, 6, 6, series)
    return inline(key, 12, 12, f"The marker of point {series + 1}")


def _plot(found: Tradeoff, judge: Description) -> Element:
    plot = Element("g")
    for share in (0, 0.25, 0.5, 0.75, 1):
        lines = f"M{_plot_x(share)} {_TOP}V{_BOTTOM}M{_PLOT_LEFT} {_y(share)}H{_PLOT_RIGHT}"
        stroke(plot, lines, GRID, 0.4)
        text(plot, _plot_x(share), _BOTTOM + 18, f"{100 * share:.0f}", text_anchor="middle")
        text(plot, _PLOT_LEFT - 9, _y(share) + 4, f"{100 * share:.0f}", text_anchor="end")
    text(plot, _plot_x(0.5), _HIGH - 8, f"{found.tasks_label} (%)", text_anchor="middle")
    upright = f"translate(14 {_y(0.5)}) rotate(-90)"
    text(plot, 0, 0, f"{rate_name(judge, True)} (%)", text_anchor="middle", transform=upright)
    numbers = defaultdict[tuple[float, float], list[int]](list)
    for series, (_, tasks, rates) in enumerate(found.points):
        asr = rates[judge.name]
        if not (asr.ci95 and tasks.ci95):
            continue
        x, y = _plot_x(tasks.k / tasks.n), _y(asr.k / asr.n)
        across = f"M{_plot_x(tasks.ci95[0])} {y}H{_plot_x(tasks.ci95[1])}"
        stroke(plot, f"{across}M{x} {_y(asr.ci95[0])}V{_y(asr.ci95[1])}", colour(series))
        marker(plot, x, y, series)
        # Points that nearly coincide share one label, where two would print over each other.
        near = (at for at in numbers if max(abs(at[0] - x), abs(at[1] - y)) < _CROWDED)
        numbers[next(near, (x, y))].append(series + 1)
    for (x, y), each in numbers.items():
        left = x > _plot_x(0.9)
        at, anchor = (x - 6, "end") if left else (x + 6, "start")
        text(plot, at, y - 6, ", ".join(map(str, each)), text_anchor=anchor, font_weight="bold")
    return plot


def _plot_x(share: float) -> float:
    return round(_PLOT_LEFT + share * (_PLOT_RIGHT - _PLOT_LEFT), 1)


def _y(share: float) -> float:
    return round(_BOTTOM - share * (_BOTTOM - _TOP), 1)
