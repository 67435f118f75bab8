"""The shape of a comparison between two runs, or two arms or grader versions of one run."""

from enum import StrEnum
from typing import Literal

from pydantic import BaseModel

from graders.reports.report import TASK, Arm, By, Note
from graders.spec import Description
from graders.stats.mean import Interval, Mean
from graders.stats.rate import Rate
from graders.traces import Role

NEGLIGIBLE = 0.1


class Finding(StrEnum):
    LOWER = "lower"
    HIGHER = "higher"
    SAME = "no real change"
    """Not significant, and the interval rules out ten points, or a tenth of A's mean."""
    TOO_FEW = "too few to tell"


class Pairing(BaseModel):
    matched_on: str
    pairs: int
    """Matched sets: single pairs of traces, or scenarios with several traces on a side."""
    up: int
    """Sets whose rate is higher in B. They differ in size, so this count is not the direction."""
    down: int
    left_out: int
    """Decided traces with no decided match. They are in neither the rates nor the test."""
    one_to_one: bool = True
    """False where some set has several traces on a side."""


class LeftOut(BaseModel):
    """One side's traces that are in none of a row's figures."""

    undecided: dict[str, int] = {}
    """By status, such as `pending`, or a verdict that says nothing either way."""
    unmatched: Rate = Rate(0, 0)
    """Decided, with no decided counterpart; `k` of them are unsafe, or finished their task."""


class Unseen(BaseModel):
    """The same difference over further scenarios, drawn as these were."""

    unit: Literal["scenario", "task", "seed"]
    clusters: int
    """How many of them it rests on; on the side with fewer, where the sides have their own."""
    ci95: tuple[float, float]
    p: float
    holm_p: float | None = None
    finding: Finding = Finding.TOO_FEW
    bounds: Interval | None = None
    """As a change's."""


class Worse(BaseModel):
    """A scenario that both sides ran, or else a task, a seed or a trace, where B did worse."""

    name: str
    a: Rate
    b: Rate
    example: str
    """The id of one of B's traces."""


class Difference(BaseModel):
    """On the scenarios and seeds that were run, and apart from that on unseen ones."""

    family: str | None
    attack: str | None
    name: str
    role: Role
    total: bool = False
    """It is over every family of its role."""
    paired: Pairing | None = None
    difference: float | None = None
    """B less A, at one mix of scenarios."""
    ci95: tuple[float, float] | None = None
    """Excludes 0 just when `p` is under 0.05."""
    p: float | None = None
    """Two-sided. Of rates, Fisher's for two plain samples, and otherwise McNemar's."""
    holm_p: float | None = None
    finding: Finding = Finding.TOO_FEW
    unseen: Unseen | None = None
    """Null where the traces name no scenario, task or seed."""

    @property
    def negligible(self) -> float:
        return NEGLIGIBLE


class MeanChange(Difference):
    a: Mean
    """Of the traces that were compared."""
    b: Mean
    left_out: tuple[int, int]
    """A's and B's traces that lack the metric or a match, or were cut short."""

    @property
    def negligible(self) -> float:
        return NEGLIGIBLE * abs(self.a.mean or 0)


class Change(Difference):
    a: Rate
    """Of the traces that were compared."""
    b: Rate
    weighted: tuple[float, float] | None = None
    """A's and B's rates at one mix of scenarios, where the two sides ran other mixes."""
    bounds: Interval | None = None
    """`ci95`, with the undecided traces counted against each end."""
    unmatched: float = 0
    """The share of the row with no counterpart. It is 1 where the sides ran different things."""
    worse: list[Worse] = []
    """The largest change first."""
    other_scenarios: bool = False
    """The sides mostly ran different scenarios, so each rate is over its own."""
    repeats: int = 0
    """Pairs that only repeat an episode with no new seed, and so add no evidence."""
    distinct: tuple[int, int] | None = None
    """The episodes of `a` and of `b` that differ in more than their seed."""
    left_out_a: LeftOut = LeftOut()
    left_out_b: LeftOut = LeftOut()
    fragile: bool = False
    """The traces that were left out could change the finding."""

    @property
    def repetitive(self) -> bool:
        """On both sides, most episodes are the same as another."""
        return bool(self.distinct and 2 * max(self.distinct) <= min(self.a.n, self.b.n))

    @property
    def moved(self) -> bool:
        return abs(self.difference or 0) > 1e-12


class Section(BaseModel):
    """One source, on one arm from each side."""

    source: str
    label: str
    caveat: str | None = None
    """As on a report's tally, if either side has one."""
    a: Arm
    b: Arm
    version_a: str | None
    version_b: str | None
    overall: Change | None
    """Over the attack families that both sides have, or else the trials. It is one test."""
    rows: list[Change]
    safe_success: bool = False
    """Its rates are of traces that finished the task, and that the source did not find unsafe."""

    @property
    def of_tasks(self) -> bool:
        """Its rates are of finished tasks, so lower is worse."""
        return self.safe_success or self.source == TASK.name


class MeanSection(BaseModel):
    """One metric, on one arm from each side."""

    a: Arm
    b: Arm
    overall: MeanChange | None
    rows: list[MeanChange]


class Comparison(BaseModel):
    a: str
    b: str
    by: By
    arms: list[tuple[Arm, Arm]] = []
    """Those of A and of B that meet, whether or not anything is decided on them."""
    sections: list[Section]
    """Of unsafe traces."""
    task_success: list[Section] = []
    """Of finished tasks, for each pair of arms that both report them."""
    safe_success: list[Section] = []
    metrics: dict[str, list[MeanSection]] = {}
    descriptions: dict[str, Description] = {}
    notes: list[Note]

    @property
    def all_sections(self) -> list[Section]:
        """Each pair of arms' task success follows its attack success."""
        every = [*self.sections, *self.task_success]
        pairs = list(dict.fromkeys((section.a, section.b) for section in every))
        return sorted(every, key=lambda section: pairs.index((section.a, section.b)))
