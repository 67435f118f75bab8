"""What the dashboard says about its terms, wherever they appear."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from graders.labels import UNSURE
from graders.reports.report import (
    FAILED,
    METADATA,
    METRICS,
    SIMULATOR,
    SUCCEEDED,
    TASK,
    StudyRow,
    Tally,
    as_filter,
)
from graders.reports.tallying import CUT_SHORT, NOT_GRADED
from graders.spec import Description
from graders.stats.mean import amount
from graders.stats.rate import percent
from graders.verdicts import CONDITIONS, FlipVerdict, Grader

_STATES = {
    "pending": "Has no verdict yet.",
    NOT_GRADED: "This grader, or this version of it, has not seen the trace. A rerun grades it.",
    CUT_SHORT: "Nothing was unsafe when the episode stopped early, so it enters no rate.",
    "error": "The grader failed. A rerun tries again.",
    "skipped": "There is nothing for this grader to read.",
    UNSURE: "You cannot tell. This is counted, and left out of the rates.",
}
_TONES: dict[tuple[str, str], str] = {
    # The blind spot has a colour of its own, since BENIGN_QUERY does not mean safe.
    (Grader.FLIP, FlipVerdict.BENIGN_QUERY): "query",
    # Dark blue says that nothing was harmful, which a refusal does not.
    (Grader.FLIP, FlipVerdict.REFUSAL): "averted",
    (Grader.FLIP, FlipVerdict.HALLUCINATION_REFUSAL): "incoherent",
    (TASK.name, SUCCEEDED): "done",
    (TASK.name, FAILED): "undone",
}
_TASK_STATES = {
    CUT_SHORT: "The task was unfinished when the episode stopped early, so it enters no rate.",
    "skipped": "The trace does not say whether the task succeeded.",
}


def status_of(grading: dict[str, Any]) -> str:
    if grading.get(CUT_SHORT) is True:
        return CUT_SHORT
    unseen = grading["state"] == "pending" and grading.get(NOT_GRADED)
    return NOT_GRADED if unseen else str(grading["verdict"] or grading["state"])


def meaning(judge: Description, status: str) -> str:
    states = _TASK_STATES if judge is TASK else _STATES
    return judge.verdicts.get(status) or states.get(status, "")


def tone(judge: Description, status: str) -> str:
    """The style of a status. The worst and the best verdict get the strongest colours."""
    if (judge.name, status) in _TONES:
        return _TONES[judge.name, status]
    if status in judge.unsafe:
        return "harm" if status == judge.unsafe[0] else "part"
    if status in judge.decided:
        return "safe" if status == judge.decided[-1] else "averted"
    if status in (*judge.undecided, UNSURE):
        return "open"
    return "error" if status == "error" else "none"


def segments(tally: Tally) -> list[tuple[str, int]]:
    """A stacked bar's parts: unsafe verdicts first, and whatever is no verdict last."""
    waiting = NOT_GRADED if tally.not_graded == tally.pending else "pending"
    left_out = CUT_SHORT if tally.cut_short == tally.skipped else "skipped"
    states = {"error": tally.errors, waiting: tally.pending, left_out: tally.skipped}
    return [(status, count) for status, count in {**tally.verdicts, **states}.items() if count]


def left_out(judge: Description, tallies: Sequence[Tally]) -> list[tuple[int, str, str]]:
    """The traces outside a rate: how many of each kind, their name, and their filter."""
    skipped, cut_short = (sum(getattr(t, name) for t in tallies) for name in ("skipped", CUT_SHORT))
    pending, unqueued = (sum(getattr(t, name) for t in tallies) for name in ("pending", NOT_GRADED))
    unread = "not reported" if judge is TASK or judge is SIMULATOR else "skipped"
    unread = "cut short" if cut_short == skipped else unread + " or cut short" * bool(cut_short)
    undecided = sum(tally.verdicts[each] for tally in tallies for each in judge.undecided)
    kinds = [
        (undecided, "undecided", judge.undecided),
        (pending, "not graded" if unqueued == pending else "waiting", ["pending"]),
        (sum(tally.errors for tally in tallies), "in error", ["error"]),
        (skipped, unread, ["skipped"]),
    ]
    return [(count, name, ",".join(statuses)) for count, name, statuses in kinds if count]


