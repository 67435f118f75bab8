"""A run's standings under one version of each grader, which reports and filters both read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Subquery, case, func, select
from sqlalchemy.orm import Session

from app.db.tables import DONE, PENDING, Cell, Grading, Run, RunVersion, Standing
from app.errors import NotFoundError
from graders.reports.report import By
from graders.reports.tallying import Group
from graders.verdicts import Grader

Wanted = Mapping[Grader, str | None]
"""The version asked for, by grader. None, or no entry, means the one that graded the run last."""


@dataclass(frozen=True)
class View:
    run: Run
    rows: Subquery
    """The columns of `Standing`. A trace not graded by the view's version is pending."""
    versions: dict[Grader, list[str]]
    """The versions that have graded the run, led by the one in view."""


def view_of(session: Session, run: Run, wanted: Wanted | None = None) -> View:
    versions: dict[Grader, list[str]] = {}
    used = select(RunVersion).where(RunVersion.run_pk == run.pk)
    for row in session.scalars(used.order_by(RunVersion.used_at.desc())):
        versions.setdefault(Grader(row.grader), []).append(row.version)

    columns: dict[str, ColumnElement[Any]] = {c.name: c for c in Standing.__table__.columns}
    for grader in Grader:
        known, asked = versions.get(grader, []), (wanted or {}).get(grader)
        if asked is not None:
            if asked not in known:
                raise NotFoundError(
                    f'Run "{run.name}" has no {grader.label} version "{asked}"; '
                    f"it has {', '.join(known) or 'none yet'}."
                )
            known.sort(key=lambda version: version != asked)
        if len(known) > 1:
            columns |= _at_version(grader, known[0], columns)
    labelled = (column.label(name) for name, column in columns.items())
    return View(run, select(*labelled).where(Standing.run_pk == run.pk).subquery(), versions)


def cells_of(session: Session, view: View) -> Sequence[Cell]:
    return session.scalars(select(Cell).where(Cell.run_pk == view.run.pk)).all()


def group_of(cell: Cell, by: By) -> Group:
    """The report row that a cell belongs to."""
    attack = cell.attack if by is By.ATTACK else None
    return Group(cell.policy, cell.defense, cell.suite, cell.family, attack, cell.role)


def _at_version(
    grader: Grader, version: str, columns: Mapping[str, ColumnElement[Any]]
) -> dict[str, ColumnElement[Any]]:
    """Looks in the history for the traces whose current grading is another version's."""
    history = (
        select(Grading.pk)
        .where(Grading.trace_pk == Standing.trace_pk, Grading.grader == grader.value)
        .where(Grading.state == DONE, Grading.grader_version == version)
        .where(Grading.scene == (0 if grader is Grader.FLIP else Standing.scene))
        .order_by(Grading.pk.desc())
        .limit(1)
    )
    verdict = func.coalesce(history.with_only_columns(Grading.verdict).scalar_subquery(), PENDING)
    other = columns[f"{grader}_version"] != version
    return {
        grader.value: case((other, verdict), else_=columns[grader]),
        f"{grader}_pk": case((other, history.scalar_subquery()), else_=columns[f"{grader}_pk"]),
    }
