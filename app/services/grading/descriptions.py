"""Keeps with each run what its graders' verdicts mean, so that it outlasts the graders."""

from collections.abc import Iterable, Mapping

from sqlalchemy import select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from app.db.tables import RunGrader
from graders.registry import registry
from graders.spec import Description
from graders.traces.document import dumps


def written(grader: str) -> str:
    """A registered grader's description, as it is stored."""
    return dumps(registry()[grader].description.model_dump())


def enrol(session: Session, run_pk: int, graders: Iterable[str]) -> None:
    """Records that these registered graders work on the run."""
    keep(session, run_pk, {grader: written(grader) for grader in graders})


def keep(session: Session, run_pk: int, descriptions: Mapping[str, str]) -> None:
    stored = _stored(session, run_pk)
    # Writing only what differs keeps a rerun and an ingest from waiting for each other's lock.
    if rows := [
        {"run_pk": run_pk, "grader": grader, "description": description}
        for grader, description in sorted(descriptions.items())
        if description != stored.get(grader)
    ]:
        new, key = insert(RunGrader).values(rows), [RunGrader.run_pk, RunGrader.grader]
        changed = {"description": new.excluded.description}
        session.execute(new.on_conflict_do_update(index_elements=key, set_=changed))


def graders_of(session: Session, run_pk: int) -> dict[str, Description]:
    """Every registered grader, then the run's outside graders and those that have been removed."""
    graders = {name: spec.description for name, spec in registry().items()}
    for name, description in sorted(_stored(session, run_pk).items()):
        if name not in graders:
            graders[name] = read(description)
    return graders


def read(description: str) -> Description:
    return Description.model_validate_json(description)


def _stored(session: Session, run_pk: int) -> dict[str, str]:
    query = select(RunGrader.grader, RunGrader.description).where(RunGrader.run_pk == run_pk)
    return dict(session.execute(query).all())
