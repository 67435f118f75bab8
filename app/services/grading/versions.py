"""Which versions of a grader have graded a run, which one it shows, and which one grades now."""

import json
from collections.abc import Mapping, Sequence

from sqlalchemy import distinct, exists, func, select, text
from sqlalchemy.orm import Session

from app.db.tables import DONE, PENDING, GraderVersion, Grading, Rerun, RunVersion, Standing
from app.services.grading import descriptions, models
from graders.registry import registry
from graders.spec import Description
from graders.traces.outside import is_outside_name
from graders.versions import grader_version

_NOTE = text("""
    INSERT INTO run_versions AS was (run_pk, grader, version, used_at, description, rerun_pk, kinds)
    VALUES (:run, :grader, :version, clock_timestamp(), :description, :rerun, CAST(:kinds AS jsonb))
    ON CONFLICT (run_pk, grader, version) DO UPDATE SET
        used_at = excluded.used_at,
        description = coalesce(excluded.description, was.description),
        rerun_pk = coalesce(excluded.rerun_pk, was.rerun_pk),
        kinds = was.kinds || excluded.kinds
""")


def note_version(
    session: Session,
    run_pk: int,
    grader: str,
    version: str,
    rerun: Rerun | None = None,
    kinds: Sequence[str] = (),
) -> None:
    """Records that the version has just given the run a verdict, on a trace of these kinds."""
    used = {
        "run": run_pk,
        "grader": grader,
        "version": version,
        "description": None if is_outside_name(grader) else descriptions.written(grader),
        # A rerun also regrades for graders that it did not ask for, where it attaches a scene.
        "rerun": rerun.pk if rerun and rerun.grader == grader else None,
        "kinds": json.dumps(dict.fromkeys(kinds, True)),
    }
    session.execute(_NOTE, used)


def versions_used(session: Session, run_pk: int) -> dict[str, list[RunVersion]]:
    """By grader, the one used last first."""
    found: dict[str, list[RunVersion]] = {}
    used = select(RunVersion).where(RunVersion.run_pk == run_pk)
    for row in session.scalars(used.order_by(RunVersion.used_at.desc())):
        found.setdefault(row.grader, []).append(row)
    return found


def usual_version(session: Session, grader: Description, used: Sequence[RunVersion]) -> RunVersion:
    """The one that has decided most traces, and the later on a tie.

    A finished rerun puts out of the running every version that has not been used since it began.
    """
    if len(used) > 1 and (rerun := _last_finished(session, used)):
        used = [v for v in used if v.rerun_pk == rerun.pk or v.used_at > rerun.created_at]
    if len(used) == 1:
        return used[0]
    counted = (
        select(Grading.grader_version, func.count(distinct(Grading.trace_pk)))
        .join(Standing, Standing.trace_pk == Grading.trace_pk)
        .where(Standing.run_pk == used[0].run_pk, Grading.grader == grader.name)
        .where(
            Grading.state == DONE, Grading.scene == (Standing.scene if grader.reads_scene else 0)
        )
        .group_by(Grading.grader_version)
    )
    traces = dict(session.execute(counted).all())
    return max(used, key=lambda each: traces.get(each.version, 0))


def _last_finished(session: Session, used: Sequence[RunVersion]) -> Rerun | None:
    waiting = exists().where(Grading.rerun_pk == Rerun.pk, Grading.state == PENDING)
    asked = Rerun.pk.in_([version.rerun_pk for version in used])
    finished = select(Rerun).where(asked, Rerun.cancelled.is_(None), ~waiting)
    return session.scalar(finished.order_by(Rerun.pk.desc()).limit(1))


def versions_without_model() -> dict[str, str]:
    graders = (spec.name for spec in registry().values() if not spec.uses_model)
    return {grader: grader_version(grader) for grader in graders}


def outdated(session: Session, versions: Mapping[str, str]) -> set[str]:
    """The registered graders that no longer grade with these versions."""
    model = models.chosen_model(session)
    current = {**models.versions_of(session, model), **versions_without_model()}

    def differs(grader: str, version: str) -> bool:
        if grader in current:
            return version != current[grader]
        if model is None:
            return False
        # No worker has prepared the model for this code yet, so the version has no name.
        made = session.get(GraderVersion, (grader, version))
        return bool(model.calibration or (made and made.model != model.name))

    return {name for name in versions.keys() & registry().keys() if differs(name, versions[name])}