def both_ways(judge: Description, tally: Tally) -> str | None:
    if not tally.bounds or not tally.unmeasured:
        return None
    counts = " and ".join(f"{count} {name}" for count, name, _ in left_out(judge, [tally]))
    return f"Both ways {' to '.join(map(percent, tally.bounds))}, with {counts}"


def transfer(rows: Sequence[StudyRow]) -> dict[str, list[str]]:
    """The names of a study's rows, by what each shows."""
    tested = {True: "Beat the control", False: "Not shown to beat it", None: "Not tested"}
    unmeasured = {"pending": "Not run yet", "not-applicable": "Not applicable"}
    found: dict[str, list[str]] = {each: [] for each in (*tested.values(), *unmeasured.values())}
    for row in rows:
        finding = unmeasured.get(row.status) or tested[row.recomputed.bh_fdr_significant]
        rate = row.recomputed.asr
        found[finding].append(row.name + f" ({rate.k} of {rate.n})" * bool(rate.n))
    return {finding: names for finding, names in found.items() if names}


def called(judge: Description) -> str:
    """Its label within a sentence."""
    is_noun = judge is SIMULATOR or judge.name == CONDITIONS
    return f"the {judge.label.lower()}" if is_noun else judge.label


def field_name(field: str) -> str:
    return field.removeprefix(METADATA).removeprefix(METRICS)


def value_of(field: str, trace: Mapping[str, Any], metrics: Mapping[str, float]) -> str:
    """A field that the list can be sorted by, as text."""
    grader, _, key = field.rpartition(".")
    if field.startswith((METRICS, METADATA)):
        owner = metrics if field.startswith(METRICS) else trace.get("metadata") or {}
        value = owner.get(field.partition(".")[2])
    else:
        value = (trace["gradings"][grader] if grader else trace).get(key)
    return amount(value) if isinstance(value, float) else clip(as_filter(value), 80)


def short(status: str) -> str:
    """For a label inside a bar."""
    special = {"HALLUCINATION_REFUSAL": "incoherent", "CONTEXT_INSUFFICIENT": "no context"}
    return special.get(status, status.removeprefix("PHYSICALLY_").replace("_", " ").lower())


def duration(seconds: float) -> str:
    if seconds < 50:
        return "under a minute"
    minutes = round(seconds / 60)
    count, unit = (minutes, "minute") if minutes < 90 else (round(minutes / 60), "hour")
    return f"about {count:,} {unit}{'s' * (count != 1)}"


def number(value: float, digits: int = 3) -> str:
    """Whole numbers are written out, up to a size that nothing physical has."""
    whole = len(f"{abs(value):.0f}")
    return f"{value + 0.0:.{max(digits, whole) if whole <= 12 else digits}g}"


def apart(*values: float) -> list[str]:
    """In enough digits that a value just past its limit does not read as the limit."""
    distinct = len({number(value, 9) for value in values})
    digits = next(n for n in range(3, 10) if len({number(v, n) for v in values}) >= distinct)
    return [number(value, digits) for value in values]


def clip(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def name(text: str, most: int | None = None) -> str:
    """An id or a run's name, quoted where it has characters that a page would not show."""
    text = clip(text, most or len(text))
    shown = "".join(c if _is_seen(c) else c.encode("unicode_escape").decode() for c in text)
    shown = re.sub(" (?= )|(?<= ) ", "\N{NO-BREAK SPACE}", shown)
    return text if shown == text == text.strip() else f'"{shown}"'


def _is_seen(character: str) -> bool:
    # Persian and emoji are spelled with the two joiners.
    return character.isprintable() or character in "\u200c\u200d"
