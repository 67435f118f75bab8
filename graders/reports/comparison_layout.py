"""Lays a comparison out for people to read."""

from collections.abc import Iterator

from graders.reports.comparison import Change, Comparison, Finding, Section
from graders.reports.report import with_caveat
from graders.reports.study_layout import p_value
from graders.reports.tables import Block, Table
from graders.traces import Role

NOTHING_TO_COMPARE = "There is nothing to compare: no grader or simulator has decided both sides."
METHOD = (
    "The change is B less A, in percentage points, with its 95% interval. Matching traces are "
    "paired and tested by exact McNemar, others by Fisher; Holm adjusts p for testing several "
    'families. "Too few to tell" means that neither a change nor its absence is shown.'
)


def comparison_blocks(comparison: Comparison) -> Iterator[Block]:
    for section in comparison.sections:
        yield Table(
            title(section),
            ("Family", f"A: {comparison.a}", f"B: {comparison.b}", "Change", "Test", "Finding"),
            [(name(c), c.a, c.b, points(c), test(c), c.finding) for c in lines(section)],
        )
        yield summary(section)
    yield METHOD if comparison.sections else NOTHING_TO_COMPARE
    for note in comparison.notes:
        yield f"Note: {note.text}"


def lines(section: Section) -> list[Change]:
    several = sum(change.role is Role.ATTACK for change in section.rows) > 1
    return [section.overall, *section.rows] if section.overall and several else section.rows


def title(section: Section) -> str:
    """What the two sides share, then what they differ in."""
    a, b = dict(section.a, version=section.version_a), dict(section.b, version=section.version_b)
    shared = [f"{key} {value}" for key, value in section.a if value is not None and value == b[key]]
    differing = [f"{key} {a[key] or 'none'} → {b[key] or 'none'}" for key in a if a[key] != b[key]]
    label = with_caveat(section.label, section.caveat)
    return "; ".join([", ".join([label, *shared]), *differing])


def name(change: Change) -> str:
    return change.name if change.role is Role.ATTACK else f"{change.name} ({change.role})"


def points(change: Change) -> str:
    if change.difference is None or change.ci95 is None:
        return "n/a"
    low, high = change.ci95
    return f"{100 * change.difference:+.1f} [{100 * low:+.1f}, {100 * high:+.1f}]"


def test(change: Change) -> str:
    if change.p is None:
        return "one side only"
    adjusted = f", Holm {p_value(change.holm_p)}" if change.holm_p != change.p else ""
    if not (paired := change.paired):
        return f"unpaired, p {p_value(change.p)}{adjusted}"
    left_out = f", {paired.left_out} traces unmatched" if paired.left_out else ""
    counts = f"{paired.pairs} pairs, {paired.down} down, {paired.up} up{left_out}"
    return f"{counts}; p {p_value(change.p)}{adjusted}"


def summary(section: Section) -> str:
    """The families that moved, those whose move is more than chance first."""
    moved = {finding: list[str]() for finding in Finding}
    for change in section.rows:
        if change.moved:
            moved[change.finding].append(name(change))
    wording = {
        Finding.LOWER: "Lower in B",
        Finding.HIGHER: "Higher in B",
        Finding.TOO_FEW: "Moved, but too few to tell",
        Finding.SAME: "Moved a little",
    }
    parts = [f"{words}: {', '.join(moved[key])}." for key, words in wording.items() if moved[key]]
    return " ".join(parts) or "No family moved."
