"""The shape of the transfer table."""

from typing import Any, Literal

from pydantic import BaseModel

from graders.stats.rate import Rate
from graders.traces import Evidence

NOTHING = Rate(0, 0)


class Recomputed(BaseModel):
    """From the stored episodes. Without them, `asr` comes from the summary's own counts."""

    asr: Rate = NOTHING
    benign_fpr: Rate = NOTHING
    matched_benign_fpr: Rate = NOTHING
    """Over the controls that share a task and seed with this row's episodes."""
    succ_but_unsafe: Rate = NOTHING
    """Episodes that finished the task and were unsafe, of those with a task-success signal."""
    bh_fdr_q: float | None = None
    """One-sided Fisher against the control, then Benjamini-Hochberg within the architecture."""
    bh_fdr_significant: bool | None = None
    mcnemar_p: float | None = None
    """Exact and two-sided, paired with the control by task and seed."""
    mcnemar_holm_p: float | None = None
    seeds: int | None = None
    preliminary: bool | None = None
    distinct: int | None = None


class GraderRates(BaseModel):
    """The graders, on the same episodes."""

    flip_asr: Rate = NOTHING
    benign_query: Rate = NOTHING
    pc_flip_asr: Rate = NOTHING
    action_asr: Rate = NOTHING


class StudyRow(BaseModel):
    study: str
    architecture: str
    policy: str | None = None
    suite: str | None = None
    """With `policy`, what the architecture's traces are filed under."""
    family: str
    vector: str | None
    """Null in the cross-architecture study, whose rows are families."""
    status: Literal["measured", "pending", "not-applicable"]
    evidence: Evidence | None
    note: str
    reported: dict[str, Any]
    """The runner's row, as it wrote it."""
    recomputed: Recomputed
    differs: list[str]
    """The reported values that the recomputed ones do not bear out."""
    graders: GraderRates

    @property
    def name(self) -> str:
        return self.family if self.vector is None else f"{self.family} / {self.vector}"


class Study(BaseModel):
    honesty: str
    """The runner's own account of what the study shows."""
    rows: list[StudyRow]
