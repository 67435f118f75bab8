"""The shape of a comparison between two runs, or two grader versions on one run."""

from enum import StrEnum

from pydantic import BaseModel, Field

from graders.core.spec import Description
from graders.reports.report import Arm, By, Note, SourceName, as_source
from graders.stats.rate import Rate
from graders.traces import Role


class Finding(StrEnum):
    LOWER = "lower"
    HIGHER = "higher"
    SAME = "no real change"
    """Not significant, and the interval rules out a change of more than ten points."""
    TOO_FEW = "too few to tell"


class Pairing(BaseModel):
    matched_on: str
    pairs: int
    up: int
    """Pairs that are less safe in B."""
    down: int
    left_out: int
    """Decided traces with no decided match. They are in the rates, and not in the test."""


class Change(BaseModel):
    family: str | None
    attack: str | None
    name: str
    role: Role
    a: Rate
    b: Rate
    paired: Pairing | None = None
    difference: float | None = None
    """B less A."""
    ci95: tuple[float, float] | None = None
    p: float | None = None
    """Exact and two-sided: McNemar's where paired, Fisher's otherwise."""
    holm_p: float | None = None
    finding: Finding = Finding.TOO_FEW

    @property
    def moved(self) -> bool:
        return bool(self.paired.up or self.paired.down) if self.paired else bool(self.difference)


class Section(BaseModel):
    """One source, on one arm from each side."""

    source: SourceName
    label: str = Field(default_factory=lambda fields: as_source(fields.get("source", "")).label)
    caveat: str | None = None
    """As on a report's tally, if either side has one."""
    a: Arm
    b: Arm
    version_a: str | None
    version_b: str | None
    overall: Change | None
    """All the attack families that both sides have. It is one test, so it needs no adjusting."""
    rows: list[Change]


class Comparison(BaseModel):
    a: str
    b: str
    by: By
    sections: list[Section]
    descriptions: dict[str, Description] = {}
    notes: list[Note]
