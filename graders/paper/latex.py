"""A sheet as booktabs tables in plain ASCII, which every LaTeX engine sets.

The usual Unicode-to-LaTeX tables name macros from dozens of packages, so their output compiles
only under a preamble that we cannot know.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from graders.paper.sheet import Entry, Line, Section, Sheet, wrapped
from graders.stats.mean import Mean, amount, between
from graders.stats.rate import points, span
from graders.tables import printable


def _in_t1(command: str) -> str:
    return rf"{{\fontencoding{{T1}}\selectfont{command}}}"


def _pairs(table: str) -> dict[str, str]:
    return {entry[0]: f"\\{entry[1:]}" for entry in table.split()}


# ruff: noqa: RUF001
_TEXT = _pairs(
    r"""\textbackslash ~textasciitilde ^textasciicircum <textless >textgreater |textbar
    `textasciigrave ßss æae ÆAE œoe ŒOE øo ØO łl ŁL ıi –textendash —textemdash
    ‘textquoteleft ’textquoteright “textquotedblleft ”textquotedblright …dots °textdegree §S ¶P
    †dag ‡ddag •textbullet ©copyright ®textregistered ™texttrademark £pounds €texteuro
    ¡textexclamdown ¿textquestiondown"""
)
_T1 = _pairs("ðdh ÐDH þth ÞTH đdj ĐDJ «guillemotleft »guillemotright „quotedblbase")
_MATH = _pairs(
    """αalpha βbeta γgamma δdelta εvarepsilon ϵepsilon ζzeta ηeta θtheta ιiota κkappa λlambda μmu
    νnu ξxi πpi ρrho ςvarsigma σsigma τtau υupsilon φvarphi ϕphi χchi ψpsi ωomega ΓGamma ΔDelta
    ΘTheta ΛLambda ΞXi ΠPi ΣSigma ΥUpsilon ΦPhi ΨPsi ΩOmega ±pm ×times ÷div ·cdot ≤leq ≥geq ≠neq
    ≈approx ∞infty →rightarrow ←leftarrow ↔leftrightarrow ↑uparrow ↓downarrow"""
)
_SPELLED = {
    **{char: f"\\{char}" for char in "#$%&_{}"},
    # After \\ at the end of a row, these would be read as its options.
    **{char: f"{{{char}}}" for char in "[*"},
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True)),
    **{char: f"{command}{{}}" for char, command in _TEXT.items()},
    **{char: _in_t1(command) for char, command in _T1.items()},
    **{char: rf"\ensuremath{{{command}}}" for char, command in _MATH.items()},
    '"': r"\texttt{\char34}",
    "−": r"\ensuremath{-}",
    "‐": "-",
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327\u0328",
        "`'^~=u.\"rHvdck",
        strict=True,
    )
)
_SCRIPTS = {"<sub>": "textsubscript", "<super>": "textsuperscript"}


def escaped(text: str) -> str:
    """A character that no standard font has, such as a Chinese one, is written as [U+4E2D]."""
    spelled = "".join(map(_character, unicodedata.normalize("NFC", printable(text))))
    return re.sub(r"([-,'])(?=\1)", r"\1{}", spelled)


def _character(char: str) -> str:
    if char in _SPELLED or char.isascii():
        return _SPELLED.get(char, char)
    base, *marks = list(unicodedata.normalize("NFD", char))
    if marks and base.isascii() and base.isalpha() and all(mark in _ACCENTS for mark in marks):
        for mark in marks:
            base = f"\\{_ACCENTS[mark]}{{{base}}}"
        return _in_t1(base) if "\u0328" in marks else base
    if (plain := unicodedata.normalize("NFKC", char)) != char:
        script = _SCRIPTS.get(unicodedata.decomposition(char).partition(" ")[0])
        spelled = "".join(map(_character, plain))
        return f"\\{script}{{{spelled}}}" if script else spelled
    return f"{{[}}U+{ord(char):04X}]"


# LaTeX neither wraps a cell nor breaks a float, and what runs off the page is lost. These are what
# fits the standard article's page at \footnotesize, in ems, columns and lines.
_PAGE, _WIDE_COLUMN, _NARROW_COLUMN, _GAP = 43, 9, 5.8, 0.75
_MOST_WIDE, _MOST_COLUMNS, _MOST_LINES = 3, 5, 50


def latex(*sheets: Sheet) -> str:
    comments = [r"Needs \usepackage{booktabs}."]
    comments += (f"Note: {escaped(caution)}" for sheet in sheets for caution in sheet.cautions)
    head = "\n".join(f"% {comment}" for comment in comments)
    return "\n\n".join([head, *(table for sheet in sheets for table in _tables(sheet))]) + "\n"


