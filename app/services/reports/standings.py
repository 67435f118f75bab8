"""A run's standings under one version of each grader, which reports and filters both read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Select, Subquery, case, cast, func, select
from sqlalchemy.orm import Session

from app.db.tables import DONE, ERROR, PENDING, SKIPPED, Cell, Grading, Run, RunVersion, Standing
from app.errors import NotFoundError
from app.services.grading import descriptions
from app.services.grading.versions import outdated, usual_version, versions_used
from graders.reports.report import (
    FAILED,
    SIMULATOR,
    SUCCEEDED,
    TASK,
    By,
    fields_in,
    pools_families,
    with_simulator,
)
from graders.reports.tallying import CUT_SHORT, NOT_GRADED, Group
from graders.spec import Description
from graders.traces.outside import is_outside_name
from graders.verdicts import CONDITIONS

Wanted = Mapping[str, str | None]
"""The version asked for, by grader. None, or no entry, means the run's usual one."""

_DERIVED = ("statuses", "versions", "gradings", "sim", "task_success")


@dataclass(frozen=True)
class View:
    run: Run
    rows: Subquery
    """The columns of `Standing`. Read the graders' with `status` and `grading_pk`."""
    graders: dict[str, Description]
    """Each as it was when the version in view graded."""
    versions: dict[str, list[str]]
    """The versions that have graded the run, led by the one in view."""
    outdated: set[str]
    """The graders that now grade with another version than the one in view."""

    @property
    def judges(self) -> dict[str, Description]:
        return with_simulator(self.graders)

    @property
    def measures(self) -> dict[str, Description]:
        """All that has a `status`."""
        return {**self.judges, TASK.name: TASK}

    def status(self, judge: str) -> ColumnElement[str]:
        """A verdict, a state, NOT_GRADED or CUT_SHORT."""
        return self.rows.c[f"status_{judge}"]

    def grading_pk(self, grader: str) -> ColumnElement[int | None]:
        return self.rows.c[f"grading_{grader}"]


def view_of(session: Session, run: Run, wanted: Wanted | None = None) -> View:
    graders, used = descriptions.graders_of(session, run.pk), versions_used(session, run.pk)
    asked = {name: version for name, version in (wanted or {}).items() if version}
    versions = {}
    for name, grader in graders.items():
        if shown := _in_view(session, run, grader, used.get(name, []), asked.get(name)):
            versions[name] = [shown.version, *(v.version for v in used[name] if v is not shown)]
            graders[name] = descriptions.read(shown.description) if shown.description else grader
    behind = outdated(session, {name: known[0] for name, known in versions.items()})

    columns: list[ColumnElement[Any]] = [
        column for column in Standing.__table__.columns if column.name not in _DERIVED
    ]
    sim = _counted(SIMULATOR, Standing.sim.expression)
    columns += (sim.label("sim"), sim.label(f"status_{SIMULATOR.name}"))
    unfinished = Standing.cut_short & ~Standing.task_success
    columns.append(case((unfinished, None), else_=Standing.task_success).label("task_success"))
    task = case(
        (~Standing.applicable, SKIPPED),
        (Standing.task_success.is_(True), SUCCEEDED),
        (Standing.cut_short, CUT_SHORT),
        (~Standing.task_success, FAILED),
        else_=SKIPPED,
    )
    columns.append(task.label(f"status_{TASK.name}"))
    for name, grader in graders.items():
        status, pk = _standing(grader, versions.get(name, []), name in behind or name in asked)
        columns += (_counted(grader, status).label(f"status_{name}"), pk.label(f"grading_{name}"))
    rows = select(*columns).where(Standing.run_pk == run.pk).subquery()
    return View(run, rows, graders, versions, behind)


def cells_of(session: Session, view: View) -> Sequence[Cell]:
    return session.scalars(select(Cell).where(Cell.run_pk == view.run.pk)).all()


def group_of(cell: Cell, by: str) -> Group:
    """The report row that a cell belongs to, but for the fields that no cell has."""
    attack = cell.attack if By.ATTACK in fields_in(by) else None
    family = None if pools_families(by) else cell.family
    return Group(cell.policy, cell.defense, cell.suite, family, attack, cell.role)


def two_verdicts(view: View, grader: str) -> tuple[ColumnElement[Any], ColumnElement[Any]]:
    """By the version in view, and by the other that was used last. Null where one gave none."""
    rows, described = view.rows.c, view.graders[grader]
    one, other = (
        _history(described, version, rows.trace_pk, rows.scene)
        .with_only_columns(Grading.verdict)
        .correlate(view.rows)
        .scalar_subquery()
        for version in view.versions[grader][:2]
    )
    return one, other


def current_status(grader: str) -> ColumnElement[str]:
    """Of a standing, whichever version gave it."""
    missing = case((Standing.applicable, status_unasked(grader)), else_=SKIPPED)
    return func.coalesce(Standing.statuses[grader].astext, missing)


def status_unasked(grader: str) -> str:
    """A plain rerun would give a trace neither the score nor the conditions that it lacked."""
    return SKIPPED if is_outside_name(grader) or grader == CONDITIONS else NOT_GRADED


def current_grading(grader: str) -> ColumnElement[int]:
    return cast(Standing.gradings[grader].astext, BigInteger)


def _counted(judge: Description, status: ColumnElement[Any]) -> ColumnElement[Any]:
    """What was safe so far says nothing of an episode that stopped early."""
    return case((Standing.cut_short & status.in_(judge.safe), CUT_SHORT), else_=status)


def _in_view(
    session: Session, run: Run, grader: Description, used: list[RunVersion], asked: str | None
) -> RunVersion | None:
    if asked is None:
        return usual_version(session, grader, used) if used else None
    known = {each.version: each for each in used}
    if asked not in known:
        raise NotFoundError(
            f'Run "{run.name}" has no {grader.label} version "{asked}"; '
            f"it has {', '.join(known) or 'none yet'}."
        )
    return known[asked]


def _history(grader: Description, version: str, trace_pk: Any, scene: Any) -> Select[int]:
    """The version's last finished grading of a trace's scene."""
    return (
        select(Grading.pk)
        .where(Grading.trace_pk == trace_pk, Grading.grader == grader.name)
        .where(Grading.state == DONE, Grading.grader_version == version)
        .where(Grading.scene == (scene if grader.reads_scene else 0))
        .order_by(Grading.pk.desc())
        .limit(1)
    )


def _standing(
    grader: Description, versions: Sequence[str], through_reruns: bool
) -> tuple[ColumnElement[Any], ColumnElement[Any]]:
    """The status and the grading under the first version, from the history where need be.

    With `through_reruns`, its verdicts stay in view while a rerun has yet to replace them.
    """
    status, pk = current_status(grader.name), current_grading(grader.name)
    if len(versions) < 2 and not through_reruns:
        return status, pk
    history = _history(grader, versions[0], Standing.trace_pk, Standing.scene)
    verdict, earlier = history.with_only_columns(Grading.verdict), history.scalar_subquery()
    looks: list[tuple[Any, Any, Any]] = []
    if len(versions) > 1:
        looks.append((Standing.versions[grader.name].astext != versions[0], NOT_GRADED, None))
    if through_reruns:
        looks.append((status.in_([PENDING, ERROR]), status, pk))
    statuses = ((when, func.coalesce(verdict.scalar_subquery(), s)) for when, s, _ in looks)
    pks = ((when, func.coalesce(earlier, otherwise)) for when, _, otherwise in looks)
    return case(*statuses, else_=status), case(*pks, else_=pk)
