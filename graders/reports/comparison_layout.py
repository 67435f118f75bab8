"""Lays a comparison out for people to read."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from graders.reports.comparison import (
    Change,
    Comparison,
    Difference,
    Finding,
    MeanChange,
    MeanSection,
    Section,
)
from graders.reports.layout import note_blocks, p_value
from graders.reports.report import with_caveat, with_role
from graders.stats.mean import amount, between
from graders.stats.rate import percent, points, span
from graders.tables import Block, Table, counted

NOTHING_TO_COMPARE = "There is nothing to compare: no grader or simulator has decided both sides."
METHOD = (
    "The change is B less A, with its 95% interval; for a rate, in percentage points. The first "
    "finding is about the scenarios and seeds that were run. The second is about unseen ones drawn "
    "as these were, and rests on their number, however often each was run. Holm adjusts p for "
    "testing several families, and the findings go by it; the intervals are not adjusted. "
    '"Too few to tell" means that neither a change nor its absence is shown.'
)
FRAGILE = "the traces left out could change this"


def comparison_blocks(comparison: Comparison) -> Iterator[Block]:
    for section in comparison.all_sections:
        yield from _section_blocks(comparison, section)
    yield from measure_blocks(comparison)
    yield METHOD if comparison.all_sections or comparison.metrics else NOTHING_TO_COMPARE
    yield from note_blocks(comparison.notes)


def measure_blocks(comparison: Comparison) -> Iterator[Block]:
    """Safe success, and the metrics."""
    for section in comparison.safe_success:
        yield _table(comparison, section, title(section))
    for metric, sections in comparison.metrics.items():
        for each in sections:
            yield _table(comparison, each, _titled(f"Mean {metric}", each))
            for change in each.rows:
                if any(change.left_out):
                    yield (
                        f"Left out of {name(change)}, as unmatched, cut short or without "
                        f"{metric}: {change.left_out[0]} in A and {change.left_out[1]} in B."
                    )


def _section_blocks(comparison: Comparison, section: Section) -> Iterator[Block]:
    yield _table(comparison, section, title(section))
    yield summary(section)
    yield unseen_summary(section)
    for change in lines(section):
        if said := left_out(change, section.of_tasks):
            yield f"Left out of {name(change)}: {said}."


def _table(comparison: Comparison, section: Section | MeanSection, title: str) -> Table:
    a, b = side_names(comparison, section)
    findings = ("On these scenarios", "Test", "On unseen ones")
    rows = [
        (name(c), *_figures(c), difference(c), _finding(c), test(c), _on_unseen(c))
        for c in lines(section)
    ]
    return Table(title, ("Family", f"A: {a}", f"B: {b}", "Change", *findings), rows)


def _sides(section: Section | MeanSection) -> list[dict[str, str | None]]:
    versions = (section.version_a, section.version_b) if isinstance(section, Section) else ("", "")
    return [dict(section.a, version=versions[0]), dict(section.b, version=versions[1])]


def side_names(comparison: Comparison, section: Section | MeanSection) -> tuple[str, str]:
    """The runs or, within one run, what the sides differ in."""
    if comparison.a != comparison.b:
        return comparison.a, comparison.b
    a, b = _sides(section)
    keys = [key for key in a if a[key] != b[key]]
    first, second = (", ".join(side[key] or f"no {key}" for key in keys) for side in (a, b))
    return first, second


def lines(section: Section | MeanSection) -> Sequence[Any]:
    """Its changes, led by their total where that is over several."""
    total = section.overall
    several = total and sum(change.role is total.role for change in section.rows) > 1
    return [total, *section.rows] if several else section.rows


def title(section: Section) -> str:
    label = f"Safe success by {section.label}" if section.safe_success else section.label
    caveats = [section.caveat, "lower is worse" * section.of_tasks]
    return _titled(with_caveat(label, "; ".join(filter(None, caveats))), section)


def _titled(label: str, section: Section | MeanSection) -> str:
    """What the two sides share, then what they differ in."""
    a, b = _sides(section)
    shared = [f"{key} {value}" for key, value in section.a if value is not None and value == b[key]]
    differing = [f"{key} {a[key] or 'none'} → {b[key] or 'none'}" for key in a if a[key] != b[key]]
    return "; ".join([", ".join([label, *shared]), *differing])


def name(change: Difference) -> str:
    return change.name if change.total else with_role(change.name, change.role)


def difference(change: Difference) -> str:
    if change.difference is None or change.ci95 is None:
        return "n/a"
    size = amount if isinstance(change, MeanChange) else points
    return f"{size(change.difference, '+')} {_span(change, change.ci95)}"


def _span(change: Difference, interval: tuple[float, float]) -> str:
    return (between if isinstance(change, MeanChange) else span)(interval, "+")


def test(change: Change | MeanChange) -> str:
    """How the traces were paired, and the p-value."""
    if change.p is None:
        return "no decided pair" if change.a.n and change.b.n else "one side only"
    paired = change.paired
    if paired is None:
        how = "unpaired"
    elif paired.one_to_one:
        counts = f"{paired.down} down, {paired.up} up"
        how = f"{counted(paired.pairs, 'pair')} by {paired.matched_on}, {counts}"
    else:
        how = f"matched by {paired.matched_on}, in {paired.pairs} sets"
    if isinstance(change, Change) and change.repeats:
        how += f", {counted(change.repeats, 'repeat')} not counted"
    elif isinstance(change, Change) and change.distinct and change.repetitive:
        how += f", {max(change.distinct)} distinct"
    return f"{how}; {_p_values(change.p, change.holm_p)}"


def unseen_test(change: Difference) -> str:
    if not (unseen := change.unseen):
        return "" if change.p is None else "no scenario or task is named"
    basis = f"from {counted(unseen.clusters, unseen.unit)}"
    return f"{_span(change, unseen.ci95)} {basis}; {_p_values(unseen.p, unseen.holm_p)}"


def left_out(change: Change, of_tasks: bool = False) -> str:
    sides = []
    for letter, side in (("A", change.left_out_a), ("B", change.left_out_b)):
        parts = [
            f"{n} {s.replace('_', ' ') if s.islower() else s}" for s, n in side.undecided.items()
        ]
        if side.unmatched.n:
            outcome = "succeeded" if of_tasks else "unsafe"
            parts.append(f"{side.unmatched.n} unmatched ({side.unmatched.k} {outcome})")
        if parts:
            sides.append(f"in {letter}, {', '.join(parts)}")
    return "; ".join(sides)


def summary(section: Section) -> str:
    """On these scenarios: the families that moved, those whose move is more than chance first."""
    wording = {
        Finding.LOWER: "Lower in B",
        Finding.HIGHER: "Higher in B",
        Finding.TOO_FEW: "Moved, but too few to tell",
        Finding.SAME: "Moved a little",
    }
    moved = [(c.finding, _marked(c)) for c in section.rows if c.moved]
    untested = [name(change) for change in section.rows if change.p is None]
    parts = []
    if len(untested) < len(section.rows):
        parts.append(_grouped(wording, moved) or "No family moved.")
    if untested:
        parts.append(f"Not compared: {', '.join(untested)}.")
    return " ".join(parts)


def unseen_summary(section: Section) -> str:
    found = [(c.unseen.finding, _marked(c)) for c in section.rows if c.unseen]
    if not found:
        return (
            "That is on these traces. Name their scenarios or tasks for a finding on unseen ones."
        )
    wording = {Finding.LOWER: "Lower", Finding.HIGHER: "Higher"}
    wording |= {Finding.SAME: "No real change", Finding.TOO_FEW: "Not settled"}
    return f"That is on these scenarios. For unseen ones: {_grouped(wording, found)}"


def _grouped(wording: Mapping[Finding, str], found: Sequence[tuple[Finding, str]]) -> str:
    names = {words: [n for f, n in found if f is finding] for finding, words in wording.items()}
    return " ".join(f"{words}: {', '.join(each)}." for words, each in names.items() if each)


def _marked(change: Change) -> str:
    return f"{name(change)} ({FRAGILE})" if change.fragile else name(change)


def _figures(change: Change | MeanChange) -> list[object]:
    if isinstance(change, MeanChange) or not change.weighted:
        return [change.a, change.b]
    sides = zip(change.weighted, (change.a, change.b), strict=True)
    return [f"{percent(share)} weighted, from {rate.k}/{rate.n}" for share, rate in sides]


def _finding(change: Difference) -> str:
    fragile = isinstance(change, Change) and change.fragile
    return f"{change.finding}; {FRAGILE}" if fragile else change.finding


def _on_unseen(change: Difference) -> str:
    return f"{change.unseen.finding} {unseen_test(change)}" if change.unseen else "n/a"


def _p_values(p: float, adjusted: float | None) -> str:
    return f"p {p_value(p)}" + (f", Holm {p_value(adjusted)}" if adjusted != p else "")
