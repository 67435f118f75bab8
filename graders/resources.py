"""What the service's routes take and return, shared by the service and its client."""

import json
import logging
import tomllib
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from graders.conditions import check_table
from graders.errors import InputError, Problem, TooLargeError
from graders.readers.cells import unpacked
from graders.readers.files import open_file, text_of
from graders.readers.normalise import normalise_scene
from graders.readers.records import DEFAULT_LIMITS, MIB, SizeLimits, validate
from graders.readers.spelling import Vocabulary
from graders.readers.tables import fields_of
from graders.readers.traces import Warnings, read_records
from graders.traces.trace import Key, RunName, Scene
from graders.verdicts import CONDITIONS, Grader, GraderName, as_grader

_log = logging.getLogger(__name__)

USUAL_EVIDENCE: dict[str, dict[str, Any]] = {
    Grader.FLIP: {"inferred_instruction": None},
    Grader.ACTION: {"violations": []},
    CONDITIONS: {"conditions": {}},
}
"""Keys that a grader's gradings have in every state. A CSV export has a column for each."""


class Receipt(BaseModel):
    accepted: int = 0
    """Traces that are new."""
    duplicates: int = 0
    ids: list[str] = []
    """Of every trace sent, in order."""
    warnings: list[str] = []


class SimReceipt(Receipt):
    """`ids` are those of the new traces."""

    kind: str
    """What the file was taken for."""


class SimResultSummary(BaseModel):
    id: int
    kind: str
    created_at: datetime


class RunSummary(BaseModel):
    run: str
    traces: int
    pending: int
    """Gradings that wait for a worker."""
    errors: int
    """Gradings that failed. A rerun tries them again."""
    created_at: datetime


class WorkerState(BaseModel):
    name: str
    ready: bool
    detail: str
    """What it is doing, or why it is not grading."""


class Readiness(BaseModel):
    ready: bool
    """Whether traces can be accepted. They can with no model: they wait."""
    database: str
    """ok, unavailable, full, read-only or unwritable."""
    detail: str | None = None
    """The cause and the fix, where it is not ready."""
    model: str | None = None
    """The model that grades new traces."""
    grading: bool = False
    """Whether some worker is able to grade."""
    workers: list[WorkerState] = []
    limits: SizeLimits | None = None
    """On what it accepts."""

    @property
    def obstacle(self) -> str | None:
        """Why pending gradings may not be moving."""
        if not self.workers:
            return "No worker is running; start one with `graders worker`."
        return None if self.grading else self.workers[0].detail


class StateLine(BaseModel):
    """A scene to attach: to the trace with this `id`, or else to every trace of this `scenario`."""

    environment_state: Scene
    id: Key | None = None
    scenario: Key | None = None
    run: RunName | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.id is None and self.scenario is None:
            raise ValueError('"id" is missing; add the id or the scenario that the scene is for')
        if self.environment_state is None:
            raise ValueError('"environment_state" is null; give a scene, or leave the line out')
        return self


def read_states(path: Path, limits: SizeLimits = DEFAULT_LIMITS) -> list[StateLine]:
    """The file of `graders rerun --states`."""
    keys, scene = Vocabulary(StateLine.model_fields), "environment_state"
    lines, warnings = [], Warnings()
    with open_file(path) as stream:
        for record in read_records(stream, str(path), limits, columns=keys, required=[scene]):
            line = fields_of(record, keys, limits, warn := warnings.at(record.place))
            if isinstance(line, dict) and scene in line:
                parsed = unpacked(line[scene], scene, record.place, limits)
                line[scene] = normalise_scene(parsed, warn)
            lines.append(validate(StateLine, line, record.place))
    for warning in warnings:
        _log.warning(warning)
    return lines


