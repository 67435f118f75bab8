"""Which model grades, and with which weights and thresholds. Postgres is the authority."""

from sqlalchemy import exists, func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from app.db.tables import PENDING, GraderVersion, Grading, Model, Rerun
from app.services.grading.setups import Setup, stored_options
from app.services.review.lessons import with_lessons
from graders.shipped import Calibration
from graders.versions import logic_version

_CHOICE_LOCK = 0x6D6F646C


def chosen_model(session: Session) -> Model | None:
    return session.scalar(select(Model).where(Model.chosen))


def name_model(session: Session, name: str) -> Model:
    """Records that a user asked for this model, and so for whatever its tag now points at."""
    creation = insert(Model).values(name=name)
    named = creation.on_conflict_do_update(index_elements=[Model.name], set_={"follow_tag": True})
    return session.scalars(named.returning(Model).execution_options(populate_existing=True)).one()


def choose(session: Session, name: str, *, replace: bool) -> str | None:
    """Makes this the model for new traces. Returns the one that was chosen before."""
    session.execute(select(func.pg_advisory_xact_lock(_CHOICE_LOCK)))
    before = chosen_model(session)
    if before is None or replace:
        session.execute(update(Model).where(Model.chosen).values(chosen=False))
        name_model(session, name).chosen = True
    return before.name if before else None


def wanted_models(session: Session) -> dict[str | None, Model]:
    """The chosen model under the key None, and those of unfinished reruns under their names."""
    unfinished = exists().where(Grading.rerun_pk == Rerun.pk, Grading.state == PENDING)
    named = select(Rerun.model).where(Rerun.model.is_not(None), unfinished)
    wanted: dict[str | None, Model] = {}
    if chosen := chosen_model(session):
        wanted[None] = chosen
    return wanted | {m.name: m for m in session.scalars(select(Model).where(Model.name.in_(named)))}


def calibration_of(model: Model, digest: str | None) -> Calibration | None:
    """The stored calibration, where it was made for these weights and for this code."""
    if model.calibration and (model.digest, model.logic_version) == (digest, logic_version()):
        return Calibration.model_validate_json(model.calibration)
    return None


def setup_of(session: Session, model: Model | None) -> Setup | None:
    """None until a worker has prepared the model, and any second model."""
    if not (model and model.digest and model.identity):
        return None
    options, calibration = stored_options(session), calibration_of(model, model.digest)
    if calibration is None or (options.second_model and not options.second_identity):
        return None
    look, second = options.look, options.second_identity
    setup = Setup(model.name, model.digest, model.identity, calibration, look, second)
    return with_lessons(session, setup)


def versions_of(session: Session, model: Model | None) -> dict[str, str]:
    """The versions that the model grades with; empty until a worker has prepared it."""
    setup = setup_of(session, model)
    return setup.versions if setup else {}


def reusable_versions(session: Session) -> dict[str, str]:
    """The chosen model's, unless a tag that a user has just named may point at other weights."""
    chosen, options = chosen_model(session), stored_options(session)
    unsettled = options.second_model and not options.second_digest
    return {} if unsettled or (chosen and chosen.follow_tag) else versions_of(session, chosen)


def record_calibration(
    session: Session, name: str, digest: str, found: Calibration, identity: str | None = None
) -> Model:
    """Fixes the model's weights and thresholds. Of workers that race, the first wins."""
    model = session.get_one(Model, name, with_for_update=True)
    if model.digest != digest and not model.follow_tag:
        return model
    model.follow_tag, model.identity = False, identity
    if calibration_of(model, digest) is None:
        model.digest, model.logic_version = digest, logic_version()
        model.calibration = found.model_dump_json()
    return model


def record_versions(session: Session, setup: Setup) -> None:
    """Describes the versions that a worker is about to grade with."""
    model = session.get_one(Model, setup.model, with_for_update=True)
    if calibration_of(model, setup.digest) is None:
        return
    model.identity = setup.identity
    for grader in setup.versions:
        describe_version(session, setup, grader)


def describe_version(session: Session, setup: Setup, grader: str) -> None:
    accuracy, lesson = setup.accuracy(grader), setup.lessons.get(grader)
    described = insert(GraderVersion).values(
        grader=grader,
        version=setup.version(grader),
        model=setup.model,
        digest=setup.digest,
        accuracy=accuracy.model_dump_json() if accuracy else None,
        options=setup.look.flags,
        basis=setup.bases[grader],
        lesson_pk=lesson.pk if lesson else None,
    )
    session.execute(described.on_conflict_do_nothing())