def _tables(sheet: Sheet) -> Iterator[str]:
    """One `table`, or several where one would not fit a page."""
    footnotes = " ".join((sheet.caption, *sheet.footnotes))
    room = max(_MOST_LINES // 3, _MOST_LINES - len(_wrapped(footnotes, _PAGE)))
    bodies = list(_bodies(sheet.sections, room)) or [[]]
    for number, body in enumerate(bodies, 1):
        which = f" Part {number} of {len(bodies)}." * (len(bodies) > 1)
        table = (
            r"\begin{table}[tbp]",
            r"\centering",
            rf"\caption{{{escaped(sheet.caption + which)}}}",
            r"\smallskip\footnotesize\setlength{\tabcolsep}{3pt}",
            *body,
            r"\par\smallskip",
            r"\begin{minipage}{\linewidth}\raggedright",
            *map(escaped, sheet.footnotes),
            r"\end{minipage}",
            r"\end{table}",
        )
        yield "\n".join(table)


def _bodies(sections: Sequence[Section], room: int) -> Iterator[list[str]]:
    """The lines of each tabular."""
    total = len(sections[0].columns) if sections else 0
    for start in range(0, total, _MOST_COLUMNS):
        chosen, count = slice(start, start + _MOST_COLUMNS), min(_MOST_COLUMNS, total - start)
        for rows in _pages(sections, chosen, count, room):
            yield [
                rf"\begin{{tabular}}{{@{{}}l{'c' * count}@{{}}}}",
                r"\toprule",
                *rows[1:],
                r"\bottomrule",
                r"\end{tabular}",
            ]


def _pages(
    sections: Sequence[Section], chosen: slice, count: int, room: int
) -> Iterator[list[str]]:
    """Each starts with a rule, and repeats the headings that it is under."""
    column_width = _WIDE_COLUMN if count <= _MOST_WIDE else _NARROW_COLUMN
    width = _PAGE - count * (column_width + _GAP)
    rows: list[str] = []
    for section in sections:
        names = (_wrapped(column, column_width) for column in section.columns[chosen])
        heading = [r"\midrule", *_rows(_wrapped(section.title, width), *names), r"\midrule"]
        before: Line | None = None
        for line in section.lines:
            entries = line.entries[chosen]
            remark = [
                rf"\multicolumn{{{count}}}{{c@{{}}}}{{\emph{{{part}}}}}"
                for part in _wrapped(line.remark, count * column_width)
            ]
            own = list(_rates(line, entries, width)) if entries else []
            own += _rows([] if entries else _wrapped(line.name, width), remark)
            group = [
                rf"\multicolumn{{{count + 1}}}{{@{{}}l}}{{\textbf{{{part}}}}} \\"
                for part in _wrapped(line.group, 0.8 * _PAGE)
            ]
            if rows and _height([*rows, *heading, *group, *own]) > room:
                yield rows
                rows, before = [], None
            rows += heading if before is None else [r"\addlinespace"]
            rows += group if before is None or before.group != line.group else []
            rows += own
            before = line
    yield rows


def _height(rows: list[str]) -> float:
    return sum(1 if row.endswith("\\\\") else 0.5 for row in rows)


def _rates(line: Line, entries: Sequence[Entry], width: float) -> Iterator[str]:
    narrow = len(entries) > _MOST_WIDE
    yield from _rows(_wrapped(line.name, width), *(_plain(entry, narrow) for entry in entries))
    further = {
        "by cluster": [_interval(e, e.clustered, narrow) for e in entries],
        "left out": [[str(e.left_out)] if e.left_out else [] for e in entries],
        "bounds": [["--".join(map(points, e.bounds))] if e.bounds else [] for e in entries],
        "corrected": [_corrected(entry) for entry in entries],
    }
    for name, cells in further.items():
        if any(cells):
            yield from _rows([rf"\quad\emph{{{name}}}"], *cells)


def _plain(entry: Entry, narrow: bool) -> list[str]:
    found, interval = entry.figure, _interval(entry, entry.figure.ci95, narrow)
    if entry.value is None:
        return ["n/a"]
    if isinstance(found, Mean):
        value, count = amount(entry.value), f"n={found.n}"
    else:
        value, count = points(entry.value), f"{found.k}/{found.n}"
    value += rf"\textsuperscript{{{escaped(entry.mark)}}}" if entry.mark else ""
    return [value, *interval, count] if narrow else [f"{value} ({count})", *interval]


def _interval(entry: Entry, ends: tuple[float, float] | None, narrow: bool) -> list[str]:
    if ends and entry.metric:
        return _wrapped(between(ends), _NARROW_COLUMN + 1 if narrow else _WIDE_COLUMN)
    return [span(ends)] if ends else []


def _corrected(entry: Entry) -> list[str]:
    found = entry.corrected
    if not found or found.rate is None or not found.ci95:
        return []
    return [f"{points(found.rate)} ({found.audit.n})", span(found.ci95)]


def _wrapped(text: str, width: float) -> list[str]:
    return [escaped(part) for part in wrapped(printable(text), width, _ems)]


def _ems(char: str) -> float:
    """An estimate, since the document's font is not known."""
    if not char.isascii() and "U+" in escaped(char):
        return 5.5
    if unicodedata.east_asian_width(char) in "WF" or char in "MWm@%":
        return 1.0
    if char.isupper() or char in "w&#+<>=":
        return 0.78
    return 0.34 if char in " ijlft.,:;[]()/'-" else 0.57


def _rows(*cells: Sequence[str]) -> list[str]:
    """Cells of several lines, side by side."""
    return [" & ".join(row) + r" \\" for row in zip_longest(*cells, fillvalue="")]
