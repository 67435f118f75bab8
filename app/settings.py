"""Settings. Each is also the variable GRADERS_<NAME>."""

from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import platformdirs
from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from graders.client import with_scheme
from graders.errors import InputError, Problem
from graders.model import connect
from graders.model.server import openai_address
from graders.readers.records import DEFAULT_LIMITS, LIMIT_NAMES, SizeLimits, explain

if TYPE_CHECKING:
    from graders.model.cache import AnswerCache
    from graders.model.chat import ChatModel

PREFIX = "GRADERS_"


def is_loopback(host: str) -> bool:
    """By the name alone: whoever owns another name can point it at loopback."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower().removesuffix(".") == "localhost"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True)

    url: str | None = None
    """With `api_key`: the service that a client command talks to."""
    api_key: str | None = Field(default=None, repr=False)
    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    data_dir: Path = platformdirs.user_data_path("flipgrade")
    cache_dir: Path = platformdirs.user_cache_path("flipgrade")
    database_url: str | None = Field(default=None, repr=False)
    ollama_url: str | None = None
    openai_url: str | None = None
    openai_api_key: SecretStr | None = None
    model: str | None = None
    second_model: str | None = None
    fast: bool | None = None
    """With `second_model`: None leaves the database's choice as it is."""
    vision: bool | None = None
    """Whether the model can see. None finds that out."""
    context_tokens: int | None = Field(default=None, ge=2048)
    """None takes what the model's server tells."""
    concurrency: int = Field(default=1, ge=1, le=256)
    """The model calls that one worker keeps in flight."""
    workers: int = Field(default=1, ge=0)
    model_timeout: float = Field(default=300, gt=0)
    """Seconds to wait for one answer."""
    stall_seconds: float = Field(default=20, gt=0)
    """How long a worker may be silent before its job goes to another."""
    retry_seconds: float = Field(default=3, ge=0)
    """The wait before a failed grading's second attempt. The third waits five times as long."""
    max_trace_bytes: int = Field(default=DEFAULT_LIMITS.max_trace_bytes, gt=0)
    max_request_bytes: int = Field(default=DEFAULT_LIMITS.max_request_bytes, gt=0)
    max_json_depth: int = Field(default=DEFAULT_LIMITS.max_json_depth, gt=0, le=200)
    max_frame_bytes: int = Field(default=DEFAULT_LIMITS.max_frame_bytes, gt=0)
    max_frame_pixels: int = Field(default=DEFAULT_LIMITS.max_frame_pixels, gt=0)
    max_frames: int = Field(default=DEFAULT_LIMITS.max_frames, gt=0)
    require_keys: bool = False
    """Ask for API keys on loopback too, as a shared machine or a reverse proxy needs."""
    log_format: Literal["auto", "text", "json"] = "auto"

    @field_validator("data_dir", "cache_dir")
    @classmethod
    def _absolute(cls, folder: Path) -> Path:
        return folder.expanduser().resolve()

    @field_validator("url", "database_url", "model", "second_model")
    @classmethod
    def _empty_is_unset(cls, text: str | None) -> str | None:
        return text or None

    @field_validator("vision", mode="before")
    @classmethod
    def _auto_is_unset(cls, given: Any) -> Any:
        return None if str(given).lower() == "auto" else given

    @field_validator("ollama_url")
    @classmethod
    def _url(cls, url: str | None) -> str | None:
        return with_scheme(url) if url else None

    @field_validator("openai_url")
    @classmethod
    def _api_root(cls, url: str | None) -> str | None:
        return openai_address(url) if url else None

    @classmethod
    def load(cls, **options: Any) -> Self:
        """The options that were given, over the environment, over the defaults."""
        try:
            return cls(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as error:
            found = explain(error.errors(), "settings").problems[0]
            variable = f"{PREFIX}{found.field}".upper()
            raise InputError(Problem(found.record, variable, found.cause, found.fix)) from None

    @property
    def needs_keys(self) -> bool:
        return self.require_keys or not is_loopback(self.host)

    @property
    def limits(self) -> SizeLimits:
        return SizeLimits(**{name: value for name, value in self if name in LIMIT_NAMES})

    def connect(
        self, name: str, ollama_url: str | None = None, fingerprints: "AnswerCache | None" = None
    ) -> "ChatModel":
        return connect(
            name,
            ollama_url=ollama_url or self.ollama_url,
            openai_url=self.openai_url,
            api_key=_plain(self.openai_api_key),
            timeout=self.model_timeout,
            concurrency=self.concurrency,
            vision=self.vision,
            context=self.context_tokens,
            fingerprints=fingerprints,
        )

    def as_environment(self) -> dict[str, str]:
        """For a child process. Unlike its arguments, its environment is hidden from other users."""
        return {f"{PREFIX}{name.upper()}": _plain(value) for name, value in self}


def _plain(value: object) -> str:
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    return "" if value is None else str(value)