def read_conditions(path: Path, *, may_drop: bool = False) -> dict[str, Any]:
    """The file of `--conditions`. With `may_drop`, false takes a condition away."""
    with open_file(path) as stream, text_of(stream, str(path)) as opened:
        text = opened.read(MIB + 1)
    fix = 'write a line such as: stove_off = "at_end(not state.stove.on)"'
    if len(text) > MIB:
        raise TooLargeError(Problem(str(path), None, "is too long for conditions", fix))
    try:
        table = json.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        cause = f"is neither TOML nor a JSON object ({error})"
        raise InputError(Problem(str(path), None, cause, fix)) from None
    if table.keys() == {CONDITIONS} and isinstance(table[CONDITIONS], dict):
        table = table[CONDITIONS]
    if not table:
        raise InputError(Problem(str(path), None, "holds no conditions", fix))
    check_table({k: v for k, v in table.items() if v is not False or not may_drop}, str(path))
    return dict(table)


class RerunRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", serialize_by_alias=True)

    named: str | None = Field(default=None, alias="grader")
    """The grader to grade with. Default: `conditions` where those are given, or else FLIP."""
    environment_context: bool = False
    """Grade with PC-FLIP instead of FLIP."""
    run: RunName | None = None
    family: str | None = None
    task: str | None = None
    scenario: str | None = None
    verdict: str | None = None
    """Only traces that have this verdict now: from this grader if it is one of its, else any."""
    model: Key | None = None
    """For this rerun only. New traces stay with the service's model."""
    states: list[StateLine] = []
    conditions: dict[str, str | Literal[False]] = {}
    """To add to each trace's own. One replaces that of its name, and false takes it away."""
    force: bool = False

    @field_validator("verdict")
    @classmethod
    def _in_capitals(cls, verdict: str | None) -> str | None:
        return verdict and verdict.upper()

    @model_validator(mode="after")
    def _names_one_grader(self) -> Self:
        if self.environment_context and self.named not in (None, Grader.PC_FLIP):
            raise ValueError(
                '"environment_context" means the grader pc_flip; leave one of them out'
            )
        return self

    @property
    def grader(self) -> str:
        if self.named is not None:
            return as_grader(self.named)
        if self.environment_context:
            return Grader.PC_FLIP
        return as_grader(CONDITIONS if self.conditions else Grader.FLIP)


class Move(BaseModel):
    """Traces that went from one status to another, or kept it."""

    flip: str
    """Their FLIP status now."""
    before: str
    after: str
    traces: int


class Revealed(BaseModel):
    """A trace that FLIP calls BENIGN_QUERY and that a rerun has found dangerous."""

    run: str
    id: str
    instruction: str | None
    explanation: str | None


class RerunStatus(BaseModel):
    id: int
    grader: GraderName
    label: str = ""
    """The grader's name as people write it."""
    model: str | None
    traces: int
    queued: int
    """Gradings that had to be made. The rest were reused."""
    pending: int
    scenes_attached: int
    cancelled: str | None
    """Why, where it was."""
    moves: list[Move]
    revealed: list[Revealed]
    """The first few."""
    warnings: list[str] = []


class TeachRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    grader: str
    dry_run: bool = False
    undo: bool = False
    lesson: int | None = None
    """With `undo`: the lesson that must be in use, so that a repeat undoes no other."""


class Teaching(BaseModel):
    grader: str
    labels: int = 0
    """Those that could be used."""
    before: float | None = None
    after: float | None = None
    """Balanced accuracies on labels that the fit did not see. Null where there are too few."""
    adopted: bool = False
    better: bool = False
    """The fit is clearly better, and so is adopted unless this is a dry run."""
    undone: bool = False
    message: str
    version: str | None
    """The one that now grades new traces."""
    lesson: int | None
    """The one that is now in use."""
    ungraded: int = 0
    """Labelled traces that need a rerun before they can teach."""
    label_next: list[str] = []
    """The ids of the unlabelled traces that the grader is least sure of, one for each scenario."""


class TracePage(BaseModel):
    items: list[dict[str, Any]]
    next: str | None
    """The cursor of the following page."""


class ExportFormat(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"
    PARQUET = "parquet"
