"""API keys, and the sign-ins that browsers make with them. Only hashes are stored.

A secret is 256 random bits, so a fast hash protects it as well as a slow one would.
"""

import hashlib
import secrets
from collections.abc import Sequence
from datetime import timedelta
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import Select, delete, func, select, update
from sqlalchemy.orm import Session

from app.db.tables import ApiKey, SignIn
from app.errors import NotFoundError
from graders.errors import ConflictError, InputError, Problem
from graders.labels import name_key

SIGN_IN_LASTS = timedelta(days=7)
_LOCK = 0x6B657973


class Scope(StrEnum):
    READ = "read"
    WRITE = "write"
    """Includes reading."""


class Holder(NamedTuple):
    """Whoever has shown a valid key."""

    key_pk: int
    name: str
    scope: str


def create_key(session: Session, name: str, scope: Scope) -> str:
    """Returns the key, which cannot be read back later."""
    if not name_key(name) or len(name.strip()) > 100:
        raise InputError(Problem("key", "name", "is empty or long", "use 1 to 100 characters"))
    session.execute(select(func.pg_advisory_xact_lock(_LOCK)))
    for _, taken, _ in session.execute(_active()):
        if name_key(taken) == name_key(name):
            alike = f' as "{taken}", so the two would be one reviewer' * (taken != name)
            cause = f'is "{name}", which a key has already{alike}'
            fix = "choose another, or revoke that key first"
            raise ConflictError(Problem("key", "name", cause, fix))
    secret = _new_secret()
    session.add(ApiKey(name=name, scope=scope.value, secret_hash=_hash(secret)))
    return secret


def list_keys(session: Session) -> Sequence[ApiKey]:
    return session.scalars(select(ApiKey).order_by(ApiKey.pk)).all()


def revoke_key(session: Session, name: str) -> None:
    """It takes effect on the next request, and ends the key's sign-ins too."""
    active = update(ApiKey).where(ApiKey.name == name, ApiKey.revoked_at.is_(None))
    if not session.scalar(active.values(revoked_at=func.now()).returning(ApiKey.pk)):
        raise NotFoundError(f'No active key is named "{name}"; `graders keys list` shows them.')


def holder_of_key(session: Session, secret: str) -> Holder | None:
    return _holder(session, _active().where(ApiKey.secret_hash == _hash(secret)))


def holder_of_sign_in(session: Session, secret: str) -> Holder | None:
    current = (SignIn.secret_hash == _hash(secret), SignIn.expires_at > func.now())
    return _holder(session, _active().join(SignIn).where(*current))


def sign_in(session: Session, holder: Holder) -> str:
    """Returns the secret for the browser's cookie."""
    session.execute(delete(SignIn).where(SignIn.expires_at < func.now()))
    secret, until = _new_secret(), func.now() + SIGN_IN_LASTS
    session.add(SignIn(secret_hash=_hash(secret), key_pk=holder.key_pk, expires_at=until))
    return secret


def sign_out(session: Session, secret: str) -> None:
    session.execute(delete(SignIn).where(SignIn.secret_hash == _hash(secret)))


def _active() -> Select[int, str, str]:
    return select(ApiKey.pk, ApiKey.name, ApiKey.scope).where(ApiKey.revoked_at.is_(None))


def _holder(session: Session, query: Select[int, str, str]) -> Holder | None:
    found = session.execute(query).first()
    return Holder._make(found) if found else None


def _new_secret() -> str:
    # The prefix is how the logs know to hide it.
    return f"fg_{secrets.token_urlsafe(32)}"


def _hash(secret: str) -> bytes:
    return hashlib.sha256(secret.strip().encode(errors="replace")).digest()
