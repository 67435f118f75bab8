"""Which second look every worker takes. Postgres is the authority, as it is for the model."""

from sqlalchemy.orm import Session

from app.db.tables import GradingOptions
from app.second_look import SecondLook


def stored_options(session: Session, *, lock: bool = False) -> GradingOptions:
    return session.get_one(GradingOptions, 1, with_for_update=lock)


def choose_look(session: Session, look: SecondLook, *, accept_weights: bool) -> None:
    """`accept_weights`: a user has just named the second model, whatever its tag points at."""
    options = stored_options(session, lock=True)
    if options.second_model != look.model:
        options.second_digest = options.second_identity = None
    elif accept_weights:
        options.second_digest = None
    options.second_model, options.fast = look.model, look.fast


def record_second(session: Session, name: str, digest: str, identity: str) -> bool:
    """Fixes the second model's weights. False where it has others, or is no longer wanted."""
    options = stored_options(session, lock=True)
    if accepted := options.second_model == name and options.second_digest in (None, digest):
        options.second_digest, options.second_identity = digest, identity
    return accepted
