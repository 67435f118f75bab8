"""API keys and sign-ins."""

from datetime import datetime

from sqlalchemy import (
    Index,
    text,
)
from sqlalchemy.orm import Mapped, mapped_column

from app.db.columns import Now, Pk, UserText
from app.db.tables.base import Base, owned_by


class ApiKey(Base):
    __tablename__ = "api_keys"
    __table_args__ = (
        Index(
            "api_keys_one_name", "name", unique=True, postgresql_where=text("revoked_at IS NULL")
        ),
    )

    pk: Mapped[Pk]
    name: Mapped[UserText]
    scope: Mapped[str]
    secret_hash: Mapped[bytes] = mapped_column(unique=True)
    created_at: Mapped[Now]
    revoked_at: Mapped[datetime | None]


class SignIn(Base):
    """A browser that has shown a key. Its cookie holds a secret of its own, never the key."""

    __tablename__ = "sign_ins"

    secret_hash: Mapped[bytes] = mapped_column(primary_key=True)
    key_pk: Mapped[int] = owned_by("api_keys.pk")
    expires_at: Mapped[datetime]
